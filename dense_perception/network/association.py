"""Soft association of pixels with grid cells, and the pooling and unpooling that it defines (Yang et al.).

An association `Q` is `(B, 9, S·S, h, w)`: for each of the S×S pixels of each of the h×w cells, weights that sum to one
over the cell and its eight neighbours, in the order of `NEIGHBOUR_OFFSETS`.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ..core.errors import InputError
from .sampling import make_pixel_grid, slice_neighbours

NEIGHBOUR_OFFSETS = [(x, y) for y in (-1, 0, 1) for x in (-1, 0, 1)]


def convert_logits_to_association(logits: Tensor) -> Tensor:
    """Convert `(B, 9·S·S, h, w)` logits to `Q`."""
    batch, channels, height, width = logits.shape
    return logits.float().reshape(batch, 9, int(channels) // 9, height, width).softmax(1)


def make_smooth_logits(cell_size: int) -> Tensor:
    """Return `(9·S·S,)` logits for which `unpool` interpolates smoothly, to initialise a learned association."""
    return -2.5 * _compute_pixel_offsets(cell_size).square().sum(0)


def make_bilinear_logits(cell_size: int) -> Tensor:
    """Return `(9·S·S,)` logits for which `unpool` interpolates bilinearly."""
    return (1 - _compute_pixel_offsets(cell_size).abs()).clamp(min=1e-6).log().sum(0)


def _compute_pixel_offsets(cell_size: int) -> Tensor:
    """Return the `(2, 9·S·S)` x and y offsets from each neighbouring cell's centre to each pixel, in cells."""
    in_cell_offsets = (make_pixel_grid(torch.empty(cell_size, cell_size))[0].flatten(1) + 0.5) / cell_size - 0.5
    return (in_cell_offsets[:, None] - torch.tensor(NEIGHBOUR_OFFSETS).T[:, :, None]).flatten(1)


def group_by_cell(pixels: Tensor, cell_size: int) -> Tensor:
    """Reshape `(B, C, S·h, S·w)` to `(B, C, S·S, h, w)`."""
    batch, channels, height, width = pixels.shape
    blocks = pixels.reshape(batch, channels, height // cell_size, cell_size, width // cell_size, cell_size)
    blocks = blocks.permute(0, 1, 3, 5, 2, 4)
    return blocks.reshape(batch, channels, cell_size * cell_size, height // cell_size, width // cell_size)


def pool(pixels: Tensor, association: Tensor) -> Tensor:
    """Return each cell's association-weighted mean of the pixels: `(B, C, S·h, S·w)` to `(B, C, h, w)`."""
    _check_size(pixels, association, get_cell_size(association))
    blocks = group_by_cell(torch.cat([pixels, torch.ones_like(pixels[:, :1])], 1), get_cell_size(association))
    contributions = (association.permute(0, 3, 4, 1, 2) @ blocks.permute(0, 3, 4, 2, 1)).permute(3, 0, 4, 1, 2)
    # The neighbour at offset (x, y) reads a block's contribution from offset (-x, -y).
    shifted_contributions = [
        slice_neighbours(contributions[index], [(-x, -y)], "constant")[0]
        for index, (x, y) in enumerate(NEIGHBOUR_OFFSETS)
    ]
    total = sum(shifted_contributions[1:], shifted_contributions[0])
    return total[:, :-1] / (total[:, -1:] + 1e-6)


def unpool(cells: Tensor, association: Tensor) -> Tensor:
    """Return each pixel's association-weighted sum of its nine cells: `(B, C, h, w)` to `(B, C, S·h, S·w)`."""
    _check_size(cells, association, 1)
    pairs = zip(slice_neighbours(cells, NEIGHBOUR_OFFSETS), association.split(1, 1), strict=True)
    terms = [values[:, :, None] * weights for values, weights in pairs]
    return F.pixel_shuffle(sum(terms[1:], terms[0]).flatten(1, 2), get_cell_size(association))


def _check_size(values: Tensor, association: Tensor, scale: int) -> None:
    height, width = (scale * cells for cells in association.shape[-2:])
    if not torch.jit.is_tracing() and (values.dim() != 4 or values.shape[2:] != (height, width)):
        raise InputError(f"the values have shape {tuple(values.shape)}, and must be (B, C, {height}, {width})")


def get_cell_size(association: Tensor) -> int:
    return math.isqrt(int(association.shape[2]))
