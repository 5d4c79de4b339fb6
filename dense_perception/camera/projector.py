"""Detection and removal of a depth camera's projected dot pattern.

The pattern improves stereo matching, but moves with the camera and therefore corrupts optical flow.
"""

import math
from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from ..core.results import Flow

WIDTH_PER_RADIUS = 240  # the image width divided by the radius of a window that is larger than a dot
TILE_GRID = 6, 8  # rows and columns
BAND_HEIGHT_RADII = 6  # the height of the sampled band of each tile, in window radii
MIN_DOT_CONTRAST = 6  # grey levels above the neighbourhood
# A tile has the pattern if bright spots cover this fraction of it, and exceed its dark spots by this ratio.
MIN_COVERAGE_FRACTION, MIN_BRIGHT_TO_DARK_RATIO = 0.005, 4.0
MIN_STATIC_FRACTION = 0.6  # of the spots must be at their previous positions, which rejects sunlit foliage
# The fraction of tiles that must have the pattern, in a grey image and in a colour image, which rarely shows infrared.
MIN_TILE_FRACTION, MIN_COLOUR_TILE_FRACTION = 0.2, 0.7
MIN_BLINK_RATIO = 3.0  # between the tile fractions of consecutive frames, with a margin of MIN_TILE_FRACTION
PATTERN_TIMEOUT_S = 1.0  # the projector may be on in alternate frames only
CONTRAST_WINDOW_RADII = 8  # the size of the window that averages contrast, in window radii
# Overlapping dots are not removed completely. The residual contrast, as a fraction of the pattern's amplitude.
TYPICAL_RESIDUE_FRACTION, MAX_RESIDUE_FRACTION = 0.25, 0.7
# A dot stays in its row, and moves along it by at most the change in disparity.
MAX_DOT_MOTION_PX, MAX_DOT_MOTION_WIDTH_FRACTION = 2.0, 0.01


class PatternFreeImage(NamedTuple):
    image: np.ndarray  # (H, W, 3) uint8 RGB
    grey: np.ndarray  # (H, W) uint8
    is_textureless: np.ndarray  # (H, W) bool: the contrast is below the pattern's typical residue
    is_low_contrast: np.ndarray  # (H, W) bool: the pattern's residue may exceed the surface texture

    def is_pattern_motion(self, motion: np.ndarray) -> np.ndarray:
        """Return a mask of the `(..., 2)` displacements, in pixels, that a projected dot could have."""
        horizontal, vertical = np.abs(motion[..., 0]), np.abs(motion[..., 1])
        return (horizontal < MAX_DOT_MOTION_PX + MAX_DOT_MOTION_WIDTH_FRACTION * self.grey.shape[1]) & (
            vertical < MAX_DOT_MOTION_PX
        )

    def mask_pattern_flow(self, flow: Flow, input_has_pattern: bool) -> Flow:
        """Return `flow` with zero confidence where it may track the pattern.

        That is only where `is_low_contrast`, unless the flow estimator's `input_has_pattern`.
        """
        is_unreliable = self.is_pattern_motion(flow.flow) & (input_has_pattern or self.is_low_contrast)
        return Flow(flow.flow, flow.confidence * ~is_unreliable)


class DotCandidates(NamedTuple):
    """Small bright spots in one image, which may be projected dots."""

    mask: np.ndarray  # uint8, 1 at a spot: one band of rows for each row of tiles
    coverage: np.ndarray  # the fraction of each tile that spots cover; zero below the thresholds
    tile_fraction: float  # the fraction of tiles with non-zero coverage
    grey: np.ndarray | None  # the whole image, if `tile_fraction` is high enough for a projector


