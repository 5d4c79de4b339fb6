"""Resampling on pixel grids. Sizes stay symbolic, so that an exported graph accepts any image size."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from .layers import disable_autocast

Offsets = Sequence[tuple[int, int]]


def make_ring_offsets(radius: int) -> list[tuple[int, int]]:
    """Return the eight (x, y) offsets at Chebyshev distance `radius` along the axes and diagonals."""
    return [(x * radius, y * radius) for y in (-1, 0, 1) for x in (-1, 0, 1) if x or y]


def get_extent(reference: Tensor, axis_count: int = 2) -> Tensor:
    """Return the width and the height of `reference` as `(1, axis_count, 1, 1)`."""
    one = reference.new_ones((), dtype=torch.float32)
    return torch.stack([one * reference.shape[-1], one * reference.shape[-2]][:axis_count]).view(1, axis_count, 1, 1)


def make_pixel_grid(reference: Tensor) -> Tensor:
    """Return the x and y coordinates of each pixel of `reference` as `(1, 2, h, w)`."""
    height, width = reference.shape[-2:]
    x = torch.arange(width, device=reference.device).float().view(1, -1).expand(height, width)
    y = torch.arange(height, device=reference.device).float().view(-1, 1).expand(height, width)
    return torch.stack([x, y])[None]


def resize(values: Tensor, size: Sequence[int], mode: str = "bilinear") -> Tensor:
    return F.interpolate(values, size=(size[0], size[1]), mode=mode)


def resize_field(field: Tensor, reference: Tensor) -> Tensor:
    """Resample `field` to the grid of `reference`, and scale it to that grid's pixels."""
    axis_count = int(field.shape[1])
    return resize(field * (get_extent(reference, axis_count) / get_extent(field, axis_count)), reference.shape[-2:])


def warp(values: Tensor, field: Tensor) -> Tensor:
    """Sample `values` at each pixel's position plus `field`, with zero outside the image."""
    field = field.detach()
    if int(field.shape[1]) == 1:
        field = torch.cat([field, torch.zeros_like(field)], 1)
    scale = 2 / get_extent(values)
    grid = field * scale + ((make_pixel_grid(values) + 0.5) * scale - 1)
    return F.grid_sample(values, grid.permute(0, 2, 3, 1), align_corners=False)


def slice_neighbours(values: Tensor, offsets: Offsets, border: str = "replicate") -> list[Tensor]:
    """Return, for each (x, y) offset, the map of every pixel's neighbour at that offset."""
    pad_x, pad_y = (max(abs(offset[axis]) for offset in offsets) for axis in (0, 1))
    padded = F.pad(values, (pad_x, pad_x, pad_y, pad_y), mode=border)
    return [padded[..., pad_y + y : (y - pad_y) or None, pad_x + x : (x - pad_x) or None] for x, y in offsets]


def unflatten_cells(cells: Tensor, reference: Tensor) -> Tensor:
    """Reshape `(B, C, h·w)` to `(B, C, h, w)`, with the height and width of `reference`."""
    return cells.reshape(reference.shape[0], -1, *reference.shape[-2:])


def compute_channel_dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(1, keepdim=True)


def compute_weighted_sum(values: Tensor, weights: Tensor) -> Tensor:
    """Sum `(B, C, K, h, w)` values over K, with `(B, K, h, w)` weights.

    The sum is a matrix product, which CPU runtimes compute several times as fast as a reduction.
    """
    terms = values.flatten(3) * weights.flatten(2)[:, None]
    with disable_autocast(terms):
        return unflatten_cells(terms.new_ones(1, int(terms.shape[2])) @ terms, weights)


def compute_local_mean(values: Tensor) -> Tensor:
    return F.avg_pool2d(values, 3, stride=1, padding=1, count_include_pad=False)


def clip_softly(values: Tensor) -> Tensor:
    """Preserve small values and bound large ones to ±2, so that no convolution receives a raw coordinate."""
    return values / (1 + 0.5 * values.abs())
