"""What one frame shows of each cell of a polar grid: an obstacle, a possible obstacle, or free space."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from ..config import MappingConfig
from ..core.jit import compile_kernel
from ..core.validity import OUTSIDE, Validity
from ..depth.verification import INTERPOLATION_RADIUS_CELLS
from .ground_surface import SLANT_ROW_COUNT, GroundSurface
from .horizontal_runs import compute_run_distances
from .polar_grid import RINGS_PER_ROOT_M, SECTOR_BEAM_COUNT, TraversalLimits, get_ring_distances, get_ring_indices
from .range_image import BEAM_STRIDE_PX, RangeImage

CONFIG = MappingConfig()
KNOWN, EDGE = int(Validity.KNOWN), int(Validity.EDGE)
# An uncertain hit is invalid or within the noise. A receding surface is nearer to horizontal than to vertical.
NO_HIT, UNCERTAIN_HIT, RECEDING_HIT, UPRIGHT_HIT = range(4)
MAX_SURFACE_STEP = 0.25  # the fraction of their distance by which they may differ, and be on one surface
# The sums over a polar cell's hits, and the range of their heights.
COUNT, DISTANCE, RELATIVE_SIGMA, BOTTOM, TOP = range(5)


class Hits(NamedTuple):
    """`(N,)` arrays, with an element for each polar cell that holds an obstacle. Lengths are in metres."""

    beams: np.ndarray
    distance: np.ndarray
    sigma: np.ndarray  # of `distance`
    bottom: np.ndarray  # above the ground; zero at the edge of a drop
    top: np.ndarray
    ground: np.ndarray  # that ground's height above the ground plane


class Observation(NamedTuple):
    rays: RangeImage
    ground: GroundSurface
    limits: TraversalLimits
    hits: Hits
    ray_types: np.ndarray  # (rows, beams) uint8: the type of hit, where the ray is part of `hits`
    may_be_blocked: np.ndarray  # (rings, beams) bool: an obstacle here is within the noise of some rays
    seems_blocked: np.ndarray  # (rings, beams) bool: the estimate itself puts one here, valid or not
    has_hole: np.ndarray  # (beams,) bool: too many rays are unmatched for any of the beam to be free


def observe_obstacles(rays: RangeImage, ground: GroundSurface, limits: TraversalLimits, downscale: int) -> Observation:
    """Classify each ray against `ground`, and pool the rays in polar cells. `downscale` is the estimator's factor."""
    # While no ground is known, all is an obstacle that the robot does not pass under, unless it may be the ground.
    min_height, slope = (limits.min_height, math.tan(limits.max_slope)) if rays.floor.height else (-np.inf, np.inf)
    parameters = np.array([rays.floor.height, min_height, limits.max_height, limits.max_range], np.float32)
    rings = get_ring_indices(rays.distance, limits.max_range)
    ray_types, sums = _find_hits(
        rays.distance, rays.relative_sigma, rays.validity, rays.slopes, rings, ground.low, ground.gap, parameters, slope
    )
    blocking_counts, estimate_counts, has_hole = _count_blocking_rays(
        rays.distance,
        rays.relative_sigma,
        compute_run_distances(rays, ray_types != NO_HIT),
        rays.validity,
        rays.slopes,
        rings,
        (ground.low, ground.high),
        parameters,
        (CONFIG.run_relative_sigma, CONFIG.max_hole_fraction),
    )
    # An estimator blends an object's sides with the background, and a coarse one more so.
    blur_width = 2 * (INTERPOLATION_RADIUS_CELLS * (2 * downscale - 1) // BEAM_STRIDE_PX) + 1
    may_be_blocked = cv2.blur(blocking_counts, (blur_width, 1)) >= CONFIG.min_blocking_rays_per_beam

    centres = get_ring_distances(np.arange(len(sums)) + 0.5)
    ray_areas = np.square(centres) * rays.beam_angle * rays.row_angle
    is_supported = _find_supported_cells(
        sums[..., COUNT],
        (ray_types, rings),
        np.ceil(CONFIG.support_radius_m / (centres * rays.beam_angle)).astype(int),
        np.maximum(CONFIG.min_support_area_m2 / ray_areas, CONFIG.min_support_ray_count),
    )
    hits, seems_blocked = (
        _collect_hits(sums, is_supported, ground, limits.max_range),
        may_be_blocked & (estimate_counts > 0),
    )
    return Observation(rays, ground, limits, hits, ray_types, may_be_blocked, seems_blocked, has_hole)


def find_hits_in_mask(observation: Observation, mask: np.ndarray) -> np.ndarray:
    """Return which hits have both their bottom and their top in the `(H, W)` image `mask`. A drop's edge has not."""
    rays, hits = observation.rays, observation.hits
    slopes = (np.array([hits.bottom, hits.top]) + hits.ground - rays.floor.height) / hits.distance
    terms = rays.beam_terms[hits.beams] + rays.row_terms[np.searchsorted(rays.slopes[:-1], slopes)]
    pixels = (terms[..., :2] / terms[..., 2:]).clip(0, np.subtract(mask.shape[::-1], 1)).astype(int)
    return mask[pixels[..., 1], pixels[..., 0]].all(0) & (hits.top != 0)


def _collect_hits(sums: np.ndarray, is_supported: np.ndarray, ground: GroundSurface, max_range: float) -> Hits:
    edges = ground.edges.repeat(SECTOR_BEAM_COUNT)[: is_supported.shape[1]]
    cells, (drop_beams,) = np.flatnonzero(is_supported), np.isfinite(edges).nonzero()
    count, distance, relative_sigma, bottom, top = sums.reshape(-1, sums.shape[2])[cells].T
    obstacles = distance / count, relative_sigma * distance / count**2, bottom, top
    drops = np.outer([1, 0, 0, 0], edges[drop_beams])
    beams, values = np.append(cells % len(edges), drop_beams), np.hstack([obstacles, drops]).astype(np.float32)
    ground_heights = ground.low[get_ring_indices(values[0], max_range), beams // SECTOR_BEAM_COUNT]
    return Hits._make([beams, *values, ground_heights])


@compile_kernel
def _find_hits(
    distance: np.ndarray,
    relative_sigma: np.ndarray,
    validity: np.ndarray,
    slopes: np.ndarray,
    rings: np.ndarray,
    low: np.ndarray,
    gap: np.ndarray,
    parameters: np.ndarray,
    max_slope: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each ray's type, and each cell's sums. A hit is valid, and an obstacle by more than its noise."""
    camera_height, min_height, max_height, max_range = parameters
    row_count, beam_count = validity.shape
    ray_types, sums = np.zeros(validity.shape, np.uint8), np.zeros((len(low), beam_count, TOP + 1), np.float32)
    for row in range(row_count):
        for beam in range(beam_count):
            ring, sector = np.uint16(rings[row, beam]), np.uint32(beam) // np.uint32(SECTOR_BEAM_COUNT)
            metres = distance[row, beam]
            up = metres * slopes[row]
            height = camera_height + up - low[ring, sector]
            if metres >= max_range or not min_height <= height <= max_height:
                continue
            ray_types[row, beam], margin = UNCERTAIN_HIT, height - abs(up) * relative_sigma[row, beam] - min_height
            if validity[row, beam] != KNOWN or margin < 0:
                continue
            is_receding = False
            for other in (max(row - SLANT_ROW_COUNT, 0), min(row + SLANT_ROW_COUNT, row_count - 1)):
                rise = abs(distance[other, beam] * slopes[other] - up)
                is_receding |= rise < abs(distance[other, beam] - metres) < MAX_SURFACE_STEP * metres
            # The ground may have risen where it was not observed.
            if is_receding and not margin >= max_slope * gap[ring, sector]:
                continue
            ray_types[row, beam] = RECEDING_HIT if is_receding else UPRIGHT_HIT
            bottom = min(sums[ring, beam, BOTTOM], height) if sums[ring, beam, COUNT] else height
            top = max(sums[ring, beam, TOP], height) if sums[ring, beam, COUNT] else height
            sums[ring, beam, BOTTOM], sums[ring, beam, TOP] = bottom, top
            sums[ring, beam, COUNT] += 1
            sums[ring, beam, DISTANCE] += metres
            sums[ring, beam, RELATIVE_SIGMA] += relative_sigma[row, beam]
    return ray_types, sums


@compile_kernel
def _count_blocking_rays(
    distance: np.ndarray,
    relative_sigma: np.ndarray,
    run_distance: np.ndarray,
    validity: np.ndarray,
    slopes: np.ndarray,
    rings: np.ndarray,
    ground: tuple[np.ndarray, np.ndarray],
    parameters: np.ndarray,
    fractions: tuple[float, float],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return for each cell the rays that may end on an obstacle in it, and those that seem to; and `has_hole`."""
    (camera_height, min_height, max_height, max_range), (low, high) = parameters, ground
    (row_count, beam_count), (run_relative_sigma, max_hole_fraction) = validity.shape, fractions
    blocking_counts, estimate_counts = np.zeros((2, len(low) + 1, beam_count), np.float32)
    hole_lengths, longest_holes, surplus = np.zeros((3, beam_count), np.int32)
    for row in range(row_count):
        for beam in range(beam_count):
            if validity[row, beam] == OUTSIDE:
                continue
            metres, sigma, ring = distance[row, beam], relative_sigma[row, beam], np.uint16(rings[row, beam])
            is_in_run = run_distance[row, beam] < np.inf and validity[row, beam] != KNOWN
            if is_in_run:
                metres, sigma = run_distance[row, beam], np.float32(0)
                ring = np.uint16(np.float32(RINGS_PER_ROOT_M) * np.sqrt(min(metres, max_range)))
            sector = np.uint32(beam) // np.uint32(SECTOR_BEAM_COUNT)
            height = camera_height + min(metres, max_range) * slopes[row] - low[ring, sector]
            if is_in_run and height > min_height:
                sigma = np.float32(run_relative_sigma)
            near_metres = min(metres / (np.float32(1) + sigma), run_distance[row, beam])
            near_ring = np.uint16(np.float32(RINGS_PER_ROOT_M) * np.sqrt(min(near_metres, max_range)))
            near_height = camera_height + min(near_metres, max_range) * slopes[row] - high[near_ring, sector]

            is_overhead, is_unmatched = min(height, near_height) > max_height, validity[row, beam] > EDGE
            is_checked = not (is_overhead and slopes[row] > 0)
            hole_lengths[beam] = (hole_lengths[beam] + 1) * (is_unmatched and is_checked)
            longest_holes[beam] = max(longest_holes[beam], hole_lengths[beam])
            surplus[beam] += (2 * is_unmatched - 1) * is_checked
            if near_metres < max_range and max(height, near_height) >= min_height and not is_overhead:
                blocking_counts[near_ring, beam] += 1
                blocking_counts[np.uint16(rings[row, beam] + 1), beam] -= 1
                estimate_counts[ring, beam] += metres < max_range and min_height <= height <= max_height
    for index in range(1, len(low)):
        for beam in range(beam_count):
            blocking_counts[index, beam] += blocking_counts[index - 1, beam]
    return blocking_counts[:-1], estimate_counts[:-1], (longest_holes >= max_hole_fraction * row_count) | (surplus >= 0)


@compile_kernel
def _find_supported_cells(
    counts: np.ndarray, rays: tuple[np.ndarray, np.ndarray], beam_radii: np.ndarray, min_counts: np.ndarray
) -> np.ndarray:
    """Return a mask of the cells with a count whose neighbourhood, in three rings, sums to the ring's `min_counts`.

    `rays` are the type and the ring of each ray. The type becomes `NO_HIT` for an uncertain hit, and in other cells.
    """
    (ring_count, beam_count), (ray_types, rings) = counts.shape, rays
    is_supported, totals = np.zeros(counts.shape, np.bool_), np.zeros(beam_count + 1, np.float32)
    for ring in range(1, ring_count - 1):
        for beam in range(beam_count):
            totals[beam + 1] = totals[beam] + (counts[ring - 1, beam] + counts[ring, beam] + counts[ring + 1, beam])
        for beam in range(beam_count):
            if counts[ring, beam]:
                start, stop = max(beam - beam_radii[ring], 0), min(beam + beam_radii[ring] + 1, beam_count)
                is_supported[ring, beam] = totals[stop] - totals[start] >= min_counts[ring]
    for row in range(len(rings)):
        for beam in range(beam_count):
            is_hit = ray_types[row, beam] > UNCERTAIN_HIT
            ray_types[row, beam] *= is_hit & is_supported[np.uint16(rings[row, beam]), beam]
    return is_supported
