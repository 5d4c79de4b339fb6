"""The odometry of one frame."""

import enum
from dataclasses import dataclass

import numpy as np

from ..geometry.pose import Pose


class OdometrySource(enum.Enum):
    """What measured a frame's pose."""

    NONE = enum.auto()
    CAMERA = enum.auto()
    PRIOR = enum.auto()  # the motion prior, while the view cannot be tracked


@dataclass(frozen=True, eq=False, kw_only=True)
class Odometry:
    """The pose of the left camera's optical frame, relative to its pose at the rig's start or last reset."""

    position: np.ndarray  # (3,) metres
    rotation: np.ndarray  # (3, 3): a point at `p` in the current frame is at `rotation @ p + position`
    pose_covariance: np.ndarray  # (6, 6): of the position, and of rotations about the first frame's axes
    velocity: np.ndarray  # (3,) m/s on the camera's axes, since the previous frame; NaN if tracking is lost
    angular_velocity: np.ndarray  # (3,) rad/s about those axes
    twist_covariance: np.ndarray  # (6, 6): of `velocity` and `angular_velocity`
    source: OdometrySource = OdometrySource.NONE
    has_restarted: bool = False  # whether this frame is the origin

    @property
    def pose(self) -> Pose:
        return Pose(self.rotation, self.position)

    @property
    def is_lost(self) -> bool:
        """Whether the velocity is unknown, as on a first frame."""
        return bool(np.isnan(self.velocity).any())
