"""Odometry under fast motion, exposure changes, repeating patterns and bad timing, and with a motion prior."""

import functools

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.scenes import process_pairs
from support.sequences import (
    CALIBRATION,
    CAMERA_HEIGHT_M,
    HALL,
    PERIOD_S,
    GroundTruthStub,
    Plane,
    X,
    Y,
    Z,
    make_board,
    render_sequence,
    to_rotation_matrix,
)

from dense_perception import InputError, MotionPrior, OdometrySource, Rig
from dense_perception.geometry.pose import OPTICAL_AXES, Pose
from dense_perception.odometry.motion_prior import convert_motion_prior

ROOM = [*HALL, make_board(-1, 2.5), make_board(1.2, 4)]
TILES = [Plane(np.array([-5, -3, 3.5]), 10 * X, 6 * Y - 3 * Z, texture_period=0.35)]  # a floor, seen steeply
WHEEL_COVARIANCE, GYROSCOPE_COVARIANCE = 1e-5 * np.eye(6), np.diag([np.inf] * 3 + [1e-6] * 3)


@functools.cache
def render_drive(speed=1.0):
    return list(render_sequence(ROOM, 8, (0, 0, speed)))


def make_prior(velocity=(0, 0, 0), turn_rate=(0, 0, 0), covariance=WHEEL_COVARIANCE, up=None):
    return MotionPrior(Pose.from_vector(PERIOD_S * np.array([*velocity, *turn_rate])).matrix, covariance, up)


def scale_brightness(frame, *gains):
    return frame._replace(
        pair=[cv2.convertScaleAbs(image, alpha=gain) for image, gain in zip(frame.pair, gains, strict=True)]
    )


def process_frames(frames, stamps=None, prior=None, outputs=("odometry",)):
    rig, scenes = Rig(CALIBRATION, GroundTruthStub()), []
    for index, frame in enumerate(frames):
        rig.perception.rendered_frame = frame
        scenes.append(rig.step(*frame.pair, stamps[index] if stamps else index * PERIOD_S, outputs, motion_prior=prior))
    return scenes


def estimate_odometry(*arguments, **keywords):
    """Return the odometry of all frames but the first."""
    return [scene.odometry for scene in process_frames(*arguments, **keywords)[1:]]


def test_a_turn_that_starts_and_reverses_at_23_degrees_a_frame_is_tracked():
    frames = list(render_sequence(ROOM, 3, turn_rate=(0, 4, 0)))
    estimates = estimate_odometry([*frames, frames[1], frames[0]])
    assert [odometry.angular_velocity[1] for odometry in estimates] == pytest.approx([4, 4, -4, -4], abs=0.04)
    assert np.linalg.norm(estimates[-1].position) < 0.02


def test_alternating_exposures_are_tracked():
    frames = [scale_brightness(frame, *[(1.2, 0.3)[index % 2]] * 2) for index, frame in enumerate(render_drive()[:5])]
    for odometry in estimate_odometry(frames):
        assert odometry.velocity == pytest.approx([0, 0, 1], abs=0.05)


@pytest.mark.parametrize("gains", [(1, 0.5), (0.5, 1)])
def test_one_camera_a_stop_darker_gives_depth_and_odometry(fast, gains):
    frames = [scale_brightness(frame, *gains) for frame in render_drive()[:3]]
    scenes = process_pairs(fast, [frame.pair for frame in frames], CALIBRATION, ["depth"])
    assert not any(scene.faults or scene.warnings for scene in scenes)
    assert np.mean(np.abs(scenes[-1].disparity - frames[-1].disparity) < 1) > 0.7
    assert scenes[-1].odometry.velocity == pytest.approx([0, 0, 1], abs=0.05)


@pytest.mark.parametrize("speed", [2.0, 2.9, 4.3])
def test_on_a_repeating_pattern_a_start_in_motion_is_lost_unless_wheels_seed_it(speed):
    frames = list(render_sequence(TILES, 4, (speed, 0, 0)))
    assert all(odometry.is_lost for odometry in estimate_odometry(frames))
    for odometry in estimate_odometry(frames, prior=make_prior((speed + 0.1, 0, 0))):
        assert odometry.source is OdometrySource.CAMERA
        assert odometry.velocity == pytest.approx([speed, 0, 0], abs=0.05)


