"""The metrics of the synthetic obstacle benchmark."""

import numpy as np
import pytest

from dense_perception.evaluation.synthetic_benchmark import (
    BEAM_ANGLES_RAD,
    DETECTION_RATE,
    FALSE_NEGATIVE_RATE,
    FALSE_POSITIVE_CELLS,
    FREE_PATH_RATE,
    RoomGroundTruth,
    ScanPrediction,
)
from dense_perception.simulation.rooms import HAZARDS, RoomBuilder

NO_POINTS = np.zeros((0, 2))


@pytest.mark.parametrize("hazard", ["desk", "stairs"])
def test_free_unknown_and_occupied_predictions_of_a_hazard_score_differently(hazard):
    room = HAZARDS[hazard](RoomBuilder(np.random.default_rng(0)))
    free, unknown = (np.full(len(BEAM_ANGLES_RAD), value) for value in (np.inf, np.nan))
    predictions = (
        ScanPrediction(free, NO_POINTS),
        ScanPrediction(unknown, NO_POINTS),
        ScanPrediction(unknown, room.compute_hazard_cells(0.1, 2)),
    )
    results = [RoomGroundTruth(room).compute_metrics(prediction) for prediction in predictions]
    names = FALSE_NEGATIVE_RATE, DETECTION_RATE, FALSE_POSITIVE_CELLS
    assert [tuple(metrics[name] for name in names) for metrics in results] == [(100, 0, 0), (0, 0, 0), (0, 100, 0)]


def test_a_spurious_wall_blocks_the_path_and_counts_as_false_positives():
    ground_truth = RoomGroundTruth(RoomBuilder(np.random.default_rng(0)).build_room())
    wall = ScanPrediction(np.ones(len(BEAM_ANGLES_RAD)), np.array([[1, 0], [1, 0.01], [1, 0.2]]))
    metrics = ground_truth.compute_metrics(wall)
    assert (metrics[FREE_PATH_RATE], metrics[FALSE_POSITIVE_CELLS]) == (0, 2)
    free = ScanPrediction(np.full(len(BEAM_ANGLES_RAD), np.inf), NO_POINTS)
    assert ground_truth.compute_metrics(free)[FREE_PATH_RATE] == 100
