"""Corners with a depth, tracked from a keyframe by Lucas-Kanade, so that odometry needs no dense flow."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from ..camera.drift import compute_misalignment_homography
from ..camera.epipolar_check import MIN_MATCH_COUNT
from ..camera.projector import PatternFreeImage, remove_dots
from ..config import OdometryConfig
from ..depth.image_features import MID_GREY, remove_brightness
from ..geometry.pose import Pose
from ..inference.resizing import resize_array
from .pose_solver import Correspondences, transform_rays
from .stereo_frame import StereoFrame

CONFIG = OdometryConfig()
TARGET_CELL_COUNT = 260  # the image is divided into about this many cells, and each yields its strongest corner
DETECTION_WIDTH_PX = 320  # approximate width to which the image is downsampled for corner detection
WINDOW_PX = 9
COARSEST_WIDTH_PX = 80  # approximate width of the pyramid's top level
TERMINATION_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.02)  # iterations; update in pixels
MIN_MATCHED_FRACTION = 0.6  # of the corners, which match in the right image if the vertical disparity is small
MAX_REFINEMENT_PX = 1.5  # in x and in y, between the estimator's match and the refined one


class CornerImage(NamedTuple):
    """The left image, prepared for corner detection and tracking."""

    high_pass_image: np.ndarray  # (H, W) uint8
    strength: np.ndarray  # the smaller eigenvalue of the structure tensor, at `1 / downscale` of the resolution
    downscale: int
    pattern_free: PatternFreeImage | None  # the image in which corners are detected, if a projector is on


class Keyframe(NamedTuple):
    frame: StereoFrame
    image: CornerImage
    pixels: np.ndarray  # (N, 2) float32
    contrast: np.ndarray  # (N,) grey levels
    disparity: np.ndarray  # (N,)
    right_pixels: np.ndarray  # (N, 2): the matches in the right image
    matched_fraction: float  # of the detected corners
    stereo_error: float  # grey levels: the mean absolute error of the matches

    @property
    def sigma_inflation(self) -> float:
        """The true standard deviation of a motion from these corners, over what its residuals imply."""
        return CONFIG.sigma_inflation * (CONFIG.projector_sigma_inflation if self.image.pattern_free else 1)

    @property
    def is_well_matched(self) -> bool:
        return len(self.pixels) >= MIN_MATCH_COUNT and self.matched_fraction >= MIN_MATCHED_FRACTION

    @property
    def stereo_matches(self) -> Correspondences:
        """The corners as points of this frame, and their `right_pixels`."""
        camera, (x, y) = self.frame.camera, self.pixels.T
        rays = camera.left.unproject_pixels(x, y, np.ones(len(x)))
        return Correspondences(camera, rays, self.disparity.astype(float) / camera.focal_baseline, self.right_pixels)

    @property
    def uncorrected_right_pixels(self) -> np.ndarray:
        """(N, 2): `right_pixels` before the online calibration's correction."""
        if not self.frame.correction.any():
            return self.right_pixels
        homography = compute_misalignment_homography(self.frame.correction, self.frame.camera.left)
        return cv2.perspectiveTransform(self.right_pixels[None], homography)[0]


