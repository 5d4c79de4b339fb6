"""From the estimator's grid to the image's pixels."""

import torch
from torch import Tensor

from ...config import VerificationConfig
from .operators import compute_centres, resample, to_index
from .verification import Tensors, pack_disparity


def upsample_disparity(inputs: Tensors, config: VerificationConfig) -> Tensors:
    """Return `pack_disparity` at `image_size`, from `(h, w)` maps of `dense_disparity` and `validity`."""
    disparity, size = inputs["dense_disparity"], inputs["image_size"].shape
    for axis in (1, 0):
        disparity = _interpolate_axis(disparity, axis, size[axis], config)
    return pack_disparity(disparity, resample(inputs["validity"].float(), size))


def _interpolate_axis(disparity: Tensor, axis: int, target_count: int, config: VerificationConfig) -> Tensor:
    """Interpolate linearly within a surface. At a depth edge, take the nearest cell to avoid flying pixels."""
    count = disparity.shape[axis]
    centres = compute_centres(count, target_count, disparity)
    nearest = (centres + 0.5).floor()
    nearest_value, adjacent_value = (
        disparity.index_select(axis, to_index(index, count))
        for index in (nearest, nearest + (centres - nearest).sign())
    )
    weight = (centres - nearest).abs()
    is_smooth = (adjacent_value - nearest_value).abs() < config.smooth_px + config.smooth_fraction * nearest_value
    return torch.where(
        is_smooth,
        nearest_value + (weight if axis else weight[:, None]) * (adjacent_value - nearest_value),
        nearest_value,
    )
