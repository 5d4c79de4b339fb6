"""Detection of a camera whose images are one frame older than their stamps.

The late camera sees each point where it was a frame earlier, so the point's optical flow is added to its disparity.
That shows in the vertical disparity, and whenever the flow changes, in the disparity of tracked points.
"""

import math
from weakref import WeakKeyDictionary

import numpy as np

from ..camera.corner_matching import match_corners
from ..camera.drift import ZERO_MISALIGNMENT
from ..camera.epipolar_check import MIN_MATCH_COUNT
from ..camera.rectified_pair import RectifiedPair
from ..config import OnlineCalibrationConfig
from ..core.faults import Fault, FaultType
from ..geometry.pose import IDENTITY_POSE, Pose
from .features import TARGET_CELL_COUNT, Keyframe
from .pose_solver import Correspondences, transform_rays
from .stereo_frame import StereoFrame
from .visual_odometry import OdometryUpdate
from .yaw_estimation import MIN_JUMP_CORNER_COUNT, measure_disparity_changes

CONFIG = OnlineCalibrationConfig()
LAGS = np.array([[0], [1], [-1]])  # of the right camera, in frames; each is its own index
LAG_FAULTS = None, Fault(FaultType.RIGHT_LATE), Fault(FaultType.LEFT_LATE)


class SynchronizationMonitor:
    def __init__(self) -> None:
        self._lag = 0  # in frames
        self._motion_stamp = -math.inf
        self._frame_motions: WeakKeyDictionary[StereoFrame, Pose] = WeakKeyDictionary()
        self._images: list[np.ndarray] = []  # of the previous frame
        self._check_stamp, self._checked_correction = -math.inf, ZERO_MISALIGNMENT
        self._peak_corner_count, self._was_misaligned = TARGET_CELL_COUNT, False  # since and at the last check

    @property
    def fault(self) -> Fault | None:
        return LAG_FAULTS[self._lag]

    def check_images(self, pair: RectifiedPair, corners: Keyframe) -> None:
        """If the uncorrected `pair` is misaligned, test whether one of its images pairs with the previous frame.

        This finds a lag in motion so fast that the corners no longer match between the cameras.
        """
        frame, previous_images, self._images = corners.frame, self._images, pair.grey_images
        # At rest there is no evidence, and a robot without depth would not move to collect any.
        if abs(frame.stamp - self._motion_stamp) > CONFIG.lag_timeout_s:
            self._lag = 0
        self._peak_corner_count = max(self._peak_corner_count, len(corners.pixels))
        is_suspect = self._lag or (self._was_misaligned and not corners.is_well_matched)
        is_due = (
            len(corners.pixels) < self._peak_corner_count / 2
            or not np.array_equal(frame.correction, self._checked_correction)
            or (is_suspect and abs(frame.stamp - self._check_stamp) >= CONFIG.fit_interval_s)
        )
        if not (previous_images and is_due):
            return
        (left, right), (previous_left, previous_right) = self._images, previous_images
        error = _measure_vertical_disparity(left, right)
        is_misaligned = CONFIG.decalibration_px < error < math.inf
        if is_misaligned and CONFIG.lag_error_ratio * _measure_vertical_disparity(*previous_images) < error:
            return  # after an impact too, one image pairs with the previous frame, so the next frame decides
        self._check_stamp, self._checked_correction = frame.stamp, frame.correction
        self._peak_corner_count, self._was_misaligned = len(corners.pixels), is_misaligned
        if is_misaligned:
            self._motion_stamp = frame.stamp
        if is_misaligned or self._lag:
            late_errors = map(_measure_vertical_disparity, (previous_left, left), (right, previous_right))
            self._select_lag(np.array([error, *late_errors]), CONFIG.decalibration_px)

    def update(self, corners: Keyframe, update: OdometryUpdate) -> None:
        """`corners` and `update` are of the current frame."""
        frame, result, motion, lag = corners.frame, update.tracking_result, update.frame_motion, self._lag
        # If few corners match between the cameras, they are those on which a lag has no effect.
        if not (result and motion and corners.is_well_matched):
            return
        keyframe_motion = self._frame_motions.get(result.keyframe.frame)
        self._frame_motions[frame], flow = motion, _compute_flow(corners.stereo_matches, motion)
        if np.abs(flow).mean() > CONFIG.min_lag_px:
            self._motion_stamp = frame.stamp
        residuals = (corners.uncorrected_right_pixels - corners.pixels)[:, 1] + LAGS * flow[:, 1]
        # A constant is left out, because a decalibration and a pitching chassis would often coincide.
        residuals -= _compute_median(residuals)[:, None]
        self._select_lag(_compute_median(np.abs(residuals)), CONFIG.min_lag_px)
        is_comparable = np.array_equal(frame.correction, result.keyframe.frame.correction)
        if lag == self._lag and is_comparable and (keyframe_motion or not lag):
            self._compare_disparities(
                *measure_disparity_changes(result, frame), motion, keyframe_motion or IDENTITY_POSE
            )

    def _compare_disparities(self, matches: Correspondences, changes: np.ndarray, motion: Pose, earlier: Pose) -> None:
        """`changes` are the disparities' since the keyframe, in which the camera had the `earlier` motion."""
        if len(changes) < MIN_JUMP_CORNER_COUNT or (
            not self._lag and _compute_median(np.abs(changes)) < CONFIG.min_jump_px
        ):
            return
        flow, earlier_flow = (_compute_flow(matches, pose)[:, 0] for pose in (motion, earlier))
        # The lag has either just changed, or was already there at the keyframe.
        for keyframe_lags in (self._lag, LAGS):
            residuals = changes - LAGS * flow + keyframe_lags * earlier_flow
            self._select_lag(_compute_median(np.abs(residuals)), CONFIG.min_jump_px)

    def _select_lag(self, errors: np.ndarray, min_error_px: float) -> None:
        """`errors` has one value for each of `LAGS`."""
        if errors[self._lag] > max(min_error_px, CONFIG.lag_error_ratio * errors.min()):
            self._lag = LAGS[errors.argmin()].item()


def _compute_median(values: np.ndarray) -> np.ndarray:
    """Along the last axis. On small arrays, `np.median` takes several times as long."""
    return np.sort(values)[..., values.shape[-1] // 2]


def _measure_vertical_disparity(left: np.ndarray, right: np.ndarray) -> float:
    """Return an upper quantile in pixels, since most corners are distant and barely move; infinity if few match."""
    left_pixels, right_pixels = match_corners(left, right)
    residuals = np.abs(right_pixels - left_pixels)[:, 1]
    return float(np.quantile(residuals, 0.8)) if len(residuals) >= MIN_MATCH_COUNT else math.inf


def _compute_flow(matches: Correspondences, motion: Pose) -> np.ndarray:
    """Return the (N, 2) pixels by which the camera's `motion` has displaced static points to their `rays`."""
    camera, earlier_points = matches.camera.left, transform_rays(matches.rays, matches.inverse_depth, motion.inverse)
    return camera.project_points(matches.rays) - camera.project_points(earlier_points)
