"""Depth bounds for thin, horizontal areas without a valid match.

Along a horizontal edge, all disparities match equally well. So its interval is wide whether it is a line on a wall or a
bar before it, and a bar's estimate sags to the background. Only the nearest estimates along the edge tell them apart.
"""

import cv2
import numpy as np

from ..config import MappingConfig
from ..core.jit import compile_kernel
from ..core.validity import Validity
from .range_image import RangeImage

CONFIG = MappingConfig()
END_BEAM_COUNT = 4  # of valid rays at each end of a run, which may show the obstacle that it continues


def compute_run_distances(rays: RangeImage, is_source: np.ndarray) -> np.ndarray:
    """Return how near each ray of such an area may end, and infinity for other rays.

    `is_source` is the `(rows, beams)` mask of the rays whose estimate is an obstacle.
    """
    mask = cv2.inRange(rays.validity, np.array(Validity.EDGE), np.array(Validity.UNPLACED))
    mask = cv2.morphologyEx(mask, cv2.MORPH_TOPHAT, np.ones((CONFIG.max_run_row_count, 1), np.uint8))
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((1, CONFIG.run_gap_beam_count), np.uint8))
    cosines = np.cos(rays.angles, dtype=np.float32)
    with_ends = cv2.dilate(mask, np.ones((1, 2 * END_BEAM_COUNT + 1), np.uint8))
    spread = _spread_distances(rays.distance, with_ends, is_source, cosines, CONFIG.run_reach_beam_count)
    return np.where(mask, spread, np.float32(np.inf))


@compile_kernel
def _spread_distances(
    distance: np.ndarray, mask: np.ndarray, is_source: np.ndarray, cosines: np.ndarray, reach: int
) -> np.ndarray:
    """Carry the sources' forward distances along each run of `mask`: between two, or for `reach` beams."""
    spread, beam_count = np.full(distance.shape, np.inf, np.float32), len(cosines)
    from_right = np.empty(beam_count)
    for row in range(len(mask)):
        for step in (1, -1):
            nearest, carried, remaining = np.inf, np.inf, 0
            for beam in range(1, beam_count - 1) if step > 0 else range(beam_count - 2, 0, -1):
                if not mask[row, beam]:
                    nearest = carried = np.inf
                    continue
                # Three adjacent rays must agree, so that one outlier spreads nothing.
                source = max(distance[row, beam - 1], distance[row, beam], distance[row, beam + 1]) * cosines[beam]
                source, remaining = source if is_source[row, beam] else np.inf, remaining - 1
                if source <= carried or remaining < 0:
                    carried, remaining = source, reach
                nearest = min(nearest, source)
                if step > 0:
                    from_right[beam] = nearest
                forward = carried if step > 0 else min(carried, max(nearest, from_right[beam]))
                spread[row, beam] = min(spread[row, beam], distance[row, beam], forward / cosines[beam])
    return spread
