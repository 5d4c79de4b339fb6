"""Growth of a trained network to larger widths, with unchanged outputs."""

import torch
from torch import Tensor

from ..core.errors import InputError
from .network import Network
from .widths import NetworkWidths

# Matching multiplies these outputs with each other, so a new channel needs small weights: zero would get no gradient.
MATCHED_OUTPUT_LAYERS = ("encoder.describe.", "encoder.detail.")
MATCHED_OUTPUT_GAIN = 1e-3


@torch.no_grad()
def grow_network(network: Network, widths: NetworkWidths) -> Network:
    """Return a network of `widths`. Its new channels are random, and have zero weight in the existing channels."""
    for name, width in network.widths:
        if getattr(widths, name) < width:
            raise InputError(f"widths.{name} is {getattr(widths, name)}, and must be at least the weights' {width}")
    # The hints fill the channels of the head that the detail features leave.
    if widths.head - widths.detail < network.widths.head - network.widths.detail:
        raise InputError("widths.head must grow by at least as much as widths.detail")
    grown = Network(widths)
    for name, source in network.named_parameters():
        target = grown.get_parameter(name)
        if name.startswith(MATCHED_OUTPUT_LAYERS):
            target.mul_(MATCHED_OUTPUT_GAIN)
        existing_rows = target[: len(source)].zero_()
        if source.dim() == 1:
            existing_rows.copy_(source)
        else:
            existing_rows[:, _map_input_channels(name, source.shape[1], network.widths, widths)] = source
    return grown


def _map_input_channels(name: str, channel_count: int, source: NetworkWidths, target: NetworkWidths) -> Tensor:
    """Return the new index of each input channel of the kernel `name`. Only concatenated inputs move."""
    indices = torch.arange(channel_count)
    if name.endswith(("refiner.gather.0.weight", "guide.0.0.weight", "rows.body.0.0.weight")):
        indices[-source.hidden :] += target.context - source.context
    elif name.endswith("detail.body.0.0.weight"):
        indices[source.detail :] += target.detail - source.detail
    return indices
