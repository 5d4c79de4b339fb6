"""Resizing of images and fields between the image size and a working size."""

from dataclasses import replace

import cv2
import numpy as np

from ..core.images import Size
from ..core.results import Disparity, Frame

MAX_RESIZE_RATIO = 2.05  # bilinear downscaling skips pixels above a ratio of 2; includes a margin for rounding


def resize_array(values: np.ndarray, size: Size, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    return values if values.shape[:2] == size else cv2.resize(values, size[::-1], interpolation=interpolation)


def resize_disparity(estimate: Disparity, size: Size) -> Disparity:
    return estimate.map_arrays(lambda values: resize_array(values, size))


def resize_frame(frame: Frame, size: Size) -> Frame:
    """Return an estimator's `frame` with its disparity resampled to `size`."""
    return replace(frame, disparity=frame.disparity and resize_disparity(frame.disparity, size))


def compute_halving_sizes(size: Size, working_size: Size) -> list[Size]:
    """Return `size` and its successive halvings, until one bilinear resize can reach `working_size`."""
    if min(size[0] / working_size[0], size[1] / working_size[1]) <= MAX_RESIZE_RATIO:
        return [size]
    return [size, *compute_halving_sizes((size[0] // 2, size[1] // 2), working_size)]


def downsample_by_halving(image: np.ndarray, working_size: Size) -> np.ndarray:
    """Resize `image` through the sizes of `compute_halving_sizes`."""
    for halved_size in compute_halving_sizes(image.shape[:2], working_size):
        image = resize_array(image, halved_size)
    return image