def build_corner_image(
    high_pass_image: np.ndarray, pattern_free: PatternFreeImage | None = None, excluded_mask: np.ndarray | None = None
) -> CornerImage:
    """Compute the corner strength of `high_pass_image`, or of `pattern_free` if a projector is on.

    In the second case, corners come from surface texture, and none is detected where the pattern dominates it.
    """
    image = remove_brightness(pattern_free.grey) if pattern_free else high_pass_image
    downscale = max(round(image.shape[1] / DETECTION_WIDTH_PX), 1)
    height, width = (max(side // downscale, 1) for side in image.shape)
    downsampled = cv2.resize(
        image[: height * downscale, : width * downscale], (width, height), interpolation=cv2.INTER_AREA
    )
    strength = cv2.cornerMinEigenVal(downsampled, 3)
    if excluded_mask is not None:
        is_excluded = resize_array(excluded_mask.astype(np.uint8), (height, width), cv2.INTER_NEAREST_EXACT)
        strength[cv2.dilate(is_excluded, np.ones((5, 5), np.uint8)) > 0] = 0
    return CornerImage(image, strength, downscale, pattern_free)


def build_keyframe(frame: StereoFrame, image: CornerImage) -> Keyframe:
    """Detect evenly distributed corners of valid depth, and refine their disparity at full resolution."""
    (left, right), tracking_image, pattern_free = frame.high_pass_images, image.high_pass_image, image.pattern_free
    pixels = _detect_corners(image, frame.disparity)
    columns, rows = pixels.astype(int).T
    expected = pixels.copy()
    expected[:, 0] -= frame.disparity[rows, columns] + frame.disparity_at_infinity
    right_pixels, patch_error = _run_lucas_kanade(left, right, pixels, expected, levels=0)
    contrast = _compute_contrast(left, pixels)
    is_matched = (np.abs(right_pixels - expected) < MAX_REFINEMENT_PX).all(1) & _is_good_match(patch_error, contrast)
    return Keyframe(
        frame=frame,
        image=image,
        pixels=pixels[is_matched],
        contrast=(_compute_contrast(tracking_image, pixels) if pattern_free else contrast)[is_matched],
        disparity=(pixels - right_pixels)[is_matched, 0] - frame.disparity_at_infinity,
        right_pixels=right_pixels[is_matched],
        matched_fraction=np.count_nonzero(is_matched) / max(len(is_matched), 1),
        stereo_error=float(patch_error[is_matched].sum()) / (is_matched.sum() or 1),
    )


def remove_keyframe_pattern(keyframe: Keyframe, pattern_free: PatternFreeImage | None) -> Keyframe:
    """Rebuild `keyframe` without the projector's pattern, if the pattern was detected after it was built."""
    if keyframe.image.pattern_free or not pattern_free:
        return keyframe
    pattern_free = pattern_free._replace(grey=remove_dots(keyframe.frame.left))
    return build_keyframe(keyframe.frame, build_corner_image(keyframe.image.high_pass_image, pattern_free))


def track_keyframe(
    keyframe: Keyframe, high_pass_image: np.ndarray, predicted_pose: Pose, offset: float = 0.0
) -> Correspondences:
    """Track the corners of `keyframe` into `high_pass_image`, starting at their projections under `predicted_pose`.

    `offset` is the expected `MotionEstimate.disparity_offset`, in pixels.
    """
    corners, (height, width) = keyframe.stereo_matches, high_pass_image.shape
    (camera, rays, inverse_depth, _), corrected_inverse_depth = corners, corners.remove_offset(offset).inverse_depth
    initial_pixels = camera.left.project_points(transform_rays(rays, corrected_inverse_depth, predicted_pose)).astype(
        np.float32
    )
    in_view = ((initial_pixels >= 0) & (initial_pixels < (width, height))).all(1)
    levels = max(round(math.log2(width / COARSEST_WIDTH_PX)), 0)
    tracked_pixels, patch_error = _run_lucas_kanade(
        keyframe.image.high_pass_image, high_pass_image, keyframe.pixels[in_view], initial_pixels[in_view], levels
    )
    is_matched = _is_good_match(patch_error, keyframe.contrast[in_view])
    if pattern_free := keyframe.image.pattern_free:
        pixels = keyframe.pixels[in_view]
        is_matched &= ~(
            pattern_free.is_low_contrast[tuple(pixels.astype(int).T[::-1])]
            & pattern_free.is_pattern_motion(tracked_pixels - pixels)
        )
    return Correspondences(
        camera, rays[in_view][is_matched], inverse_depth[in_view][is_matched], tracked_pixels[is_matched].astype(float)
    )


def measure_match_error(keyframe: Keyframe, image: CornerImage, matches: Correspondences) -> float:
    """Return the median absolute error of the windows of `matches`, in grey levels."""
    pixels, tracked_pixels = np.array([matches.camera.left.project_points(matches.rays), matches.pixels], np.float32)
    _, errors = _run_lucas_kanade(
        keyframe.image.high_pass_image, image.high_pass_image, pixels, tracked_pixels, levels=0
    )
    return float(np.median(np.nan_to_num(errors, nan=np.inf)))


def sample_windows(image: np.ndarray, pixels: np.ndarray, stride: int = 1) -> np.ndarray:
    """Return the (N, `WINDOW_PX`²) float32 values around the (N, 2) `pixels`."""
    if not len(pixels):
        return np.zeros((0, WINDOW_PX**2), np.float32)
    rows, columns = stride * (np.indices((WINDOW_PX, WINDOW_PX), np.float32).reshape(2, -1) - WINDOW_PX // 2)
    x, y = pixels.astype(np.float32).T[..., None]
    return cv2.remap(image, x + columns, y + rows, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE).astype(
        np.float32
    )


def _compute_contrast(high_pass_image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return the mean absolute high-pass response, in grey levels, of the window around each pixel."""
    return np.abs(sample_windows(high_pass_image, pixels) - MID_GREY).mean(1)


def _is_good_match(patch_error: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    return patch_error < CONFIG.max_patch_error_ratio * (contrast + 1)


def _detect_corners(image: CornerImage, disparity: np.ndarray) -> np.ndarray:
    """Return (N, 2) integer-valued float32 pixels, away from invalid depth, where a window may span two surfaces."""
    downscale, (height, width) = image.downscale, image.strength.shape
    centres = np.s_[downscale // 2 : height * downscale : downscale, downscale // 2 : width * downscale : downscale]
    is_valid = np.isfinite(disparity[centres])
    if image.pattern_free:
        is_valid &= ~image.pattern_free.is_textureless[centres]
    strength = image.strength * cv2.erode(is_valid.view(np.uint8), np.ones((3, 3), np.uint8), borderValue=(0,))

    side = min(max(round(math.sqrt(height * width / TARGET_CELL_COUNT)), 2), height, width)
    rows, columns = height // side, width // side
    top, left = height % side // 2, width % side // 2
    cells = strength[top : top + rows * side, left : left + columns * side]
    cells = cells.reshape(rows, side, columns, side).swapaxes(1, 2).reshape(rows * columns, -1)
    cell_indices = np.flatnonzero(cells.max(1) > CONFIG.min_corner_strength)
    (row, column), (offset_y, offset_x) = (
        np.divmod(cell_indices, columns),
        np.divmod(cells[cell_indices].argmax(1), side),
    )
    pixels = np.column_stack([left + column * side + offset_x, top + row * side + offset_y])
    return (pixels * downscale + downscale // 2).astype(np.float32)


def _run_lucas_kanade(
    first: np.ndarray, second: np.ndarray, pixels: np.ndarray, initial_pixels: np.ndarray, levels: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 2) matches and their (N,) mean absolute errors in grey levels; NaN where tracking fails."""
    if not len(pixels):
        return pixels, np.zeros(0)
    tracked_pixels, status, patch_error = cv2.calcOpticalFlowPyrLK(
        first,
        second,
        pixels,
        initial_pixels.copy(),
        winSize=(WINDOW_PX, WINDOW_PX),
        maxLevel=levels,
        criteria=TERMINATION_CRITERIA,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    return np.where(status, tracked_pixels, np.nan), np.where(status, patch_error, np.nan).ravel()