def test_on_a_repeating_pattern_an_acceleration_from_rest_is_tracked():
    frames = list(render_sequence(TILES, 7, (0.4, 0, 0)))
    first = list(render_sequence(TILES, 2))[1]
    estimates = estimate_odometry([first, frames[0], frames[1], frames[3], frames[6]])
    assert [odometry.velocity[0] for odometry in estimates] == pytest.approx([0, 0.4, 0.8, 1.2], abs=0.03)


def test_the_twist_covariance_covers_jittering_stamps_and_ignores_dropped_frames():
    for odometry in estimate_odometry(render_drive(), [0, 0.1, 0.16, 0.3, 0.4, 0.47, 0.61, 0.7]):
        assert abs(odometry.velocity[2] - 1) < 3 * odometry.twist_covariance[2, 2] ** 0.5
    indices = [0, 1, 3, 4, 7]
    estimates = estimate_odometry([render_drive()[index] for index in indices], [index / 10 for index in indices])
    assert max(odometry.twist_covariance[2, 2] for odometry in estimates[1:]) ** 0.5 < 0.04


def test_the_twist_covariance_is_consistent_over_many_drives():
    rng, normalised_errors = np.random.default_rng(0), []
    for _ in range(12):
        velocity, turn_rate = rng.normal(0, (0.3, 0.1, 1.2)), rng.normal(0, (0.1, 0.8, 0.1))
        for index, odometry in enumerate(estimate_odometry(render_sequence(ROOM, 3, velocity, turn_rate))):
            expected = velocity @ to_rotation_matrix((index + 0.5) * PERIOD_S * turn_rate)
            error = np.append(odometry.velocity - expected, odometry.angular_velocity - turn_rate)
            normalised_errors.append(np.abs(error) / odometry.twist_covariance.diagonal() ** 0.5)
    assert np.max(normalised_errors) < 4
    assert 0.2 < np.sqrt(np.mean(np.square(normalised_errors))) < 1.2


@pytest.mark.parametrize(
    ("indices", "stamps"),
    [([0, 1, 3, 2, 4], [0, 0.1, 0.3, 0.2, 0.4]), ([0, 1, 2, 4], [0, 0.1, 0.2, 9]), ([0, 1, 1, 4], [0, 0.1, 0.1, 0.4])],
    ids=["exchanged frames", "gap", "duplicate"],
)
def test_the_pose_outlives_bad_timing(indices, stamps):
    estimates = estimate_odometry([render_drive()[index] for index in indices], stamps)
    assert [odometry.position[2] for odometry in estimates] == pytest.approx(np.array(indices[1:]) / 10, abs=0.01)
    assert not any(odometry.has_restarted for odometry in estimates)


def test_a_new_time_line_restarts_the_pose():
    *_, odometry = estimate_odometry(render_drive()[:3], [5, 5.1, 0])
    assert odometry.has_restarted
    assert not odometry.position.any()


def test_the_motion_during_dark_frames_is_recovered():
    frames = [
        scale_brightness(frame, *[float(index not in (2, 3))] * 2) for index, frame in enumerate(render_drive()[:5])
    ]
    estimates = estimate_odometry(frames)
    assert [odometry.is_lost for odometry in estimates] == [False, True, True, False]
    assert estimates[-1].position == pytest.approx([0, 0, 0.4], abs=0.01)


