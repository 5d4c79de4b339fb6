"""A method's free and occupied cells in one frame. Positions are complex: forward + i·left, in metres."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ...camera.pinhole import StereoCamera
from ...camera.rectified_pair import RectifiedPair
from ...depth.projection import unproject_depth
from ...mapping.ground_plane import Floor
from ...mapping.laser_scan import Scan
from ...scene import Scene
from ...settings import Settings
from ..baselines import ClassicalBaseline

CELL_SIZE_M = 0.05
# The terms of the position tolerance: constant, proportional to the range, and due to disparity error.
POSITION_TOLERANCE_M, RANGE_REL_TOL, DISPARITY_TOLERANCE_PX = 0.15, 0.05, 0.5
GROUND_TOLERANCE_M, EDGE_PROBE_OFFSET_M, MAX_DEPTH_M = 0.05, 0.1, 1e3
ANGULAR_MARGIN_RAD = 0.02  # to both sides of a position, within which the beams must also be free


class OccupancyPrediction(NamedTuple):
    angles: np.ndarray  # radians, evenly spaced
    free_ranges: np.ndarray  # free distance per beam in metres; zero if unknown
    occupied_cells: np.ndarray  # all cells reported as occupied
    observed_cells: np.ndarray  # the occupied cells measured in this frame, excluding obstacle memory

    @classmethod
    def from_scene(cls, scene: Scene) -> "OccupancyPrediction":
        scan, cloud = scene.scan, scene.obstacles
        assert scan is not None
        assert cloud is not None
        is_hit = np.isfinite(scan.ranges)
        hits = snap_to_cells(scan.ranges[is_hit] * np.exp(1j * scan.angles[is_hit]))
        occupied_cells = snap_to_cells(np.concatenate([hits, project_to_plane(cloud @ scan.floor.level.T)]))
        return cls(
            scan.angles, np.nan_to_num(scan.free), occupied_cells, _find_observed_cells(hits, cloud, scene, scan.floor)
        )

    @classmethod
    def from_sgbm(cls, pair: RectifiedPair, reference_scan: Scan, settings: Settings) -> "OccupancyPrediction":
        """Build a prediction from SGBM's points, with the beams and the ground plane of `reference_scan`.

        As in a costmap, every beam is free up to its first obstacle or its farthest point.
        """
        assert pair.camera
        sgbm = ClassicalBaseline().disparity(*pair.images)
        disparity = sgbm.disparity - pair.disparity_at_infinity
        is_valid = (sgbm.confidence > 0) & (disparity > 0)
        depth = pair.camera.focal_baseline / np.where(is_valid, disparity, np.nan)
        points = unproject_depth(depth, pair.camera.left)[is_valid] @ (
            pair.image_rotation.matrix @ reference_scan.floor.level.T
        )
        positions, heights = project_to_plane(points), points[:, 2] + reference_scan.floor.height
        beam_indices, distances = _find_beam_indices(reference_scan.angles, np.angle(positions)), np.abs(positions)
        is_below_max_height = (beam_indices >= 0) & (heights <= settings.max_obstacle_height)
        is_obstacle = (
            is_below_max_height & (heights >= settings.min_obstacle_height) & (distances < reference_scan.range_max)
        )
        obstacle_ranges, max_ranges = np.full(len(reference_scan.angles), np.inf), np.zeros(len(reference_scan.angles))
        np.minimum.at(obstacle_ranges, beam_indices[is_obstacle], distances[is_obstacle])
        np.maximum.at(max_ranges, beam_indices[is_below_max_height], distances[is_below_max_height])
        free_ranges = np.minimum(obstacle_ranges, max_ranges).clip(max=reference_scan.range_max)
        occupied_cells = snap_to_cells(positions[is_obstacle])
        # SGBM marks entire lawns and pavements as occupied, so one cell in four suffices as evidence.
        _, subsample_indices = np.unique(
            (occupied_cells / (2 * CELL_SIZE_M) + (0.25 + 0.25j)).round(), return_index=True
        )
        return cls(reference_scan.angles, free_ranges, occupied_cells, observed_cells=occupied_cells[subsample_indices])

    def is_in_view(self, positions: np.ndarray) -> np.ndarray:
        return _find_beam_indices(self.angles, np.angle(positions)) >= 0

    def get_free_ranges(self, positions: np.ndarray, angle_offset: float = 0) -> np.ndarray:
        """Return the free range in metres at the bearing of every position, plus `angle_offset` radians to the left."""
        beam_indices = _find_beam_indices(self.angles, np.angle(positions) + angle_offset)
        return np.where(beam_indices >= 0, self.free_ranges[beam_indices], 0)

    def is_predicted_free(self, positions: np.ndarray, camera: StereoCamera) -> np.ndarray:
        """Return a mask of the `positions` that are reported as free by more than the position tolerance."""
        tolerance = compute_position_tolerance(positions, camera)
        free_ranges = np.minimum.reduce(
            [
                self.get_free_ranges(positions, angle_offset)
                for angle_offset in (-ANGULAR_MARGIN_RAD, 0, ANGULAR_MARGIN_RAD)
            ]
        )
        is_free = free_ranges > np.abs(positions) + tolerance
        is_free[is_free] = find_nearest(self.occupied_cells, positions[is_free])[0] > tolerance[is_free]
        return is_free


def compute_position_tolerance(positions: np.ndarray, camera: StereoCamera) -> np.ndarray:
    """Return the error bound, in metres, of an obstacle measured at each of `positions`."""
    distance = np.abs(positions)
    return (
        POSITION_TOLERANCE_M + RANGE_REL_TOL * distance + DISPARITY_TOLERANCE_PX * distance**2 / camera.focal_baseline
    )


def project_to_plane(points: np.ndarray) -> np.ndarray:
    """Return the complex positions of `(..., 3)` points in a ground-aligned frame."""
    return points[..., 0] + 1j * points[..., 1]


def to_xy(positions: np.ndarray) -> np.ndarray:
    """Convert complex `positions` to an `(N, 2)` array of forward and left coordinates."""
    return np.column_stack([positions.real, positions.imag])


def snap_to_cells(positions: np.ndarray) -> np.ndarray:
    """Return the unique centres of the cells that contain `positions`."""
    rounded = (positions / CELL_SIZE_M).round()
    # Adjacent pixels mostly share a cell, so removing consecutive duplicates first shortens the sort.
    return CELL_SIZE_M * np.unique(rounded[np.diff(rounded, prepend=np.nan) != 0])


def find_nearest(candidates: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distance to, and the index of, the nearest candidate per position; infinite without candidates."""
    if not len(candidates) or not len(positions):
        return np.full(len(positions), np.inf), np.zeros(len(positions), int)
    return KDTree(to_xy(candidates)).query(to_xy(positions))


