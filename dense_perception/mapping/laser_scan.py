"""A ground-aligned laser scan, with the special values of REP 117. Space is free only where it was observed."""

import enum
from typing import NamedTuple

import cv2
import numpy as np

from ..config import MappingConfig
from ..core.jit import compile_kernel
from .ground_plane import Floor
from .ground_surface import BELOW_VIEW, UNEVEN, UNOBSERVED, GroundSurface
from .local_map import StoredObstacles
from .observation import Observation
from .polar_grid import SECTOR_BEAM_COUNT, get_ring_distances

CONFIG = MappingConfig()
MAX_FREE_RANGE_FRACTION = 0.999  # of `range_max`; subscribers discard a range that is not below it


class UnknownReason(enum.IntEnum):
    """Why a beam's range is NaN: what ends its free space."""

    NONE = 0
    NO_DEPTH = 1
    UNOBSERVED_GROUND = 2
    UNEVEN_GROUND = 3
    POSSIBLE_OBSTACLE = 4
    OUT_OF_VIEW = 5

    @property
    def message(self) -> str:
        return (
            "",
            "a large part of the image has no valid depth",
            "the ground has no valid depth, or is out of view",
            "the ground's step height plus its noise exceeds min_obstacle_height",
            "an obstacle is possible within the depth's uncertainty",
            "an obstacle may be above or below the view, as after a lost pose",
        )[self]


class Scan(NamedTuple):
    angles: np.ndarray  # radians, evenly spaced from right to left
    ranges: np.ndarray  # NaN where unknown, +inf where free as far as `range_max`, -inf where nearer than `range_min`
    free: np.ndarray  # metres up to which each beam was observed to be free, even if its range is unknown; or NaN
    range_min: float
    range_max: float
    floor: Floor  # the plane to which the scan is parallel
    reasons: np.ndarray = np.zeros(0, np.uint8)  # an `UnknownReason` for each beam

    @property
    def unknown_fraction(self) -> float:
        return float(np.isnan(self.ranges).mean())

    @property
    def unknown_reason(self) -> UnknownReason:
        """The most frequent reason among the unknown beams."""
        return UnknownReason(int(np.bincount(self.reasons, self.reasons > 0, minlength=1).argmax()))


def build_laser_scan(observation: Observation, stored: StoredObstacles, min_range: float) -> Scan:
    """Return the range of the nearest positive or negative obstacle in each beam that was observed free up to it."""
    rays, hits, max_range = observation.rays, observation.hits, observation.limits.max_range
    beam_count, min_range = len(rays.angles), min(min_range, max_range / 2)
    ranges, near_ranges = (
        _compute_span_minima(values, hits.beams, hits.beams + 1, beam_count)
        for values in (hits.distance, hits.distance - hits.sigma)
    )
    # What limits the free space just before an obstacle is that obstacle's own noise, or its foot.
    min_free = CONFIG.same_obstacle_fraction * np.minimum(near_ranges, max_range)

    distance, azimuth = np.hypot(*stored.points.T).astype(np.float32), np.arctan2(*stored.points.T[::-1])
    half_width = np.arctan2(stored.radius, distance)
    starts, stops = np.searchsorted(rays.angles, [azimuth - half_width, azimuth + half_width])
    confirmed_ranges, stored_ranges = (
        _compute_span_minima(values, starts, stops, beam_count)
        for values in (np.where(stored.is_confirmed, distance, np.float32(np.inf)), distance)
    )
    unobserved, uneven = (
        _find_first_distances(observation.ground.state == state).repeat(SECTOR_BEAM_COUNT)[:beam_count]
        for state in (UNOBSERVED, UNEVEN)
    )
    limits = np.array(
        [  # in the order of `UnknownReason`
            np.where(observation.has_hole, 0, np.inf),
            unobserved,
            cv2.erode(uneven[None], np.ones((1, SECTOR_BEAM_COUNT), np.uint8))[0],  # up to the next sector's centre
            _find_first_distances(observation.may_be_blocked),
            stored_ranges,
        ],
        np.float32,
    )
    free = limits.min(0)
    margins = np.array([0, 0, 0, CONFIG.same_obstacle_margin_m, 0], np.float32)[:, None]
    is_known = np.where(np.isinf(ranges), free >= max_range, (limits + margins).min(0) >= min_free)
    is_known &= _find_first_distances(observation.seems_blocked) >= min_free
    is_remembered = (confirmed_ranges < np.minimum(ranges, max_range)) & ~is_known
    is_remembered &= confirmed_ranges < min_free
    free = np.where(is_known, np.minimum(ranges, free + CONFIG.same_obstacle_margin_m), free).clip(
        max=MAX_FREE_RANGE_FRACTION * max_range
    )
    ranges = np.where(is_remembered, confirmed_ranges, np.where(is_known, ranges, np.float32("nan")))
    ranges[ranges < min_range], free[free < min_range] = -np.inf, np.nan
    reasons = np.where(np.isnan(ranges), limits.argmin(0) + 1, 0).astype(np.uint8)
    beams = np.rint((rays.scan_angles - rays.angles[0]) / rays.beam_angle).astype(int)
    return Scan(rays.scan_angles, ranges[beams], free[beams], min_range, max_range, rays.floor, reasons[beams])


def is_scan_blind(scan: Scan, ground: GroundSurface) -> bool:
    """Return whether nearly all beams are unknown from about where the ground enters the view."""
    view_start = np.nan_to_num(_find_first_distances(ground.state != BELOW_VIEW).min(), posinf=0)
    has_free_space = scan.free > view_start + CONFIG.blind_margin_m
    return bool(np.mean(np.isnan(scan.ranges) & ~has_free_space) >= CONFIG.blind_fraction)


def _find_first_distances(mask: np.ndarray) -> np.ndarray:
    """Return the distance at which each column of the `(rings, N)` `mask` is first set, or infinity."""
    return np.where(mask.any(0), get_ring_distances(mask.argmax(0)), np.inf)


@compile_kernel
def _compute_span_minima(values: np.ndarray, starts: np.ndarray, stops: np.ndarray, count: int) -> np.ndarray:
    """Return, for each of `count` indices, the minimum of the `values` whose span covers it, or infinity."""
    minima = np.full(count, np.inf, np.float32)
    for span in range(len(values)):
        for index in range(starts[span], stops[span]):
            minima[index] = min(minima[index], values[span])
    return minima
