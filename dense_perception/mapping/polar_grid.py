"""The polar grid of one frame. Its rings widen with distance, as stereo's resolution does."""

from typing import NamedTuple

import numpy as np

RINGS_PER_ROOT_M = 40.0  # a ring's index is this times the root of its distance: 5 cm wide at 1 m, and 16 cm at 10 m
SECTOR_BEAM_COUNT = 5  # the ground is estimated from the median of each five beams


class TraversalLimits(NamedTuple):
    """What the robot can drive over and under, in metres and radians."""

    min_height: float  # of an obstacle, above the ground
    max_height: float
    max_slope: float
    max_range: float


def get_ring_indices(distance: np.ndarray, max_range: float) -> np.ndarray:
    """Return the ring of each `distance` in metres. The ring at `max_range` stands for all beyond it."""
    return (np.float32(RINGS_PER_ROOT_M) * np.sqrt(np.minimum(distance, np.float32(max_range)))).astype(np.int16)


def get_ring_distances(indices: np.ndarray) -> np.ndarray:
    """Return the distances in metres at fractional ring `indices`. A whole index gives the ring's inner edge."""
    return np.square(indices / RINGS_PER_ROOT_M).astype(np.float32)
