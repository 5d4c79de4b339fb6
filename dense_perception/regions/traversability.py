"""Which regions are drivable ground, by the same evidence that makes a cell of the map free."""

import math

import numpy as np

from ..config import RegionConfig
from ..core.jit import compile_kernel
from ..core.validity import OUTSIDE, Validity
from ..mapping.ground_surface import DRIVABLE, UNEVEN
from ..mapping.observation import Observation
from ..mapping.polar_grid import RINGS_PER_ROOT_M, SECTOR_BEAM_COUNT

CONFIG = RegionConfig()
KNOWN = int(Validity.KNOWN)
RAY_STRIDE = 4  # along each row, with an offset; a thinner obstacle is in `may_be_blocked`, which is blurred


def find_traversable_regions(observation: Observation, superpixels: np.ndarray, count: int) -> np.ndarray:
    """Return a mask of the `count` regions in which no ray ends off the free ground, and most rays are valid."""
    rays, ground, limits = observation.rays, observation.ground, observation.limits
    free_counts, neutral_counts, blocked_counts = _count_rays(
        superpixels,
        count,
        (rays.beam_terms, rays.row_terms),
        # A region that extends above these rays has some in their last rows, which are not on the ground.
        (rays.distance, rays.slopes[rays.slopes < math.tan(limits.max_slope)], rays.validity),
        (ground.state, ground.low, ground.high),
        observation.may_be_blocked | observation.has_hole,
        np.array([rays.floor.height, limits.min_height, limits.max_range], np.float32),
    )
    min_counts = CONFIG.min_traversable_valid_fraction * (free_counts + neutral_counts)
    return (blocked_counts == 0) & (free_counts > min_counts)


@compile_kernel
def _count_rays(
    superpixels: np.ndarray,
    count: int,
    terms: tuple[np.ndarray, np.ndarray],
    rays: tuple[np.ndarray, np.ndarray, np.ndarray],
    ground: tuple[np.ndarray, np.ndarray, np.ndarray],
    may_be_blocked: np.ndarray,
    lengths: np.ndarray,
) -> np.ndarray:
    """Return each region's numbers of rays that show free ground, that may be on it, and that are off it."""
    (beam_terms, row_terms), (distance, slopes, validity), (state, low, high) = terms, rays, ground
    (camera_height, min_height, max_range), counts = lengths, np.zeros((3, count), np.int32)
    for row in range(len(slopes)):
        for beam in range(row % RAY_STRIDE, validity.shape[1], RAY_STRIDE):
            if validity[row, beam] == OUTSIDE:
                continue
            scale, metres = np.float32(1) / (beam_terms[beam, 2] + row_terms[row, 2]), distance[row, beam]
            x = min(int((beam_terms[beam, 0] + row_terms[row, 0]) * scale + 0.5), superpixels.shape[1] - 1)
            y = min(int((beam_terms[beam, 1] + row_terms[row, 1]) * scale + 0.5), superpixels.shape[0] - 1)
            ring, sector = (
                int(np.float32(RINGS_PER_ROOT_M) * np.sqrt(min(metres, max_range))),
                beam // SECTOR_BEAM_COUNT,
            )
            height, is_valid = camera_height + metres * slopes[row], validity[row, beam] == KNOWN
            # At the border of the view, a valid ray ends in a cell that is not observed as a whole.
            is_drivable, is_border = state[ring, sector] == DRIVABLE, (state[ring, sector] < UNEVEN) & is_valid
            is_ground = (height > high[ring, sector] - min_height) & (height < low[ring, sector] + min_height)
            is_clear = is_ground & (metres < max_range) & (is_drivable | is_border) & ~may_be_blocked[ring, beam]
            counts[2 - is_clear - (is_clear & is_drivable & is_valid), superpixels[y, x]] += 1
    return counts
