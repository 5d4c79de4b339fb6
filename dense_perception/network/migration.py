"""Migration of the weights and checkpoints of earlier formats, with identical outputs."""

import torch
from torch import Tensor

from .network import Network
from .widths import NetworkWidths

FORMAT_2_WIDTHS = NetworkWidths(interval=0)
RENAMED_LAYER = (".refiner.far.2.", ".refiner.far.3.")
# Each of these ends in a zero-initialised convolution.
ADDED_LAYERS = (".from_coarser.", ".deeper.", ".far.2.", ".note_evidence.", ".widen.", ".rows.", ".coarse_trust.")


def migrate_format_1(tensors: dict[str, Tensor], kind: str) -> dict[str, Tensor]:
    """Rename and add tensors. `kind` is "weights" or "checkpoint"; added parameters get no optimizer state."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        initial_state = Network(FORMAT_2_WIDTHS).state_dict()
    added = {name: value for name, value in initial_state.items() if any(layer in name for layer in ADDED_LAYERS)}
    suffixes = (":value", ":average") if kind == "checkpoint" else ("",)
    renamed = {name.replace(*RENAMED_LAYER): value for name, value in tensors.items()}
    return renamed | {name + suffix: value for name, value in added.items() for suffix in suffixes}
