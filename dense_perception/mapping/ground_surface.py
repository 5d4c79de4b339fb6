"""The drivable ground of one frame, grown outwards from under the camera.

One test covers a kerb, a drop, a ramp and a bank: within the distance over which `max_slope` rises by
`min_obstacle_height`, the ground's height may change by less than that height, in any direction.
"""

import math
from typing import NamedTuple

import numpy as np

from ..config import MappingConfig
from ..core.jit import compile_kernel
from ..core.validity import Validity
from .ground_reflections import find_reflective_sectors
from .polar_grid import RINGS_PER_ROOT_M, SECTOR_BEAM_COUNT, TraversalLimits, get_ring_distances, get_ring_indices
from .range_image import RangeImage

CONFIG = MappingConfig()
# A cell is below the view; has no measured surface; has one too uneven or too noisy to be free; or is free.
BELOW_VIEW, UNOBSERVED, UNEVEN, DRIVABLE = range(4)
NEIGHBOUR_COUNT = 4  # on each side of a cell, that sample the step radius
SLANT_ROW_COUNT = 3  # between two rays that show a surface's slant; adjacent ones may sample the same pixel
MAX_EDGE_RATIO = 1.25  # of the distance at which a ray passes below the ground to that of the last ground before it


class GroundSurface(NamedTuple):
    """Arrays are `(rings, sectors)`. Heights are in metres above the ground plane."""

    height: np.ndarray  # of the measured surface that is nearest to the plane, drivable or not; NaN if there is none
    sigma: np.ndarray  # of `height`
    state: np.ndarray
    low: np.ndarray  # the range of the drivable ground around the cell, or of the last before it
    high: np.ndarray
    gap: np.ndarray  # metres from that last ground
    edges: np.ndarray  # (sectors,): the distance at which the ground drops, or infinite


