"""Scores a frame's occupancy predictions against later frames. Positions are relative to the scored frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..metric_accumulator import CLASSICAL
from .observation import FrameObservation, ObjectObservation
from .occupancy_prediction import (
    CELL_SIZE_M,
    OccupancyPrediction,
    compute_position_tolerance,
    find_nearest,
    snap_to_cells,
)

MIN_HALF_WIDTH_M = 0.15  # assumed half width of the robot, from the baseline midpoint
MIN_PATH_LENGTH_M = 0.5  # a frame is scored only if the robot drives this far within its field of view
CLOSE_RANGE_FRACTION = 0.75  # a later view is better evidence within this fraction of a cell's initial range
MATCH_RADIUS_M = 0.12  # between two detections of one static obstacle
# An obstacle is static if this many closer views detect it, spanning this duration or this travel distance.
MIN_CONFIRMATION_COUNT, MIN_STATIC_DURATION_S, MIN_STATIC_TRAVEL_M = 3, 0.45, 1.0
MIN_REFUTATION_COUNT = 2  # views that report a cell as free after its last detection: it moved or was spurious
DETECTION_DELAY_S = 0.5  # time for which an object may have moved before it was first tracked


class PredictionScore(NamedTuple):
    false_positives: np.ndarray  # cells reported as occupied that the robot later drove through
    false_negatives: np.ndarray  # cells reported as free that contain a static obstacle
    open_percent: float  # percentage of the driven path that was reported as free


class RetrospectiveScorer:
    def __init__(
        self, current: FrameObservation, later: Sequence[FrameObservation], reference_methods: Sequence[str]
    ) -> None:
        """The evidence is the obstacles that `reference_methods` and SGBM detect in the `later` observations."""
        self._current, self._later, self._reference_methods = current, later, reference_methods
        self.driven_path = _compute_driven_path(current, later)
        """The subsequent path of the baseline midpoint, sampled every `CELL_SIZE_M`."""

    def score_predictions(self) -> dict[str, PredictionScore]:
        """Return the scores by method; empty if the robot drove less than `MIN_PATH_LENGTH_M` within the view."""
        current = self._current
        is_in_view = current.predictions[self._reference_methods[0]].is_in_view(self.driven_path)
        visible_path = self.driven_path[is_in_view & (np.abs(self.driven_path) < current.max_range - CELL_SIZE_M)]
        if CELL_SIZE_M * len(visible_path) < MIN_PATH_LENGTH_M:
            return {}
        static_cells = self._find_missed_static_cells()
        return {
            method: PredictionScore(
                false_positives=self._find_false_positives(prediction),
                false_negatives=static_cells[prediction.is_predicted_free(static_cells, current.camera)],
                open_percent=100 * float(np.mean(prediction.get_free_ranges(visible_path) >= np.abs(visible_path))),
            )
            for method, prediction in current.predictions.items()
        }

    def _find_false_positives(self, prediction: OccupancyPrediction) -> np.ndarray:
        cells = prediction.occupied_cells[self._is_driven_through(prediction.occupied_cells)]
        return cells[~self._is_near_object(self._extrapolate_objects_backward(), cells)] if len(cells) else cells

    def _is_driven_through(self, cells: np.ndarray) -> np.ndarray:
        """Return a mask of the `cells` on the driven path.

        The path must continue beyond a cell, since the robot may have stopped in front of an obstacle whose range was
        underestimated.
        """
        camera = self._current.camera
        distance, path_index = find_nearest(self.driven_path, cells)
        is_passed = CELL_SIZE_M * (len(self.driven_path) - 1 - path_index) > compute_position_tolerance(cells, camera)
        return is_passed & (distance <= max(MIN_HALF_WIDTH_M, camera.baseline / 2))

    def _extrapolate_objects_backward(self) -> list[ObjectObservation]:
        """Return the positions, before its first observation, of every object tracked in this or a later frame."""
        current, first_observations = self._current, dict[tuple[int, int], tuple[float, ObjectObservation]]()
        for observation in (current, *self._later):
            for key, tracked in observation.objects.items():
                first_observations.setdefault(key, (observation.stamp - current.stamp, tracked))
        return [
            tracked._replace(position=tracked.position - elapsed * tracked.velocity)
            for delay, tracked in first_observations.values()
            for elapsed in np.linspace(0, min(delay, tracked.age + DETECTION_DELAY_S), 4)
        ]

    def _is_near_object(self, objects: Sequence[ObjectObservation], cells: np.ndarray) -> np.ndarray:
        centres = self._current.pose.from_map(np.array([tracked.position for tracked in objects], complex))
        radii = np.array([tracked.radius for tracked in objects])
        tolerance = compute_position_tolerance(cells, self._current.camera)
        return (np.abs(cells[:, None] - centres) < radii + tolerance[:, None]).any(1)

    def _find_missed_static_cells(self) -> np.ndarray:
        """Return the cells that any method reported as free, and that later showed a static obstacle."""
        current = self._current
        objects = [tracked for observation in self._later for tracked in observation.objects.values()]
        static_cells = []
        has_sgbm = all(CLASSICAL in observation.predictions for observation in self._later)
        for method in [*self._reference_methods, *([CLASSICAL] if has_sgbm else [])]:
            hits = [self._get_close_range_cells(observation, method) for observation in self._later]
            cells = snap_to_cells(np.concatenate(hits))
            free_masks = [
                prediction.is_predicted_free(cells, current.camera) for prediction in current.predictions.values()
            ]
            cells = cells[np.logical_or.reduce(free_masks)]
            cells = cells[~self._is_driven_through(cells) & ~self._is_near_object(objects, cells)]
            static_cells.append(cells[self._is_static(cells, hits, method)] if len(cells) else cells)
        return snap_to_cells(np.concatenate(static_cells))

    def _get_close_range_cells(self, observation: FrameObservation, method: str) -> np.ndarray:
        local_cells = observation.predictions[method].observed_cells
        hits = self._current.transform_from(observation, local_cells)
        is_evidence = np.abs(local_cells) < CLOSE_RANGE_FRACTION * np.abs(hits)
        if method == CLASSICAL:
            # SGBM marks ramps and textureless ground, so use it only outside the primary method's free space.
            free_ranges = observation.predictions[self._reference_methods[0]].get_free_ranges(local_cells)
            is_evidence &= free_ranges < np.abs(local_cells) + MATCH_RADIUS_M
        return hits[is_evidence]

    def _is_static(self, cells: np.ndarray, hits: Sequence[np.ndarray], method: str) -> np.ndarray:
        """Return a mask of the `cells` with a static obstacle. `hits` has the close-range cells per later frame."""
        later = self._later
        is_hit = np.array([find_nearest(frame_hits, cells)[0] <= MATCH_RADIUS_M for frame_hits in hits])
        first, last = is_hit.argmax(0), len(later) - 1 - is_hit[::-1].argmax(0)
        stamps = np.array([observation.stamp for observation in later])
        camera_positions = np.array([observation.pose.position for observation in later])
        duration, travel = stamps[last] - stamps[first], np.abs(camera_positions[last] - camera_positions[first])
        is_persistent = (duration >= MIN_STATIC_DURATION_S) | (travel >= MIN_STATIC_TRAVEL_M)
        is_static = is_persistent & (is_hit.sum(0) >= MIN_CONFIRMATION_COUNT)
        refutation_counts = np.zeros(len(cells), int)
        for index, observation in enumerate(later):
            if (is_candidate := is_static & (last < index)).any():
                local_cells = observation.transform_from(self._current, cells[is_candidate])
                refutation_counts[is_candidate] += observation.predictions[method].is_predicted_free(
                    local_cells, observation.camera
                )
        return is_static & (refutation_counts < MIN_REFUTATION_COUNT)


def _compute_driven_path(current: FrameObservation, later: Sequence[FrameObservation]) -> np.ndarray:
    midpoint = np.array(current.baseline_midpoint)
    vertices = [midpoint]
    for observation in later:
        # Odometry jitter of a stationary camera must not accumulate into path length.
        if abs((position := current.transform_from(observation, midpoint)) - vertices[-1]) >= CELL_SIZE_M:
            vertices.append(position)
    lengths = np.concatenate([[0], np.abs(np.diff(vertices)).cumsum()])
    return np.interp(np.arange(0, lengths[-1] + CELL_SIZE_M / 2, CELL_SIZE_M), lengths, np.array(vertices))
