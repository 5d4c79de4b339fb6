"""A recursive filter: each cell is looked up in the previous frame, by its disparity and the camera's motion.

The history counts only where it agrees with the measurement in disparity and in brightness. So a moving object leaves
no trail, and a new one is reported as a single frame would report it.
"""

import torch
from torch import Tensor

from ...config import TemporalFilterConfig
from ...core.validity import Validity
from .operators import make_range, read_pixels
from .verification import Tensors, pack_disparity, pack_interval

# So that one gather reads them all, `history` is the grey level, plus these times the score and the valid flag.
SCORE_WEIGHT, VALID_WEIGHT = 2.0**8, 2.0**12


def filter_disparity(inputs: Tensors, config: TemporalFilterConfig) -> Tensors:
    """Return `pack_disparity` and `pack_interval` of the filtered values, and the `history` for the next frame.

    `dense_disparity`, `disparity_min`, `disparity_max`, `validity`, `confidence`, `grey`, `previous_disparity`,
    `previous_history`: `(h, w)`.
    `parameters`: `min_confidence`, then a row-major 3×4 matrix from a static cell's x, y, 1 and disparity to its
    previous x, y and 1, times its previous depth over its depth. Zeros find no cell.
    """
    disparity, confidence, parameters = inputs["dense_disparity"], inputs["confidence"], inputs["parameters"]
    validity, grey, min_confidence = inputs["validity"].float(), inputs["grey"].float(), parameters[0]
    expected, history, is_in_view = _look_up_previous_frame(inputs)
    was_valid = history >= VALID_WEIGHT
    history = history - VALID_WEIGHT * was_valid
    score = (history * (1 / SCORE_WEIGHT)).floor()

    is_valid, change = validity == int(Validity.KNOWN), disparity - expected
    tolerance = config.agreement_px + config.agreement_fraction * disparity
    has_same_brightness = (grey - (history - SCORE_WEIGHT * score)).abs() <= config.max_brightness_change
    # Only `EDGE` and `UNSURE` can be overruled.
    is_consistent = is_in_view & has_same_brightness & (validity <= int(Validity.UNSURE)) & (change.abs() <= tolerance)
    score = torch.where(
        is_consistent, (score + 2.0 * is_valid - 1).clamp(0, config.max_score), config.max_score * is_valid.float()
    )

    # Removing an object takes more than one marginal frame. Adding one does not.
    margin = config.hysteresis * min_confidence * (1 - min_confidence)
    is_marginal = confidence < min_confidence + margin
    may_persist = is_in_view & (change < -tolerance) & was_valid & is_valid & is_marginal
    is_unconfirmed = is_consistent & ~was_valid & is_marginal & (score < config.min_score_to_enter)
    stays_valid = (
        is_consistent & was_valid & (confidence > min_confidence - margin) & (score >= config.min_score_to_stay)
    )
    is_valid = (is_valid & ~may_persist & ~is_unconfirmed) | stays_valid
    score = score.masked_fill(may_persist, config.min_score_to_enter - 1)

    filtered = torch.where(
        is_consistent & was_valid, expected + config.measurement_weight * confidence * change, disparity
    )
    validity = validity.masked_fill(validity == int(Validity.KNOWN), int(Validity.UNSURE)).masked_fill(is_valid, 0)
    # An estimator's errors are correlated between frames, so the history never narrows the interval.
    upper = torch.maximum(inputs["disparity_max"], expected.masked_fill(~may_persist, 0))
    return (
        pack_disparity(filtered, validity)
        | pack_interval(filtered, inputs["disparity_min"], upper)
        | {"history": grey + SCORE_WEIGHT * score + VALID_WEIGHT * is_valid}
    )


def _look_up_previous_frame(inputs: Tensors) -> tuple[Tensor, Tensor, Tensor]:
    """Return the disparity that the previous frame predicts for each cell, its history, and whether it was in view."""
    disparity, previous, warp = inputs["dense_disparity"], inputs["previous_disparity"], inputs["parameters"][1:]
    height, width = disparity.shape
    x, y = make_range(width, disparity), make_range(height, disparity)[:, None]
    scaled_x, scaled_y, depth_ratio = (
        warp[start] * x + (warp[start + 1] * y + warp[start + 2]) + warp[start + 3] * disparity for start in (0, 4, 8)
    )
    scale = 1 / depth_ratio.clamp(min=1e-6)
    column, row = scaled_x * scale + 0.5, scaled_y * scale
    is_in_view = (depth_ratio > 0) & (column >= 0) & (column < width) & (row >= 0) & (row < height - 1)
    # A floor's disparity changes from row to row, so only rows are interpolated.
    top = row.floor()
    upper, lower = read_pixels(previous, top, column), read_pixels(previous, top + 1, column)
    history = read_pixels(inputs["previous_history"], row + 0.5, column)
    return depth_ratio * (upper + (row - top) * (lower - upper)), history, is_in_view
