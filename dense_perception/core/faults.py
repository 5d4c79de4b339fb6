"""Faults of a stereo rig. While one is active, no disparity is valid."""

from enum import Enum
from typing import NamedTuple


class FaultType(Enum):
    """Each value is the template of a message, whose fields are a `Fault`'s measurements."""

    NO_PARALLAX = "the two images have no parallax: both topics may carry the same camera"
    LOW_CONFIDENCE = (
        "the images hardly match (over {0:.0%} of the pixels are below min_confidence): "
        "a camera may be covered, swapped or not rectified"
    )
    VERTICAL_DISPARITY = "the rows of the two images are {0:.0f} px apart: rectify them, or calibrate again"
    SWAPPED_CAMERAS = "the cameras are swapped: most disparities are negative"
    LEFT_FROZEN = "the left camera is frozen: it repeats its last image"
    RIGHT_FROZEN = "the right camera is frozen: it repeats its last image"
    BOTH_FROZEN = "both cameras are frozen: they repeat their last images"
    LEFT_LATE = "the left images are a frame older than the right ones of the same stamp: synchronise the cameras"
    RIGHT_LATE = "the right images are a frame older than the left ones of the same stamp: synchronise the cameras"
    STALLED_STAMPS = "the stamps do not advance, so the images cannot be paired: let the driver stamp each one"
    RESIDUAL_VERTICAL_DISPARITY = (
        "a vertical disparity of {0:.1f} px remains after rotation correction (limit {1:.1f} px): calibrate again"
    )
    EXCESSIVE_ROTATION = (
        "a camera has rotated by {0:.1f}°, which is too much to correct (limit {1:.1f}°): calibrate again"
    )
    UNOBSERVABLE_YAW = (
        "the yaw between the cameras has changed, and only motion can measure it: move the rig, or calibrate again"
    )
    UNCORRECTED_YAW = "the yaw between the cameras has changed, and is about to be corrected"


class Fault(NamedTuple):
    type: FaultType
    measurements: tuple[float, ...] = ()

    @property
    def message(self) -> str:
        return self.type.value.format(*self.measurements)
