"""The voxel-downsampled obstacle cloud for costmaps."""

import numpy as np

from ..core.jit import compile_kernel
from ..geometry.polar import convert_polar_to_xy
from .local_map import StoredObstacles
from .observation import UPRIGHT_HIT, Observation

VIRTUAL_POINT_OFFSET_M = 0.15  # above the minimum obstacle height
FIRST_OBSTACLE_RATIO = 1.1  # times a beam's nearest hit, within which a surface of any slant is included
KEY_BITS = 21  # for each of a voxel's three indices, in one 64-bit key
EMPTY_KEY = 2**63 - 1
HASH_MULTIPLIER = 0x4F1BBCDCBFA53E0B  # 2**63 divided by the golden ratio, for Fibonacci hashing


def build_obstacle_cloud(observation: Observation, stored: StoredObstacles, voxel_size: float) -> np.ndarray:
    """Return `(N, 3)` points in the optical frame: one per occupied voxel, and virtual ones for what no ray shows."""
    rays, hits, limits, level = observation.rays, observation.hits, observation.limits, observation.rays.floor.level
    directions = convert_polar_to_xy(np.ones(len(rays.angles)), rays.angles).astype(np.float32) @ level[:2]
    points = _unproject_hits(observation.ray_types, rays.distance, rays.slopes, directions, level[2], limits.max_range)

    # The edges of drops and the stored obstacles in the scan's sector, at a height that costmaps accept.
    is_drop, (forward, left) = (hits.top <= 0) & (rays.floor.height > 0), stored.points.T
    azimuth = np.arctan2(left, forward)
    is_ahead = (azimuth >= rays.angles[0]) & (azimuth <= rays.angles[-1]) & (np.hypot(forward, left) < limits.max_range)
    footprints = np.vstack(
        [
            np.column_stack([convert_polar_to_xy(hits.distance, rays.angles[hits.beams]), hits.ground])[is_drop],
            np.column_stack([stored.points, np.zeros(len(left))])[stored.is_confirmed & is_ahead],
        ]
    )
    footprints[:, 2] += min(limits.min_height + VIRTUAL_POINT_OFFSET_M, limits.max_height) - rays.floor.height
    return voxel_downsample(np.vstack([points, (footprints @ level).astype(np.float32)]), voxel_size)


@compile_kernel
def _unproject_hits(
    ray_types: np.ndarray,
    distance: np.ndarray,
    slopes: np.ndarray,
    directions: np.ndarray,
    up: np.ndarray,
    max_range: float,
) -> np.ndarray:
    """Return the `(N, 3)` ends of the hits. A receding surface behind a first obstacle is usually flying pixels."""
    nearest = np.full(len(directions), np.inf, np.float32)
    for row in range(len(slopes)):
        for beam in range(len(directions)):
            nearest[beam] = min(nearest[beam], distance[row, beam] if ray_types[row, beam] else np.float32(np.inf))
    points, count = np.empty((ray_types.size, 3), np.float32), 0
    for row in range(len(slopes)):
        max_distance = max_range / np.sqrt(1 + slopes[row] ** 2)
        for beam in range(len(directions)):
            metres = distance[row, beam]
            is_surface = ray_types[row, beam] == UPRIGHT_HIT or metres <= FIRST_OBSTACLE_RATIO * nearest[beam]
            if ray_types[row, beam] and is_surface and metres <= max_distance:
                for axis in range(3):
                    points[count, axis] = metres * (directions[beam, axis] + slopes[row] * up[axis])
                count += 1
    return points[:count]


@compile_kernel
def voxel_downsample(points: np.ndarray, voxel_size: float) -> np.ndarray:
    """Return the first of the `(N, 3)` float32 `points` in each voxel."""
    # Consecutive points are mostly in the same voxel, so removing those first saves most hash lookups.
    keys, first_indices = np.empty(len(points), np.int64), np.empty(len(points), np.int32)
    inverse_size, count, previous_key = np.float32(1 / voxel_size), 0, np.int64(EMPTY_KEY)
    for index in range(len(points)):
        key = np.int64(0)
        for axis in range(3):
            key = (key << KEY_BITS) + np.int64(np.floor(points[index, axis] * inverse_size))
        keys[count], first_indices[count] = key, index
        count, previous_key = count + (key != previous_key), key

    table_bits = 1
    while 1 << table_bits < 2 * count:
        table_bits += 1
    table, unique_points, unique_count = np.full(1 << table_bits, EMPTY_KEY), np.empty((count, 3), np.float32), 0
    for index in range(count):
        slot = (keys[index] * HASH_MULTIPLIER >> (64 - table_bits)) & (len(table) - 1)
        while table[slot] != EMPTY_KEY and table[slot] != keys[index]:
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] == EMPTY_KEY:
            table[slot] = keys[index]
            for axis in range(3):
                unique_points[unique_count, axis] = points[first_indices[index], axis]
            unique_count += 1
    return unique_points[:unique_count]
