"""Detection of a repeating pattern, such as tiles, on which several motions explain the same corners."""

import math

import cv2
import numpy as np

from ..config import OdometryConfig
from .features import Keyframe, sample_windows
from .pose_solver import Correspondences

CONFIG = OdometryConfig()
MAX_CORNER_COUNT = 500  # among which a repetition is searched
SAMPLE_COUNT = 48  # of the matches, which propose periods and test them
MAX_PROPOSAL_COUNT = 16
PROPOSAL_CORRELATION_RATIO = 0.85  # of a corner's best correlation, from which the nearest corner is its repetition
MIN_DISPARITY_PX = 0.1  # keeps a point at infinity finite


def measure_period(keyframe: Keyframe, matches: Correspondences) -> float:
    """Return the median length in pixels of a short 3-D translation that maps many `matches` onto their repetitions.

    Return infinity if there is none.
    """
    camera, (image, strength, downscale, _) = matches.camera, keyframe.image
    blurred = cv2.blur(image, (3 * downscale,) * 2)

    def describe_pixels(pixels: np.ndarray) -> np.ndarray:
        values = sample_windows(blurred, pixels.reshape(-1, 2), stride=2 * downscale)
        values -= values.mean(1, keepdims=True)
        values /= np.sqrt(np.einsum("ij,ij->i", values, values))[:, None] + 1
        return values.reshape(*pixels.shape[:-1], values.shape[1])

    corners = np.argwhere(strength == cv2.dilate(strength, np.ones((5, 5), np.uint8)))
    corners = corners[np.argsort(strength[tuple(corners.T)])[-MAX_CORNER_COUNT:], ::-1] * downscale + downscale // 2
    disparity = keyframe.frame.disparity[corners[:, 1], corners[:, 0]]
    corners, disparity = corners[disparity > 0], disparity[disparity > 0]
    if not len(corners):
        return math.inf
    matches = matches.select(np.unique(np.linspace(0, len(matches.rays) - 1, SAMPLE_COUNT).astype(int)))
    points = matches.rays / matches.inverse_depth.clip(MIN_DISPARITY_PX / camera.focal_baseline)[:, None]
    pixels = camera.left.project_points(matches.rays)
    descriptors, distances = describe_pixels(pixels), np.linalg.norm(pixels[:, None] - corners, axis=2)
    correlations = descriptors @ describe_pixels(corners).T * (distances > 3 * downscale)
    best = correlations.max(1, keepdims=True)
    nearest = np.where(correlations >= PROPOSAL_CORRELATION_RATIO * best, distances, np.inf).argmin(1)
    x, y = corners[nearest].T
    periods = camera.left.unproject_pixels(x, y, camera.focal_baseline / disparity[nearest]) - points
    periods = periods[best[:, 0] > CONFIG.min_proposal_correlation]
    periods = periods[:: len(periods) // MAX_PROPOSAL_COUNT + 1]

    moved_points = np.maximum(points + periods[:, None], (-np.inf, -np.inf, camera.baseline))
    moved = camera.left.project_points(moved_points.reshape(-1, 3)).reshape(len(periods), len(points), 2)
    in_view = ((moved >= 0) & (moved < blurred.shape[::-1])).all(2)
    halfway, full = (np.einsum("pij,ij->pi", describe_pixels(at), descriptors) for at in ((pixels + moved) / 2, moved))
    # An edge or a smooth texture also correlates halfway.
    is_repeated = in_view & (full > CONFIG.min_repeat_correlation) & (halfway < full / 2)
    is_period = is_repeated.sum(1) > CONFIG.max_repeated_fraction * in_view.sum(1).clip(len(pixels) / 2)
    lengths = np.linalg.norm(moved - pixels, axis=2)
    return min(
        (float(np.median(lengths[row, is_repeated[row]])) for row in np.flatnonzero(is_period)), default=math.inf
    )
