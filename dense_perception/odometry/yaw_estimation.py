"""Estimation of the yaw between the two cameras, which offsets every disparity, from the camera's motion.

Near and far points fit one rigid motion only if their depths are correct. And a sudden decalibration changes the
disparity of points that are static in the left image.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from ..camera.drift import SHIFT_X, YAW
from ..config import OnlineCalibrationConfig
from ..geometry.pose import IDENTITY_POSE, Pose
from .features import track_keyframe
from .pose_solver import Correspondences, MotionEstimate, estimate_motion, transform_rays
from .stereo_frame import StereoFrame
from .visual_odometry import TrackingResult

CONFIG = OnlineCalibrationConfig()
MIN_MEASUREMENT_COUNT, MAX_MEASUREMENT_COUNT = 3, 30
YAW_INTERVAL_S = 0.5  # between measurements, once the estimate has converged and they are consistent with it
MAX_MEASUREMENT_SIGMA_RAD = math.radians(0.25)  # a less precise measurement is discarded
RELATIVE_YAW_ERROR = 0.1  # of the uncorrected yaw, which degrades both the estimator and the corner matches
CONVERGED_SIGMA_RATIO = 1.3  # of `systematic_yaw_sigma_rad`: the standard deviation of a converged estimate
OUTLIER_SIGMAS = 3.0
MIN_INLIER_FRACTION = 0.55  # a lorry in front of a wall also fits one rigid motion at some yaw
RETRACK_OFFSET_PX = 2.0  # a larger disparity offset means that tracking started at the wrong pixels
MIN_DISPARITY_PX = 1.0  # an estimator clamps at zero, although a yaw can make a disparity negative
MIN_JUMP_CORNER_COUNT = 30
# Repetitive texture that is mismatched by one period also causes a jump, so a scene of one depth is limited to this.
MAX_PLANAR_JUMP_RAD = math.radians(0.8)


class YawMeasurement(NamedTuple):
    """A measurement of the yaw plus `shift_gain` times the horizontal image shift, in radians."""

    value: float
    variance: float
    shift_gain: float  # below one, because a rotation displaces the image's sides more than its centre

    def predict_value(self, angles: np.ndarray) -> float:
        """Return the `value` that the (5,) misalignment `angles` would produce."""
        return float(angles[YAW] + self.shift_gain * angles[SHIFT_X])

    def add_misalignment(self, angles: np.ndarray) -> "YawMeasurement":
        return self._replace(value=self.value + self.predict_value(angles))

    def compute_z_score(self, reference: "YawMeasurement") -> float:
        """Return the signed difference from `reference`, in standard deviations."""
        return (self.value - reference.value) / math.sqrt(
            self.variance + reference.variance + CONFIG.systematic_yaw_sigma_rad**2
        )


class YawEstimator:
    """Fuses the recent yaw measurements of one stereo camera."""

    def __init__(self) -> None:
        self.estimate: YawMeasurement | None = None
        self.is_stale = False
        """Whether the yaw may have changed unobserved, and has not been measured since."""
        self._measurements: deque[YawMeasurement] = deque(maxlen=MAX_MEASUREMENT_COUNT)
        self._measurement_stamp = -math.inf

    @property
    def latest(self) -> YawMeasurement | None:
        return self._measurements[-1] if self._measurements else None

    def update(self, result: TrackingResult, stamp: float) -> None:
        """Add a measurement from `result`, which must be the last one of its keyframe."""
        estimate = self.estimate
        is_converged = estimate and estimate.variance < (CONVERGED_SIGMA_RATIO * CONFIG.systematic_yaw_sigma_rad) ** 2
        is_stable = estimate and self.latest and abs(self.latest.compute_z_score(estimate)) < OUTLIER_SIGMAS
        if is_converged and is_stable and not self.is_stale and abs(stamp - self._measurement_stamp) < YAW_INTERVAL_S:
            return
        self._measurement_stamp = stamp
        if measurement := _measure_yaw_from_parallax(result):
            self._measurements.append(measurement)
            latest = list(self._measurements)[-MIN_MEASUREMENT_COUNT:]
            z_scores = [sample.compute_z_score(self.estimate) for sample in latest] if self.estimate else [0.0]
            if min(z_scores) > OUTLIER_SIGMAS or max(z_scores) < -OUTLIER_SIGMAS:
                self._measurements = deque(latest, MAX_MEASUREMENT_COUNT)
            if len(latest) == MIN_MEASUREMENT_COUNT:
                self.estimate, self.is_stale = _fuse_measurements(self._measurements), False

    def expire(self) -> None:
        """Retain `estimate` only until new measurements replace it."""
        self._measurements.clear()
        self.is_stale = True

    def reset_to(self, measurement: YawMeasurement, is_stale: bool) -> None:
        """`is_stale` is whether `measurement` is relative to a yaw that was itself uncertain."""
        self._measurements = deque([measurement] * MIN_MEASUREMENT_COUNT, MAX_MEASUREMENT_COUNT)
        self.estimate = _fuse_measurements(self._measurements)
        self.is_stale = False
        if is_stale:
            self.expire()


def measure_disparity_changes(result: TrackingResult, frame: StereoFrame) -> tuple[Correspondences, np.ndarray]:
    """Return the static corners that are valid in `frame`, and their (N,) disparities minus the predicted ones."""
    reference, motion, camera = result.keyframe.frame, result.motion, frame.camera
    assert motion
    matches, (height, width) = result.matches.select(motion.inlier_mask), frame.disparity.shape
    reference_disparity, current_disparity = (
        source.disparity[tuple(pixels.round().clip(0, (width - 1, height - 1)).astype(int).T[::-1])]
        for source, pixels in ((reference, camera.left.project_points(matches.rays)), (frame, matches.pixels))
    )
    changes = (
        current_disparity - reference_disparity / transform_rays(matches.rays, matches.inverse_depth, motion.pose)[:, 2]
    )
    is_valid = np.isfinite(changes)
    return matches.select(is_valid), changes[is_valid]


def measure_yaw_change(result: TrackingResult, frame: StereoFrame) -> YawMeasurement | None:
    """Return the change of yaw since the keyframe, or None if the corners are too few or disagree."""
    (matches, changes), camera = measure_disparity_changes(result, frame), frame.camera
    if len(changes) < MIN_JUMP_CORNER_COUNT:
        return None
    gains = matches.yaw_gain
    sorted_changes = np.sort(changes / gains)
    lower_quartile, median, upper_quartile = sorted_changes[len(sorted_changes) * np.array([1, 2, 3]) // 4]
    variance = ((upper_quartile - lower_quartile) / 2) ** 2 + (RELATIVE_YAW_ERROR * median) ** 2
    jump = YawMeasurement(median / camera.left.fx, variance / camera.left.fx**2, 1 / gains.mean())
    jump = jump.add_misalignment(frame.correction - result.keyframe.frame.correction)
    jump_px = abs(jump.value) * camera.left.fx
    if upper_quartile - lower_quartile > jump_px > CONFIG.min_jump_px:
        return None
    if (
        abs(jump.value) > MAX_PLANAR_JUMP_RAD
        and np.ptp(np.percentile(matches.inverse_depth, (10, 90))) * camera.focal_baseline
        < OUTLIER_SIGMAS * CONFIG.min_jump_px
    ):
        return None
    return jump


def _measure_yaw_from_parallax(result: TrackingResult) -> YawMeasurement | None:
    initial_motion, focal = result.motion, result.matches.camera.left.fx
    if initial_motion and not initial_motion.offset_variance < (MAX_MEASUREMENT_SIGMA_RAD * focal) ** 2:
        return None
    matches, motion = _estimate_motion_and_offset(
        result.matches, initial_motion.pose if initial_motion else IDENTITY_POSE
    )
    if motion and abs(motion.disparity_offset) > RETRACK_OFFSET_PX:
        retracked = track_keyframe(result.keyframe, result.high_pass_image, motion.pose, motion.disparity_offset)
        matches, motion = _estimate_motion_and_offset(retracked, motion.pose)
    if motion is None or motion.inlier_mask.mean() < MIN_INLIER_FRACTION:
        return None
    if not matches.select(motion.inlier_mask).has_intermediate_depths:
        return None
    inflation = result.keyframe.sigma_inflation
    variance = (inflation**2 * motion.offset_variance + (RELATIVE_YAW_ERROR * motion.disparity_offset) ** 2) / focal**2
    residual_yaw = YawMeasurement(motion.disparity_offset / focal, variance, motion.uniform_offset_gain)
    return (
        residual_yaw.add_misalignment(result.keyframe.frame.correction)
        if 0 < variance < MAX_MEASUREMENT_SIGMA_RAD**2
        else None
    )


def _estimate_motion_and_offset(
    matches: Correspondences, initial_pose: Pose
) -> tuple[Correspondences, MotionEstimate | None]:
    """Return the correspondences above `MIN_DISPARITY_PX`, and their motion with a free disparity offset."""
    matches = matches.select(matches.inverse_depth * matches.camera.focal_baseline > MIN_DISPARITY_PX)
    return matches, estimate_motion(matches, initial_pose, np.ones(len(matches.rays), bool), is_offset_free=True)


def _fuse_measurements(measurements: deque[YawMeasurement]) -> YawMeasurement:
    """Return the weighted median of `measurements`, with a variance that increases with their dispersion."""
    values, variances, shift_gains = np.array(sorted(measurements)).T
    weights = 1 / (variances + CONFIG.systematic_yaw_sigma_rad**2)
    median = values[np.searchsorted(weights.cumsum(), weights.sum() / 2)]
    dispersion = np.average(np.abs(values - median), weights=weights)
    variance = max(1 / weights.sum(), dispersion**2 / len(values)) + CONFIG.systematic_yaw_sigma_rad**2
    return YawMeasurement(float(median), float(variance), float(np.average(shift_gains, weights=weights)))