def estimate_ground_surface(rays: RangeImage, grey: np.ndarray, limits: TraversalLimits) -> GroundSurface:
    """Without a camera height, all cells are `BELOW_VIEW`. `grey` is the left image."""
    camera_height, slope = rays.floor.height, math.tan(limits.max_slope)
    ring_count = math.ceil(RINGS_PER_ROOT_M * math.sqrt(limits.max_range)) + 1
    centres = get_ring_distances(np.arange(ring_count) + 0.5)
    beams = np.arange(0, len(rays.angles), SECTOR_BEAM_COUNT)[:, None] + np.arange(SECTOR_BEAM_COUNT)
    beams = beams.clip(max=len(rays.angles) - 1)
    middle_beams, slopes = beams[:, beams.shape[1] // 2], rays.slopes[rays.slopes < slope]
    if not camera_height or len(slopes) < 2:
        zeros = np.zeros((ring_count, len(beams)), np.float32)
        state = np.full(zeros.shape, UNOBSERVED if camera_height else BELOW_VIEW, np.uint8)
        return GroundSurface(zeros + np.nan, zeros, state, zeros, zeros, zeros, np.full(len(beams), np.inf))

    is_known = rays.validity[: len(slopes)] == int(Validity.KNOWN)
    distance, relative_sigma = (
        _compute_sector_medians(values, is_known, beams) for values in (rays.distance, rays.relative_sigma)
    )
    # An estimator extrapolates the ground, with confidence, over whatever stands in a clipped area.
    brightness = rays.sample_brightness(grey, np.arange(len(slopes))[:, None], middle_beams)
    distance[(brightness == 0) | (brightness == 255)] = np.nan
    depth = -distance * slopes[:, None]  # below the camera
    heights, sigmas = camera_height - depth, np.abs(depth) * relative_sigma
    height, sigma = _interpolate_rings(
        distance,
        heights,
        sigmas,
        slopes * np.float32(CONFIG.max_disparity_step_ratio / camera_height),
        CONFIG.max_interpolated_row_count,
        centres,
    )
    lowest_slopes = rays.slopes[rays.is_inside[:, middle_beams].argmax(0)]
    view_starts = np.where(lowest_slopes < 0, camera_height / np.abs(lowest_slopes).clip(1e-6), 0)
    radius = min(limits.min_height / max(slope, 1e-6), CONFIG.max_step_radius_m)
    parameters = radius, SECTOR_BEAM_COUNT * rays.beam_angle, limits.min_height, CONFIG.max_ground_gap_m
    state, low, high, gap = _grow_ground(height, sigma, centres, view_starts, np.array(parameters))

    # A ray that ends below the ground shows a drop, which starts at the last ground before it.
    sectors = np.arange(len(beams))
    rim = high[get_ring_indices(np.nan_to_num(distance), limits.max_range), sectors]
    is_below = heights + sigmas < rim - limits.min_height
    is_below[:-1] &= is_below[1:]
    rows = is_below.argmax(0)
    crossing = (camera_height - rim[rows, sectors]) / np.maximum(-slopes[rows], 1e-6)
    outer_edges = get_ring_distances(np.arange(ring_count) + 1.0)[:, None]
    edges = np.where((state == DRIVABLE) & (centres[:, None] < crossing), outer_edges, 0).max(0)
    is_drop = is_below.any(0) & (crossing < np.minimum(MAX_EDGE_RATIO * edges, limits.max_range))
    if is_drop.any():
        is_drop &= ~find_reflective_sectors(rays, grey, middle_beams, is_below, distance, -heights - camera_height)
    return GroundSurface(height, sigma, state, low, high, gap, np.where(is_drop, edges, np.inf))


def _compute_sector_medians(values: np.ndarray, is_known: np.ndarray, beams: np.ndarray) -> np.ndarray:
    """Return the `(rows, sectors)` median over each sector's five `beams`. Unknown values sort last, and give NaN."""
    masked = np.full(is_known.shape, np.inf, np.float32)
    np.copyto(masked, values[: len(masked)], where=is_known)
    a, b, c, d, e = masked.T[beams.T]
    low, high = np.maximum(np.minimum(a, b), np.minimum(c, d)), np.minimum(np.maximum(a, b), np.maximum(c, d))
    medians = np.maximum(np.minimum(low, high), np.minimum(np.maximum(low, high), e)).T
    return np.ascontiguousarray(np.where(medians < np.inf, medians, np.float32("nan")))


@compile_kernel
def _interpolate_rings(
    distance: np.ndarray,
    heights: np.ndarray,
    sigmas: np.ndarray,
    inverse_distance_limits: np.ndarray,
    max_row_count: int,
    centres: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Resample `heights` and `sigmas` from `(rows, sectors)` to `(rings, sectors)`, along continuous surfaces."""
    height, sigma = np.full((2, len(centres), distance.shape[1]), np.nan, np.float32)
    for sector in range(distance.shape[1]):
        previous, ring = -max_row_count - 1, 0
        for row in range(len(distance)):
            if np.isnan(distance[row, sector]):
                continue
            below, previous = previous, row
            if row - below > max_row_count:
                continue
            start, stop, first = distance[below, sector], distance[row, sector], max(row - SLANT_ROW_COUNT, 0)
            first = below if np.isnan(distance[first, sector]) else min(first, below)
            if 1 / distance[first, sector] - 1 / stop > inverse_distance_limits[row] - inverse_distance_limits[first]:
                continue
            while ring > 0 and centres[ring - 1] > start:
                ring -= 1
            while ring < len(centres) and centres[ring] <= stop:
                if centres[ring] > start:
                    fraction = (centres[ring] - start) / (stop - start)
                    value = heights[below, sector] + fraction * (heights[row, sector] - heights[below, sector])
                    if not abs(height[ring, sector]) < abs(value):
                        height[ring, sector], sigma[ring, sector] = value, sigmas[row, sector]
                ring += 1
    return height, sigma


@compile_kernel
def _grow_ground(
    height: np.ndarray, sigma: np.ndarray, centres: np.ndarray, view_starts: np.ndarray, parameters: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the `state`, `low`, `high` and `gap` of `GroundSurface`, ring by ring.

    A cell is compared with the ground before it, and with the neighbour that is nearest to the plane. So the step
    between two cells counts against the one that is farther from the robot's level, and the foot of a wall does not
    count against the floor.
    """
    radius, sector_angle, max_step, max_gap = parameters
    ring_count, sector_count = height.shape
    state, (low, high, gap) = np.empty(height.shape, np.uint8), np.zeros((3, ring_count, sector_count), np.float32)
    ground, offsets = np.full(height.shape, np.inf, np.float32), np.empty((3, 2 * NEIGHBOUR_COUNT + 1), np.int64)
    references, last_drivable, inner = np.zeros(sector_count), np.zeros(sector_count, np.int64), 0
    for ring in range(1, ring_count):
        while inner < ring - 1 and centres[ring] - centres[inner] > radius:
            inner += 1
        middle = (inner + ring) // 2
        others = inner, middle, ring - 1
        for index, other in enumerate(others):
            chord = math.sqrt(max(radius**2 - (centres[ring] - centres[other]) ** 2, 0))
            for step_index in range(offsets.shape[1]):
                offsets[index, step_index] = round(
                    (step_index / NEIGHBOUR_COUNT - 1) * chord / (centres[ring] * sector_angle)
                )
        for sector in range(sector_count):
            state[0, sector] = state[ring, sector] = BELOW_VIEW
            if centres[ring] < view_starts[sector] and np.isnan(height[ring, sector]) and not last_drivable[sector]:
                continue
            if state[ring - 1, sector] == BELOW_VIEW:
                last_drivable[sector] = ring - 1
            # The foot of a step is ground, but it must not lead up to the top.
            is_on_step = ground[ring - 1, sector] == np.inf and not np.isnan(height[ring - 1, sector])
            nearest = np.inf
            for index, other in enumerate(others):
                for step_index in range(offsets.shape[1]):
                    neighbour = ground[other, min(max(sector + offsets[index, step_index], 0), sector_count - 1)]
                    nearest = neighbour if abs(neighbour) < abs(nearest) else nearest
            if abs(nearest) < (abs(references[sector]) + 1e-9 if is_on_step else np.inf):
                references[sector] = nearest
            else:
                gap[ring, sector] = gap[ring - 1, sector] + centres[ring] - centres[ring - 1]
            before = ground[middle, sector] if ground[middle, sector] < np.inf else references[sector]
            low[ring, sector], high[ring, sector] = min(before, references[sector]), max(before, references[sector])

            step = max(height[ring, sector] - low[ring, sector], high[ring, sector] - height[ring, sector])
            state[ring, sector] = UNOBSERVED if np.isnan(height[ring, sector]) else UNEVEN
            if step < max_step:
                ground[ring, sector] = height[ring, sector]
            if step + sigma[ring, sector] < max_step:
                state[ring, sector] = DRIVABLE
                if centres[ring - 1] - centres[last_drivable[sector]] <= max_gap:
                    for other in range(last_drivable[sector] + 1, ring):
                        state[other, sector] = DRIVABLE if state[other, sector] == UNOBSERVED else UNEVEN
                last_drivable[sector] = ring
    return state, low, high, gap
