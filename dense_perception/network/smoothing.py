"""Edge-aware smoothing of a cost volume, guided by the image."""

import torch
from torch import Tensor

ROW_AXIS, COLUMN_AXIS = 1, 2  # the volume's axes
# Each pass mixes a cell with its two neighbours at `distance` along `axis`.
PASSES = [(axis, distance) for distance in (1, 2, 4) for axis in (COLUMN_AXIS, ROW_AXIS)]
TAP_COUNT = 3 * len(PASSES)


def smooth_cost_volume(volume: Tensor, logits: Tensor) -> Tensor:
    """Filter the `(B, h, w, D)` volume with the `(B, TAP_COUNT, h, w)` tap logits and zero padding."""
    batch, height, width, _ = volume.shape
    weights = (
        logits.reshape(batch, len(PASSES), 3, height, width).softmax(2).reshape(batch, TAP_COUNT, height, width, 1)
    )
    taps = iter(weights.unbind(1))
    for axis, distance in PASSES:
        mixed = next(taps) * volume
        for offset in (-distance, distance):
            # Index one axis at a time: with flat indices, TensorRT's generated code triples with each pass.
            indices = torch.arange(volume.shape[axis], device=volume.device) + offset
            clamped = indices.clamp(min=0).clamp(max=volume.shape[axis] - 1)
            in_bounds = (clamped == indices).view((-1, 1, 1) if axis == ROW_AXIS else (-1, 1))
            mixed = mixed + (next(taps) * in_bounds) * volume.index_select(axis, clamped)
        volume = mixed
    return volume
