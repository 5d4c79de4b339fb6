"""Stereo rectification from raw cameras and their poses, for files that specify no rectified pair."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ..core.errors import CalibrationError
from ..core.images import Size
from .camera_model import Camera
from .lenses import LENS_MODELS, PLUMB_BOB, Lens, is_rotation
from .pinhole import Pinhole

MAX_RELATIVE_ROTATION_DEG = 45  # between the two cameras of a pair
MAX_FOCAL_RATIO = 2  # beyond this, OpenCV has failed to invert a strong distortion in the image corners
PARAXIAL_ANGLE_RAD = 1e-3


class RawCamera(NamedTuple):
    lens: Lens
    size: Size
    pose: np.ndarray  # (4, 4) in metres: from the optical frame to the rig's common frame
    name: str = ""


def build_transform(rotation: ArrayLike, translation: ArrayLike, name: str) -> np.ndarray:
    """Return the `(4, 4)` matrix of a `(3, 3)` rotation and a translation. `name` identifies them in errors."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = np.reshape(rotation, (3, 3)), np.ravel(translation)
    if not is_rotation(matrix[:3, :3]):
        raise CalibrationError(f"{name} is not a rotation matrix")
    return matrix


def rectify_cameras(raw_cameras: Sequence[RawCamera], device_pinhole: Pinhole | None = None) -> list[Camera]:
    """Return one rectified camera, or a rectified pair with the leftmost camera first.

    `device_pinhole` is the rectified camera, if the caller chooses it.
    """
    for raw_camera in raw_cameras:
        raw_camera.lens.check_rectifiable(f"the camera {raw_camera.name}".strip())
    if len(raw_cameras) == 1:
        return [_build_camera(raw_cameras[0], _compute_paraxial_pinhole(raw_cameras), np.eye(3), np.zeros(2))]
    left, right = raw_cameras
    offset_x, offset_y, _ = (np.linalg.inv(left.pose) @ right.pose)[:3, 3]
    if offset_x < -abs(offset_y):
        left, right = right, left
    left_to_right = np.linalg.inv(right.pose) @ left.pose
    _check_pair(left, right, left_to_right)

    left_rotation, right_rotation, cropped_pinhole = _solve_rectification(left, right, left_to_right)
    position = (left_rotation @ np.linalg.inv(left_to_right)[:3, 3])[:2]
    if _is_rectified(left.lens, right.lens, left_rotation, right_rotation):
        pinhole = left.lens.intrinsics
    else:
        pinhole = device_pinhole or cropped_pinhole or _compute_paraxial_pinhole([left, right])
    cameras = (
        _build_camera(left, pinhole, left_rotation, np.zeros(2)),
        _build_camera(right, pinhole, right_rotation, position),
    )
    must_rectify = any(camera.is_raw for camera in cameras)
    return [replace(camera, must_rectify=must_rectify) for camera in cameras]


def _check_pair(left: RawCamera, right: RawCamera, left_to_right: np.ndarray) -> None:
    if left.size != right.size:
        sizes = " and ".join(f"{width}x{height}" for height, width in (left.size, right.size))
        raise CalibrationError(f"the two cameras must have one size, but have {sizes}")
    degrees = np.degrees(np.linalg.norm(cv2.Rodrigues(left_to_right[:3, :3].copy())[0]))
    if degrees > MAX_RELATIVE_ROTATION_DEG:
        raise CalibrationError(
            f"the cameras are not a stereo pair: their relative rotation is {degrees:.0f} degrees "
            f"(limit {MAX_RELATIVE_ROTATION_DEG})"
        )
    x, y, z = left_to_right[:3, 3]
    if not np.hypot(x, y) > abs(z):
        raise CalibrationError(f"the cameras are not side by side: the translation is ({x:g}, {y:g}, {z:g})")


def _solve_rectification(
    left: RawCamera, right: RawCamera, left_to_right: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Pinhole | None]:
    """Return both rectifying rotations and, for plumb_bob lenses, the widest pinhole that has no empty pixels."""
    is_plumb_bob = left.lens.model == right.lens.model == PLUMB_BOB
    lenses = [
        (camera.lens.intrinsics.matrix, camera.lens.coefficients if is_plumb_bob else np.zeros(4))
        for camera in (left, right)
    ]
    rotation, translation = left_to_right[:3, :3].copy(), left_to_right[:3, 3:].copy()
    solution: Any = cv2.stereoRectify(*lenses[0], *lenses[1], left.size[::-1], rotation, translation, alpha=0)
    left_rotation, right_rotation, projection = solution[:3]
    (fx, _, cx, _), (_, fy, cy, _), _ = projection.tolist()
    is_plausible = is_plumb_bob and 1 / MAX_FOCAL_RATIO < fx / left.lens.intrinsics.fx < MAX_FOCAL_RATIO
    return left_rotation, right_rotation, Pinhole(fx, fy, cx, cy) if is_plausible else None


def _is_rectified(left: Lens, right: Lens, *rotations: np.ndarray) -> bool:
    return left == right and left.is_ideal and np.allclose(rotations, np.eye(3))


def _compute_paraxial_pinhole(raw_cameras: Sequence[RawCamera]) -> Pinhole:
    """Return the pinhole with the raw scale at the optical axis. No pinhole covers a fisheye's field of view."""
    lens, angle = raw_cameras[0].lens, np.array(PARAXIAL_ANGLE_RAD)
    project = LENS_MODELS[lens.model].project
    scale = float(project(angle, 0 * angle, *lens.coefficients)[0] / angle) if project else 1
    cx, cy = np.mean(
        [(raw_camera.lens.intrinsics.cx, raw_camera.lens.intrinsics.cy) for raw_camera in raw_cameras], 0
    ).tolist()
    return Pinhole(scale * lens.intrinsics.fx, scale * lens.intrinsics.fy, cx, cy)


def _build_camera(raw_camera: RawCamera, pinhole: Pinhole, rotation: np.ndarray, position: np.ndarray) -> Camera:
    return Camera(
        focal=(pinhole.fx, pinhole.fy),
        principal_point=(pinhole.cx, pinhole.cy),
        position=(float(position[0]), float(position[1])),
        size=raw_camera.size,
        lens=replace(raw_camera.lens, rotation=tuple(rotation.ravel().tolist())),
        name=raw_camera.name,
    )
