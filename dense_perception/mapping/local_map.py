"""A rolling grid around the robot that fuses the observations of one or more rigs.

Each frame is classified against its own ground, and an obstacle's height is stored above that ground. So an error in
the pose's height, pitch or roll shifts the elevation, and creates no obstacle.
"""

import math
import threading
from typing import NamedTuple

import cv2
import numpy as np

from ..config import MappingConfig
from ..core.errors import InputError
from ..core.jit import compile_kernel
from ..core.validity import Validity
from ..geometry.polar import convert_polar_to_xy
from .ground_surface import DRIVABLE
from .map_snapshot import FREE, OCCUPIED, UNKNOWN, Map
from .observation import Observation
from .polar_grid import RINGS_PER_ROOT_M, SECTOR_BEAM_COUNT, get_ring_distances

CONFIG = MappingConfig()
MAX_SIDE_CELLS, MAX_DEFAULT_SIDE_CELLS = 2048, 1024
SHIFT_FRACTION = 0.05  # of the side, by which the camera may leave the centre before the window follows it
# The layers. `EVIDENCE` is negative in a free cell. The next five are NaN unless the cell holds an obstacle: a point on
# it, as cell fractions and metres above the ground, and its extent in world z. That is NaN if it is only suspected.
EVIDENCE, OFFSET_X, OFFSET_Y, HEIGHT, BOTTOM, TOP, ELEVATION, VARIANCE = range(8)
EMPTY_CELL = np.array([0, *[np.nan] * 7], np.float32)[:, None, None]
MAX_USABLE_VALIDITY = int(Validity.UNSURE)  # beyond it, a pixel's interval says nothing about its ray
PROBE_RADIUS_M, PROBE_BEAM_RADIUS = 0.04, 1  # of the rays that must all pass a stored point to clear it
MIN_VIEW_SLOPE = 0.25  # that is assumed for the upper and lower border of the view, which bounds the blind zone


class Placement(NamedTuple):
    """Where a frame's ground-aligned frame is in the world."""

    pose: np.ndarray  # (4, 4): from the left optical frame to the world
    rotation: np.ndarray  # (3, 3): from the ground-aligned frame to the world

    @property
    def heading(self) -> np.ndarray:
        """The `(2, 2)` rotation from forward and left to world x and y."""
        yaw = math.atan2(self.rotation[1, 0] - self.rotation[0, 1], self.rotation[0, 0] + self.rotation[1, 1])
        return np.array([[math.cos(yaw), -math.sin(yaw)], [math.sin(yaw), math.cos(yaw)]])


class PoseLoss(NamedTuple):
    """The motion since `last` is unknown."""

    last: Placement
    travel: float  # metres that the camera may have moved


class StoredObstacles(NamedTuple):
    """The obstacles that the newest frame does not show."""

    points: np.ndarray  # (N, 2): forward and left of the camera, in metres
    is_confirmed: np.ndarray  # (N,) bool; the others make space unknown
    radius: float  # of each, in metres, such that the points of adjacent cells leave no gap


