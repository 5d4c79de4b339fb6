"""Estimation and correction of the right camera's rotation since the calibration of a rectified pair.

A misalignment is five small angles in radians. Three are rotations about the optical frame's x, y and z axes. Two are
image translations divided by the focal length, as when a lens moves relative to its sensor.
"""

import dataclasses
import math
from typing import NamedTuple

import cv2
import numpy as np

from .pinhole import Pinhole
from .rectified_pair import RectifiedPair

PITCH, YAW, ROLL, SHIFT_Y, SHIFT_X = range(5)
ZERO_MISALIGNMENT = np.zeros(5)

FIT_ITERATION_COUNT = 4
CAUCHY_SCALE = 3.0  # the residual, in median residuals, at which a match has half weight
MIN_ERROR_PX = 0.02  # even noise-free images are not matched exactly
# The lens model's residual does not average out over the matches. It is modelled as this multiple of the median error.
# In KITTI's odometry set, vertical disparity alone suggests a spurious yaw of half a degree.
LENS_ERROR_FACTOR = 2.0
# Vertical disparity does not constrain `SHIFT_X`. In a narrow band of rows, scale is indistinguishable from the angles,
# so it is damped to zero.
DAMPING = np.diag([1e-9] * 5 + [5e-4])


class Drift(NamedTuple):
    """The rotation of the right camera relative to the left, in radians. An angle is NaN while unobservable."""

    pitch: float  # up
    yaw: float  # outwards, which reduces all measured depths
    roll: float  # clockwise, seen from behind
    is_corrected: bool  # whether the rotation was compensated in this frame's right image

    @property
    def degrees(self) -> dict[str, float]:
        """The three angles in degrees, by name."""
        return {"pitch": math.degrees(self.pitch), "yaw": math.degrees(self.yaw), "roll": math.degrees(self.roll)}

    @property
    def warnings(self) -> list[str]:
        """The warning messages for the user; empty unless `is_corrected`."""
        if not self.is_corrected:
            return []
        angles = ", ".join(f"{name} {angle:.2f}°" for name, angle in self.degrees.items() if not math.isnan(angle))
        yaw_note = ", but its yaw is unknown until it has moved" if math.isnan(self.yaw) else ""
        return [f"the rig is misaligned ({angles}); this is corrected{yaw_note}: recalibrate it when possible"]


UNKNOWN_DRIFT = Drift(math.nan, math.nan, math.nan, is_corrected=False)


class EpipolarFit(NamedTuple):
    """The misalignment that best explains the vertical disparity of a set of matches."""

    angles: np.ndarray  # (5,)
    normal_matrix: np.ndarray  # (5, 5): weighted mean of JᵀJ, where J = d(vertical disparity) / d(angles)
    error: float  # the median residual, in radians
    unexplained_error: float  # the vertical disparity of most matches that no misalignment explains, in radians

    @property
    def information(self) -> np.ndarray:
        """The `(5, 5)` inverse covariance of `angles`."""
        return self.normal_matrix / (LENS_ERROR_FACTOR * self.error) ** 2

    def predict_vertical_disparity(self, angles: np.ndarray) -> float:
        """Return the RMS vertical disparity, in radians, that the misalignment `angles` causes at these matches."""
        return float(np.sqrt(max(angles @ self.normal_matrix @ angles, 0)))


def fit_misalignment(left_pixels: np.ndarray, right_pixels: np.ndarray, camera: Pinhole) -> EpipolarFit:
    """Fit a misalignment to `(N, 2)` corresponding pixels, of which a minority may be outliers."""
    x, y = ((right_pixels - (camera.cx, camera.cy)) / (camera.fx, camera.fy)).T
    vertical_disparity = (right_pixels - left_pixels)[:, 1] / camera.fy
    # The last column models a scale difference, otherwise fitted as a pitch and a translation that nearly cancel.
    jacobian = np.column_stack([1 + y * y, -x * y, -x, np.ones(len(x)), np.zeros(len(x)), y])
    residuals, min_error = np.abs(vertical_disparity - np.median(vertical_disparity)), MIN_ERROR_PX / camera.fy
    for _ in range(FIT_ITERATION_COUNT):
        weights = 1 / (
            1 + np.square(residuals / (CAUCHY_SCALE * (np.sort(residuals)[len(residuals) // 2] + min_error)))
        )
        weighted_transpose = jacobian.T * (weights / weights.sum())
        normal_matrix = weighted_transpose @ jacobian + DAMPING
        solution = np.linalg.solve(normal_matrix, weighted_transpose @ vertical_disparity)
        residuals = np.abs(vertical_disparity - jacobian @ solution)
    quartile_error, error = np.sort(residuals)[[len(residuals) // 4, len(residuals) // 2]]
    scale_error = abs(solution[-1]) * np.std(y) - error  # many outliers produce a spurious scale
    return EpipolarFit(
        solution[:-1],
        normal_matrix[:-1, :-1],
        max(error, min_error),
        unexplained_error=max(quartile_error, scale_error),
    )


def compute_misalignment_homography(angles: np.ndarray, camera: Pinhole) -> np.ndarray:
    """Return the `(3, 3)` homography from the pixels of an aligned right camera to those of the misaligned one."""
    rotation = cv2.Rodrigues(-angles[:SHIFT_Y])[0]
    translation = np.array([[1, 0, -angles[SHIFT_X]], [0, 1, angles[SHIFT_Y]], [0, 0, 1]])
    return camera.matrix @ translation @ rotation @ np.linalg.inv(camera.matrix)


def correct_misalignment(pair: RectifiedPair, angles: np.ndarray) -> RectifiedPair:
    """Warp the right image to undo the misalignment `angles`. The left image, which outputs refer to, is unchanged."""
    if pair.right is None or pair.camera is None or not angles.any():
        return pair
    right = cv2.warpPerspective(
        pair.right,
        compute_misalignment_homography(angles, pair.camera.left),
        pair.size[::-1],
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return dataclasses.replace(pair, right=right)
