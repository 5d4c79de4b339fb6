"""Run-length encoding of label images. A run is a row segment with one label; runs are far fewer than pixels.

The kernels are branchless: they write every candidate and advance the count conditionally, because branches on the
labels are mostly mispredicted.
"""

import functools
from typing import NamedTuple

import numpy as np

from ...core.jit import compile_kernel

WRITE_BLOCK_PX = 8  # pixels per write, regardless of the run length; the next run overwrites the excess


class LabelRuns(NamedTuple):
    """Runs in row-major order."""

    labels: np.ndarray  # (N,)
    ends: np.ndarray  # (N,): the exclusive end column of each run
    row_offsets: np.ndarray  # (H + 1,): the index of each row's first run, followed by N


@compile_kernel
def encode_runs(image: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of `LabelRuns` for an `(H, W)` int32 label image."""
    height, width = image.shape
    labels, ends, row_offsets = (
        np.empty(image.size, np.int32),
        np.empty(image.size, np.uint32),
        np.empty(height + 1, np.uint32),
    )
    count = np.uint32(0)
    for y in range(height):
        row_offsets[y], row = count, image[y]
        for x in range(width - 1):
            labels[count], ends[count] = row[x], x + 1
            count = np.uint32(count + (row[x] != row[x + 1]))
        labels[count], ends[count] = row[width - 1], width
        count = np.uint32(count + 1)
    row_offsets[height] = count
    return labels[:count], ends[:count], row_offsets


@compile_kernel
def find_adjacent_runs(labels: np.ndarray, ends: np.ndarray, row_offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two `(M, 2)` arrays of adjacent runs: the pairs with equal labels, and those with different labels."""
    same_label_pairs, border_pairs = np.empty((2 * len(ends), 2), np.uint32), np.empty((3 * len(ends), 2), np.uint32)
    same_count = border_count = np.uint32(0)
    for y in range(len(row_offsets) - 1):
        for run in range(row_offsets[y] + 1, row_offsets[y + 1]):
            border_pairs[border_count, 0], border_pairs[border_count, 1] = run - 1, run
            border_count = np.uint32(border_count + 1)
    # All rows end at the same column, so both cursors advance to their next rows together.
    upper, lower = row_offsets[0], row_offsets[1]
    while lower < len(ends):
        same_label_pairs[same_count, 0], same_label_pairs[same_count, 1] = (
            border_pairs[border_count, 0],
            border_pairs[border_count, 1],
        ) = upper, lower
        is_same, upper_end, lower_end = labels[upper] == labels[lower], ends[upper], ends[lower]
        same_count, border_count = np.uint32(same_count + is_same), np.uint32(border_count + (not is_same))
        upper, lower = np.uint32(upper + (upper_end <= lower_end)), np.uint32(lower + (lower_end <= upper_end))
    return same_label_pairs[:same_count], border_pairs[:border_count]


def decode_runs(runs: LabelRuns, run_components: np.ndarray, labels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return an int32 image of `size`, at least the encoded size, with each run set to its component's label."""
    image = np.empty(size, np.int32)
    row_edges, column_edges = (
        _compute_pixel_edges(len(runs.row_offsets) - 1, size[0]),
        _compute_pixel_edges(int(runs.ends[-1]), size[1]),
    )
    _fill_runs(image, run_components, labels, runs.ends, runs.row_offsets, row_edges, column_edges)
    return image


@functools.lru_cache
def _compute_pixel_edges(length: int, output_length: int) -> np.ndarray:
    """Return the `length + 1` pixel boundaries after nearest-neighbour upsampling to `output_length`."""
    return np.ceil(np.arange(length + 1) * (output_length / length) - 0.5).astype(np.uint32)


@compile_kernel
def _fill_runs(
    image: np.ndarray,
    run_components: np.ndarray,
    labels: np.ndarray,
    ends: np.ndarray,
    row_offsets: np.ndarray,
    row_edges: np.ndarray,
    column_edges: np.ndarray,
) -> None:
    width = image.shape[1]
    line = np.empty(width + WRITE_BLOCK_PX, np.int32)
    for y in range(len(row_offsets) - 1):
        start = np.uint64(0)
        for run in range(row_offsets[y], row_offsets[y + 1]):
            label, end = labels[run_components[run]], np.uint64(column_edges[ends[run]])
            while start < end:
                for offset in range(WRITE_BLOCK_PX):
                    line[start + np.uint64(offset)] = label
                start += np.uint64(WRITE_BLOCK_PX)
            start = end
        for output_y in range(row_edges[y], row_edges[y + 1]):
            row = image[output_y]
            for x in range(width):
                row[x] = line[x]
