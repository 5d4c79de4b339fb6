"""The camera's pose and velocity, from corners that are tracked from a keyframe, or else from a motion prior."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..config import OdometryConfig
from ..geometry.pose import IDENTITY_POSE, Pose, PoseWithCovariance
from .features import CornerImage, Keyframe
from .keyframe_tracking import CornerTracks, Prediction, find_motions
from .motion_model import MotionModel, RigidBody, StampedTwist, compute_twist, is_within_gate
from .motion_prior import UNKNOWN_VARIANCE
from .pose_solver import MIN_INLIER_COUNT, Correspondences, MotionEstimate
from .result import Odometry, OdometrySource

CONFIG = OdometryConfig()
ORIGIN = PoseWithCovariance(IDENTITY_POSE, np.zeros((6, 6)))
MIN_INTERVAL_S = 1e-6  # a shorter one is a repeated stamp

TwistWithCovariance = tuple[np.ndarray, np.ndarray]


class TrackingResult(NamedTuple):
    """A keyframe's corners in a later frame."""

    keyframe: Keyframe
    high_pass_image: np.ndarray  # of that frame
    matches: Correspondences
    motion: MotionEstimate | None  # relative to the static scene, or else to the dominant rigid body
    is_ego_motion: bool
    needs_new_keyframe: bool  # that frame becomes the next keyframe


class OdometryUpdate(NamedTuple):
    odometry: Odometry
    relative_pose: Pose | None = None  # since the previous frame
    tracking_result: TrackingResult | None = None
    has_gap: bool = False  # whether no chain of tracked keyframes links this frame to the earlier ones
    frame_motion: Pose | None = None  # over one frame interval at the measured twist, even after a lost frame


@dataclass(eq=False)
class Reference:
    """A keyframe, and the camera's motion since."""

    keyframe: Keyframe
    keyframe_pose: PoseWithCovariance | None  # None if it precedes the origin
    stamp: float  # of the last frame that was tracked from the keyframe, or of the keyframe
    tracked_pose: PoseWithCovariance = ORIGIN  # of that frame, relative to the keyframe
    predicted_motion: PoseWithCovariance = ORIGIN  # since that frame
    has_prior: bool = True  # whether every frame since has had a motion prior


