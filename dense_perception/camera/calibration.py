"""The calibration of a stereo pair, or of one camera."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..core.errors import CalibrationError
from ..core.images import Size
from .camera_model import Camera, compute_camera_offset
from .formats import read_cameras
from .image_rotation import ImageRotation
from .pinhole import StereoCamera

MIN_BASELINE_M, MAX_BASELINE_M = 0.001, 5.0  # a value outside this range was specified in another unit
RECTIFICATION_TOLERANCE_PX = 0.5  # maximum difference in fx, fy and cy between jointly rectified cameras


@dataclass(frozen=True)
class Calibration:
    """Construct it with `load`, `rectified` or `from_projections`. Invalid values raise CalibrationError."""

    left: Camera
    right: Camera | None = None

    def __post_init__(self) -> None:
        self.left.check_calibrated("left")
        if self.right is None:
            return
        self.right.check_calibrated("right")
        if not MIN_BASELINE_M <= self.baseline <= MAX_BASELINE_M:
            raise CalibrationError(
                f"the baseline is {self.baseline + 0:g} m, and must be {MIN_BASELINE_M:g} to {MAX_BASELINE_M:g} "
                "m: the right camera's P[3] is -fx times the baseline in metres, and the cameras must not be swapped"
            )

    @classmethod
    def load(cls, *paths: str | os.PathLike[str], cameras: Sequence[str] = (), baseline: float = 0) -> "Calibration":
        """Load one or two files of a calibration tool or camera vendor. With two, the left camera's comes first.

        `cameras` selects the pair, by topic or directory names, from a file with more than two cameras. `baseline` is
        in metres, and overrides the baseline of a file that uses another unit.
        """
        return cls(*read_cameras([Path(path) for path in paths], cameras, baseline))

    @classmethod
    def rectified(
        cls, focal: float, baseline: float, principal_point: tuple[float, float] | None = None
    ) -> "Calibration":
        """Describe a rectified pair.

        `focal` is in pixels and `baseline` in metres. `principal_point` is (cx, cy), and defaults to the image centre.
        """
        try:
            focal, baseline = float(focal), float(baseline)
            centre = None if principal_point is None else (float(principal_point[0]), float(principal_point[1]))
        except (TypeError, ValueError, IndexError):
            raise CalibrationError(
                f"focal, baseline and principal_point must be numbers, got {focal!r}, {baseline!r}, {principal_point!r}"
            ) from None
        return cls(Camera((focal, focal), centre), Camera((focal, focal), centre, position=(baseline, 0)))

    @classmethod
    def from_projections(cls, left: np.ndarray, right: np.ndarray) -> "Calibration":
        """Describe a rectified pair by its two 3×4 projection matrices, as OpenCV's `stereoRectify` returns them."""
        return cls(Camera.from_projection(left), Camera.from_projection(right))

    def as_cropped(self) -> "Calibration":
        """Return a copy that accepts a principal point far from the image centre, as cropped images have."""
        return Calibration(*(replace(camera, is_cropped=True) for camera in (self.left, self.right) if camera))

    @property
    def baseline(self) -> float:
        """The distance from the left camera to the right camera, in metres."""
        if self.right is None:
            raise CalibrationError("the calibration is of one camera, and a stereo pair also requires the right camera")
        offset_x, offset_y = compute_camera_offset(self.left, self.right)
        return abs(offset_y) if self.turn else offset_x

    @property
    def turn(self) -> ImageRotation:
        """The image rotation that makes the baseline horizontal, if `right` is above or below `left`."""
        return (
            ImageRotation.from_offset(*compute_camera_offset(self.left, self.right))
            if self.right
            else ImageRotation.NONE
        )

    @property
    def is_raw(self) -> bool:
        """Whether this is a stereo pair whose images require undistortion or a rectifying rotation."""
        return self.right is not None and (self.left.is_raw or self.right.is_raw)

    def for_size(self, size: Size) -> "Calibration":
        """Return the calibration for images of `size` if the file describes several sizes, else an equal one."""
        return Calibration(self.left.resolve_size(size), self.right and self.right.resolve_size(size))

    def stereo_camera(self, left_size: Size, right_size: Size) -> StereoCamera:
        """Return the rectified pair's camera model after the image rotation `turn`.

        Raises CalibrationError unless the cameras are jointly rectified and match `left_size` and `right_size`.
        """
        baseline = self.baseline
        assert self.right
        left = self.turn.rotate_pinhole(self.left.get_pinhole(left_size, "left"), left_size)
        right = self.turn.rotate_pinhole(self.right.get_pinhole(right_size, "right"), right_size)
        intrinsics = [(round(pinhole.fx, 3), round(pinhole.fy, 3), round(pinhole.cy, 3)) for pinhole in (left, right)]
        if any(abs(first - second) > RECTIFICATION_TOLERANCE_PX for first, second in zip(*intrinsics, strict=True)):
            raise CalibrationError(
                f"the cameras are not rectified together: their fx, fy, cy are {intrinsics[0]} and {intrinsics[1]}"
            )
        offset, width = left.cx - right.cx, self.turn.rotate_size(right_size)[1]
        if abs(round(offset)) >= width:
            raise CalibrationError(f"the principal points are {offset:g} px apart, in images only {width} px wide")
        return StereoCamera(left, baseline, principal_offset=offset)
