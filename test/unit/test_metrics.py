"""The definitions of the evaluation metrics, and the requirements and comparisons based on them."""

import numpy as np
import pytest
from support.bags import SMALL_SIZE
from support.scenes import render_wall

from dense_perception import InputError
from dense_perception.camera.pinhole import Pinhole, StereoCamera
from dense_perception.evaluation.consistency import (
    compute_photometric_error,
    convert_to_displacement,
    is_inconsistent,
)
from dense_perception.evaluation.fleet.comparison import compare_methods
from dense_perception.evaluation.gate import Requirement
from dense_perception.evaluation.metrics import (
    compute_boundary_scores,
    compute_compactness,
    compute_endpoint_errors,
    compute_interval_metrics,
    compute_segmentation_error,
    compute_sparsification_curve,
    find_gross_errors,
    is_outlier,
)
from dense_perception.evaluation.recording.observation import FrameObservation, ObjectObservation, Pose2D
from dense_perception.evaluation.recording.occupancy_prediction import OccupancyPrediction, snap_to_cells
from dense_perception.evaluation.recording.retrospective_scoring import RetrospectiveScorer
from dense_perception.mapping.ground_plane import Floor

BEAM_ANGLES = np.linspace(-0.6, 0.6, 241)
OBSERVATION_FIELDS = dict(
    frame=None,
    camera=StereoCamera(Pinhole(400, 400, 320, 240), 0.1),
    baseline_midpoint=0,
    ground_plane=Floor(0.4, 0, 0),
    max_range=10,
    image_width=640,
    thumbnail=b"",
)


def test_error_metrics_match_their_definitions():
    _, error, magnitude = compute_endpoint_errors(np.array([[14, 104, 5, np.nan]]), np.array([[10, 100, np.nan, 1]]))
    assert is_outlier("D1", error, magnitude).tolist() == [True, False, True]
    assert is_outlier("bad-4", error, magnitude).tolist() == [False, False, True]
    assert compute_sparsification_curve(np.array([8.0, 0, 0, 0]), np.arange(4.0)) == [2, 2, 0, 0, 0]
    too_far, too_near = find_gross_errors(np.array([6, 8, 14, 91, 89, 111]), np.array([10, 10, 10, 100, 100, 100]))
    assert (np.flatnonzero(too_far).tolist(), np.flatnonzero(too_near).tolist()) == ([0, 4], [2, 5])
    assert compute_segmentation_error(np.array([[0, 0, 0, 1]]), np.array([[[1, 1, 2, 2]]])) == 0.25


def test_interval_metrics_count_only_a_truth_that_is_nearer_by_over_half_a_pixel():
    truth = np.array([[11.4, 11.6, 5, 10, np.nan]])
    metrics = compute_interval_metrics(np.full((1, 5), 9), np.array([[11, 11, 11, np.inf, 11]]), truth)
    assert metrics == {"nearer than depth_min %": 25, "median interval width (px)": 2}
    unbounded = compute_interval_metrics(np.zeros((1, 5)), np.full((1, 5), np.inf), truth)
    assert unbounded == {"nearer than depth_min %": 0, "median interval width (px)": 5}


def test_boundary_scores_and_compactness_of_a_grid():
    y, x = np.indices((300, 300))
    grid = y // 100 * 3 + x // 100
    assert compute_compactness(grid) == pytest.approx(np.pi / 4)
    assert compute_boundary_scores(grid, [x >= 101]) == pytest.approx((1, 0.25), abs=0.01)
    assert compute_boundary_scores(grid, [x >= 103])[0] == pytest.approx(0.02)


