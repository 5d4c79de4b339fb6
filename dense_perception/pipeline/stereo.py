"""The stages from a rectified pair to its filtered disparity, the camera's motion and the rig's faults."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..camera.drift import UNKNOWN_DRIFT, Drift, correct_misalignment
from ..camera.projector import PatternFreeImage
from ..camera.rectified_pair import RectifiedPair
from ..config import OnlineCalibrationConfig
from ..core.faults import Fault
from ..core.results import Disparity
from ..depth.image_features import ImageFeatures, compute_image_features
from ..depth.interval import DisparityInterval
from ..depth.verification import VerifiedDisparity, build_fault_disparity, upsample_disparity, verify_disparity
from ..geometry.pose import Pose
from ..inference.shared_estimator import SharedEstimator
from ..odometry.features import CornerImage, Keyframe, build_corner_image, build_keyframe
from ..odometry.keyframe_tracking import CornerTracks
from ..odometry.result import Odometry
from ..odometry.stereo_frame import StereoFrame
from ..settings import Settings
from .state import RigState

CONFIG = OnlineCalibrationConfig()
MAX_REMATCH_COUNT = 2  # per frame: after a coarse estimate of a decalibration, and after a precise one


class InputFrame(NamedTuple):
    stamp: float
    uncorrected_pair: RectifiedPair  # rectified with the stored calibration only
    rectified_pair: RectifiedPair  # with the online calibration's correction
    pattern_free: PatternFreeImage | None  # None unless a projector is on
    excluded_mask: np.ndarray | None = None  # (H, W) bool: the pixels that odometry leaves out


class MatchedPair(NamedTuple):
    """The results of a single stereo frame, before temporal filtering. The maps are on the estimator's grid."""

    rectified_pair: RectifiedPair
    estimate: Disparity
    verified: VerifiedDisparity
    corners: Keyframe | None  # None without a calibration


class EgoMotion(NamedTuple):
    odometry: Odometry | None = None
    relative_pose: Pose | None = None  # since the previous frame
    drift: Drift | None = None
    faults: tuple[Fault, ...] = ()  # of the synchronisation and the online calibration


class StereoResult(NamedTuple):
    pair: MatchedPair
    filtered: VerifiedDisparity  # at the image's resolution; every metric output derives from it
    filtered_grid: VerifiedDisparity  # the same on the estimator's grid, before upsampling
    ego_motion: EgoMotion
    faults: tuple[Fault, ...]  # the most probable cause first
    has_moved: bool  # whether the image differs significantly from the previous one

    @property
    def disparity_interval(self) -> DisparityInterval:
        grid = self.filtered_grid
        return DisparityInterval(
            grid.disparity_min, grid.disparity_max, grid.dense_disparity, self.filtered.dense_disparity
        )


