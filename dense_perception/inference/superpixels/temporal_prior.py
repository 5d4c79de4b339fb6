"""The previous frame's superpixels, moved along the flow.

Within one surface, the network's boundaries follow its fixed grid of cells, so alone they would not move with a scene.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from ...core.images import Size
from ...core.jit import compile_kernel
from ..resizing import resize_array

WARP_PIXEL_COUNT = 40_000  # approximately, which bounds the time


class SuperpixelPrior(NamedTuple):
    labels: np.ndarray  # (h, w) int32: the previous superpixel at each pixel's origin
    centres: np.ndarray  # (N, 2) float32: each one's centre, in units of their spacing


def build_superpixel_prior(previous: np.ndarray, flow: np.ndarray, grid_size: Size) -> SuperpixelPrior:
    """Move the `(H, W)` labels `previous` along `flow`, and sample them on `grid_size`."""
    count = int(previous.max()) + 1
    stride = max(round(math.sqrt(math.prod(grid_size) / WARP_PIXEL_COUNT)), 1)
    labels, sums = _warp_labels(previous, flow, count, *(math.ceil(side / stride) for side in grid_size))
    spacing = np.sqrt(labels.size / count)
    centres = sums[:, :2] / sums[:, 2:].clip(1) / np.float32(spacing)
    return SuperpixelPrior(resize_array(labels, grid_size, cv2.INTER_NEAREST), centres)


@compile_kernel
def _warp_labels(
    previous: np.ndarray, flow: np.ndarray, count: int, row_count: int, column_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the moved labels, and each label's sums of column, row and one."""
    height, width = previous.shape
    labels, sums = np.empty((row_count, column_count), np.int32), np.zeros((count, 3), np.float32)
    centres = ((np.arange(column_count) + 0.5) * (width / column_count)).astype(np.float32)
    for row in range(row_count):
        y = np.float32((row + 0.5) * height / row_count)
        vectors = flow[np.uint32(y)]
        for column in range(column_count):
            x = centres[column]
            source_x = min(max(int(x - vectors[int(x), 0]), 0), width - 1)
            source_y = min(max(int(y - vectors[int(x), 1]), 0), height - 1)
            label = labels[row, column] = previous[source_y, source_x]
            sums[label, 0] += column
            sums[label, 1] += row
            sums[label, 2] += 1
    return labels, sums
