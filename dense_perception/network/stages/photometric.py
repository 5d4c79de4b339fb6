"""The photometric residual of an estimated disparity, and the local statistics that are derived from it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...config import VerificationConfig
from .operators import (
    blur,
    compute_centres,
    compute_local_variance,
    get_neighbours,
    make_range,
    pool_blocks,
    read_pixels,
    reduce_neighbours,
    resample,
    to_index,
)

BLOCK_SIZE = 4  # cells along a side of the blocks over which statistics are pooled


class PhotometricResidual(NamedTuple):
    """`(h, w)` maps in grey levels. Each cell is the mean of 2×2 pixels, so that half a pixel does not matter."""

    left: Tensor
    difference: Tensor  # left minus the warped right image; zero where the match is out of view
    raw_disparity: Tensor  # pixels
    gain: Tensor  # scalar; it gives the right image the contrast of the left one


def compute_residual(left: Tensor, right: Tensor, raw_disparity: Tensor, size: Sequence[int]) -> PhotometricResidual:
    """Compare two `(H, W)` grey images on a grid of `size`. `raw_disparity` is in their pixels, on any grid."""
    height, width = left.shape
    top = to_index(compute_centres(height, size[0], left), height - 1)
    left, right = ((image.index_select(0, top) + image.index_select(0, top + 1)) / 4 for image in (left, right))
    first = to_index(compute_centres(width, size[1], left), width - 1)
    cells = left.index_select(1, first) + left.index_select(1, first + 1)

    raw_disparity = resample(raw_disparity, size)
    target = first.float() - raw_disparity
    start, rows = target.floor(), make_range(size[0], left)[:, None]
    before, middle, after = (read_pixels(right, rows, start + offset) for offset in (0, 1, 2))
    warped = middle + before + (target - start) * (after - before)

    (mean, sigma), (warped_mean, warped_sigma) = _compute_moments(cells), _compute_moments(warped)
    gain = (sigma + 1) / (warped_sigma + 1)
    difference = (cells - mean - gain * (warped - warped_mean)) * (target >= 0)
    return PhotometricResidual(cells, difference, raw_disparity, gain)


def _compute_moments(values: Tensor) -> tuple[Tensor, Tensor]:
    sample = values.reshape(-1, BLOCK_SIZE, values.shape[1])[:, 0]
    mean = sample.mean()
    return mean, ((sample - mean) * (sample - mean)).mean().sqrt()


def compute_gradient(residual: PhotometricResidual) -> Tensor:
    """Return the mean absolute horizontal gradient of the left image in each row of each block."""
    before, after = get_neighbours(residual.left, 1, 1)
    return pool_blocks((after - before).abs(), 1, BLOCK_SIZE)


def compute_odds_factor(residual: PhotometricResidual, gradient: Tensor, config: VerificationConfig) -> Tensor:
    """Return the factor on the required odds of being correct, on the grid of `gradient`."""
    observed = blur(pool_blocks(residual.difference.abs(), 1, BLOCK_SIZE), [0])
    ratio = observed / (config.expected_residual + config.expected_residual_per_gradient * blur(gradient, [0]))
    return (ratio * ratio).clamp(*config.odds_factor_range)


def find_blank_blocks(gradient: Tensor) -> Tensor:
    """Return one for the blocks in and beside 3×3 blocks without any gradient, and zero elsewhere."""
    is_blank = (reduce_neighbours(pool_blocks(gradient, 0, BLOCK_SIZE), torch.maximum) == 0).float()
    return reduce_neighbours(reduce_neighbours(is_blank, torch.maximum), torch.maximum)


def find_unmatched_blocks(residual: PhotometricResidual, config: VerificationConfig) -> Tensor:
    """Return one for the blocks of a wide area whose texture the disparity does not explain, and zero elsewhere."""
    # A variance ignores a brightness offset, since the cameras' shading differs.
    texture, error = (
        compute_local_variance(values, (0, 1), BLOCK_SIZE) for values in (residual.left, residual.difference)
    )
    is_unexplained = error > config.unmatched_variance_fraction * texture + config.unmatched_noise_variance
    return (blur(blur(blur(is_unexplained.float()))) > config.unmatched_area_fraction).float()
