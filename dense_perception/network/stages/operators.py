"""Operations on `(h, w)` maps, in the forms that OpenVINO executes quickly.

Its pooling and resizing pad a single channel to sixteen, so these use slices and gathers.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..sampling import slice_neighbours

Reduction = Callable[[Tensor, Tensor], Tensor]


def make_range(count: int, like: Tensor) -> Tensor:
    """Return 0 to `count - 1` as float32, on the device of `like`."""
    return torch.arange(count, device=like.device).float()


def compute_centres(source_count: int, target_count: int, like: Tensor) -> Tensor:
    """Return the centres of `target_count` cells, in the coordinates of `source_count` cells on the same span."""
    return (make_range(target_count, like) + 0.5) * source_count / target_count - 0.5


def to_index(position: Tensor, count: int) -> Tensor:
    """Truncate `position`, and clamp it to an axis of `count` elements. Even NaN gives an index in range."""
    return position.int().clamp(min=0).clamp(max=count - 1)


def read_pixels(values: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Read `(..., h, w)` values at `rows` and `columns`, which broadcast together. `to_index` rounds them."""
    *planes, height, width = values.shape
    index = (to_index(rows, height) * width + to_index(columns, width)).int()
    return values.flatten(-2).index_select(len(planes), index.flatten()).view(*planes, *index.shape)


def resample(values: Tensor, size: Sequence[int]) -> Tensor:
    """Resize to `size` by the nearest neighbour."""
    for axis in (1, 0):
        count = values.shape[axis]
        values = values.index_select(axis, to_index(compute_centres(count, size[axis], values) + 0.5, count))
    return values


def get_neighbours(values: Tensor, axis: int, distance: int) -> list[Tensor]:
    """Return the maps of the values at `distance` before and after each element on `axis`. Borders are replicated."""
    offsets = [(sign * distance * axis, sign * distance * (1 - axis)) for sign in (-1, 1)]
    return [neighbours[0, 0] for neighbours in slice_neighbours(values[None, None], offsets)]


def reduce_neighbours(values: Tensor, reduction: Reduction, axes: Sequence[int] = (1, 0), distance: int = 1) -> Tensor:
    """Reduce each element with the two at `distance`, along each of `axes` in turn. By default the window is 3×3."""
    for axis in axes:
        before, after = get_neighbours(values, axis, distance)
        values = reduction(reduction(before, after), values)
    return values


def blur(values: Tensor, axes: Sequence[int] = (1, 0)) -> Tensor:
    """Return the mean over three elements along each of `axes`."""
    return reduce_neighbours(values, torch.add, axes) / 3 ** len(axes)


def compute_local_variance(values: Tensor, axes: Sequence[int], length: int) -> Tensor:
    """Return the variance over three blocks of `length` elements along each of `axes`, for each block."""
    moments = [values, values * values]
    for axis in axes:
        moments = [pool_blocks(moment, axis, length) for moment in moments]
    mean, mean_square = (blur(moment, axes) for moment in moments)
    return mean_square - mean * mean


def pool_blocks(values: Tensor, axis: int, length: int) -> Tensor:
    """Return the means of blocks of `length` elements along `axis`, whose size must be a multiple of it."""
    height, width = values.shape
    blocks = values.reshape(height, -1, length) if axis else values.reshape(-1, length, width)
    return blocks.sum(axis + 1) / length
