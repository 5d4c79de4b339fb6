"""Scores the laser scan against the true geometry of synthetic rooms, with an SGBM baseline."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ..depth.projection import unproject_depth
from ..geometry.polar import convert_polar_to_xy
from ..perception import Perception
from ..rig import Rig
from ..simulation.renderer import CameraPose, StereoRenderer
from ..simulation.rooms import FLOORS, HAZARDS, Room, RoomBuilder, compute_occupied_cells
from .baselines import ClassicalBaseline
from .metric_accumulator import CLASSICAL, FrameScore, MetricAccumulator, compute_nan_mean

DATASET = "Obstacle course scan"
FALSE_NEGATIVE_RATE = "hazard called free %"
DETECTION_RATE = "hazard found %"
FREE_PATH_RATE = "free way open %"
FALSE_POSITIVE_CELLS = "phantom cells"
ROOM_TYPES = HAZARDS | FLOORS
RENDERER = StereoRenderer(size=(480, 640), focal=420, baseline=0.09)
CAMERA_POSE = CameraPose(height=0.45, pitch=0.08)
FORWARD_POSITIONS_M = (-0.08, -0.04, 0.0)  # the robot's position per frame; the last frame is scored
FRAME_PERIOD_S = 0.1
MIN_OBSTACLE_HEIGHT_M, MAX_OBSTACLE_HEIGHT_M = 0.1, 2.0
BEAM_ANGLES_RAD = np.radians(np.arange(-30, 30.1, 0.5))  # within the field of view of both cameras
HAZARD_MARGIN_BEAMS = 6  # beams next to a hazard that need not be free
EVALUATION_RANGE_M = 3.0  # free space and false positives are scored within this range
CELL_SIZE_M = 0.05
# An obstacle point detects a hazard within the first distance, and is a false positive beyond the second. Both
# distances grow by `RANGE_REL_TOL` times the range.
DETECTION_RADIUS_M, FALSE_POSITIVE_DISTANCE_M, RANGE_REL_TOL = 0.15, 0.3, 0.05


class ScanPrediction(NamedTuple):
    """A method's scan and obstacle points, in the ground plane."""

    ranges: np.ndarray  # per angle in `BEAM_ANGLES_RAD`, with the special values of a laser scan
    obstacle_points: np.ndarray  # (N, 2), in metres


def score_synthetic_benchmark(
    accumulator: MetricAccumulator, rooms: Iterable[tuple[str, int]], methods: Mapping[str, Perception]
) -> None:
    """Add the metrics of `rooms`, given as (room type, seed). Only SGBM receives the camera-to-ground extrinsics."""
    for room_number, (room_type, seed) in enumerate(rooms, 1):
        rng = np.random.default_rng([seed, *room_type.encode()])
        room = ROOM_TYPES[room_type](RoomBuilder(rng))
        pose = CAMERA_POSE._replace(pitch=CAMERA_POSE.pitch + room.pitch, roll=room.roll)
        pairs = [
            RENDERER.render_pair(room.panels, pose._replace(forward=forward), rng).pair
            for forward in FORWARD_POSITIONS_M
        ]
        predictions = {name: _predict_with_rig(perception, pairs) for name, perception in methods.items()}
        predictions[CLASSICAL] = _predict_with_sgbm(*pairs[-1])
        truth = RoomGroundTruth(room)
        scores = {name: FrameScore(truth.compute_metrics(prediction)) for name, prediction in predictions.items()}
        accumulator.add_frame(DATASET, room_type, room_number, scores)


