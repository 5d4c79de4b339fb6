"""Online estimation of the right camera's rotation.

Pitch and roll come from the vertical disparity, and yaw from the disparity offset that visual odometry estimates.
"""

import math
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from ..camera.corner_matching import WORKING_WIDTH_PX
from ..camera.drift import (
    PITCH,
    ROLL,
    SHIFT_X,
    SHIFT_Y,
    YAW,
    ZERO_MISALIGNMENT,
    Drift,
    EpipolarFit,
    compute_misalignment_homography,
    fit_misalignment,
)
from ..camera.epipolar_check import measure_alignment
from ..camera.rectified_pair import RectifiedPair
from ..config import OnlineCalibrationConfig
from ..core.faults import Fault, FaultType
from .features import Keyframe
from .stereo_frame import StereoFrame
from .visual_odometry import OdometryUpdate, TrackingResult
from .yaw_estimation import OUTLIER_SIGMAS, YawEstimator, YawMeasurement, measure_yaw_change

CONFIG = OnlineCalibrationConfig()
PRIOR_SIGMAS_RAD = np.radians([0.5, 0.5, 0.5, 0.25, 0.1])  # of a decalibration, in each angle
FIXED_ANGLE_SIGMA_RAD = 1e-9  # the prior of an angle that is constrained to zero
FIT_WEIGHT = 0.4  # of a new fit in the running mean
UNCHANGED_ERROR_RATIO = 1.5  # of the mean fit's median error, within which most corners lie while that fit is current