def _find_observed_cells(hits: np.ndarray, cloud: np.ndarray, scene: Scene, ground_plane: Floor) -> np.ndarray:
    """Return the cells of the `cloud` points visible in this frame, and of the `hits` at a negative obstacle."""
    is_visible = np.abs(_sample_depth(cloud, scene) - cloud[:, 2]) < RANGE_REL_TOL * cloud[:, 2]
    probe_positions = to_xy(hits + EDGE_PROBE_OFFSET_M * np.exp(1j * np.angle(hits)))
    probe_points = np.c_[probe_positions, np.full(len(hits), -ground_plane.height)] @ ground_plane.level
    distance_below_camera = (
        ground_plane.height * _sample_depth(probe_points, scene).clip(max=MAX_DEPTH_M) / probe_points[:, 2]
    )
    drop_edges = hits[distance_below_camera > ground_plane.height + GROUND_TOLERANCE_M]
    return snap_to_cells(np.concatenate([project_to_plane(cloud[is_visible] @ ground_plane.level.T), drop_edges]))


def _sample_depth(points: np.ndarray, scene: Scene) -> np.ndarray:
    """Return the measured depth in the direction of `(N, 3)` optical-frame `points`; NaN outside the image."""
    assert scene.depth is not None
    assert scene.camera
    pixels = scene.camera.left.project_points(points).round()
    is_inside = ((pixels >= 0) & (pixels < scene.depth.shape[::-1])).all(1)
    x, y = np.where(is_inside[:, None], pixels, 0).astype(int).T
    return np.where(is_inside & (points[:, 2] > 0), scene.depth[y, x], np.nan)


def _find_beam_indices(angles: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return the beam index of every direction, or −1 outside the scan."""
    beam_indices = np.rint((directions - angles[0]) / (angles[1] - angles[0])).astype(int)
    return np.where((beam_indices >= 0) & (beam_indices < len(angles)), beam_indices, -1)
