"""Rectification of raw images."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ..core.errors import CalibrationError
from ..core.images import Size
from .camera_model import Camera
from .image_rotation import ImageRotation
from .lenses import EQUIDISTANT, LENS_MODELS, PLUMB_BOB, Lens
from .pinhole import Pinhole

MAP_CACHE_SIZE = 16  # two per rig in the process
MAX_RAY_TANGENT = 10.0  # up to which a lens model is checked
MAX_FOLD_PX = 0.5  # by which the raw radius may decrease, as at a pole that a zero nearly cancels


class RectificationMaps(NamedTuple):
    """The raw image coordinates of each rectified pixel, in OpenCV's fixed-point format."""

    integer: np.ndarray
    fraction: np.ndarray
    out_of_view_mask: np.ndarray  # (H, W) bool


@dataclass(frozen=True)
class Rectifier:
    lens: Lens
    rectified: Pinhole
    size: Size  # of the input images
    image_rotation: ImageRotation = ImageRotation.NONE  # applied after rectification

    @classmethod
    def from_camera(
        cls, camera: Camera, size: Size, side: str, raw: bool = True, image_rotation: ImageRotation = ImageRotation.NONE
    ) -> "Rectifier":
        """Create a rectifier for images of `size`. Unless they are `raw`, it only applies `image_rotation`.

        Raises CalibrationError if the camera's lens model is missing or invalid.
        """
        rectified = camera.get_pinhole(size, side)
        lens = camera.resolve_size(size).lens if raw else Lens.from_pinhole(rectified, PLUMB_BOB, [])
        if lens is None:
            raise CalibrationError(f"the {side} camera cannot be rectified: its calibration is of rectified images")
        lens.check_rectifiable(f"the {side} camera")
        if raw:
            camera.check_centred(lens.intrinsics, size, side)
        return cls(lens, rectified, size, image_rotation)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        maps = _build_maps(self)
        # OpenCV supports neither float16 nor non-native byte order.
        native = image.astype(np.float32 if image.dtype.kind == "f" else image.dtype.newbyteorder("="), copy=False)
        return cv2.remap(native, maps.integer, maps.fraction, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    @property
    def out_of_view_mask(self) -> np.ndarray:
        """The `(H, W)` bool mask of rectified pixels that map outside the raw image or the lens model's range."""
        return _build_maps(self).out_of_view_mask


@functools.lru_cache(MAP_CACHE_SIZE)
def _build_maps(rectifier: Rectifier) -> RectificationMaps:
    lens, (height, width) = rectifier.lens, rectifier.size
    geometry = np.array(lens.rotation, float).reshape(3, 3), rectifier.rectified.matrix, (width, height)
    columns, rows = _project_rays(lens, *geometry)
    radii = np.hypot(*_build_rays(*geometry))
    is_folded = radii > _find_monotonic_radius(lens, min(float(radii.max()), MAX_RAY_TANGENT), height + width)
    columns[is_folded] = rows[is_folded] = -1
    integer, fraction = map(rectifier.image_rotation.rotate_image, cv2.convertMaps(columns, rows, cv2.CV_16SC2))
    return RectificationMaps(
        integer, fraction, out_of_view_mask=np.asarray(((integer < 0) | (integer >= (width, height))).any(2))
    )


def _build_rays(rotation: np.ndarray, rectified: np.ndarray, size_xy: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return x / z and y / z of each rectified pixel's ray, in the raw camera's frame."""
    return cv2.initUndistortRectifyMap(np.eye(3), np.zeros(4), rotation, rectified, size_xy, cv2.CV_32FC1)


def _project_rays(
    lens: Lens, rotation: np.ndarray, rectified: np.ndarray, size_xy: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the raw column and row of each rectified pixel, as float32."""
    intrinsics = lens.intrinsics
    if project := LENS_MODELS[lens.model].project:
        x, y = project(*_build_rays(rotation, rectified, size_xy), *lens.coefficients)
        return (x * intrinsics.fx + intrinsics.cx).astype(np.float32), (y * intrinsics.fy + intrinsics.cy).astype(
            np.float32
        )
    build_maps = cv2.fisheye.initUndistortRectifyMap if lens.model == EQUIDISTANT else cv2.initUndistortRectifyMap
    return build_maps(intrinsics.matrix, lens.coefficients, rotation, rectified, size_xy, cv2.CV_32FC1)


def _find_monotonic_radius(lens: Lens, max_radius: float, sample_count: int) -> float:
    """Return the ray tangent at which the model has a pole or folds back, up to `max_radius`, or infinity."""
    focal = sample_count / max(max_radius, 1e-9)
    columns = _project_rays(lens, np.eye(3), np.diag([focal, focal, 1]), (sample_count, 1))[0][0]
    is_monotonic = columns >= np.maximum.accumulate(columns) - MAX_FOLD_PX
    return np.inf if is_monotonic.all() else (int(columns[: is_monotonic.argmin() or 1].argmax()) - 1) / focal
