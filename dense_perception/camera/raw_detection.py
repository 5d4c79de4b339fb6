"""Detection of raw images by content, since a rectified camera publishes the same calibration as the raw one."""

import numpy as np

from ..core.errors import CalibrationError
from ..core.images import Size, check_image
from .calibration import Calibration
from .epipolar_check import measure_alignment
from .rectified_pair import rectify_pair

# Images are already rectified if rectification increases their vertical disparity by more than this ratio plus margin.
MAX_ERROR_RATIO, ERROR_MARGIN_PX = 2, 0.3
RAW_ONLY_MESSAGE = (
    "the calibration is of raw cameras, and does not say how these images were rectified: "
    "pass the raw images, or specify the focal length and the baseline of the rectified pair"
)


def check_accepts_rectified(calibration: Calibration, size: Size) -> None:
    """Raise CalibrationError if externally rectified images may have another focal length, which would scale depth."""
    if calibration.left.resolve_size(size).must_rectify:
        raise CalibrationError(RAW_ONLY_MESSAGE)


class RawImageDetector:
    """Decides once per calibration, on the first pair with enough corners. Until then, images are assumed raw."""

    def __init__(self) -> None:
        self._tested_calibration: Calibration | None = None
        self._is_raw = True

    def is_raw(self, left: np.ndarray, right: np.ndarray | None, calibration: Calibration | None) -> bool:
        check_image(left, "the left image")
        if calibration is None or not calibration.for_size(left.shape[:2]).is_raw:
            return False
        if calibration == self._tested_calibration:
            return self._is_raw
        if right is None:
            return True
        unrectified, rectified = (
            measure_alignment(*rectify_pair(left, right, calibration, raw).images) for raw in (False, True)
        )
        if unrectified is None or rectified is None:
            return True
        self._tested_calibration, self._is_raw = (
            calibration,
            rectified.vertical_disparity <= MAX_ERROR_RATIO * unrectified.vertical_disparity + ERROR_MARGIN_PX,
        )
        return self._is_raw