def test_an_odometry_that_catches_up_does_not_contradict_a_given_pose():
    rig, grids = Rig(CALIBRATION, GroundTruthStub()), []
    for index, frame in enumerate(render_drive(speed=2.0)[:7]):
        rig.perception.rendered_frame = frame = scale_brightness(frame, *[float(not 2 < index < 6)] * 2)
        pose = Pose(OPTICAL_AXES, np.array([0.2 * index, 0, CAMERA_HEIGHT_M])).matrix
        grids.append(rig.step(*frame.pair, index * PERIOD_S, ["map"], pose).map)
    for grid in (grids[2], grids[6]):
        column, row = ((np.array([1.7, 0]) - grid.origin) // grid.resolution).astype(int)
        assert grid.occupancy[row, column] == 0, "this ground has left the view"


def test_wheels_bridge_darkness_and_a_gyroscope_only_its_rotation():
    frames = [render_drive()[0], *[scale_brightness(render_drive()[0], 0, 0)] * 3]
    *_, odometry = estimate_odometry(frames, prior=make_prior((0, 0, 1)))
    assert (odometry.source, odometry.is_lost) == (OdometrySource.PRIOR, False)
    assert [odometry.position[2], odometry.velocity[2]] == pytest.approx([0.3, 1])
    assert odometry.pose_covariance[2, 2] == pytest.approx(3e-5, rel=0.2)
    *_, odometry = estimate_odometry(frames, prior=make_prior(turn_rate=(0, 1, 0), covariance=GYROSCOPE_COVARIANCE))
    assert odometry.is_lost
    assert odometry.rotation == pytest.approx(to_rotation_matrix((0, 0.3, 0)))
    assert odometry.pose_covariance[2, 2] < 1


@pytest.mark.parametrize("width", [1.7, 8], ids=["two bodies", "one body"])
def test_wheels_tell_a_lorry_from_the_world(width):
    lorry = make_board(-0.6, 0.9, width, 3, velocity=(0.6, 0, 0))
    for odometry in estimate_odometry(render_sequence([*HALL, lorry], 3), prior=make_prior()):
        assert odometry.velocity == pytest.approx([0, 0, 0], abs=0.03)


def test_the_camera_overrules_slipping_wheels():
    for odometry in estimate_odometry(render_drive(speed=0.0)[:3], prior=make_prior((0, 0, 1))):
        assert odometry.velocity == pytest.approx([0, 0, 0], abs=0.03)


def test_before_a_wall_the_camera_overrules_wheels_of_a_wrong_radius():
    frames = render_sequence([make_board(0, 1, 8, 3)], 3, (0.8, 0, 0))
    for odometry in estimate_odometry(frames, prior=make_prior((1, 0, 0), covariance=1e-8 * np.eye(6))):
        assert odometry.velocity == pytest.approx([0.8, 0, 0], abs=0.03)


def test_an_imu_levels_the_map_on_a_slope():
    slope = 0.08
    prior = make_prior(up=(0, -np.cos(slope), np.sin(slope)))
    grid = process_frames(render_drive(speed=0.0)[:3], prior=prior, outputs=["map"])[-1].map
    columns, rows = ((np.array([[2, 0], [3.5, 0]]) - grid.origin) // grid.resolution).astype(int).T
    assert np.diff(grid.elevation[rows, columns]) == pytest.approx(1.5 * slope, abs=0.02)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (np.eye(4), "must be a MotionPrior"),
        ((2 * np.eye(4), np.eye(6)), "must be a rotation"),
        ((np.eye(4), np.eye(3)), "6×6"),
        ((np.eye(4), -np.eye(6)), "positive semidefinite"),
        ((np.eye(4), np.full((6, 6), np.nan)), "positive semidefinite"),
        ((np.eye(4), np.eye(6), (0, 0, 0)), "not all zero"),
    ],
)
def test_an_invalid_prior_is_refused(prior, message):
    with pytest.raises(InputError, match=message):
        process_frames(render_drive()[:1], prior=prior)


@given(st.tuples(*[st.floats(-1, 1)] * 6))
def test_a_prior_takes_a_matrix_or_a_camera_motion(vector):
    pose = Pose.from_vector(vector)
    for motion in (pose, pose.matrix.tolist()):
        assert convert_motion_prior((motion, WHEEL_COVARIANCE))[0].pose.vector == pytest.approx(vector, abs=2e-5)