class PatternFilter:
    """Detects and removes the pattern in one camera's image sequence."""

    def __init__(self) -> None:
        self._detected_at = -math.inf
        self._history: deque[DotCandidates] = deque(maxlen=2)
        self._pattern_amplitude: np.ndarray = np.zeros((1, 1), np.float32)  # when the projector was last on

    def filter_image(self, image: np.ndarray, stamp: float) -> PatternFreeImage | None:
        """Return `image` without the pattern, or None if none was detected within `PATTERN_TIMEOUT_S`.

        Detection requires two frames.
        """
        candidates, window_size = (
            _detect_dot_candidates(image),
            (CONTRAST_WINDOW_RADII * _get_window_radius(image) + 1,) * 2,
        )
        pattern_image = self._select_pattern_image(candidates, _get_window_radius(image))
        self._history.append(candidates)
        if pattern_image is not None:
            dots = cv2.subtract(pattern_image, remove_dots(pattern_image))
            self._detected_at, self._pattern_amplitude = stamp, cv2.boxFilter(dots, cv2.CV_32F, window_size)
        if stamp - self._detected_at > PATTERN_TIMEOUT_S:
            return None
        filtered = remove_dots(image)
        grey = cv2.cvtColor(filtered, cv2.COLOR_RGB2GRAY)
        contrast = cv2.boxFilter(cv2.absdiff(grey, cv2.blur(grey, window_size)), cv2.CV_32F, window_size)
        is_textureless, is_low_contrast = (
            contrast < np.float32(fraction) * self._pattern_amplitude
            for fraction in (TYPICAL_RESIDUE_FRACTION, MAX_RESIDUE_FRACTION)
        )
        return PatternFreeImage(filtered, grey, is_textureless=is_textureless, is_low_contrast=is_low_contrast)

    def _select_pattern_image(self, current: DotCandidates, radius: int) -> np.ndarray | None:
        """Return the current or previous grey image if its spots are a pattern: blinking, or static in the image."""
        if not self._history:
            return None
        sparser, denser = sorted((self._history[-1], current), key=lambda candidates: candidates.tile_fraction)
        if denser.tile_fraction > MIN_BLINK_RATIO * sparser.tile_fraction + MIN_TILE_FRACTION:
            return denser.grey
        if current.grey is None:
            return None
        row_kernel = np.ones((1, 2 * radius - 1), np.uint8)
        static_coverage = np.max(
            [
                _compute_tile_coverage(current.mask & cv2.dilate(previous.mask, row_kernel))
                for previous in self._history
            ],
            0,
        )
        return (
            current.grey
            if np.mean((current.coverage > 0) & (static_coverage > MIN_STATIC_FRACTION * current.coverage))
            >= MIN_TILE_FRACTION
            else None
        )


def remove_dots(image: np.ndarray) -> np.ndarray:
    """Remove small bright features by morphological opening."""
    side = 2 * _get_window_radius(image) + 1
    return cv2.blur(cv2.morphologyEx(image, cv2.MORPH_OPEN, np.ones((side, side), np.uint8)), (3, 3))


def _detect_dot_candidates(image: np.ndarray) -> DotCandidates:
    height, radius = len(image), _get_window_radius(image)
    band_height = max(min(BAND_HEIGHT_RADII * radius, height // TILE_GRID[0]), 1)
    rows = (np.linspace(0, height - band_height, TILE_GRID[0]).astype(int)[:, None] + np.arange(band_height)).ravel()
    bands = image[rows]
    grey = cv2.extractChannel(bands, 1)
    # A spot is brighter than eight points around it, unlike a line or edge. Those points are similar, unlike in
    # foliage.
    ring = np.zeros((2 * radius + 1, 2 * radius + 1), np.uint8)
    ring[::radius, ::radius], ring[radius, radius] = 1, 0
    ring_max, ring_min = cv2.dilate(grey, ring), cv2.erode(grey, ring)
    threshold = np.maximum((ring_max - ring_min) // 2, MIN_DOT_CONTRAST)
    bright, dark = (
        (contrast > threshold).view(np.uint8)
        for contrast in (cv2.subtract(grey, ring_max), cv2.subtract(ring_min, grey))
    )
    coverage = _compute_tile_coverage(bright)
    coverage *= coverage > np.maximum(MIN_COVERAGE_FRACTION, MIN_BRIGHT_TO_DARK_RATIO * _compute_tile_coverage(dark))
    tile_fraction, is_grey = (
        np.count_nonzero(coverage) / coverage.size,
        np.array_equal(bands[::band_height, :, 0], bands[::band_height, :, 2]),
    )
    has_enough_tiles = tile_fraction >= (MIN_TILE_FRACTION if is_grey else MIN_COLOUR_TILE_FRACTION)
    return DotCandidates(
        bright, coverage, tile_fraction, cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if has_enough_tiles else None
    )


def _compute_tile_coverage(mask: np.ndarray) -> np.ndarray:
    """Return the fraction of each tile that the binary `mask` covers."""
    row_count, column_count = TILE_GRID
    height, width = len(mask) // row_count, max(mask.shape[1] // column_count, 1)
    sums = cv2.integral(mask)[::height, ::width]
    return np.diff(np.diff(sums, axis=0), axis=1) / (height * width)


def _get_window_radius(image: np.ndarray) -> int:
    return max(round(max(image.shape[:2]) / WIDTH_PER_RADIUS), 2)