class LocalMap:
    """A square window of `size` metres that follows the camera. Rigs on any threads can share one."""

    def __init__(self, size: float = 20.0, resolution: float = 0.05) -> None:
        if not (resolution > 0 and 2 <= size / resolution <= MAX_SIDE_CELLS):
            raise InputError(f"size / resolution must be 2 to {MAX_SIDE_CELLS} cells, got {size} m / {resolution} m")
        self.size, self.resolution = size, resolution
        self._layers = np.tile(EMPTY_CELL, (1, *(round(size / resolution),) * 2))
        self._corner = np.zeros(2, np.int64)  # the world's column and row of cell [0, 0]
        self._lock = threading.Lock()

    @staticmethod
    def compute_default_size(max_range: float, resolution: float) -> float:
        """Return the side in metres that covers `max_range` around the camera, within a limit on the cell count."""
        return max(min(2 * max_range, MAX_DEFAULT_SIDE_CELLS * resolution), 2 * resolution)

    def clear(self) -> None:
        """Make every cell unknown, and forget all obstacles."""
        with self._lock:
            self._layers[:] = EMPTY_CELL

    def update(
        self,
        observation: Observation,
        placement: Placement,
        loss: PoseLoss | None,
        needs_map: bool,
        is_dynamic: np.ndarray | None = None,
    ) -> tuple[StoredObstacles, Map | None]:
        """Fuse one frame. Return what it does not show, and the map if `needs_map`.

        The hits in the mask `is_dynamic` are occupied in this frame, and unknown from the next.
        """
        rays, hits = observation.rays, observation.hits
        points = convert_polar_to_xy(hits.distance, rays.angles[hits.beams])
        with self._lock:
            if loss:
                self._invalidate_cells(loss, placement, observation)
            self._centre_window(placement)
            layers, positions = self._layers, self._convert_to_cells(points, placement)
            is_used = self._is_inside(positions) & (hits.sigma < CONFIG.max_position_sigma_m)
            is_hit = np.zeros(layers.shape[1:], bool)
            is_hit[tuple(positions[is_used, ::-1].astype(int).T)] = True
            if rays.floor.height:  # without it, no height above the ground can be stored
                self._update_view(observation, placement, is_hit)
                if is_dynamic is not None:
                    layers[EVIDENCE][is_hit] = layers[EVIDENCE][is_hit].clip(0)
                    is_used &= ~is_dynamic
                z_terms = _compute_z_terms(placement, rays.floor.height)
                ground_z = points @ z_terms[:2] + z_terms[3] + hits.ground
                heights = np.clip(rays.floor.height, hits.bottom, hits.top)  # this point stays in view longest
                weights = CONFIG.precise_position_sigma_m / hits.sigma.clip(CONFIG.precise_position_sigma_m)
                rows = np.column_stack([positions, heights, ground_z + hits.bottom, ground_z + hits.top, weights])
                _insert_hits(layers, rows[is_used], rays.floor.height, CONFIG.max_evidence)

            cells = np.flatnonzero(np.isfinite(layers[HEIGHT]) & ~is_hit)
            is_confirmed = layers[EVIDENCE].take(cells) >= CONFIG.occupied_evidence
            stored = StoredObstacles(self._get_points(cells, placement), is_confirmed, self.resolution)
            return stored, self._build_map(is_hit, placement, observation) if needs_map else None

    def _update_view(self, observation: Observation, placement: Placement, is_hit: np.ndarray) -> None:
        rays, ground = observation.rays, observation.ground
        kernel = np.ones((2 * CONFIG.suspicion_ring_count + 1, 1), np.uint8)
        is_suspicious = cv2.dilate(observation.seems_blocked.view(np.uint8), kernel).view(bool)
        is_suspicious &= observation.may_be_blocked
        informative_rings = np.flatnonzero(np.isfinite(ground.height).any(1) | is_suspicious.any(1))
        reach = min(get_ring_distances(informative_rings + 1).max(initial=0), observation.limits.max_range)
        _update_cells(
            self._layers,
            self._find_view_spans(observation, placement),
            is_hit,
            np.array([*self._convert_to_cells(np.zeros(2), placement), *placement.heading[:, 0]]),
            _compute_z_terms(placement, rays.floor.height),
            (ground.height, ground.sigma, ground.low),
            ground.state,
            (observation.may_be_blocked | observation.has_hole, is_suspicious),
            (rays.distance, rays.relative_sigma),
            rays.validity,
            np.array([rays.angles[0], rays.beam_angle, math.atan(rays.slopes[0]), rays.row_angle]),
            np.array([self.resolution, rays.floor.height, observation.limits.max_range, reach]),
            np.array([CONFIG.miss_evidence, CONFIG.elevation_drift_m**2, CONFIG.max_suspicion_evidence]),
        )

    def _convert_to_cells(self, points: np.ndarray, placement: Placement) -> np.ndarray:
        """Return the fractional column and row of `points`, which are forward and left of the camera."""
        return (points @ placement.heading.T + placement.pose[:2, 3]) / self.resolution - self._corner

    def _is_inside(self, positions: np.ndarray) -> np.ndarray:
        return (np.minimum(*positions.T) >= 0) & (np.maximum(*positions.T) < self._layers.shape[1])

    def _get_points(self, cells: np.ndarray, placement: Placement) -> np.ndarray:
        """Return the obstacle points of the flat indices `cells`, forward and left of the camera."""
        rows, columns = np.divmod(cells, self._layers.shape[2])
        positions = np.column_stack([columns, rows]) + self._layers[OFFSET_X : OFFSET_Y + 1, rows, columns].T
        return ((positions + self._corner) * self.resolution - placement.pose[:2, 3]) @ placement.heading

    def _find_view_spans(self, observation: Observation, placement: Placement) -> np.ndarray:
        """Return the `(rows, 2)` start and stop of the columns that the frame may say something of."""
        rays, side = observation.rays, self._layers.shape[1]
        arc = convert_polar_to_xy(
            np.array(1.02 * observation.limits.max_range), np.linspace(rays.angles[0], rays.angles[-1], 9)
        )
        mask = np.zeros((side, side), np.uint8)
        cv2.fillConvexPoly(mask, self._convert_to_cells(np.vstack([arc, [0, 0]]), placement).astype(np.int32), 1)
        starts = mask.argmax(1)
        return np.column_stack([starts, starts + cv2.reduce(mask, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[:, 0]])

    def _centre_window(self, placement: Placement) -> None:
        side = self._layers.shape[1]
        shift = np.floor(self._convert_to_cells(np.zeros(2), placement)).astype(np.int64) - side // 2
        if np.abs(shift).max() > SHIFT_FRACTION * side:
            previous, self._layers = self._layers, np.tile(EMPTY_CELL, (1, side, side))
            source, target = (
                [slice(max(offset, 0), side + min(offset, 0)) for offset in sign * shift[::-1].clip(-side, side)]
                for sign in (1, -1)
            )
            self._layers[:, target[0], target[1]] = previous[:, source[0], source[1]]
            self._corner += shift

    def _invalidate_cells(self, loss: PoseLoss, placement: Placement, observation: Observation) -> None:
        """Make all cells unknown. An obstacle that may now be above or below the view is suspected all around."""
        rays, cells = observation.rays, np.flatnonzero(np.isfinite(self._layers[HEIGHT]))
        points, heights = self._get_points(cells, loss.last), self._layers[HEIGHT].take(cells)
        is_suspected = np.isnan(self._layers[TOP].take(cells))
        view_slopes = rays.slopes[rays.is_inside[:, len(rays.angles) // 2]]
        up, distance = heights - rays.floor.height, np.hypot(*points.T)
        border_slopes = np.where(up < 0, -view_slopes.min(initial=0), view_slopes.max(initial=0))
        blind_radii = np.abs(up) / border_slopes.clip(min=MIN_VIEW_SLOPE)
        radii = np.minimum(distance + loss.travel + self.resolution, blind_radii)
        radii[is_suspected | (distance - loss.travel > blind_radii)] = 0
        points, suspected_heights = points[is_suspected], heights[is_suspected]
        if radii.any():
            steps = np.arange(-radii.max(), radii.max(), self.resolution / 2)
            disc = np.stack(np.meshgrid(steps, steps), -1)[np.hypot(steps, steps[:, None]) <= radii.max()]
            points = np.vstack([points, disc])
            suspected_heights = np.append(suspected_heights, np.full(len(disc), heights[radii.argmax()]))

        self._layers[:] = EMPTY_CELL
        self._centre_window(placement)
        positions = self._convert_to_cells(points, placement)
        is_inside = self._is_inside(positions)
        columns, rows = positions[is_inside].astype(int).T
        self._layers[OFFSET_X : OFFSET_Y + 1, rows, columns] = 0.5
        self._layers[HEIGHT, rows, columns] = suspected_heights[is_inside]

    def _build_map(self, is_hit: np.ndarray, placement: Placement, observation: Observation) -> Map:
        layers = _read_layers(
            self._layers, is_hit, CONFIG.occupied_evidence, 2 * observation.limits.min_height, self.resolution**2
        )
        return Map(*layers, self.resolution, self._corner * self.resolution, placement.pose)


def _compute_z_terms(placement: Placement, camera_height: float) -> np.ndarray:
    """Return the coefficients of world z in forward, left, the height above the ground plane, and one."""
    return np.append(placement.rotation[2], placement.pose[2, 3] - camera_height * placement.rotation[2, 2])


@compile_kernel
def _update_cells(
    layers: np.ndarray,
    column_spans: np.ndarray,
    is_hit: np.ndarray,
    camera: np.ndarray,
    z_terms: np.ndarray,
    surface: tuple[np.ndarray, np.ndarray, np.ndarray],
    ground_state: np.ndarray,
    blocked: tuple[np.ndarray, np.ndarray],
    distances: tuple[np.ndarray, np.ndarray],
    validity: np.ndarray,
    ray_angles: np.ndarray,
    lengths: np.ndarray,
    parameters: np.ndarray,
) -> None:
    """Update the elevation and the free space of the cells in view, and clear the obstacles that have left them."""
    (camera_x, camera_y, cosine, sine), (height, sigma, low), (may_be_blocked, seems_blocked) = camera, surface, blocked
    (distance, relative_sigma), (first_azimuth, beam_angle, first_elevation, row_angle) = distances, ray_angles
    (resolution, camera_height, max_range, reach), (miss_evidence, drift_variance, max_suspicion) = lengths, parameters
    for row in range(len(column_spans)):
        for column in range(column_spans[row, 0], column_spans[row, 1]):
            has_obstacle = not np.isnan(layers[HEIGHT, row, column])
            x = column + (layers[OFFSET_X, row, column] if has_obstacle else 0.5) - camera_x
            y = row + (layers[OFFSET_Y, row, column] if has_obstacle else 0.5) - camera_y
            forward, left = resolution * (cosine * x + sine * y), resolution * (cosine * y - sine * x)
            if forward <= 0 or forward**2 + left**2 >= (max_range if has_obstacle else reach) ** 2:
                continue
            metres = math.sqrt(forward**2 + left**2)
            beam = math.floor((math.atan(left / forward) - first_azimuth) / beam_angle + 0.5)
            if not 0 <= beam < validity.shape[1]:
                continue
            ring, sector = int(RINGS_PER_ROOT_M * math.sqrt(metres)), beam // SECTOR_BEAM_COUNT

            if not np.isnan(height[ring, sector]):
                z = z_terms[0] * forward + z_terms[1] * left + z_terms[2] * height[ring, sector] + z_terms[3]
                noise, prior = sigma[ring, sector] ** 2 + drift_variance, layers[VARIANCE, row, column]
                innovation = z - layers[ELEVATION, row, column]
                if innovation**2 < 9 * (prior + noise):
                    # Successive frames share their errors, so the result is no more precise than the better input.
                    layers[ELEVATION, row, column] += prior / (prior + noise) * innovation
                    layers[VARIANCE, row, column] = min(prior + drift_variance, noise)
                else:
                    layers[ELEVATION, row, column], layers[VARIANCE, row, column] = z, noise

            is_free = ground_state[ring, sector] == DRIVABLE and not may_be_blocked[ring, beam]
            if has_obstacle and not is_hit[row, column]:
                up = low[ring, sector] + layers[HEIGHT, row, column] - camera_height
                first_ray = math.floor((math.atan((up - PROBE_RADIUS_M) / metres) - first_elevation) / row_angle)
                last_ray = math.ceil((math.atan((up + PROBE_RADIUS_M) / metres) - first_elevation) / row_angle)
                is_passed = first_ray >= 0 and last_ray < len(validity)
                if layers[HEIGHT, row, column] <= 0:  # the edge of a drop, which only ground refutes
                    is_passed, last_ray = is_free, first_ray - 1
                for ray in range(first_ray, last_ray + 1 if is_passed else first_ray):
                    for other in range(
                        max(beam - PROBE_BEAM_RADIUS, 0), min(beam + PROBE_BEAM_RADIUS + 1, validity.shape[1])
                    ):
                        sigmas = 0 if is_free else relative_sigma[ray, other]
                        is_passed &= validity[ray, other] <= MAX_USABLE_VALIDITY
                        is_passed &= distance[ray, other] > metres * (1 + sigmas)
                if is_passed:
                    layers[EVIDENCE, row, column] -= miss_evidence
                    if layers[EVIDENCE, row, column] <= 0:
                        layers[EVIDENCE, row, column], has_obstacle = 0, False
                        for layer in range(OFFSET_X, TOP + 1):
                            layers[layer, row, column] = np.nan
            if not has_obstacle and not is_hit[row, column] and (is_free or seems_blocked[ring, beam]):
                evidence = layers[EVIDENCE, row, column]
                layers[EVIDENCE, row, column] = (
                    max(evidence - 1, -1) if is_free else min(max(evidence + max_suspicion / 2, 0), max_suspicion)
                )


@compile_kernel
def _insert_hits(layers: np.ndarray, hits: np.ndarray, camera_height: float, max_evidence: float) -> None:
    """Store the `(N, 6)` `hits`: fractional column and row; `HEIGHT`, `BOTTOM` and `TOP`; and the evidence to add."""
    is_updated = np.zeros((layers.shape[1], layers.shape[2]), np.bool_)
    for index in range(len(hits)):
        x, y, height, bottom, top, weight = hits[index]
        cell = layers[:, int(y), int(x)]
        if not is_updated[int(y), int(x)]:
            is_updated[int(y), int(x)], cell[HEIGHT] = True, np.nan
            cell[EVIDENCE] = min(cell[EVIDENCE] + weight, max_evidence)
        if not abs(cell[HEIGHT] - camera_height) <= abs(height - camera_height):
            cell[OFFSET_X], cell[OFFSET_Y], cell[HEIGHT] = x - int(x), y - int(y), height
        cell[BOTTOM] = cell[BOTTOM] if cell[BOTTOM] < bottom else bottom
        cell[TOP] = cell[TOP] if cell[TOP] > top else top


@compile_kernel
def _read_layers(
    layers: np.ndarray, is_hit: np.ndarray, occupied_evidence: float, min_clearance: float, top_variance: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the occupancy, elevation, variance and clearance of a `Map`."""
    occupancy = np.empty(is_hit.shape, np.int8)
    elevation, variance, clearance = np.empty((3, *is_hit.shape), np.float32)
    for row in range(len(is_hit)):
        for column in range(is_hit.shape[1]):
            cell, evidence = (row, column), layers[EVIDENCE, row, column]
            elevation[cell], variance[cell] = layers[ELEVATION, row, column], layers[VARIANCE, row, column]
            occupancy[cell], clearance[cell] = (FREE, np.inf) if evidence < 0 else (UNKNOWN, np.nan)
            if is_hit[cell] or evidence >= occupied_evidence:
                occupancy[cell], clearance[cell] = OCCUPIED, layers[BOTTOM, row, column] - elevation[cell]
                if not clearance[cell] > min_clearance:
                    elevation[cell], clearance[cell] = layers[TOP, row, column], 0
                    variance[cell] = np.nan if np.isnan(elevation[cell]) else top_variance
    return occupancy, elevation, variance, clearance
