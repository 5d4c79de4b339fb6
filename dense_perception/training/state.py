"""The state that is needed to resume a run, and its checkpoint."""

import copy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ..core.errors import InputError
from ..inference.export.weights import WEIGHTS_FILE
from ..network.association import make_bilinear_logits
from ..network.network import Network
from ..network.storage import load_tensors, save_network, save_tensors
from ..network.superpixels import SuperpixelHead
from .optimizer import build_optimizers
from .recipe import Recipe

CHECKPOINT_FILE = "checkpoint.safetensors"
EMA_WINDOW_STEPS = 200


@dataclass
class StageProgress:
    """The steps and time that one stage has used."""

    steps: int = 0
    seconds: float = 0
    finished: bool = False


class TrainingState:
    def __init__(self, recipe: Recipe, network: Network, history: list[dict[str, Any]]) -> None:
        self.recipe, self.network, self.history = recipe, network, history
        self.ema_network = copy.deepcopy(network).requires_grad_(False)
        self.optimizers = build_optimizers(network)
        self.stage_progress = [StageProgress() for _ in recipe.stages]

    @torch.no_grad()
    def update_ema(self, steps: int) -> None:
        update = get_ema_multi_avg_fn(1 - 1 / min(1 + steps / 10, EMA_WINDOW_STEPS))
        update([*self.ema_network.parameters()], [*self.network.parameters()], steps)

    def reset_superpixel_head(self) -> None:
        torch.manual_seed(self.recipe.seed)
        initial_state = SuperpixelHead(self.network.widths.context).state_dict()
        for network in (self.network, self.ema_network):
            network.superpixels.load_state_dict(initial_state)

    @torch.no_grad()
    def set_upsampling(self, bilinear: bool) -> None:
        """Select learned or bilinear upsampling. Bilinear is a frozen association, so it needs no separate graph."""
        for network in (self.network, self.ema_network):
            for detail in (network.flow.detail, network.stereo.detail):
                for layer in (detail.coarse_association, detail.fine_association):
                    layer.requires_grad_(network is self.network and not bilinear)
                    if bilinear:
                        layer.load_state_dict({"weight": 0 * layer.weight, "bias": make_bilinear_logits(2)})

    def save(self, run_directory: Path) -> None:
        run_metadata = {
            "recipe": self.recipe.model_dump(mode="json"),
            "spent": [asdict(progress) for progress in self.stage_progress],
        }
        tensors: dict[str, torch.Tensor] = {}
        for name, parameter in self.network.named_parameters():
            tensors |= {f"{name}:value": parameter, f"{name}:average": self.ema_network.get_parameter(name)}
            for optimizer in self.optimizers:
                tensors |= {f"{name}:{key}": value for key, value in optimizer.state.get(parameter, {}).items()}
        metadata = {"widths": self.network.widths.model_dump(), "history": self.history, **run_metadata}
        save_tensors(run_directory / CHECKPOINT_FILE, "checkpoint", tensors, metadata)
        save_network(run_directory / WEIGHTS_FILE, self.ema_network, [*self.history, run_metadata])

    @torch.no_grad()
    def restore(self, run_directory: Path) -> None:
        tensors, metadata = load_tensors(run_directory / CHECKPOINT_FILE, "checkpoint")
        self._check_same_recipe(Recipe.model_validate(metadata["recipe"]), run_directory)
        self.history = metadata["history"]
        self.stage_progress = [StageProgress(**progress) for progress in metadata["spent"]]
        for name, parameter in self.network.named_parameters():
            saved = {key.split(":")[1]: value for key, value in tensors.items() if key.split(":")[0] == name}
            parameter.copy_(saved.pop("value"))
            self.ema_network.get_parameter(name).copy_(saved.pop("average"))
            optimizer = next(o for o in self.optimizers if any(p is parameter for p in o.param_groups[0]["params"]))
            optimizer.state[parameter] = {key: value.to(parameter.device) for key, value in saved.items()}

    def _check_same_recipe(self, saved: Recipe, run_directory: Path) -> None:
        mutable_fields: Any = {"stages": {"__all__": {"steps", "minutes"}}}
        if saved.model_dump(exclude=mutable_fields) != self.recipe.model_dump(exclude=mutable_fields):
            raise InputError(
                f"{run_directory} holds a run of another recipe: use a new directory, with --weights to fine-tune"
            )
