"""Visual odometry."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.scenes import process_pairs, render_wall
from support.sequences import HALL, PERIOD_S, make_board, process_sequence, render_sequence, to_rotation_matrix

from dense_perception import Calibration
from dense_perception.camera.pinhole import Pinhole, StereoCamera
from dense_perception.geometry.pose import IDENTITY_POSE, Pose, PoseWithCovariance
from dense_perception.io.recordings.sequences import read_kitti_sequence
from dense_perception.odometry.pose_solver import Correspondences, estimate_motion, transform_rays

CAMERA = StereoCamera(Pinhole(400, 400, 320, 240), 0.1)
VECTORS = st.tuples(*[st.floats(-1, 1)] * 3).map(np.array)


def estimate_odometry(frames):
    return [scene.odometry for scene in process_sequence(frames, ["odometry"])]


def test_a_curve_is_tracked_and_the_covariance_covers_the_error():
    velocity, turn_rate = np.array([0.2, 0, 1.5]), np.array([0, 0.3, 0])
    first, *estimates = estimate_odometry(render_sequence(HALL, 10, velocity, turn_rate))
    assert first.is_lost
    assert not first.position.any()
    assert estimates[-1].position == pytest.approx(0.9 * velocity, abs=0.02)
    assert estimates[-1].rotation == pytest.approx(to_rotation_matrix(0.9 * turn_rate), abs=0.005)
    normalized_squared_errors = []
    for index, odometry in enumerate(estimates):
        expected_velocity = velocity @ to_rotation_matrix((index + 0.5) * PERIOD_S * turn_rate)
        error = np.concatenate([odometry.velocity - expected_velocity, odometry.angular_velocity - turn_rate])
        normalized_squared_errors.append(error**2 / np.diag(odometry.twist_covariance))
    assert 0.2 < np.sqrt(np.mean(normalized_squared_errors)) < 1.5
    assert np.all(np.diff([np.trace(odometry.pose_covariance) for odometry in estimates]) > 0)


def test_a_static_camera_does_not_drift():
    _, *estimates = estimate_odometry(render_sequence(HALL, 25))
    assert np.abs([odometry.position for odometry in estimates]).max() < 0.001
    assert np.trace(estimates[-1].pose_covariance) < 2 * np.trace(estimates[0].pose_covariance)


@pytest.mark.parametrize("speed", [0, 1])
def test_a_moving_object_that_fills_most_of_the_view_does_not_bias_the_velocity(speed):
    frames = list(render_sequence([*HALL, make_board(-0.8, 2.0, 3, 3, velocity=(0.4, 0, 1.2))], 4, (0, 0, speed)))
    assert np.mean(frames[-1].plane_index == len(HALL)) > 0.55
    for odometry in estimate_odometry(frames)[1:]:
        assert odometry.velocity == pytest.approx([0, 0, speed], abs=0.05)


def test_tracking_is_lost_if_a_moving_object_fills_the_view():
    frames = list(render_sequence([*HALL, make_board(-4.4, 0.9, 8, 3, velocity=(1.5, 0, 0))], 10))
    assert np.all(frames[-1].plane_index == len(HALL))
    _, *estimates = estimate_odometry(frames)
    assert estimates[-1].is_lost
    assert estimates[-1].twist_covariance[0, 0] > 1e3
    assert np.abs([odometry.position for odometry in estimates]).max() < 0.02


def test_across_a_scene_cut_motion_is_unknown(fast):
    scene = process_pairs(fast, [render_wall(), render_wall(seed=5)])[1]
    assert scene.odometry.is_lost
    assert scene.moving_points is scene.objects is scene.camera_motion is None


def test_on_a_real_drive_the_translation_is_accurate_and_no_object_is_detected(fast, data):
    sequence = read_kitti_sequence(data / "kitti_odometry/sequences/06")
    frames, poses = list(itertools.islice(sequence.frames, 6)), np.loadtxt(data / "kitti_odometry/poses/06.txt")
    scenes = process_pairs(fast, frames, Calibration.from_projections(*sequence.projections), ["moving"])
    for (previous, current), scene in zip(itertools.pairwise(poses.reshape(-1, 3, 4)), scenes[1:], strict=False):
        expected = previous[:, :3].T @ (current[:, 3] - previous[:, 3])
        assert np.linalg.norm(scene.camera_motion.step - expected) < 0.025 * np.linalg.norm(expected)
        assert scene.objects == []


@given(VECTORS, VECTORS, st.booleans())
def test_the_pose_is_estimated_with_one_third_outliers(rotation, translation, is_planar):
    rng, expected = np.random.default_rng(0), Pose.from_vector([*0.3 * translation, *0.03 * rotation])
    x, y = rng.uniform(0, (640, 480), (300, 2)).T
    rays = CAMERA.left.unproject_pixels(x, y, np.ones(300))
    inverse_depth = 1 / (np.full(300, 3.0) if is_planar else rng.uniform(2, 30, 300))
    pixels = CAMERA.left.project_points(transform_rays(rays, inverse_depth, expected)) + rng.normal(0, 0.1, (300, 2))
    pixels[:100] += (25, 15)
    estimate = estimate_motion(Correspondences(CAMERA, rays, inverse_depth, pixels), IDENTITY_POSE, np.ones(300, bool))
    assert estimate.pose.step == pytest.approx(expected.step, abs=0.01)
    assert estimate.pose.rotation == pytest.approx(expected.rotation, abs=0.003)


@given(VECTORS, VECTORS, VECTORS, VECTORS)
def test_composition_propagates_the_covariance(rotation, translation, translation_error, rotation_error):
    motion = Pose.from_vector([*3 * translation, *rotation])
    error = 1e-4 * np.concatenate([translation_error, rotation_error])
    error_pose = motion.inverse.compose(Pose.from_vector(error).compose(motion))
    rotation_vector = (error_pose.rotation - error_pose.rotation.T)[[2, 0, 1], [1, 2, 0]] / 2
    propagated_error = np.concatenate([error_pose.step, rotation_vector])
    initial = PoseWithCovariance(IDENTITY_POSE, np.outer(error, error))
    composed = initial.compose(PoseWithCovariance(motion, np.zeros((6, 6))))
    assert composed.covariance == pytest.approx(np.outer(propagated_error, propagated_error), abs=1e-9)
