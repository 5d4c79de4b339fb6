"""Rigid transforms."""

from typing import NamedTuple

import cv2
import numpy as np

from ..core.errors import InputError

MAX_POSE_VALUE, POSE_TOLERANCE = 1e9, 0.01
OPTICAL_AXES = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])  # from an optical frame to x forward and z up (REP 103)


class Pose(NamedTuple):
    """Camera motion: a static point `p` in the current camera frame is `rotation @ p + step` in the previous one."""

    rotation: np.ndarray
    step: np.ndarray  # the camera's translation, in metres

    @classmethod
    def from_vector(cls, vector: np.ndarray) -> "Pose":
        """Build a pose from six values: the translation, then the rotation vector."""
        return cls(cv2.Rodrigues(np.array(vector[3:], float))[0], np.array(vector[:3], float))

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> "Pose":
        return cls(matrix[:3, :3], matrix[:3, 3])

    @property
    def vector(self) -> np.ndarray:
        """Six values: the translation, then the rotation vector."""
        return np.concatenate([self.step, cv2.Rodrigues(self.rotation)[0].ravel()])

    @property
    def magnitudes(self) -> np.ndarray:
        """The translation length in metres and the rotation angle in radians."""
        return np.linalg.norm(self.vector.reshape(2, 3), axis=1)

    @property
    def matrix(self) -> np.ndarray:
        """The `(4, 4)` homogeneous transform."""
        return np.vstack([np.column_stack([self.rotation, self.step]), [0, 0, 0, 1]])

    @property
    def inverse(self) -> "Pose":
        return Pose(self.rotation.T, -self.step @ self.rotation)

    def compose(self, next_pose: "Pose") -> "Pose":
        """Return this camera motion followed by `next_pose`."""
        return Pose(self.rotation @ next_pose.rotation, self.transform_points(next_pose.step))

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        """Transform `(N, 3)` static points from the current camera frame to the previous one."""
        return points @ self.rotation.T + self.step


IDENTITY_POSE = Pose(np.eye(3), np.zeros(3))


class PoseWithCovariance(NamedTuple):
    """A pose, with the (6, 6) covariance of an incremental translation and rotation on its local axes."""

    pose: Pose
    covariance: np.ndarray

    def compose(self, later: "PoseWithCovariance") -> "PoseWithCovariance":
        inverse_rotation, (x, y, z) = later.pose.rotation.T, later.pose.step
        jacobian = np.zeros((6, 6))
        jacobian[:3, :3] = jacobian[3:, 3:] = inverse_rotation
        jacobian[:3, 3:] = inverse_rotation @ [[0, z, -y], [-z, 0, x], [y, -x, 0]]  # heading error times distance
        return PoseWithCovariance(
            self.pose.compose(later.pose), jacobian @ self.covariance @ jacobian.T + later.covariance
        )


def convert_transform(transform: object, name: str) -> np.ndarray:
    """Return a float64 copy of the caller's 4×4 `transform`, whose rotation is exactly orthonormal."""
    try:
        matrix = np.array(transform, float)
    except (TypeError, ValueError):
        matrix = np.zeros(0)
    if matrix.shape != (4, 4) or not (np.abs(matrix) < MAX_POSE_VALUE).all():
        raise InputError(f"{name} is {transform!r}, and must be a 4×4 matrix of finite values below {MAX_POSE_VALUE:g}")
    left, scales, right = np.linalg.svd(matrix[:3, :3])
    if np.abs([*scales - 1, np.linalg.det(matrix[:3, :3]) - 1, *matrix[3] - (0, 0, 0, 1)]).max() > POSE_TOLERANCE:
        raise InputError(f"{name} {matrix.round(3).tolist()} must be a rotation and a translation above [0, 0, 0, 1]")
    matrix[:3, :3] = left @ right
    return matrix
