"""Host side of the stages that decide which pixels have a valid disparity.

Disparity, depth, the point clouds, the scan and motion all derive from this result.
"""

import functools
from typing import NamedTuple

import cv2
import numpy as np

from ..camera.rectification import Rectifier
from ..core.images import Size
from ..core.results import Disparity
from ..core.validity import Validity
from ..inference.resizing import resize_array
from ..inference.shared_estimator import SharedEstimator
from .body_mask import load_body_mask
from .corrections import apply_corrections
from .image_features import ImageFeatures
from .textureless_surfaces import find_missed_segments

INTERPOLATION_RADIUS_CELLS = 3  # over which an estimator interpolates between two surfaces
BODY_MARGIN_CELLS = 2 * INTERPOLATION_RADIUS_CELLS  # the robot's disparity is large, so it is interpolated further
MASK_CACHE_SIZE = 8  # one entry per rig in the process
RESIDUAL_MULTIPLE = 8  # the sides of the photometric residual's grid are multiples of this


class VerifiedDisparity(NamedTuple):
    """Maps on the estimator's grid, or after `upsample_disparity` on the image's. Values are in image pixels."""

    disparity: np.ndarray  # float32: x_l − x_r − (cx_l − cx_r); NaN unless the validity is KNOWN
    validity: np.ndarray  # uint8: values of `Validity`
    dense_disparity: np.ndarray  # float32: the disparity before masking
    # float32, and always on the estimator's grid, where they contain `dense_disparity`; see `DisparityInterval`.
    disparity_min: np.ndarray  # zero where the far end is unbounded
    disparity_max: np.ndarray  # infinite where the near end is unbounded


def build_fault_disparity(size: Size, grid_size: Size) -> VerifiedDisparity:
    """Return maps of `size` in which every pixel has `Validity.FAULT`, and an unbounded interval of `grid_size`."""
    return VerifiedDisparity(
        disparity=np.full(size, np.nan, np.float32),
        validity=np.full(size, Validity.FAULT, np.uint8),
        dense_disparity=np.zeros(size, np.float32),
        disparity_min=np.zeros(grid_size, np.float32),
        disparity_max=np.full(grid_size, np.inf, np.float32),
    )


def verify_disparity(
    estimator: SharedEstimator, estimate: Disparity, features: ImageFeatures, min_confidence: float, body_mask: str
) -> VerifiedDisparity:
    """Mask the unreliable cells of `estimate`, and insert the thin structures that it missed.

    `estimate` is on the estimator's grid. `body_mask` is the path of the self mask, or empty.
    """
    pair = features.rectified_pair
    downscale, (left, right) = estimator.get_downscale_factor("disparity", pair.size), pair.grey_images
    height, width = (
        max(round(side / max(downscale, 2) / RESIDUAL_MULTIPLE), 1) * RESIDUAL_MULTIPLE for side in pair.size
    )
    max_disparity = estimator.max_disparity(pair.size)
    excluded = _build_exclusion_map(pair.size, estimate.disparity.shape, pair.rectifier, body_mask, downscale)
    if features.segments:
        corrections = find_missed_segments(features.segments, estimate.disparity, downscale)
        estimate, excluded = apply_corrections(corrections, estimate, excluded, pair.size)
    assert estimate.disparity_min is not None
    assert estimate.disparity_max is not None
    inputs = {
        "left": left,
        "right": right,
        "raw_disparity": estimate.disparity,
        "disparity_min": estimate.disparity_min,
        "disparity_max": estimate.disparity_max,
        "confidence": estimate.confidence,
        "excluded": excluded,
        "parameters": np.array([min_confidence, pair.disparity_at_infinity], np.float32),
    }
    sizes = {"residual_size": (height, width), "search_size": (1, int(max_disparity) + 1)}
    return VerifiedDisparity(**estimator.run_stage("verification", inputs, sizes))


def upsample_disparity(estimator: SharedEstimator, verified: VerifiedDisparity, size: Size) -> VerifiedDisparity:
    if verified.validity.shape == size:
        return verified
    inputs = {"dense_disparity": verified.dense_disparity, "validity": verified.validity}
    return verified._replace(**estimator.run_stage("upsampling", inputs, {"image_size": size}))


@functools.lru_cache(MASK_CACHE_SIZE)
def _build_exclusion_map(
    size: Size, grid_size: Size, rectifier: Rectifier | None, body_mask: str, downscale: int
) -> np.ndarray:
    """Return the `Validity` that the rig's geometry imposes on each cell. One excluded pixel excludes its cell."""
    excluded = np.zeros(size, np.uint8)
    if rectifier:
        excluded[rectifier.out_of_view_mask] = Validity.OUT_OF_VIEW
    if body_mask:
        excluded[load_body_mask(body_mask, size, rectifier, margin=BODY_MARGIN_CELLS * downscale)] = Validity.BODY
    kernel = np.ones((2 * downscale - 1,) * 2, np.uint8)
    return resize_array(cv2.dilate(excluded, kernel), grid_size, cv2.INTER_NEAREST_EXACT)