def test_true_disparity_has_no_photometric_error_and_is_left_right_consistent():
    left, right = (image // 2 for image in render_wall(size=SMALL_SIZE))
    truth = convert_to_displacement(np.full(SMALL_SIZE, 20, np.float32))
    error = compute_photometric_error(left, right + 9, truth)
    assert np.isnan(error[:, :20]).all()
    assert error[:, 20:].max() <= 1
    assert (is_inconsistent(truth, -truth).mean(), is_inconsistent(truth, 2 - truth).mean()) == (0, 1)


def test_requirement_fails_on_unknown_metrics_and_exempts_baselines():
    scores = {"flow": {"EPE": {"fast": 2.0, "classical": 9.0}}, "disparity": {"EPE": {"fast": None}}}
    requirements = map(Requirement.parse, ("flow: epe<3", "EPE < 3", "flow:EPE<2", "D1<3"))
    assert [len(requirement.find_violations(scores)) for requirement in requirements] == [0, 1, 1, 1]
    with pytest.raises(InputError, match="must be like"):
        Requirement.parse("EPE < 2,5")


def test_methods_are_compared_over_all_frames_and_per_recording():
    def make_scores(frame_count, old, new):
        frame_counts = {"old": frame_count, "new": frame_count}
        return {"planner": {"miss %": {"old": old, "new": new}, "frames judged": frame_counts}}

    scores = {"long": make_scores(300, 8, 4), "short": make_scores(100, 0, 8), "parked": make_scores(0, None, None)}
    assert compare_methods(scores, ["old", "new"]) == [("miss %", [6, 5], 2, 1, 1, "short")]


def score_drive(get_obstacles, get_objects=lambda _: {}, speed=1.0, stop_s=9.0, turn_rate=0.0, get_predictions=None):
    """Return the false positives and false negatives in the first frame of a 4 s drive, or None if it is not scored.

    `get_obstacles(seconds, pose)` returns the map positions of the detected obstacles, as forward + i·left in metres.
    """
    observations, pose = [], Pose2D()
    for seconds in (index / 10 for index in range(40)):
        obstacles = pose.from_map(np.array(get_obstacles(seconds, pose), complex))
        obstacles = obstacles[np.abs(np.angle(obstacles)) < BEAM_ANGLES[-1]]
        free_ranges = np.full(len(BEAM_ANGLES), 10.0)
        for position in obstacles:
            free_ranges[np.abs(BEAM_ANGLES - np.angle(position)) < 0.03] = abs(position)
        prediction = OccupancyPrediction(BEAM_ANGLES, free_ranges, snap_to_cells(obstacles), snap_to_cells(obstacles))
        predictions = get_predictions(prediction, seconds) if get_predictions else {"ours": prediction}
        fields = dict(stamp=seconds, pose=pose, predictions=predictions, objects=get_objects(seconds))
        observations.append(FrameObservation(**fields, **OBSERVATION_FIELDS))
        if seconds < stop_s:
            pose = Pose2D(pose.to_map(speed / 10), pose.heading * np.exp(0.1j * turn_rate))
    score = RetrospectiveScorer(observations[0], observations[1:], ["ours"]).score_predictions().get("ours")
    return score and (np.round(score.false_positives, 1).tolist(), set(np.round(score.false_negatives, 1)))


def test_only_a_cell_on_the_driven_path_is_a_false_positive():
    assert score_drive(lambda seconds, _: [2, 2 + 0.5j] * (seconds < 1)) == ([2], set())


def test_false_positives_follow_a_curved_path():
    arc_position = 2.5 * np.sin(0.8) + 2.5j * (1 - np.cos(0.8))
    assert score_drive(lambda seconds, _: [2, arc_position] * (seconds < 1), turn_rate=0.4)[0] == [1.8 + 0.8j]


def test_obstacle_at_the_stop_position_is_not_a_false_positive():
    assert score_drive(lambda *_: [2], stop_s=2.1) == ([], set())


def test_obstacle_detected_only_at_close_range_is_a_false_negative():
    assert score_drive(lambda _, pose: [3 + 0.5j] * bool(pose.position.real > 1)) == ([], {3 + 0.5j})


@pytest.mark.parametrize(("later_free_range", "false_negatives"), [(0, {3 + 0.5j}), (10, set())])
def test_sgbm_is_evidence_only_outside_the_primary_free_space(later_free_range, false_negatives):
    def get_predictions(sgbm_prediction, seconds):
        no_cells = np.zeros(0, complex)
        free_ranges = np.full(len(BEAM_ANGLES), later_free_range if seconds else 10)
        return {"ours": OccupancyPrediction(BEAM_ANGLES, free_ranges, no_cells, no_cells), "classical": sgbm_prediction}

    assert score_drive(lambda *_: [3 + 0.5j], get_predictions=get_predictions) == ([], false_negatives)


@pytest.mark.parametrize("duration_s", [0.2, 0.7])
def test_transient_obstacle_is_not_a_false_negative(duration_s):
    assert score_drive(lambda seconds, _: [3 + 0.5j] * (1 < seconds <= 1 + duration_s)) == ([], set())


def test_tracked_object_that_starts_or_stops_moving_is_not_an_error():
    def get_positions(seconds, _pose=None):
        return [2 + 1j * max(seconds - 0.5, 0), 3 - 1j * max(2 - 1.5 * seconds, 0.5)]

    def get_objects(seconds):
        positions = get_positions(seconds) if 0.8 < seconds < 1.1 else []
        return {(0, index): ObjectObservation(position, 1j, 0.3, 0.3) for index, position in enumerate(positions)}

    assert score_drive(get_positions) == ([2], {3 - 0.5j})
    assert score_drive(get_positions, get_objects) == ([], set())


@pytest.mark.parametrize("speed", [0, -1])
def test_frame_is_scored_only_if_the_robot_drives_into_the_field_of_view(speed):
    assert score_drive(lambda *_: [2], speed=speed) is None
