"""Consistency filtering and sub-pixel refinement of descriptor matches."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from scipy.spatial import KDTree

from ...core.results import Matches
from .patchmatch import build_cell_grid, run_patchmatch, smooth_descriptors

MAX_MATCH_COUNT = 12_000
MIN_COHERENT_CELL_COUNT = 16  # of the 5×5 cells around a match
MAX_ROUND_TRIP_ERROR_PX = 1.5
NEIGHBOUR_COUNT = 8
MIN_SUPPORT_COUNT = 2  # nearest neighbours that must have a similar motion
MOTION_TOLERANCE_PX = 3  # between two similar motions
MAX_MOTION_GRADIENT = 0.25  # additional tolerance per pixel of distance between two matches


def find_consistent_matches(images: Sequence[np.ndarray], pyramids: Sequence[Sequence[np.ndarray]]) -> Matches:
    """Return the pixel matches between two RGB `images`, from their descriptor `pyramids`."""
    first, second = ([smooth_descriptors(level) for level in pyramid] for pyramid in pyramids)
    forward, backward, grid = run_patchmatch(first, second), run_patchmatch(second, first), build_cell_grid(first[0])
    is_mutual = np.abs(backward[forward[..., 1], forward[..., 0]] - grid).max(2) <= 1
    # False matches can be mutual too, but they are not spatially coherent.
    padded = np.pad(np.where(is_mutual[..., None], forward - grid, np.nan), ((2, 2), (2, 2), (0, 0)), "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (0, 1))
    coherent_counts = (np.abs(windows - (forward - grid)[..., None, None]).max(2) <= 1).sum((2, 3))
    stride = math.ceil(math.sqrt(is_mutual.size / MAX_MATCH_COUNT))
    is_valid = (is_mutual & (coherent_counts >= MIN_COHERENT_CELL_COUNT))[::stride, ::stride]
    cell_size = np.divide(images[0].shape[1::-1], is_mutual.shape[::-1])
    start, end = (
        ((cells[::stride, ::stride][is_valid] + 0.5) * cell_size - 0.5).astype(np.float32) for cells in (grid, forward)
    )
    return (
        filter_by_neighbour_support(_refine_matches(images, start, end, float(cell_size.max())))
        if len(start)
        else Matches(start, end)
    )


def filter_by_neighbour_support(matches: Matches) -> Matches:
    """Remove matches that move unlike their neighbours: a sparse outlier would corrupt the flow of a wide area."""
    if len(matches.first) <= NEIGHBOUR_COUNT:
        return Matches(matches.first[:0], matches.second[:0])
    motion = matches.second - matches.first
    # The nearest neighbour of a match is the match itself.
    distances, neighbours = KDTree(matches.first).query(matches.first, range(2, NEIGHBOUR_COUNT + 2))
    is_similar = (
        np.linalg.norm(motion[neighbours] - motion[:, None], axis=2)
        <= MOTION_TOLERANCE_PX + MAX_MOTION_GRADIENT * distances
    )
    is_valid = is_similar.sum(1) >= MIN_SUPPORT_COUNT
    return Matches(matches.first[is_valid], matches.second[is_valid])


def _refine_matches(images: Sequence[np.ndarray], start: np.ndarray, end: np.ndarray, cell_size: float) -> Matches:
    """Refine `end` within a cell by Lucas-Kanade, and apply a forward-backward check."""
    filtered_images = [_compute_high_pass_grey(image, cell_size) for image in images]

    def track_points(source: int, points: np.ndarray, initial_points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        max_level = max(math.ceil(math.log2(cell_size / 2)), 0)
        tracked, status, _ = cv2.calcOpticalFlowPyrLK(
            filtered_images[source],
            filtered_images[1 - source],
            points,
            initial_points.copy(),
            winSize=(13, 13),
            maxLevel=max_level,
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        return tracked, status[:, 0] > 0

    refined, is_tracked_forward = track_points(0, start, end)
    round_trip, is_tracked_backward = track_points(1, refined, start + (refined - end))
    is_inside = ((refined >= 0) & (refined <= np.subtract(images[0].shape[1::-1], 1))).all(1)
    is_consistent = (np.abs(refined - end).max(1) <= 1.25 * cell_size) & (
        np.linalg.norm(round_trip - start, axis=1) <= MAX_ROUND_TRIP_ERROR_PX
    )
    is_valid = is_tracked_forward & is_tracked_backward & is_inside & is_consistent
    return Matches(start[is_valid], refined[is_valid])


def _compute_high_pass_grey(image: np.ndarray, cell_size: float) -> np.ndarray:
    """Return the grey image without low-frequency shading, which differs between distant frames."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return cv2.addWeighted(grey, 2, cv2.blur(grey, (round(4 * cell_size) | 1,) * 2), -2, 128)
