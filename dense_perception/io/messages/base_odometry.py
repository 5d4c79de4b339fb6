"""Converts the camera's odometry to that of the robot's base, as REP 105 has it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...geometry.pose import Pose
from ...odometry.result import Odometry


def compute_adjoint(target_from_source: Pose) -> np.ndarray:
    """Return the (6, 6) matrix that maps the twist of one frame of a rigid body to that of another."""
    rotation, lever_arm = target_from_source
    adjoint = np.kron(np.eye(2), rotation)
    adjoint[:3, 3:] = np.cross(np.eye(3), lever_arm) @ rotation
    return adjoint


class BaseFrames(NamedTuple):
    world_from_start: Pose  # `start` is the frame of the camera's odometry
    base_from_camera: Pose

    def convert_odometry(self, odometry: Odometry) -> Odometry:
        camera = self.world_from_start.compose(odometry.pose)
        base = camera.compose(self.base_from_camera.inverse)
        # The pose's errors are on the world's axes, and a rotation about the camera displaces the base.
        jacobian = compute_adjoint(Pose(self.world_from_start.rotation, camera.step - base.step))
        pose_covariance = jacobian @ odometry.pose_covariance @ jacobian.T
        odometry = replace(odometry, position=base.step, rotation=base.rotation, pose_covariance=pose_covariance)
        if odometry.is_lost:
            return odometry
        adjoint = compute_adjoint(self.base_from_camera)
        twist = adjoint @ np.append(odometry.velocity, odometry.angular_velocity)
        twist_covariance = adjoint @ odometry.twist_covariance @ adjoint.T
        return replace(odometry, velocity=twist[:3], angular_velocity=twist[3:], twist_covariance=twist_covariance)


class OdometryAnchor:
    """Fixes the odometry's start in the world frame: at the first known pose, and until then at the base's start."""

    def __init__(self) -> None:
        self.is_fixed = False
        self._world_from_start: Pose | None = None

    def update_frames(
        self, odometry: Odometry, world_from_camera: np.ndarray | None, base_from_camera: np.ndarray
    ) -> BaseFrames:
        is_fixing = world_from_camera is not None and not self.is_fixed
        if is_fixing or not self._world_from_start:
            camera = Pose.from_matrix(base_from_camera if world_from_camera is None else world_from_camera)
            self._world_from_start = camera.compose(odometry.pose.inverse)
            self.is_fixed = is_fixing
        return BaseFrames(self._world_from_start, Pose.from_matrix(base_from_camera))
