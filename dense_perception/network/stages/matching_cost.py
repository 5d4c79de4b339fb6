"""The cost of matching short lines of the left image at every disparity: the variance of their difference.

It ignores a brightness offset, since the cameras' shading differs.
"""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional as F

from .operators import make_range, read_pixels, to_index

LINE_LENGTH = 48  # pixels
ROW_STEP = 3  # between the pixels of a vertical line that are compared
CHUNK_SIZE = 32  # consecutive pixels that are gathered as one element
MID_GREY = 128
NO_MATCH = 1e6  # added to rule out a cost or a position


class MatchingImages(NamedTuple):
    left: Tensor  # (H, W) grey levels
    right: Tensor  # padded to a multiple of `CHUNK_SIZE` columns
    gain: Tensor
    disparity_count: int


class LineCosts(NamedTuple):
    """The fields broadcast to `(K, lines, disparities)`. Near the left border, the range moves to negative values."""

    cost: Tensor  # squared grey levels
    disparity: Tensor  # pixels
    variance: Tensor  # of each line of the left image


def build_matching_images(left: Tensor, right: Tensor, gain: Tensor, disparity_count: int) -> MatchingImages:
    """`left` and `right` are `(H, W)` grey images, and `gain` gives the right one the contrast of the left one."""
    width = right.shape[1]
    padded = F.pad(right[None, None], (0, (CHUNK_SIZE - width % CHUNK_SIZE) % CHUNK_SIZE, 0, 0), mode="replicate")
    return MatchingImages(left, padded[0, 0], gain, disparity_count)


def compute_row_costs(pair: MatchingImages, rows: Tensor, first_columns: Tensor) -> LineCosts:
    """Match horizontal lines, in `(K, lines)` rows from `(K,)` columns."""
    columns = first_columns[:, None, None] + make_range(LINE_LENGTH + 2, rows) - 1
    lines = _blur_rows(read_pixels(pair.left, rows[:, :, None], columns))
    lines = lines - lines.mean(2, keepdim=True)
    right_lines, start = _read_search_range(pair, rows, first_columns, LINE_LENGTH + 2)
    right_lines = pair.gain * (_blur_rows(right_lines) - MID_GREY)
    window_count, line_count = (int(length) for length in rows.shape)
    group_count = window_count * line_count

    def correlate(values: Tensor, kernels: Tensor) -> Tensor:
        kernels = kernels.reshape(group_count, 1, 1, LINE_LENGTH) / LINE_LENGTH
        result = F.conv2d(values.reshape(1, group_count, 1, -1), kernels, groups=group_count)
        return result.reshape(window_count, line_count, -1)

    ones = lines.new_ones(group_count, LINE_LENGTH)
    mean, variance = correlate(right_lines, ones), (lines * lines).mean(2, keepdim=True)
    cost = variance + correlate(right_lines * right_lines, ones) - mean * mean - 2 * correlate(right_lines, lines)
    return LineCosts(cost, (first_columns - start - 1)[:, None, None] - make_range(cost.shape[2], cost), variance)


def compute_column_costs(pair: MatchingImages, first_rows: Tensor, first_columns: Tensor, line_count: int) -> LineCosts:
    """Match `line_count` adjacent vertical lines from each of `(K,)` positions."""
    sample_count = LINE_LENGTH // ROW_STEP
    rows = first_rows[:, None] + ROW_STEP * make_range(sample_count, first_rows)
    columns = first_columns[:, None, None] + make_range(line_count, rows)[:, None]
    lines = read_pixels(pair.left, rows[:, None], columns)
    lines = lines - lines.mean(2, keepdim=True)
    right_lines, start = _read_search_range(pair, rows, first_columns, line_count)
    # Means are matrix products, which OpenVINO computes faster than reductions.
    weights = pair.gain * lines.new_ones(1, sample_count) / sample_count
    mean, variance = weights @ right_lines, (lines * lines).mean(2, keepdim=True)
    right_variance = (pair.gain * weights) @ (right_lines * right_lines) - mean * mean
    cost = variance + right_variance - (2 * weights * lines) @ right_lines
    return LineCosts(cost, columns - start[:, None, None] - make_range(cost.shape[2], cost), variance)


def compute_warped_cost(pair: MatchingImages, raw_disparity: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return the `(K,)` costs of lines with `(K, n)` pixels, warped by `raw_disparity` of any resolution."""
    scale_y, scale_x = (rows.new_ones(()) * raw_disparity.shape[axis] / pair.left.shape[axis] for axis in (0, 1))
    target = columns - read_pixels(raw_disparity, (rows + 0.5) * scale_y, (columns + 0.5) * scale_x)
    start = target.floor()
    before, after = (read_pixels(pair.right, rows, start + offset) for offset in (0, 1))
    difference = read_pixels(pair.left, rows, columns) - pair.gain * (before + (target - start) * (after - before))
    difference = difference - difference.mean(1, keepdim=True)
    return (difference * difference).mean(1)


def find_minimum(values: Tensor, mask: Tensor) -> Tensor:
    """Return the minimum of `values` along the last axis where `mask` holds, or about `NO_MATCH`. The axis is kept."""
    return (values + NO_MATCH * (1 - mask.float())).amin(-1, keepdim=True)


def _read_search_range(pair: MatchingImages, rows: Tensor, first_columns: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """Return the `(K, R, n)` pixels of the right image that `length` columns may match, and their first columns.

    They are gathered in aligned chunks, which is several times faster than pixel by pixel. So the range begins up to a
    chunk below zero disparity, and ends within a chunk of `pair.disparity_count`.
    """
    height, chunk_count = pair.right.shape[0], pair.right.shape[1] // CHUNK_SIZE
    range_chunks = (pair.disparity_count + length) // CHUNK_SIZE + 1
    first_chunks = (((first_columns + length) / CHUNK_SIZE).ceil() - range_chunks).relu()
    chunks = first_chunks[:, None, None] + make_range(range_chunks, rows)
    index = (to_index(rows, height)[:, :, None] * chunk_count + to_index(chunks, chunk_count)).int()
    values = pair.right.reshape(-1, CHUNK_SIZE).index_select(0, index.flatten())
    return values.view(rows.shape[0], rows.shape[1], -1), CHUNK_SIZE * first_chunks


def _blur_rows(values: Tensor) -> Tensor:
    """Blur along the last axis, which loses an element at each end, so that half a pixel does not matter."""
    return (values[:, :, :-2] + 2 * values[:, :, 1:-1] + values[:, :, 2:]) / 4