class VisualOdometer:
    """Keyframe-based visual odometry of one stereo camera. Call `advance` first for every frame."""

    def __init__(self) -> None:
        self.stamp: float | None = None
        # While tracking is lost, the last tracked keyframe is retained, and the latest frame is a second one.
        self._references: list[Reference] = []
        self.restart()

    def restart(self, keep_keyframe: bool = False) -> None:
        """Make the current frame, or else the next one, the origin. A kept keyframe only verifies the calibration."""
        self._pose, self._model, self._has_restarted = ORIGIN, MotionModel(), True
        self._has_origin = False  # whether a frame has been reported since
        self._references = [
            Reference(old.keyframe, None, old.stamp, has_prior=False) for old in self._references[:keep_keyframe]
        ]
        self._interval, self._has_translation_prior = 0.0, False
        self._prior_twist: TwistWithCovariance | None = None

    def advance(self, stamp: float, prior: PoseWithCovariance | None) -> None:
        """Move the pose by `prior`. It remains there unless `update` tracks the frame."""
        previous_stamp, self.stamp = self.stamp, stamp
        if previous_stamp is None or not self._has_origin:
            return
        self._has_restarted = False
        self._interval = interval = stamp - previous_stamp
        prediction = self._model.predict_motion(stamp, interval, prior)
        variances = np.linalg.eigvalsh([prior.covariance[:3, :3], prior.covariance[3:, 3:]])[:, 0] if prior else np.inf
        is_measured = np.broadcast_to(variances < UNKNOWN_VARIANCE / 2, 2)  # the translation; the rotation
        self._pose = self._pose.compose(
            prediction._replace(pose=Pose.from_vector(prediction.pose.vector * is_measured.repeat(3)))
        )
        self._has_translation_prior, self._prior_twist = bool(is_measured[0]), None
        if is_measured.all() and abs(interval) > MIN_INTERVAL_S:
            self._prior_twist = compute_twist(prediction.pose, interval), prediction.covariance / interval**2
        for reference in self._references:
            reference.predicted_motion = reference.predicted_motion.compose(prediction)
            reference.has_prior &= bool(is_measured.any())

    def track_corners(self, image: CornerImage) -> CornerTracks | None:
        """Return None without a keyframe. This changes no state, so it can precede the fault checks."""
        tracks, twist = None, self._model.ego_twist
        for reference in self._references:
            last_pose, is_consecutive = reference.tracked_pose.pose, self._is_previous_frame(reference)
            has_twist = is_consecutive and twist is not None and twist.stamp == reference.stamp
            is_measured = (reference.has_prior and self._has_translation_prior) or (
                has_twist and abs(self._interval) <= CONFIG.max_frame_gap_s
            )
            pose = last_pose.compose(reference.predicted_motion.pose)
            tracks = find_motions(reference.keyframe, image, Prediction(pose, last_pose, is_consecutive, is_measured))
            if tracks.hypotheses:
                return tracks
        return tracks

    def update(self, corners: Keyframe, tracks: CornerTracks | None) -> OdometryUpdate:
        """Integrate the `tracks` of the current frame, whose `corners` are stored if it becomes a keyframe."""
        stamp = corners.frame.stamp
        reference = next(
            (old for old in self._references if tracks and old.keyframe.frame is tracks.keyframe.frame), None
        )
        motion = self._select_ego_motion(tracks, reference, stamp) if tracks and reference else None
        result = tracks and TrackingResult(
            tracks.keyframe,
            corners.image.high_pass_image,
            tracks.matches,
            motion or tracks.dominant_motion,
            is_ego_motion=motion is not None,
            needs_new_keyframe=not (motion and _is_keyframe_valid(tracks, motion, corners)),
        )
        if not (result and reference and motion):
            has_gap = bool(self._references)
            self._store_keyframe(corners, self._references[:1])
            return OdometryUpdate(self.build_untracked_odometry(), None, result, has_gap)

        if reference.keyframe_pose is None:
            self._store_keyframe(corners, [])
            return OdometryUpdate(self.build_untracked_odometry(), None, result)

        has_gap = reference is not self._references[0]
        tracked_pose = PoseWithCovariance(
            motion.pose,
            result.keyframe.sigma_inflation**2 * motion.covariance + _compute_calibration_covariance(motion.pose),
        )
        self._pose = reference.keyframe_pose.compose(tracked_pose)
        # A single blurred or dark frame is a poor reference, so the next frame tries the earlier keyframe first.
        is_degraded = len(self._references) == 1 and _is_degraded(corners, reference.keyframe)
        self._references = [Reference(reference.keyframe, reference.keyframe_pose, stamp, tracked_pose)]
        if result.needs_new_keyframe:
            self._store_keyframe(corners, self._references if is_degraded else [])
        if not MIN_INTERVAL_S < abs(stamp - reference.stamp) <= CONFIG.max_frame_gap_s:
            return OdometryUpdate(self._build_odometry(OdometrySource.CAMERA, None), None, result, has_gap)
        relative_motion = _compute_relative_motion(reference, motion, result.keyframe)
        twist = self._update_twist(relative_motion, stamp, stamp - reference.stamp)
        relative_pose = relative_motion.pose if self._is_previous_frame(reference) else None
        frame_motion = relative_pose or Pose.from_vector(twist[0] * self._interval)
        return OdometryUpdate(
            self._build_odometry(OdometrySource.CAMERA, twist), relative_pose, result, has_gap, frame_motion
        )

    def _update_twist(self, motion: PoseWithCovariance, stamp: float, elapsed_s: float) -> TwistWithCovariance:
        """Return the twist of the `motion` in the last `elapsed_s` seconds, which may include lost frames."""
        twist = compute_twist(motion.pose, elapsed_s)
        acceleration_sigmas = np.repeat([CONFIG.max_acceleration, CONFIG.max_angular_acceleration], 3) / 3
        covariance = np.diag(np.square(acceleration_sigmas * (elapsed_s - self._interval) / 2))
        covariance += motion.covariance / elapsed_s**2 + self._model.add_twist(StampedTwist(twist, stamp), elapsed_s)
        return twist, covariance

    def build_untracked_odometry(self) -> Odometry:
        """Return the current pose, with the twist of the motion prior if there is one."""
        source = OdometrySource.PRIOR if self._prior_twist else OdometrySource.NONE
        return self._build_odometry(source, self._prior_twist)

    def _store_keyframe(self, corners: Keyframe, retained: list[Reference]) -> None:
        if len(corners.pixels) >= MIN_INLIER_COUNT:
            self._references = [*retained, Reference(corners, self._pose, corners.frame.stamp)]

    def _is_previous_frame(self, reference: Reference) -> bool:
        return abs(reference.stamp + self._interval - (self.stamp or 0)) < MIN_INTERVAL_S

    def _select_ego_motion(self, tracks: CornerTracks, reference: Reference, stamp: float) -> MotionEstimate | None:
        elapsed_s, bodies = (stamp - reference.stamp) or MIN_INTERVAL_S, []
        for motion, competitor in zip(tracks.hypotheses, tracks.hypotheses[::-1], strict=True):
            relative = _compute_relative_motion(reference, motion, tracks.keyframe)
            mask = motion.inlier_mask if competitor is motion else motion.inlier_mask & ~competitor.inlier_mask
            matches_prior = (
                is_within_gate(relative, reference.predicted_motion, elapsed_s) if reference.has_prior else None
            )
            twist = StampedTwist(compute_twist(relative.pose, elapsed_s), stamp)
            bodies.append(RigidBody(twist, tracks.matches.select(mask), matches_prior))
        index = self._model.select_static_body(bodies) if bodies else None
        if index is None and len(bodies) == 1 and self._prior_twist:
            # Either the wheels slip or the body moves, so the covariance covers both.
            (values, covariance), difference = self._prior_twist, bodies[0].twist.values - self._prior_twist[0]
            self._prior_twist = values, covariance + np.outer(difference, difference)
            displacement = difference * self._interval
            self._pose = self._pose.compose(PoseWithCovariance(IDENTITY_POSE, np.outer(displacement, displacement)))
        return None if index is None else tracks.hypotheses[index]

    def _build_odometry(self, source: OdometrySource, twist: TwistWithCovariance | None) -> Odometry:
        (rotation, position), covariance = self._pose
        to_first = np.zeros((6, 6))
        to_first[:3, :3] = to_first[3:, 3:] = rotation
        covariance = to_first @ covariance @ to_first.T
        # The scale error is the same in every frame, so it grows with the distance from the origin.
        covariance[:3, :3] += CONFIG.scale_error_fraction**2 * np.outer(position, position)
        values, twist_covariance = twist or (np.full(6, np.nan), UNKNOWN_VARIANCE * np.eye(6))
        self._has_origin = True
        return Odometry(
            position=position.copy(),
            rotation=rotation.copy(),
            pose_covariance=covariance,
            velocity=values[:3].copy(),
            angular_velocity=values[3:].copy(),
            twist_covariance=twist_covariance,
            source=source,
            has_restarted=self._has_restarted,
        )


