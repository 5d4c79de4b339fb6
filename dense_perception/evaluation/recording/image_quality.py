"""Detection of covered, frozen and badly exposed cameras from the images alone."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ...camera.liveness import measure_change, sample_rows
from ...camera.rectified_pair import SIDES, RectifiedPair

ANALYSIS_WIDTH_PX = 160  # downsampling to this width removes most sensor noise
SATURATION_LEVEL = 250  # grey level
MAX_CLIPPED_FRACTION = 0.35  # of the pixels; a saturated sky covers less
MIN_BRIGHTNESS = 16  # mean grey level below which noise dominates
MAX_BRIGHTNESS_RATIO = 1.6  # between the two cameras
MIN_DETAIL = 0.25  # local contrast in grey levels, in the most textured regions
MIN_DETAIL_RATIO = 0.2  # relative to the camera with more detail


class ImageStatistics(NamedTuple):
    """Brightness and contrast statistics of one image."""

    brightness: float  # mean grey level
    clipped_fraction: float  # fraction of saturated pixels
    detail: float  # 90th percentile of the difference of Gaussians, in grey levels

    @classmethod
    def from_image(cls, image: np.ndarray) -> "ImageStatistics":
        grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
        height, width = grey.shape
        size = min(ANALYSIS_WIDTH_PX, width), max(height * min(ANALYSIS_WIDTH_PX, width) // width, 1)
        downsampled = cv2.resize(grey, size, interpolation=cv2.INTER_AREA).astype(np.float32)
        detail = np.abs(cv2.GaussianBlur(downsampled, (0, 0), 1) - cv2.GaussianBlur(downsampled, (0, 0), 2))
        return cls(
            brightness=float(downsampled.mean()),
            clipped_fraction=np.count_nonzero(grey >= SATURATION_LEVEL) / grey.size,
            detail=float(np.percentile(detail, 90)),
        )


class ImageQualityResult(NamedTuple):
    statistics: list[ImageStatistics]
    blindness: str | None
    bad_exposure: str | None  # None if a camera is blind, which is then the root cause


class ImageQualityCheck:
    """Checks the consecutive images of one camera or one stereo pair."""

    def __init__(self) -> None:
        self._samples: list[np.ndarray] = []

    def check_images(self, pair: RectifiedPair) -> ImageQualityResult:
        statistics = [ImageStatistics.from_image(image) for image in pair.images]
        blindness = self._detect_frozen_camera(pair)
        blindness = _detect_covered_camera(statistics) or blindness
        return ImageQualityResult(statistics, blindness, None if blindness else _detect_bad_exposure(statistics))

    def _detect_frozen_camera(self, pair: RectifiedPair) -> str | None:
        """Detect that exactly one camera of a pair repeats its image.

        Both may repeat in a simulator, which only the rig can distinguish from a fault.
        """
        previous_samples, self._samples = self._samples, [sample_rows(image) for image in pair.input_images]
        if len(previous_samples) != 2 or [sample.shape for sample in previous_samples] != [
            sample.shape for sample in self._samples
        ]:
            return None
        left, right = map(measure_change, previous_samples, self._samples)
        return _describe_cameras([left.is_frozen_beside(right), right.is_frozen_beside(left)], "frozen")


def _detect_covered_camera(statistics: Sequence[ImageStatistics]) -> str | None:
    """Detect an image without detail. A saturated image is excluded, since it counts as overexposed."""
    min_detail = max(MIN_DETAIL, MIN_DETAIL_RATIO * max(stats.detail for stats in statistics))
    return _describe_cameras(
        [stats.detail < min_detail and stats.clipped_fraction <= MAX_CLIPPED_FRACTION for stats in statistics], "blind"
    )


def _detect_bad_exposure(statistics: Sequence[ImageStatistics]) -> str | None:
    max_brightness = max(stats.brightness for stats in statistics)
    return (
        _describe_cameras([stats.clipped_fraction > MAX_CLIPPED_FRACTION for stats in statistics], "overexposed")
        or _describe_cameras([stats.brightness < MIN_BRIGHTNESS for stats in statistics], "underexposed")
        or _describe_cameras(
            [MAX_BRIGHTNESS_RATIO * stats.brightness < max_brightness for stats in statistics],
            "much darker than the other",
        )
    )


def _describe_cameras(is_affected: Sequence[bool], state: str) -> str | None:
    """Return a message such as 'the left camera is blind', or None if no camera is affected."""
    if not any(is_affected):
        return None
    if all(is_affected):
        return f"both cameras are {state}" if len(is_affected) == 2 else f"the camera is {state}"
    return f"the {SIDES[is_affected.index(True)]} camera is {state}"
