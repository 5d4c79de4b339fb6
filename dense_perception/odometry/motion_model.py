"""What is known of the camera's motion before an image is tracked, and which rigid body in view is therefore static."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..config import OdometryConfig
from ..geometry.pose import Pose, PoseWithCovariance
from .motion_prior import UNKNOWN_VARIANCE
from .pose_solver import Correspondences

CONFIG = OdometryConfig()
DOMINANCE_RATIO = 1.5  # of two hypotheses' spatial extents or twist differences, from which one is selected
MAX_EXTENT_DEPTH_BASELINES = 200  # depths are clamped to this in a spatial extent
PRIOR_GATE = 22.5  # the squared Mahalanobis distance that covers 99.9% in six dimensions
JITTER_WEIGHT = 0.15  # of a new sample in the running variance of the stamps' error


class StampedTwist(NamedTuple):
    values: np.ndarray  # (6,): m/s and rad/s
    stamp: float

    def can_reach(self, twist: "StampedTwist") -> bool:
        """Return whether `twist` is within the acceleration limits of this one."""
        limits = abs(twist.stamp - self.stamp) * np.array([CONFIG.max_acceleration, CONFIG.max_angular_acceleration])
        return bool((np.linalg.norm((twist.values - self.values).reshape(2, 3), axis=1) < limits).all())


class RigidBody(NamedTuple):
    """The camera's motion relative to one rigid body in view."""

    twist: StampedTwist
    matches: Correspondences  # those on no other body
    matches_prior: bool | None  # None without a motion prior


class MotionModel:
    def __init__(self) -> None:
        self.ego_twist: StampedTwist | None = None  # the last one relative to the static scene
        self._object_twist: StampedTwist | None = None  # relative to a large moving object, such as a lorry
        self._interval = 0.0  # of `ego_twist`
        self._jitter_variance = 0.0  # s²

    def predict_motion(self, stamp: float, interval: float, prior: PoseWithCovariance | None) -> PoseWithCovariance:
        """Return the motion in the `interval` seconds before `stamp`: that of `prior`, or else of a recent twist."""
        twist = self.ego_twist or StampedTwist(np.zeros(6), stamp)
        age_s = abs(stamp - interval - twist.stamp)
        is_recent = age_s <= CONFIG.twist_timeout_s and abs(interval) <= CONFIG.max_frame_gap_s
        vector = interval * twist.values * is_recent
        sigmas = abs(interval) * np.linalg.norm(twist.values.reshape(2, 3), axis=1)
        sigmas += abs(interval) * np.array([CONFIG.lost_speed_sigma, CONFIG.lost_angular_speed_sigma])
        covariance = np.diag(np.repeat(sigmas, 3) ** 2)
        if prior is None:
            return PoseWithCovariance(Pose.from_vector(vector), covariance)
        # The prediction only fills the directions that the prior does not measure.
        variances, axes = np.linalg.eigh(prior.covariance)
        unmeasured_axes = axes[:, variances > UNKNOWN_VARIANCE / 2]
        projection = unmeasured_axes @ unmeasured_axes.T
        measured_covariance = axes * np.where(variances > UNKNOWN_VARIANCE / 2, 0, variances.clip(0)) @ axes.T
        return PoseWithCovariance(
            Pose.from_vector(prior.pose.vector + projection @ (vector - prior.pose.vector)),
            measured_covariance + projection @ covariance @ projection,
        )

    def add_twist(self, twist: StampedTwist, interval: float) -> np.ndarray:
        """Store the ego-motion's `twist`. Return the (6, 6) covariance that errors of the stamps add to it."""
        previous, previous_interval = self.ego_twist, self._interval
        self.ego_twist, self._interval = twist, interval
        if previous is None:
            error_s = CONFIG.initial_jitter_s
        else:
            # A stamp's error changes the interval, and changes the speed too. Dropped frames do only the first, and
            # acceleration only the second.
            speed_ratio = np.linalg.norm(twist.values) / max(np.linalg.norm(previous.values), 1e-9)
            error_s = min(abs(interval - previous_interval), abs(interval * (speed_ratio - 1)))
            self._jitter_variance += JITTER_WEIGHT * (error_s**2 - self._jitter_variance)
        return max(self._jitter_variance, error_s**2) / interval**2 * np.outer(twist.values, twist.values)

    def select_static_body(self, bodies: Sequence[RigidBody]) -> int | None:
        """Return the index of the static scene, or None. Image area cannot decide: a lorry may fill the view."""
        if len(bodies) == 1:
            is_static = self._is_static(bodies[0])
            self._object_twist = None if is_static else bodies[0].twist
            return 0 if is_static else None
        extents = [_compute_spatial_extent(body.matches) for body in bodies]
        for votes in (
            [bool(body.matches_prior) for body in bodies],
            [extents[0] > DOMINANCE_RATIO * extents[1], extents[1] > DOMINANCE_RATIO * extents[0]],
            [bool(self.ego_twist and self.ego_twist.can_reach(body.twist)) for body in bodies],
        ):
            if votes[0] != votes[1]:
                self._object_twist = bodies[votes.index(False)].twist
                return votes.index(True)
        return None

    def _is_static(self, body: RigidBody) -> bool:
        if body.matches_prior is False:
            # Wheels slip, so the camera is trusted if it sees more depth than a moving object has.
            far, near = np.percentile(body.matches.inverse_depth, (10, 90))
            return bool(near > CONFIG.min_static_depth_ratio * far) and body.matches.has_intermediate_depths
        ego_twist, object_twist, twist = self.ego_twist, self._object_twist, body.twist
        if not (ego_twist and object_twist and object_twist.can_reach(twist)):
            return True
        ego_distance, object_distance = (np.linalg.norm(twist.values - old.values) for old in (ego_twist, object_twist))
        is_occluded = twist.stamp - ego_twist.stamp < CONFIG.max_occlusion_s
        return not (is_occluded and DOMINANCE_RATIO * object_distance < ego_distance)


def is_within_gate(motion: PoseWithCovariance, prior: PoseWithCovariance, interval: float) -> bool:
    """Return whether two measurements of the motion over `interval` seconds agree."""
    difference = motion.pose.vector - prior.pose.vector
    sigmas = abs(interval) * np.array([CONFIG.prior_speed_sigma, CONFIG.prior_angular_speed_sigma])
    sigmas += CONFIG.prior_error_fraction * prior.pose.magnitudes
    covariance = motion.covariance + prior.covariance + np.diag(sigmas.repeat(3) ** 2)
    return bool(difference @ np.linalg.solve(covariance, difference) < PRIOR_GATE)


def compute_twist(relative_pose: Pose, interval: float) -> np.ndarray:
    """Return the (6,) twist. On an arc, the camera's heading at the midpoint is parallel to the chord."""
    vector = relative_pose.vector
    vector[:3] = relative_pose.step @ Pose.from_vector(vector / 2).rotation
    return vector / interval


def _compute_spatial_extent(matches: Correspondences) -> float:
    """Return the spread of the points in metres. The static scene is wider and deeper than a moving object."""
    min_inverse_depth = 1 / (MAX_EXTENT_DEPTH_BASELINES * matches.camera.baseline)
    points = matches.rays / np.maximum(matches.inverse_depth, min_inverse_depth)[:, None]
    low, high = np.percentile(points, (10, 90), axis=0)
    return float(np.linalg.norm(high - low))
