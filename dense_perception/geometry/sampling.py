"""Sampling of matches from dense flow, and their noise model."""

import math
from typing import NamedTuple

import numpy as np

from ..core.images import Size

MIN_MATCH_CONFIDENCE = 0.5  # more likely an inlier than an outlier
# Error tolerance of an inlier: a constant term, and a term proportional to the estimator's downscale factor.
BASE_NOISE_PX, NOISE_PER_DOWNSCALE_PX = 0.7, 0.3


class SampleGrid(NamedTuple):
    slices: tuple[slice, slice]  # select the grid's samples from an image
    pixels: np.ndarray  # (h, w, 2): x and y of each sample
    stride: int


def build_sample_grid(size: Size, count: int) -> SampleGrid:
    """Return a regular grid of at most about `count` pixels over an image of `size`."""
    stride = math.ceil(math.sqrt(size[0] * size[1] / count))
    axis_slice = slice(stride // 2, None, stride)
    y, x = (np.arange(side, dtype=np.float32)[axis_slice] for side in size)
    return SampleGrid((axis_slice, axis_slice), np.dstack(np.meshgrid(x, y)), stride)


def compute_match_noise(downscale: int) -> float:
    """Return the error tolerance of an inlier in pixels, for an estimator with the factor `downscale`."""
    return BASE_NOISE_PX + NOISE_PER_DOWNSCALE_PX * downscale
