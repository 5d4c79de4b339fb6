"""The disparity interval of an estimator that predicts none: weights without that head, or an external model.

The photometric check enters through an external model's confidence, and through the verification stage. As a further
term here, it lowers the network's quantile loss by less than 1%.
"""

from dataclasses import replace

import cv2
import numpy as np

from ..config import FallbackIntervalConfig
from ..core.results import Disparity

CONFIG = FallbackIntervalConfig()


def add_fallback_interval(estimate: Disparity, image_width: int) -> Disparity:
    """Return `estimate`, which is in image pixels on any grid, with an interval that is derived from its confidence."""
    disparity, uncertainty = estimate.disparity, 1 - estimate.confidence
    margin = (CONFIG.min_margin_cells + CONFIG.margin_cells * uncertainty) * (image_width / disparity.shape[1])
    margin += CONFIG.margin_fraction * np.abs(disparity) * np.square(uncertainty)
    # A mismatched pixel usually belongs to a neighbouring surface, so the local extrema bound its error.
    window = np.ones((CONFIG.extrema_window_cells,) * 2, np.uint8)
    weight = (CONFIG.extrema_weight * uncertainty).clip(0, 1)
    return replace(
        estimate,
        disparity_min=disparity - margin + weight * (cv2.erode(disparity, window) - disparity),
        disparity_max=disparity + margin + weight * (cv2.dilate(disparity, window) - disparity),
    )
