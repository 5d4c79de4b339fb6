"""Lens distortion models: their aliases and projection functions."""

import re
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.errors import CalibrationError
from .pinhole import Pinhole

PLUMB_BOB, EQUIDISTANT = "plumb_bob", "equidistant"
UNIFIED, EXTENDED_UNIFIED, DOUBLE_SPHERE, FIELD_OF_VIEW = "unified", "extended_unified", "double_sphere", "fov"
# Aliases are in lower case, with letters only.
MODEL_ALIASES = {
    PLUMB_BOB: "plumbbob rationalpolynomial rational radtan radialtangential brownconrady brown opencv fullopencv "
    "pinhole pinholeradtan perspective",
    EQUIDISTANT: "equidistant equi fisheye kannalabrandt kb opencvfisheye pinholeequi",
}
# These names mean no distortion if all coefficients are zero, and are unsupported otherwise.
ZERO_DISTORTION_ALIASES = ("", "none", "inversebrownconrady", "modifiedbrownconrady")
ROTATION_TOLERANCE = 0.01  # allows for rounding in calibration files

NormalizedCoordinates = tuple[np.ndarray, np.ndarray]
"""(x / z, y / z) of rays, or ((u - cx) / fx, (v - cy) / fy) of pixels."""


def _project_unified(
    x: np.ndarray, y: np.ndarray, xi: float, k1: float, k2: float, p1: float, p2: float
) -> NormalizedCoordinates:
    divisor = 1 + xi * np.sqrt(x * x + y * y + 1)
    x, y = x / divisor, y / divisor
    radius_squared = x * x + y * y
    radial = 1 + k1 * radius_squared + k2 * radius_squared**2
    distorted_x = x * radial + 2 * p1 * x * y + p2 * (radius_squared + 2 * x * x)
    return distorted_x, y * radial + 2 * p2 * x * y + p1 * (radius_squared + 2 * y * y)


def _project_extended_unified(x: np.ndarray, y: np.ndarray, alpha: float, beta: float) -> NormalizedCoordinates:
    divisor = alpha * np.sqrt(beta * (x * x + y * y) + 1) + 1 - alpha
    return x / divisor, y / divisor


def _project_double_sphere(x: np.ndarray, y: np.ndarray, xi: float, alpha: float) -> NormalizedCoordinates:
    radius_squared = x * x + y * y
    shifted_z = 1 + xi * np.sqrt(radius_squared + 1)
    divisor = alpha * np.sqrt(radius_squared + shifted_z**2) + (1 - alpha) * shifted_z
    return x / divisor, y / divisor


def _project_field_of_view(x: np.ndarray, y: np.ndarray, omega: float) -> NormalizedCoordinates:
    radius = np.hypot(x, y).clip(1e-9)
    factor = np.arctan(2 * radius * np.tan(omega / 2)) / (omega * radius) if omega else 1
    return x * factor, y * factor


class LensModel(NamedTuple):
    coefficient_count: int  # the maximum; omitted coefficients are zero
    project: Callable[..., NormalizedCoordinates] | None = None  # None for the models that OpenCV implements


LENS_MODELS = {
    PLUMB_BOB: LensModel(14),
    EQUIDISTANT: LensModel(4),
    UNIFIED: LensModel(5, _project_unified),
    EXTENDED_UNIFIED: LensModel(2, _project_extended_unified),
    DOUBLE_SPHERE: LensModel(2, _project_double_sphere),
    FIELD_OF_VIEW: LensModel(1, _project_field_of_view),
}


@dataclass(frozen=True)
class Lens:
    """The mapping between a raw image and the rectified image."""

    intrinsics: Pinhole  # K
    model: str  # a key of `LENS_MODELS`, or the original name if it is unsupported
    distortion: tuple[float, ...]  # D, without its trailing zeros
    rotation: tuple[float, ...]  # R, row-major: from the raw camera frame to the rectified frame

    @classmethod
    def from_matrices(cls, k: ArrayLike, model: str, d: ArrayLike, r: ArrayLike = 0) -> "Lens":
        (fx, _, cx), (_, fy, cy), _ = np.reshape(k, (3, 3)).tolist()
        return cls.from_pinhole(Pinhole(fx, fy, cx, cy), model, d, r)

    @classmethod
    def from_pinhole(cls, intrinsics: Pinhole, model: str, d: ArrayLike, r: ArrayLike = 0) -> "Lens":
        """`model` may be any alias. A zero `r`, as monocular drivers often publish, means no rotation."""
        distortion = tuple(np.trim_zeros(np.ravel(d).tolist(), "b"))
        letters = re.sub("[^a-z]", "", model.lower())
        if letters in ZERO_DISTORTION_ALIASES and not distortion:
            model = PLUMB_BOB
        model = next((canonical for canonical, aliases in MODEL_ALIASES.items() if letters in aliases.split()), model)
        return cls(intrinsics, model, distortion, tuple(np.ravel(r if np.any(r) else np.eye(3)).tolist()))

    @property
    def is_rotated(self) -> bool:
        return not np.allclose(self.rotation, np.eye(3).ravel())

    @property
    def is_ideal(self) -> bool:
        """Whether it neither distorts nor rotates the image. A fisheye distorts even with zero coefficients."""
        return self.model == PLUMB_BOB and not self.distortion and not self.is_rotated

    @property
    def coefficients(self) -> np.ndarray:
        """`distortion`, zero-padded to the model's coefficient count."""
        return np.pad(
            np.array(self.distortion, float), (0, LENS_MODELS[self.model].coefficient_count - len(self.distortion))
        )

    def check_rectifiable(self, name: str) -> None:
        """Raise CalibrationError unless this lens can rectify images. `name` identifies the camera in the message."""
        intrinsics, prefix = self.intrinsics, f"{name} cannot be rectified"
        if (
            not np.isfinite([*astuple(intrinsics), *self.distortion, *self.rotation]).all()
            or min(intrinsics.fx, intrinsics.fy) <= 0
        ):
            raise CalibrationError(f"{prefix}: its K has fx = {intrinsics.fx:g}, fy = {intrinsics.fy:g}")
        if self.model not in LENS_MODELS:
            raise CalibrationError(f"{prefix}: its distortion model {self.model!r} is none of {', '.join(LENS_MODELS)}")
        if len(self.distortion) > (max_count := LENS_MODELS[self.model].coefficient_count):
            raise CalibrationError(
                f"{prefix}: it has {len(self.distortion)} coefficients, and {self.model} has {max_count}"
            )
        if not is_rotation(np.reshape(self.rotation, (3, 3))):
            raise CalibrationError(f"{prefix}: its R is not a rotation")


def is_rotation(matrix: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.abs(matrix @ matrix.T - np.eye(3)).max() <= ROTATION_TOLERANCE and np.linalg.det(matrix) > 0)