class OnlineCalibrator:
    """Estimates the misalignment of one stereo pair relative to one calibration."""

    def __init__(self) -> None:
        self.correction = ZERO_MISALIGNMENT
        """(5,) radians: the misalignment to remove from the next right image."""
        self._pixel_rad = math.nan  # the angle of one of the config's pixels; set by the first frame
        self._mean_fit: EpipolarFit | None = None  # a running mean
        self._latest_fit: EpipolarFit | None = None
        self._verified_fit: EpipolarFit | None = None  # the latest before the yaw became uncertain
        self._verified_accepted = ZERO_MISALIGNMENT
        self._has_gap = False  # whether tracking is lost
        self._yaw_estimator = YawEstimator()
        self._estimate = ZERO_MISALIGNMENT
        self._accepted = ZERO_MISALIGNMENT  # the estimate without what a calibrated rig may also show
        # `_accepted` and `is_yaw_uncertain` after each frame that is still referenced, as a keyframe is.
        self._frame_states: WeakKeyDictionary[StereoFrame, tuple[np.ndarray, bool]] = WeakKeyDictionary()
        self._is_yaw_observable = self._has_uncorrected_yaw = self._has_fit_jumped = False
        self._residual_fault: Fault | None = None
        self._search_stamp = self._fit_stamp = -math.inf

    def update_from_stereo(self, corners: Keyframe, pair: RectifiedPair) -> bool:
        """Fit the vertical disparity of the uncorrected `pair`. Return whether a new correction requires a rematch."""
        self._pixel_rad = max(pair.size[1] / (2 * WORKING_WIDTH_PX), 1) / corners.frame.camera.left.fx
        if self._is_fit_current(corners):
            return False
        fit = self._fit_misalignment(corners, pair)
        if fit is None:
            return False
        residual_px, limit_px = (
            angle * corners.frame.camera.left.fx
            for angle in (fit.unexplained_error, CONFIG.decalibration_px * self._pixel_rad)
        )
        is_unexplained = residual_px > limit_px
        self._residual_fault = (
            Fault(FaultType.RESIDUAL_VERTICAL_DISPARITY, (residual_px, limit_px)) if is_unexplained else None
        )
        if is_unexplained or fit.error > CONFIG.max_fit_error_px * self._pixel_rad:
            return False
        self._latest_fit, sudden_change_rad = fit, CONFIG.sudden_change_px * self._pixel_rad
        if mean_fit := self._mean_fit:
            change_rad = fit.predict_vertical_disparity(fit.angles - mean_fit.angles)
            if change_rad < min(sudden_change_rad, OUTLIER_SIGMAS * mean_fit.error):
                fit = _blend_fits(mean_fit, fit)
            elif change_rad > CONFIG.decalibration_px * self._pixel_rad / 2:
                self._has_fit_jumped = True
        self._mean_fit, self._fit_stamp = fit, corners.frame.stamp
        self._update_correction()
        return self._compute_displacement(self.correction - corners.frame.correction) > sudden_change_rad

    def update_from_motion(self, update: OdometryUpdate, frame: StereoFrame) -> None:
        """Update the yaw, last in each frame."""
        result, estimator = update.tracking_result, self._yaw_estimator
        previous_estimate, is_tracked = estimator.estimate, bool(result and result.is_ego_motion)
        jump = self._compare_with_keyframe(result, frame) if result and is_tracked else None
        if is_tracked and update.has_gap:
            estimator.expire()
        if result and result.needs_new_keyframe and not jump:
            estimator.update(result, frame.stamp)
        self._has_gap = update.has_gap and not is_tracked
        is_measured = not jump and estimator.estimate is not previous_estimate
        fit_jump = self._detect_fit_jump(frame) if self.is_yaw_uncertain and not (jump or is_measured) else None
        if fit_jump:
            estimator.reset_to(fit_jump, is_stale=True)
        if estimator.estimate is not previous_estimate:
            self._update_correction()
        if is_measured or (self._fit_stamp == frame.stamp and not self.is_yaw_uncertain):
            self._verified_fit, self._verified_accepted = self._latest_fit, self._accepted
        latest = (estimator.is_stale and estimator.latest) or estimator.estimate or estimator.latest
        residual_yaw = abs(latest.value - latest.predict_value(frame.correction)) if latest else 0
        max_residual_yaw = CONFIG.min_jump_px * self._pixel_rad if jump or fit_jump else CONFIG.gross_yaw_rad
        self._has_uncorrected_yaw = residual_yaw > max_residual_yaw
        if latest and not (jump or fit_jump) and residual_yaw < OUTLIER_SIGMAS * math.sqrt(latest.variance):
            self._has_uncorrected_yaw = False
        self._frame_states[frame], self._has_fit_jumped = (self._accepted, self.is_yaw_uncertain), False

    def _compare_with_keyframe(self, result: TrackingResult, frame: StereoFrame) -> bool:
        """Return whether the yaw was replaced by that of the keyframe plus its change since."""
        accepted, was_uncertain = self._frame_states.get(result.keyframe.frame, (self._accepted, True))
        change = measure_yaw_change(result, frame)
        if change is None:
            if not self._yaw_estimator.is_stale:
                self._yaw_estimator.expire()
            return False
        # After a jump of the vertical disparity or a gap, an unchanged yaw is informative too.
        is_informative = self._has_fit_jumped and not accepted.any()
        is_informative |= self._yaw_estimator.is_stale and not was_uncertain
        min_jump = max(CONFIG.min_jump_px / frame.camera.left.fx, CONFIG.min_jump_sigmas * math.sqrt(change.variance))
        if not is_informative and abs(change.value) < min_jump:
            return False
        self._yaw_estimator.reset_to(change.add_misalignment(accepted), was_uncertain)
        return True

    def expire_yaw(self) -> None:
        """The yaw may change unobserved."""
        self._yaw_estimator.expire()

    @property
    def is_yaw_uncertain(self) -> bool:
        """Whether the yaw has not been measured since a gap in tracking, in which an impact would go unnoticed."""
        return self._has_gap or self._yaw_estimator.is_stale

    def _detect_fit_jump(self, frame: StereoFrame) -> YawMeasurement | None:
        """Return the verified yaw plus its change in the vertical disparity, if the estimate differs from that."""
        if not (self._latest_fit and self._verified_fit and self._fit_stamp == frame.stamp):
            return None
        fits, estimate = (self._latest_fit, self._verified_fit), self._yaw_estimator.estimate
        variance = CONFIG.differential_sigma_ratio**2 * sum(np.linalg.inv(fit.information)[YAW, YAW] for fit in fits)
        change = YawMeasurement(fits[0].angles[YAW] - fits[1].angles[YAW], variance, shift_gain=1)
        yaw = change.add_misalignment(self._verified_accepted)
        error = abs(yaw.value - (estimate.value if estimate else yaw.predict_value(self._accepted)))
        return yaw if error > max(OUTLIER_SIGMAS * math.sqrt(variance), CONFIG.min_jump_px * self._pixel_rad) else None

    def get_drift(self, correction: np.ndarray) -> Drift:
        """Return the estimated drift. `correction` is the one with which the frame was matched."""
        angles = self._estimate if self._mean_fit else np.full(5, np.nan)
        return Drift(
            pitch=float(angles[PITCH] + angles[SHIFT_Y]),
            yaw=float(self._estimate[YAW] + self._estimate[SHIFT_X])
            if self._is_yaw_observable and not self.is_yaw_uncertain
            else math.nan,
            roll=float(angles[ROLL]),
            is_corrected=bool(correction.any()),
        )

    @property
    def fault(self) -> Fault | None:
        """The fault that invalidates all depth in the last processed frame, if any."""
        if self._residual_fault:
            return self._residual_fault
        if (rotation_rad := _compute_max_rotation(self._accepted)) > CONFIG.max_drift_rad:
            return Fault(FaultType.EXCESSIVE_ROTATION, (math.degrees(rotation_rad), math.degrees(CONFIG.max_drift_rad)))
        if (self._accepted[YAW] and not self._is_yaw_observable) or (
            self._has_uncorrected_yaw and not self._yaw_estimator.estimate
        ):
            return Fault(FaultType.UNOBSERVABLE_YAW)
        return Fault(FaultType.UNCORRECTED_YAW) if self._has_uncorrected_yaw else None

    def _is_fit_current(self, corners: Keyframe) -> bool:
        """Return whether `corners` still agree with a recent mean fit. This is cheaper than a new fit."""
        mean_fit, frame = self._mean_fit, corners.frame
        is_recent = 0 < frame.stamp - self._fit_stamp < CONFIG.fit_interval_s
        if not (mean_fit and corners.is_well_matched and is_recent) or self.fault:
            return False
        homography = compute_misalignment_homography(frame.correction - mean_fit.angles, frame.camera.left)
        expected = cv2.perspectiveTransform(corners.right_pixels[None], homography)[0]
        residuals = np.abs(expected - corners.pixels)[:, 1] / frame.camera.left.fy
        return bool(np.mean(residuals < UNCHANGED_ERROR_RATIO * mean_fit.error) > 1 / 2)

    def _fit_misalignment(self, corners: Keyframe, pair: RectifiedPair) -> EpipolarFit | None:
        """Fit to `corners`. They match only at a small vertical disparity, so if few do, search the whole image."""
        frame, camera = corners.frame, corners.frame.camera.left
        if corners.is_well_matched:
            fit = fit_misalignment(corners.pixels, corners.uncorrected_right_pixels, camera)
            if fit.error <= CONFIG.max_fit_error_px * self._pixel_rad:
                self._search_stamp = -math.inf
                return fit
        if abs(frame.stamp - self._search_stamp) < CONFIG.search_interval_s and not self._residual_fault:
            return None
        self._search_stamp, alignment = frame.stamp, measure_alignment(*pair.images)
        if not alignment:
            return None
        return fit_misalignment(alignment.right_pixels + alignment.displacements, alignment.right_pixels, camera)

    def _update_correction(self) -> None:
        """Fuse the epipolar fit and the yaw from motion, and replace `correction` if it differs enough."""
        self._estimate, covariance = self._solve_misalignment(with_yaw=True)
        motion_yaw, mean_fit = self._yaw_estimator.estimate, self._mean_fit
        yaw = motion_yaw.value if motion_yaw else self._estimate[YAW]
        yaw_sigma = math.sqrt(motion_yaw.variance if motion_yaw else covariance[YAW, YAW])
        # The second limit applies at long focal lengths, where a pixel's angle is small.
        max_yaw_sigma = max(CONFIG.max_yaw_sigma_px * self._pixel_rad, 2 * CONFIG.systematic_yaw_sigma_rad)
        self._is_yaw_observable = yaw_sigma < max_yaw_sigma
        without_yaw, _ = self._solve_misalignment(with_yaw=False)
        without_yaw[[YAW, SHIFT_X]] = 0
        vertical_disparity_px = mean_fit.predict_vertical_disparity(without_yaw) / self._pixel_rad if mean_fit else 0
        if motion_yaw:
            min_sigmas = CONFIG.motion_yaw_sigmas
        elif vertical_disparity_px > CONFIG.decalibration_px:
            min_sigmas = CONFIG.decalibrated_yaw_sigmas
        else:
            min_sigmas = CONFIG.epipolar_yaw_sigmas
        # Hysteresis: an active correction needs half the evidence, so that it does not toggle.
        if abs(yaw) > min_sigmas * yaw_sigma / (2 if self._accepted[YAW] else 1):
            self._accepted = self._estimate
        elif vertical_disparity_px > CONFIG.min_vertical_disparity_px / (2 if self._accepted.any() else 1):
            self._accepted = without_yaw
        else:
            self._accepted = ZERO_MISALIGNMENT
        target = without_yaw if self._accepted[YAW] and not self._is_yaw_observable else self._accepted
        if _compute_max_rotation(target) > CONFIG.max_drift_rad:
            target = ZERO_MISALIGNMENT
        if (
            not target.any()
            or self._compute_displacement(target - self.correction) > CONFIG.min_correction_change_px * self._pixel_rad
        ):
            self.correction = target

    def _solve_misalignment(self, with_yaw: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the (5,) maximum a posteriori misalignment and its (5, 5) covariance."""
        prior_sigmas, motion_yaw = PRIOR_SIGMAS_RAD.copy(), self._yaw_estimator.estimate if with_yaw else None
        if not with_yaw:
            prior_sigmas[YAW] = FIXED_ANGLE_SIGMA_RAD
        information, gradient = np.diag(prior_sigmas**-2), np.zeros(5)
        if self._mean_fit:
            information += self._mean_fit.information
            gradient += self._mean_fit.information @ self._mean_fit.angles
        if motion_yaw:
            jacobian = np.array([motion_yaw.predict_value(angle) for angle in np.eye(5)])
            information += np.outer(jacobian, jacobian) / motion_yaw.variance
            gradient += jacobian * motion_yaw.value / motion_yaw.variance
        covariance = np.linalg.inv(information)
        return covariance @ gradient, covariance

    def _compute_displacement(self, angles: np.ndarray) -> float:
        """Return the larger of the vertical and the horizontal image displacement by `angles`, in radians."""
        return max(
            self._mean_fit.predict_vertical_disparity(angles) if self._mean_fit else 0,
            abs(angles[YAW] + angles[SHIFT_X]),
        )


def _blend_fits(mean_fit: EpipolarFit, new_fit: EpipolarFit) -> EpipolarFit:
    """Update the running mean. Each fit is weighted by its normal matrix, so by the angles that it constrains."""
    mean_weight, new_weight = (1 - FIT_WEIGHT) * mean_fit.normal_matrix, FIT_WEIGHT * new_fit.normal_matrix
    angles = np.linalg.lstsq(
        mean_weight + new_weight, mean_weight @ mean_fit.angles + new_weight @ new_fit.angles, rcond=None
    )[0]
    return EpipolarFit(
        angles,
        mean_weight + new_weight,
        mean_fit.error + FIT_WEIGHT * (new_fit.error - mean_fit.error),
        new_fit.unexplained_error,
    )


def _compute_max_rotation(angles: np.ndarray) -> float:
    return float(np.abs([angles[PITCH] + angles[SHIFT_Y], angles[YAW] + angles[SHIFT_X], angles[ROLL]]).max())
