"""The metrics of one method on one frame of a recording."""

import numpy as np

from ..camera.rectified_pair import RectifiedPair
from ..core.colormaps import colorize_disparity, colorize_flow, draw_superpixels
from .consistency import compute_colour_error, compute_photometric_error, convert_to_displacement, is_inconsistent
from .metric_accumulator import FrameScore, compute_nan_mean
from .metrics import compute_compactness, find_gross_errors, is_outlier
from .scoring import ERROR_MAP_SCALE_PX, TOO_FAR_RATE, TOO_NEAR_RATE

PHOTOMETRIC_ERROR_SCALE = 30  # grey levels
PHOTOMETRIC_LEGEND = (
    f"Error maps range from 0 (black) to {PHOTOMETRIC_ERROR_SCALE} grey levels (bright). Grey pixels have no result."
)
GROUND_TRUTH_LEGEND = (
    f"Error maps range from 0 (black) to {ERROR_MAP_SCALE_PX} px of disparity (bright). "
    "Grey pixels have no result or no ground-truth depth."
)


def score_disparity(
    disparity: np.ndarray, pair: RectifiedPair, right_disparity: np.ndarray | None, truth: np.ndarray | None
) -> FrameScore:
    """`disparity` and `truth` are NaN where unknown. `right_disparity` is dense, raw, and on the right image."""
    assert pair.right is not None
    is_valid = np.isfinite(disparity)
    displacement = convert_to_displacement(disparity + np.float32(pair.disparity_at_infinity))
    photometric = compute_photometric_error(pair.left, pair.right, displacement)
    metrics, error_map = {}, photometric / PHOTOMETRIC_ERROR_SCALE
    if truth is not None:
        error = np.abs(disparity - truth)
        is_comparable, outliers = np.isfinite(error), is_outlier("D1", error, truth)
        too_far, too_near = find_gross_errors(disparity[is_comparable], truth[is_comparable])
        metrics = {
            "missing or wrong %": 100 * compute_nan_mean((outliers | ~is_valid)[np.isfinite(truth)]),
            "D1 % of the kept": 100 * compute_nan_mean(outliers[is_comparable]),
            TOO_FAR_RATE: 100 * compute_nan_mean(too_far),
            TOO_NEAR_RATE: 100 * compute_nan_mean(too_near),
            "EPE of the kept": compute_nan_mean(error),
            "median depth error %": 100 * np.median(error[is_comparable] / disparity[is_comparable].clip(1e-3))
            if is_comparable.any()
            else np.nan,
        }
        error_map = error / ERROR_MAP_SCALE_PX
    metrics |= {"photometric error": compute_nan_mean(photometric), "density %": 100 * compute_nan_mean(is_valid)}
    if right_disparity is not None:
        metrics["left-right inconsistent %"] = 100 * compute_nan_mean(
            is_inconsistent(displacement, convert_to_displacement(-right_disparity))
        )
    return FrameScore(metrics, lambda: colorize_disparity(disparity, live=True), error_map)


def score_flow(
    flow: np.ndarray, image: np.ndarray, previous_image: np.ndarray, forward_flow: np.ndarray | None
) -> FrameScore:
    """`flow` is defined on the pixels of `image`, like the node's, and `forward_flow` on those of `previous_image`."""
    photometric = compute_photometric_error(image, previous_image, flow)
    metrics = {"photometric error": compute_nan_mean(photometric)}
    if forward_flow is not None:
        metrics["forward-backward inconsistent %"] = 100 * compute_nan_mean(is_inconsistent(flow, -forward_flow))
    return FrameScore(metrics, lambda: colorize_flow(flow, live=True), photometric / PHOTOMETRIC_ERROR_SCALE)


def score_superpixels(labels: np.ndarray, image: np.ndarray) -> FrameScore:
    error = compute_colour_error(image, labels)
    metrics = {"colour error": compute_nan_mean(error), "compactness": compute_compactness(labels)}
    return FrameScore(metrics, lambda: draw_superpixels(labels, image), error / PHOTOMETRIC_ERROR_SCALE)