class RoomGroundTruth:
    def __init__(self, room: Room) -> None:
        hazard_cells = room.compute_hazard_cells(MIN_OBSTACLE_HEIGHT_M, MAX_OBSTACLE_HEIGHT_M)
        wall_cells = compute_occupied_cells(room.walls, MIN_OBSTACLE_HEIGHT_M, MAX_OBSTACLE_HEIGHT_M)
        self._hazard_ranges = _compute_beam_ranges(hazard_cells, CELL_SIZE_M / 4)
        self._wall_ranges = _compute_beam_ranges(wall_cells, CELL_SIZE_M / 4)
        self._occupied_tree = KDTree(np.vstack([room.compute_hazard_cells(0, MAX_OBSTACLE_HEIGHT_M), wall_cells]))

    def compute_metrics(self, prediction: ScanPrediction) -> dict[str, float]:
        """Return the metrics of `prediction`. A metric is NaN if it applies to no beam in this room."""
        is_hazard = self._hazard_ranges < self._wall_ranges
        true_ranges, predicted_ranges = self._hazard_ranges[is_hazard], prediction.ranges[is_hazard]
        tolerance = DETECTION_RADIUS_M + RANGE_REL_TOL * true_ranges
        is_detected = (
            KDTree(prediction.obstacle_points).query(convert_polar_to_xy(true_ranges, BEAM_ANGLES_RAD[is_hazard]))[0]
            < tolerance
        )
        is_false_negative = ~is_detected & (predicted_ranges > true_ranges + tolerance)

        is_clear = np.convolve(is_hazard, np.ones(2 * HAZARD_MARGIN_BEAMS + 1), "same") == 0
        expected_ranges = np.minimum(self._wall_ranges, EVALUATION_RANGE_M)
        is_predicted_free = (
            prediction.ranges >= expected_ranges - DETECTION_RADIUS_M - RANGE_REL_TOL * expected_ranges
        )[is_clear]

        cells = CELL_SIZE_M * np.unique((prediction.obstacle_points / CELL_SIZE_M).round(), axis=0)
        distance, direction = np.hypot(*cells.T), np.arctan2(cells[:, 1], cells[:, 0])
        is_false_positive = self._occupied_tree.query(cells)[0] > FALSE_POSITIVE_DISTANCE_M + RANGE_REL_TOL * distance
        false_positive_count = np.count_nonzero(
            is_false_positive & (distance < EVALUATION_RANGE_M) & (np.abs(direction) <= BEAM_ANGLES_RAD[-1])
        )
        masks = {FALSE_NEGATIVE_RATE: is_false_negative, DETECTION_RATE: is_detected, FREE_PATH_RATE: is_predicted_free}
        percentages = {name: 100 * compute_nan_mean(mask.astype(float)) for name, mask in masks.items()}
        return percentages | {FALSE_POSITIVE_CELLS: float(false_positive_count)}


def _predict_with_rig(perception: Perception, pairs: list[list[np.ndarray]]) -> ScanPrediction:
    rig = Rig(RENDERER.calibration, perception)
    for frame_index, (left, right) in enumerate(pairs):
        scene = rig.step(left, right, frame_index * FRAME_PERIOD_S, ["scan", "obstacles"])
    scan, cloud = scene.scan, scene.obstacles
    assert scan is not None
    assert cloud is not None
    is_hit = np.isfinite(scan.ranges)
    obstacle_points = np.vstack(
        [convert_polar_to_xy(scan.ranges[is_hit], scan.angles[is_hit]), (cloud @ scan.floor.level.T)[:, :2]]
    )
    return ScanPrediction(scan.ranges[np.abs(scan.angles - BEAM_ANGLES_RAD[:, None]).argmin(1)], obstacle_points)


def _predict_with_sgbm(left: np.ndarray, right: np.ndarray) -> ScanPrediction:
    """Treat SGBM's points within the obstacle height limits as obstacles, like a costmap subscribed to `points2`."""
    sgbm = ClassicalBaseline().disparity(left, right)
    is_valid = (sgbm.confidence > 0) & (sgbm.disparity > 0)
    depth = RENDERER.focal * RENDERER.baseline / np.where(is_valid, sgbm.disparity, np.nan)
    points = unproject_depth(depth, RENDERER.build_pinhole())[is_valid] @ CAMERA_POSE.rotation.T + CAMERA_POSE.position
    obstacle_points = points[(points[:, 2] >= MIN_OBSTACLE_HEIGHT_M) & (points[:, 2] <= MAX_OBSTACLE_HEIGHT_M), :2]
    return ScanPrediction(_compute_beam_ranges(obstacle_points, radius=0), obstacle_points)


def _compute_beam_ranges(centres: np.ndarray, radius: float) -> np.ndarray:
    """Return the range of the nearest disc per angle in `BEAM_ANGLES_RAD`, or infinity. `centres` is `(N, 2)`."""
    distance, direction = np.hypot(*centres.T), np.arctan2(centres[:, 1], centres[:, 0])
    half_width = np.maximum(np.arctan2(radius, distance), (BEAM_ANGLES_RAD[1] - BEAM_ANGLES_RAD[0]) / 2)
    return np.array(
        [distance[np.abs(direction - angle) <= half_width].min(initial=math.inf) for angle in BEAM_ANGLES_RAD]
    )