def process_pair(
    estimator: SharedEstimator,
    frame: InputFrame,
    get_estimate: Callable[[], Disparity],
    state: RigState,
    settings: Settings,
) -> StereoResult:
    """Verify and filter the disparity of `frame`, and update the odometry and the online calibration.

    `get_estimate` blocks until the disparity of `frame.rectified_pair` is available, so all that depends only on the
    images is computed before it.
    """
    features = compute_image_features(estimator, frame.rectified_pair)
    corner_image = tracking_image = tracks = None
    if frame.rectified_pair.camera:
        left = features.high_pass_images[0]
        corner_image = build_corner_image(left, None, frame.excluded_mask)
        tracking_image = (
            build_corner_image(left, frame.pattern_free, frame.excluded_mask) if frame.pattern_free else corner_image
        )
        tracks = state.odometer.track_corners(tracking_image)

    def verify_pair(features: ImageFeatures, estimate: Disparity) -> MatchedPair:
        verified = verify_disparity(estimator, estimate, features, settings.min_confidence, settings.body_mask)
        if corner_image is None:
            return MatchedPair(features.rectified_pair, estimate, verified, corners=None)
        stereo_frame = StereoFrame.from_features(
            features, verified.disparity, frame.stamp, state.online_calibrator.correction
        )
        return MatchedPair(features.rectified_pair, estimate, verified, build_keyframe(stereo_frame, corner_image))

    pair = verify_pair(features, get_estimate())
    # Where the vertical disparity shows that the extrinsics changed, the pair is corrected and matched again.
    for _ in range(0 if state.synchronization.fault else MAX_REMATCH_COUNT):
        if not (pair.corners and state.online_calibrator.update_from_stereo(pair.corners, frame.uncorrected_pair)):
            break
        corrected_pair = correct_misalignment(frame.uncorrected_pair, state.online_calibrator.correction)
        pair = verify_pair(
            compute_image_features(estimator, corrected_pair), estimator.estimate_disparity(*corrected_pair.images)
        )

    faults, has_moved = state.health.check_pair(
        pair.rectified_pair, pair.estimate, settings.min_confidence, frame.stamp
    )
    ego_motion = EgoMotion()
    if pair.corners and tracking_image:
        state.synchronization.check_images(frame.uncorrected_pair, pair.corners)
        ego_motion = _update_odometry(pair.corners, tracking_image, tracks, bool(faults), state)
    size, grid_size = pair.rectified_pair.size, pair.verified.validity.shape
    # A late camera also fails the epipolar check, so it comes first.
    if faults := ego_motion.faults + faults:
        state.temporal_filter.reset()
        invalid, invalid_grid = build_fault_disparity(size, grid_size), build_fault_disparity(grid_size, grid_size)
        return StereoResult(pair, invalid, invalid_grid, ego_motion, faults, has_moved)
    filtered = _filter_disparity(pair, ego_motion.relative_pose, frame.pattern_free, state, settings.min_confidence)
    if pair.corners and state.online_calibrator.is_yaw_uncertain:
        filtered = _widen_interval(filtered, CONFIG.max_drift_rad * float(pair.corners.frame.camera.left.fx))
    return StereoResult(pair, upsample_disparity(estimator, filtered, size), filtered, ego_motion, (), has_moved)


def _update_odometry(
    corners: Keyframe, image: CornerImage, tracks: CornerTracks | None, has_fault: bool, state: RigState
) -> EgoMotion:
    """Update the odometry and the yaw estimate.

    Motion measures the yaw between the cameras, so tracking continues while that yaw is the only fault.
    """
    odometer, calibrator, stereo_frame = state.odometer, state.online_calibrator, corners.frame
    if not has_fault:
        tracked_corners = build_keyframe(stereo_frame, image) if image.pattern_free else corners
        update = odometer.update(tracked_corners, tracks)
        state.synchronization.update(corners, update)
        if state.synchronization.fault:
            calibrator.expire_yaw()
        else:
            calibrator.update_from_motion(update, stereo_frame)
    fault = state.synchronization.fault or (None if has_fault else calibrator.fault)
    # The calibrator takes a late camera's vertical disparity for a rotation.
    drift = UNKNOWN_DRIFT if state.synchronization.fault else calibrator.get_drift(stereo_frame.correction)
    if has_fault or fault:
        return EgoMotion(odometer.build_untracked_odometry(), None, drift, (fault,) if fault else ())
    return EgoMotion(update.odometry, update.relative_pose, drift)


def _widen_interval(verified: VerifiedDisparity, margin_px: float) -> VerifiedDisparity:
    return verified._replace(
        disparity_min=(verified.disparity_min - margin_px).clip(min=0), disparity_max=verified.disparity_max + margin_px
    )


def _filter_disparity(
    pair: MatchedPair,
    motion: Pose | None,
    pattern_free: PatternFreeImage | None,
    state: RigState,
    min_confidence: float,
) -> VerifiedDisparity:
    if pair.corners is None:
        return pair.verified
    stereo_frame = pair.corners.frame
    grey = pattern_free.grey if pattern_free else stereo_frame.left
    return state.temporal_filter.filter_disparity(
        pair.verified, pair.estimate.confidence, min_confidence, grey, stereo_frame.camera, motion
    )
