"""The camera's pose in the map's frame, from the caller or from visual odometry, and whether it is continuous."""

import math

import cv2
import numpy as np

from ..config import MappingConfig
from ..geometry.pose import IDENTITY_POSE, Pose
from ..odometry.result import Odometry, OdometrySource
from .ground_plane import Floor
from .local_map import Placement, PoseLoss

CONFIG = MappingConfig()


class WorldPoseTracker:
    """All poses are on the axes of the unrotated left camera."""

    def __init__(self) -> None:
        self.is_given = False
        """Whether the world frame is the caller's. Visual odometry continues it in frames without a pose."""
        self._pose = self._odometry_pose = IDENTITY_POSE
        self._stamp, self._speed = -np.inf, 0.0
        self._is_levelled = self._is_lost = self._has_restarted = self._was_odometry_lost = False
        self._last_placement: Placement | None = None
        self._up: np.ndarray | None = None

    def restart_odometry(self) -> None:
        """The odometry starts anew, and the motion since its last frame is unknown."""
        self._odometry_pose, self._has_restarted = IDENTITY_POSE, True

    def update_pose(
        self, given: np.ndarray | None, odometry: Odometry, has_moved: bool, stamp: float, up: np.ndarray | None = None
    ) -> None:
        """`up` opposes gravity. `has_moved` is whether the image has changed significantly since the previous frame."""
        is_lost = odometry.source is OdometrySource.NONE
        odometry_pose = Pose(odometry.rotation.copy(), odometry.position.copy())
        predicted = self._pose.compose(self._odometry_pose.inverse.compose(odometry_pose))
        is_predicted = not (self._has_restarted or (is_lost and has_moved))
        pose, interval = predicted if given is None else Pose.from_matrix(given), stamp - self._stamp
        translation = float(np.linalg.norm(pose.step - self._pose.step))
        if given is None:
            is_continuous = is_predicted
            self._is_levelled &= not self._has_restarted
        elif is_lost or self._was_odometry_lost:  # in the second case, the odometry may catch up on several frames
            limits = np.array([CONFIG.max_pose_error_m, CONFIG.max_pose_error_rad])
            limits += interval * np.array([CONFIG.max_speed, CONFIG.max_turn_rate])
            is_continuous = interval >= 0 and bool((self._pose.inverse.compose(pose).magnitudes <= limits).all())
        else:
            error_m, error_rad = predicted.inverse.compose(pose).magnitudes
            max_error_m = CONFIG.max_pose_error_m + CONFIG.max_pose_error_fraction * translation
            is_continuous = error_m <= max_error_m and error_rad <= CONFIG.max_pose_error_rad
        if given is not None and not self.is_given:
            self.is_given, is_continuous = True, False
        if up is not None and self._is_levelled and not self.is_given:
            pose = pose._replace(
                rotation=_align_with_gravity(pose.rotation, up, min(abs(interval) / CONFIG.levelling_time_s, 1))
            )
        self._up, self._was_odometry_lost = up, is_lost and not odometry.has_restarted
        if is_continuous and interval > 0:
            self._speed = translation / interval
        self._is_lost |= not is_continuous
        self._pose, self._odometry_pose, self._stamp, self._has_restarted = pose, odometry_pose, stamp, False

    def update_placement(self, floor: Floor) -> tuple[Placement, PoseLoss | None]:
        """Return the placement of the frame with the ground plane `floor`, and any loss since the previous call."""
        level = floor.level.astype(float)
        if not (self.is_given or self._is_levelled):
            # The origin is on the ground below the start of the odometry.
            to_world = level if self._up is None else _align_with_gravity(level, self._up, 1)
            rotation = to_world @ self._odometry_pose.rotation.T
            self._pose = Pose(to_world, np.append((rotation @ self._odometry_pose.step)[:2], floor.height))
            self._is_levelled, self._is_lost = bool(floor.height), True
        last, self._last_placement = self._last_placement, Placement(self._pose.matrix, self._pose.rotation @ level.T)
        is_lost, self._is_lost = self._is_lost, False
        return self._last_placement, PoseLoss(last, self._speed * CONFIG.stopping_time_s) if is_lost and last else None


def _align_with_gravity(rotation: np.ndarray, up: np.ndarray, gain: float) -> np.ndarray:
    """Tilt the camera's `rotation` in the world by the fraction `gain` of what turns `up` into the z axis."""
    x, y, z = rotation @ up
    horizontal = math.hypot(x, y)
    scale = gain * math.atan2(horizontal, z) / horizontal if horizontal else 0
    return cv2.Rodrigues(scale * np.array([y, -x, 0]))[0] @ rotation
