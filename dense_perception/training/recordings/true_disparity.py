"""Converts true depth to the disparity of a rectified pair, and verifies it against the images."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ...camera.image_rotation import ImageRotation
from ...camera.rectification import Rectifier
from ...camera.rectified_pair import RectifiedPair
from ...core.errors import InputError
from ...evaluation.baselines import SGBM_DISPARITY_RANGE_PX, ClassicalBaseline

VERIFIED_FRAME_COUNT = 8
MIN_COMPARED_PIXEL_COUNT = 100
DISPARITY_ABS_TOL_PX, DISPARITY_REL_TOL = 1, 0.05

ItemT = TypeVar("ItemT")


def convert_depth_to_disparity(depth: np.ndarray, pair: RectifiedPair, is_raw: bool, name: str) -> np.ndarray:
    """Return `x_left − x_right` of `pair`. `depth` is on the upright left image, which `is_raw` or is rectified."""
    assert pair.camera
    height, width = pair.input_images[0].shape[:2]
    if depth.shape != (height, width):
        raise InputError(f"{name} is {depth.shape[1]}x{depth.shape[0]}, but the left image is {width}x{height}")
    if is_raw and pair.rectifier:
        depth = _rectify_depth(depth, replace(pair.rectifier, image_rotation=ImageRotation.NONE))
    disparity = pair.camera.focal_baseline / pair.image_rotation.rotate_image(depth) + pair.disparity_at_infinity
    return disparity.astype(np.float32)


def _rectify_depth(depth: np.ndarray, rectifier: Rectifier) -> np.ndarray:
    """Take the nearest raw pixel, since interpolation would erase sparse depth and mix surfaces."""
    x, y = np.meshgrid(*(np.arange(side, dtype=np.float32) for side in depth.shape[::-1]))
    rows, columns = (rectifier(coordinates).round().astype(int) for coordinates in (y, x))
    # Rectification rotates the optical axis, along which depth is measured.
    raw_axis = np.reshape(rectifier.lens.rotation, (3, 3))[:, 2]
    raw_z = rectifier.rectified.unproject_pixels(x, y, np.ones_like(x)) @ raw_axis
    return np.where(rectifier.out_of_view_mask, np.nan, depth[rows, columns] / raw_z)


def select_verified_frames(frames: Sequence[ItemT]) -> Sequence[ItemT]:
    return frames[:: -(-len(frames) // VERIFIED_FRAME_COUNT) or 1]


def verify_true_disparity(frames: Iterable[tuple[Sequence[np.ndarray], np.ndarray]], name: str) -> None:
    """Raise InputError unless half of the disparities agree with SGBM. `frames` holds RGB pairs and their disparity.

    This detects a wrong unit or baseline, and range in place of depth. SGBM is independent of the trained weights.
    """
    ratios, agreements = [np.zeros(0)], [np.zeros(0, bool)]
    for images, disparity in frames:
        if disparity.shape != images[0].shape[:2]:
            raise InputError(f"{name} has shape {disparity.shape}, but its image has {images[0].shape[:2]}")
        matched = ClassicalBaseline().disparity(*images)
        is_compared = (matched.confidence > 0) & (disparity < SGBM_DISPARITY_RANGE_PX)
        estimate, truth = matched.disparity[is_compared], disparity[is_compared]
        agreements.append(np.abs(estimate - truth) <= np.maximum(DISPARITY_ABS_TOL_PX, DISPARITY_REL_TOL * truth))
        ratios.append(estimate / np.maximum(truth, 1e-6))
    is_agreeing = np.concatenate(agreements)
    if len(is_agreeing) < MIN_COMPARED_PIXEL_COUNT:
        raise InputError(
            f"{name} cannot be verified: only {len(is_agreeing)} pixels have both a stereo match and a known depth "
            f"with a disparity under {SGBM_DISPARITY_RANGE_PX} px; check its unit"
        )
    if is_agreeing.mean() < 0.5:
        raise InputError(
            f"{name} agrees with stereo matching on only {is_agreeing.mean():.0%} of the pixels, and its median is "
            f"{np.median(np.concatenate(ratios)):.3g} times the matched depth: check its unit, its registration to "
            "the left image, and the baseline"
        )
