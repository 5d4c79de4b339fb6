"""One camera's calibration, as read from a file or a CameraInfo. Each part is validated on first use."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from ..core.errors import CalibrationError
from ..core.images import Size
from .lenses import Lens
from .pinhole import Pinhole

INTRINSICS_TOLERANCE_PX = 0.05  # maximum difference between K and P that is attributed to rounding
ROUNDING_TOLERANCE = 1e-4  # maximum difference of a value between two files of the same calibration
CAMERA_CACHE_SIZE = 64
# Limits on the principal point's offset from the image centre, relative to the image side. Resizing moves it along both
# axes, whereas a calibration error or a cropped sky moves it along one.
MAX_CENTRE_OFFSET_FRACTION, MAX_SINGLE_AXIS_OFFSET_FRACTION = 0.12, 0.35


@dataclass(frozen=True)
class Camera:
    """The rectified camera, in pixels of the input image, and the lens model that maps the raw image to it."""

    focal: tuple[float, float]  # fx and fy
    principal_point: tuple[float, float] | None = None  # cx and cy; None for the image centre
    position: tuple[float, float] = (0.0, 0.0)  # x (right) and y (down), in metres
    size: Size | None = None  # None if the calibration does not specify the image size
    lens: Lens | None = None  # None if only the rectified camera is known
    must_rectify: bool = False  # the file has no rectified camera, so externally rectified images do not fit
    is_cropped: bool = field(default=False, repr=False)  # the principal point may be anywhere
    name: str = field(default="", compare=False)  # the topic or directory name, if the file specifies one
    # Returns the camera for another image size; see `attach_size_resolver`.
    resolver: "Callable[[Size], Camera] | None" = field(default=None, compare=False, repr=False)

    @classmethod
    def from_projection(cls, projection: ArrayLike, size: Size | None = None, lens: Lens | None = None) -> "Camera":
        """`projection` is the 3×4 matrix P, whose last column is minus the focal length times the camera position."""
        (fx, _, cx, tx), (_, fy, cy, ty), _ = np.reshape(projection, (3, 4)).tolist()
        position = (-tx / fx, -ty / fy) if fx and fy else (0, 0)
        return cls(focal=(fx, fy), principal_point=(cx, cy), position=position, size=size, lens=lens)

    @property
    def projection(self) -> np.ndarray:
        """The 3×4 projection matrix P."""
        (fx, fy), (cx, cy), (x, y) = self.focal, self.principal_point or (0, 0), self.position
        return np.array([[fx, 0, cx, -fx * x], [0, fy, cy, -fy * y], [0, 0, 1, 0]], float)

    @property
    def is_calibrated(self) -> bool:
        """Whether all values are finite and the focal lengths positive. An uncalibrated driver publishes zeros."""
        values = (*self.focal, *(self.principal_point or ()), *self.position)
        return all(map(math.isfinite, values)) and min(self.focal) > 0

    @property
    def is_raw(self) -> bool:
        """Whether rectification changes the image. Drivers of a rectified camera may leave K at zero."""
        if self.lens is None or self.principal_point is None:
            return False
        is_rescaled = not np.allclose(
            astuple(self.lens.intrinsics), (*self.focal, *self.principal_point), 0, INTRINSICS_TOLERANCE_PX
        )
        return not self.lens.is_ideal or (is_rescaled and self.lens.intrinsics.fx > 0)

    def is_close(self, other: "Camera") -> bool:
        """Return whether the two cameras are equal within `ROUNDING_TOLERANCE`."""

        def flatten_parameters(camera: Camera) -> list[float]:
            lens = camera.lens
            lens_values = (*astuple(lens.intrinsics), *lens.rotation, *lens.distortion) if lens else ()
            return [*camera.projection.ravel(), *(camera.size or ()), *lens_values]

        values, other_values = flatten_parameters(self), flatten_parameters(other)
        is_same_model = (self.lens and self.lens.model) == (other.lens and other.lens.model)
        return (
            is_same_model
            and len(values) == len(other_values)
            and np.allclose(values, other_values, 0, ROUNDING_TOLERANCE)
        )

    def check_calibrated(self, side: str) -> None:
        """Raise CalibrationError unless `is_calibrated`. `side` names the camera in the message."""
        if not self.is_calibrated:
            fx, fy = self.focal
            raise CalibrationError(f"the {side} camera is not calibrated: it has fx = {fx:g}, fy = {fy:g}")

    def resolve_size(self, size: Size) -> "Camera":
        """Return the camera for images of `size` if its file describes several sizes, else `self`."""
        if self.resolver is None or size == self.size:
            return self
        return replace(self.resolver(size), position=self.position, is_cropped=self.is_cropped, name=self.name)

    def get_pinhole(self, size: Size, side: str) -> Pinhole:
        """Return the rectified intrinsics for images of `size`. Raises CalibrationError on a size mismatch."""
        camera, (height, width) = self.resolve_size(size), size
        if camera.size and camera.size != size:
            raise CalibrationError(
                f"the {side} image is {width}x{height}, but its calibration describes {camera.size[1]}x{camera.size[0]}"
            )
        pinhole = Pinhole(*camera.focal, *(camera.principal_point or ((width - 1) / 2, (height - 1) / 2)))
        # A rectifying rotation moves the principal point, by much in a rig whose cameras converge.
        lens = camera.lens
        camera.check_centred(
            lens.intrinsics if lens and lens.is_rotated and lens.intrinsics.fx else pinhole, size, side
        )
        return pinhole

    def check_centred(self, intrinsics: Pinhole, size: Size, side: str) -> None:
        """Raise CalibrationError if the principal point shows that `intrinsics` are of another image size."""
        (height, width), cx, cy = size, intrinsics.cx, intrinsics.cy
        smaller, larger = sorted((abs(cx / width - 0.5), abs(cy / height - 0.5)))
        if not self.is_cropped and (smaller > MAX_CENTRE_OFFSET_FRACTION or larger > MAX_SINGLE_AXIS_OFFSET_FRACTION):
            raise CalibrationError(
                f"the {side} image is {width}x{height}, but its calibration describes about {2 * cx:.0f}x{2 * cy:.0f}, "
                f"with the principal point at ({cx:.0f}, {cy:.0f}): scale the calibration, or state a crop with "
                "CameraInfo's roi or with Calibration.as_cropped"
            )


def attach_size_resolver(cameras: Sequence[Camera], build_cameras: Callable[[Size], Sequence[Camera]]) -> list[Camera]:
    """Return `cameras`, set to call `build_cameras` for other image sizes. That may raise CalibrationError."""
    return [
        replace(camera, resolver=functools.partial(_resolve_camera, build_cameras, index))
        for index, camera in enumerate(cameras)
    ]


@functools.lru_cache(CAMERA_CACHE_SIZE)
def _resolve_camera(build_cameras: Callable[[Size], Sequence[Camera]], index: int, size: Size) -> Camera:
    return build_cameras(size)[index]


def compute_camera_offset(left: Camera, right: Camera) -> tuple[float, float]:
    """Return the position of `right` relative to `left` as x (right) and y (down), in metres."""
    return right.position[0] - left.position[0], right.position[1] - left.position[1]


def override_baseline(cameras: Sequence[Camera], baseline: float) -> list[Camera]:
    """Return the pair `baseline` metres apart, for a calibration that uses another unit or has no baseline."""
    if len(cameras) != 2:
        raise CalibrationError("a baseline requires the calibration of two cameras, or the focal length")
    left, right = cameras
    offset_x, offset_y = compute_camera_offset(left, right)
    position = (
        (0, math.copysign(baseline, offset_y))
        if abs(offset_y) > abs(offset_x)
        else (-baseline if offset_x < 0 else baseline, 0)
    )
    return [replace(left, position=(0, 0)), replace(right, position=position)]