def _is_keyframe_valid(tracks: CornerTracks, motion: MotionEstimate, corners: Keyframe) -> bool:
    keyframe, matches = tracks.keyframe, tracks.matches
    flow = matches.pixels - matches.camera.left.project_points(matches.rays)
    return bool(
        np.count_nonzero(motion.inlier_mask) > CONFIG.keyframe_min_inlier_fraction * len(keyframe.pixels)
        and np.array_equal(keyframe.frame.correction, corners.frame.correction)
        and np.hypot(*flow[motion.inlier_mask].T).max() < CONFIG.keyframe_max_flow_px
    )


def _is_degraded(corners: Keyframe, keyframe: Keyframe) -> bool:
    ratios = len(corners.pixels) / len(keyframe.pixels), corners.image.strength.mean() / keyframe.image.strength.mean()
    return bool(min(ratios) < CONFIG.degraded_frame_ratio)


def _compute_relative_motion(reference: Reference, motion: MotionEstimate, keyframe: Keyframe) -> PoseWithCovariance:
    """Return the motion since the last frame that was tracked from `reference`."""
    previous = reference.tracked_pose
    pose = previous.pose.inverse.compose(motion.pose)
    return PoseWithCovariance(
        pose,
        keyframe.sigma_inflation**2 * motion.covariance + previous.covariance + _compute_calibration_covariance(pose),
    )


def _compute_calibration_covariance(pose: Pose) -> np.ndarray:
    distance_m, angle_rad = pose.magnitudes
    rotation_sigma = CONFIG.rotation_error_fraction * angle_rad + CONFIG.heading_drift_rad_per_m * distance_m
    return np.diag(np.repeat([CONFIG.scale_error_fraction * distance_m, rotation_sigma], 3) ** 2)
