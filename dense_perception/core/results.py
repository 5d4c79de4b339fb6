"""The API's result types. The caller owns the arrays."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Flow:
    flow: np.ndarray  # (H, W, 2) float32: x and y, in pixels
    confidence: np.ndarray  # (H, W) float32 in 0..1


@dataclass(frozen=True, eq=False)
class Disparity:
    disparity: np.ndarray  # (H, W) float32: x_left − x_right, in pixels
    confidence: np.ndarray  # (H, W) float32 in 0..1
    # (H, W) float32 pixels: the 1% and 99% quantiles of the true disparity. A `Perception` always sets both.
    disparity_min: np.ndarray | None = None
    disparity_max: np.ndarray | None = None

    def map_arrays(self, function: Callable[[np.ndarray], np.ndarray]) -> "Disparity":
        """Return a copy with `function` applied to each array."""
        return Disparity(**{name: function(values) for name, values in vars(self).items() if values is not None})


@dataclass(frozen=True, eq=False)
class Superpixels:
    labels: np.ndarray  # (H, W) int32: 0..N−1, each one 4-connected
    fine: np.ndarray | None = None  # the labels before merging; None if there was no merging


@dataclass(frozen=True, eq=False)
class Matches:
    first: np.ndarray  # (N, 2) float32: x and y in the first image
    second: np.ndarray  # (N, 2) float32: the same points in the second


@dataclass(frozen=True, eq=False)
class Motions:
    labels: np.ndarray  # (H, W) int32: 0 is ego-motion, 1..N are objects by decreasing size, −1 is unknown


@dataclass(frozen=True, eq=False)
class Frame:
    """The results on the pixels of the frame's left image. A field is None if not requested or unavailable."""

    flow: Flow | None  # the motion since the previous frame: pixel p came from p − flow
    disparity: Disparity | None
    superpixels: Superpixels | None
