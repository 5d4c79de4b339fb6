"""Insertion of missed textureless surfaces into a disparity estimate."""

import numpy as np

from ..config import VerificationConfig
from ..core.images import Size
from ..core.results import Disparity
from ..core.validity import Validity

DisparityCorrection = tuple[int, int, int, int, float, float, bool]
"""A rectangle of pixels that are nearer than estimated.

The fields are the top and bottom row, the first and last column, the raw disparities at those two columns, and whether
the disparities are resolved. If they are ambiguous, the pixels are marked invalid.
"""

CONFIG = VerificationConfig()


def apply_corrections(
    corrections: list[DisparityCorrection], estimate: Disparity, excluded: np.ndarray, image_size: Size
) -> tuple[Disparity, np.ndarray]:
    """Return `estimate` and the validity map `excluded`, both on the estimator's grid, with `corrections` applied."""
    if not corrections:
        return estimate, excluded
    disparity, confidence, validity = estimate.disparity.copy(), estimate.confidence.copy(), excluded.copy()
    assert estimate.disparity_max is not None
    disparity_max = estimate.disparity_max.copy()
    scale_y, scale_x = np.divide(disparity.shape, image_size)
    for top, bottom, first_column, last_column, first_px, last_px, is_resolved in sorted(
        corrections, key=lambda correction: correction[-1]
    ):
        rows = slice(int(top * scale_y), int(bottom * scale_y) + 1)
        cells = rows, slice(int(first_column * scale_x), int(last_column * scale_x) + 1)
        corrected = np.linspace(first_px, last_px, disparity[cells].shape[1], dtype=np.float32)
        margin = np.maximum(CONFIG.min_correction_px, CONFIG.min_correction_fraction * corrected)
        is_nearer = corrected - estimate.disparity[cells] > margin
        np.copyto(disparity[cells], corrected, where=is_nearer)
        # The lower bound stays, so that the interval covers both hypotheses.
        np.maximum(disparity_max[cells], corrected + margin, out=disparity_max[cells], where=is_nearer)
        np.copyto(confidence[cells], 1, where=is_nearer)
        reason = np.uint8(Validity.KNOWN if is_resolved else Validity.UNPLACED)
        np.copyto(validity[cells], np.maximum(excluded[cells], reason), where=is_nearer)
    return Disparity(disparity, confidence, estimate.disparity_min, disparity_max), validity
