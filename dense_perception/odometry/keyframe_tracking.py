"""The rigid motions of a keyframe's corners in a later image: from a prediction, or else from a global search."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from ..camera.corner_matching import match_corners
from ..config import OdometryConfig
from ..geometry.pose import Pose
from .features import CornerImage, Keyframe, measure_match_error, remove_keyframe_pattern, track_keyframe
from .pose_solver import Correspondences, MotionEstimate, estimate_motion, transform_rays
from .repetition import MIN_DISPARITY_PX, measure_period

CONFIG = OdometryConfig()
SECOND_MOTION_MIN_ERROR = 2.0  # tolerances, under the dominant motion; a poor calibration causes less
RETRACK_INLIER_FRACTION = 0.6  # with fewer inliers, the corners are tracked again from the estimated motion
SEARCH_INLIER_FRACTION = 0.3  # with fewer inliers after that, the whole image is searched
SEARCH_TOLERANCE_RAD = 0.008  # of the search's reprojection error
MIN_PERIOD_PX = 16  # of a pattern that can be tracked at all
MAX_REST_ERROR_RATIO = 1.5  # of the matching error over time to that between the cameras
MIN_SEARCH_INLIER_COUNT = 8  # a search only seeds the tracks, which then verify it


class Prediction(NamedTuple):
    """The expected pose of an image, relative to a keyframe."""

    pose: Pose
    last_pose: Pose  # of the last frame that was tracked
    is_consecutive: bool  # whether that frame is the previous one
    is_measured: bool  # whether the motion since is from a prior or a current twist, and not a guess


class CornerTracks(NamedTuple):
    """A keyframe's corners in a later image, and their rigid motions. They do not depend on that frame's disparity."""

    keyframe: Keyframe
    matches: Correspondences
    dominant_motion: MotionEstimate | None
    hypotheses: tuple[MotionEstimate, ...] = ()  # the one or two unambiguous motions that have enough inliers

    @property
    def inlier_fraction(self) -> float:
        """Of the keyframe's corners, under the dominant motion."""
        motion = self.dominant_motion
        return np.count_nonzero(motion.inlier_mask) / len(self.keyframe.pixels) if motion else 0.0


def find_motions(keyframe: Keyframe, image: CornerImage, prediction: Prediction) -> CornerTracks:
    keyframe = remove_keyframe_pattern(keyframe, image.pattern_free)

    def track_from(pose: Pose) -> CornerTracks:
        for _ in range(2):
            matches = track_keyframe(keyframe, image.high_pass_image, pose)
            tracks = CornerTracks(keyframe, matches, estimate_motion(matches, pose, np.ones(len(matches.rays), bool)))
            if tracks.dominant_motion is None or tracks.inlier_fraction >= RETRACK_INLIER_FRACTION:
                break
            pose = tracks.dominant_motion.pose
        return tracks

    def add_hypotheses(tracks: CornerTracks) -> CornerTracks:
        matches, motion = tracks.matches, tracks.dominant_motion
        if motion is None or tracks.inlier_fraction < CONFIG.min_inlier_fraction:
            return tracks
        if _is_ambiguous(keyframe, image, matches.select(motion.inlier_mask), prediction):
            return tracks._replace(dominant_motion=None)
        min_inlier_count = CONFIG.min_inlier_fraction * len(keyframe.pixels)
        outlier_mask = motion.errors > SECOND_MOTION_MIN_ERROR
        if np.count_nonzero(outlier_mask) >= min_inlier_count:
            second_motion = estimate_motion(matches, motion.pose, outlier_mask)
            if second_motion and np.count_nonzero(second_motion.inlier_mask & outlier_mask) >= min_inlier_count:
                return tracks._replace(hypotheses=(motion, second_motion))
        return tracks._replace(hypotheses=(motion,))

    tracks = add_hypotheses(track_from(prediction.pose))
    if tracks.inlier_fraction < SEARCH_INLIER_FRACTION:
        seed = _search_pose(keyframe, image) or prediction.last_pose
        return max(tracks, add_hypotheses(track_from(seed)), key=lambda candidate: candidate.inlier_fraction)
    return tracks


def _search_pose(keyframe: Keyframe, image: CornerImage) -> Pose | None:
    """Return the dominant motion of the corners that match uniquely anywhere in `image`."""
    camera = keyframe.frame.camera
    keyframe_pixels, pixels = match_corners(keyframe.image.high_pass_image, image.high_pass_image)
    x, y = keyframe_pixels.T
    disparity = keyframe.frame.disparity[y.astype(int), x.astype(int)]
    is_valid = np.isfinite(disparity)
    if np.count_nonzero(is_valid) < MIN_SEARCH_INLIER_COUNT:
        return None
    points = camera.left.unproject_pixels(x, y, camera.focal_baseline / disparity.clip(MIN_DISPARITY_PX))
    points, pixels = points[is_valid].astype(float), pixels[is_valid].astype(float)
    is_found, rotation_vector, translation, inliers = cv2.solvePnPRansac(
        points,
        pixels,
        camera.left.matrix,
        np.zeros(0),
        iterationsCount=200,
        reprojectionError=SEARCH_TOLERANCE_RAD * camera.left.fx,
        flags=cv2.SOLVEPNP_AP3P,
    )
    if not is_found or len(inliers) < MIN_SEARCH_INLIER_COUNT:
        return None
    # The solver ends with an algebraic fit, which distant points bias.
    rotation_vector, translation = cv2.solvePnPRefineLM(
        points[inliers], pixels[inliers], camera.left.matrix, np.zeros(0), rotation_vector, translation
    )
    vector = np.append(translation, rotation_vector)
    return Pose.from_vector(vector).inverse if np.isfinite(vector).all() else None


def _is_ambiguous(keyframe: Keyframe, image: CornerImage, inliers: Correspondences, prediction: Prediction) -> bool:
    """Return whether `inliers` lie on a repeating pattern, and `prediction` cannot tell which repetition is theirs."""
    camera = inliers.camera.left
    predicted_pixels = camera.project_points(transform_rays(inliers.rays, inliers.inverse_depth, prediction.pose))
    innovation_px = float(np.sort(np.hypot(*(inliers.pixels - predicted_pixels).T))[len(predicted_pixels) // 2])
    if prediction.is_measured:
        min_period_px = CONFIG.repeat_error_ratio * innovation_px
        return min_period_px > MIN_PERIOD_PX and measure_period(keyframe, inliers) < min_period_px
    # A camera at rest differs from one that has moved by a whole period only in what does not repeat.
    is_at_rest = prediction.is_consecutive and innovation_px < CONFIG.max_rest_innovation_px
    if is_at_rest and measure_match_error(keyframe, image, inliers) < MAX_REST_ERROR_RATIO * keyframe.stereo_error:
        return False
    return math.isfinite(measure_period(keyframe, inliers))
