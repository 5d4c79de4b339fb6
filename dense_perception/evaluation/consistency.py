"""Errors that need no ground truth.

A `displacement` is `(H, W, 2)`, in pixels: pixel `p` matches `p − displacement` in the target image.
"""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from ..core.results import Disparity
from ..geometry.warping import compute_lengths, compute_round_trip_error, warp_image


def convert_to_displacement(disparity: np.ndarray) -> np.ndarray:
    return np.dstack([disparity, np.zeros_like(disparity)])


def compute_right_disparity(
    match: Callable[[np.ndarray, np.ndarray], Disparity], pair: Sequence[np.ndarray]
) -> np.ndarray:
    """Return the disparity on the right image's pixels, by matching the mirrored and swapped pair."""
    return match(*(np.ascontiguousarray(image[:, ::-1]) for image in reversed(pair))).disparity[:, ::-1]


def compute_photometric_error(image: np.ndarray, target: np.ndarray, displacement: np.ndarray) -> np.ndarray:
    """Return the `(H, W)` error between two RGB images in grey levels, after removing their median difference."""
    grey, target_grey = (cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) for rgb in (image, target))
    difference = grey - warp_image(target_grey, -displacement)
    valid_differences = difference[np.isfinite(difference)]
    return np.abs(difference - (np.median(valid_differences) if len(valid_differences) else 0))


def is_inconsistent(displacement: np.ndarray, reverse_displacement: np.ndarray) -> np.ndarray:
    """Return, per matched pixel, whether the round-trip error exceeds both 1 px and 5% of the displacement."""
    error = compute_round_trip_error(-displacement, -reverse_displacement)
    return (error > np.maximum(1, 0.05 * compute_lengths(displacement)))[np.isfinite(error)]


def compute_colour_error(image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the `(H, W)` distance of every pixel from its superpixel's mean colour, in grey levels."""
    flat_labels, sizes = labels.ravel(), np.bincount(labels.ravel()).clip(1)
    means = np.stack([np.bincount(flat_labels, channel) / sizes for channel in image.reshape(-1, 3).T], 1)
    return np.abs(image - means[labels]).mean(2)
