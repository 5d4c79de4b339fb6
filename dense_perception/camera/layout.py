"""Stereo images that contain both views, as USB stereo cameras deliver them."""

from typing import Literal, get_args

import numpy as np

from ..core.errors import CalibrationError, InputError
from ..core.images import Size
from .camera_model import MAX_CENTRE_OFFSET_FRACTION, Camera

StereoLayout = Literal["left_right", "right_left", "top_bottom", "bottom_top"]
"""The position of the left camera's view, followed by that of the right camera's view."""
LAYOUTS: tuple[StereoLayout, ...] = get_args(StereoLayout)


def detect_layout(size: Size, camera: Camera) -> StereoLayout | None:
    """Return the layout that splits an image of `size` into two views that fit the left `camera`, or None."""
    height, width = size
    if _is_size_compatible(camera, size):
        return None
    if width % 2 == 0 and _is_size_compatible(camera, (height, width // 2)):
        return "left_right"
    return "top_bottom" if height % 2 == 0 and _is_size_compatible(camera, (height // 2, width)) else None


def _is_size_compatible(camera: Camera, size: Size) -> bool:
    """Return whether `camera` fits `size`. Without a calibrated size, the principal point must be near the centre."""
    if camera.size is None:
        centre = camera.principal_point
        return centre is not None and np.allclose(
            np.divide(centre, size[::-1]), 0.5, rtol=0, atol=MAX_CENTRE_OFFSET_FRACTION
        )
    try:
        return camera.resolve_size(size).size == size
    except CalibrationError:
        return False


def get_view_size(size: Size, layout: StereoLayout | None) -> Size:
    """Return the size of each view in a stereo image of `size`."""
    height, width = size
    if layout is None:
        return size
    return (height, width // 2) if "left" in layout else (height // 2, width)


def split_stereo_image(image: np.ndarray, layout: StereoLayout, name: str) -> list[np.ndarray]:
    """Return the left and right views. `name` identifies `image` in errors."""
    axis, (height, width) = int("left" in layout), image.shape[:2]
    if image.shape[axis] % 2:
        raise InputError(f"{name} is {width}x{height}, which the layout {layout} cannot split into equal halves")
    halves = [np.ascontiguousarray(half) for half in np.split(image, 2, axis)]
    return halves if layout.startswith(("left", "top")) else halves[::-1]
