"""Matching of corners between two images, at any displacement."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

WORKING_WIDTH_PX = 640  # images more than 25% wider are downscaled
# The second image needs more corners, because in foliage the strongest ones differ between the images.
MAX_FIRST_CORNERS, MAX_SECOND_CORNERS = 300, 1200
FAST_THRESHOLD = 12  # grey levels
MAX_DISTANCE_RATIO = 0.7  # Lowe's ratio test: the best match's distance divided by the second best's
REFINEMENT_WINDOW_PX = (11, 11)


def match_corners(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return `(2, N, 2)` float32: the pixels of the unique matches in each of two grey images of any exposure."""
    height, width = first.shape
    factor = math.ceil(width / WORKING_WIDTH_PX - 0.25) or 1
    size = width // factor, max(height // factor, 1)
    images = [cv2.resize(grey, size, interpolation=cv2.INTER_AREA) for grey in (first, second)]
    means = [cv2.mean(image)[0] + 1 for image in images]
    first, second = (
        cv2.convertScaleAbs(image, alpha=max(means) / mean) for image, mean in zip(images, means, strict=True)
    )
    first_corners, first_descriptors = _detect_upright_corners(first, MAX_FIRST_CORNERS)
    second_corners, second_descriptors = _detect_upright_corners(second, MAX_SECOND_CORNERS)
    has_candidates = len(first_corners) > 0 and len(second_corners) > 1
    matcher = cv2.BFMatcher(cv2.NORM_HAMMING)
    candidates = matcher.knnMatch(first_descriptors, second_descriptors, 2) if has_candidates else ()
    matches = [best for best, second_best in candidates if best.distance < MAX_DISTANCE_RATIO * second_best.distance]
    if not matches:
        return np.zeros((2, 0, 2), np.float32)
    first_pixels = np.array([first_corners[match.queryIdx].pt for match in matches], np.float32)
    second_pixels = np.array([second_corners[match.trainIdx].pt for match in matches], np.float32)
    refined, is_tracked, _ = cv2.calcOpticalFlowPyrLK(
        first,
        second,
        first_pixels,
        second_pixels.copy(),
        winSize=REFINEMENT_WINDOW_PX,
        maxLevel=0,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    return factor * (np.stack([first_pixels, np.where(is_tracked, refined, second_pixels)]) + 0.5) - 0.5


def _detect_upright_corners(grey: np.ndarray, count: int) -> tuple[Sequence[cv2.KeyPoint], np.ndarray]:
    """Return ORB keypoints and descriptors, with the orientation set to zero because fine texture randomises it."""
    detector = cv2.ORB.create(count, nlevels=1, scoreType=cv2.ORB_FAST_SCORE, fastThreshold=FAST_THRESHOLD)
    corners = detector.detect(grey, None)
    for corner in corners:
        corner.angle = 0
    return detector.compute(grey, corners)
