"""The camera's motion from wheel odometry and an IMU, on a robot that drives an arc."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support.bags import make_image_message
from support.sensors import make_imu_message, make_wheel_message
from support.transforms import OPTICAL_ROTATION, make_tf_message

from dense_perception.geometry.pose import Pose
from dense_perception.io.messages.robot_inputs import RobotInputs
from dense_perception.io.messages.synchronization import StereoMessagePair
from dense_perception.settings import Settings

NS_PER_MS, START_MS, STOP_MS = 10**6, 507, 713
CAMERA_ROTATION, IMU_ROTATION = Rotation.from_euler("zy", [0.5, 0.2]) * OPTICAL_ROTATION, Rotation.from_euler("x", 2)
MOUNT = Pose(CAMERA_ROTATION.as_matrix(), np.array([0.3, 0.1, 0.4]))
STAMPS_MS = range(0, 1000, 20)


def compute_arc(ms, speed=1.0, yaw_rate=0.8):
    """Return x, y and yaw. The robot starts at (5, 0)."""
    yaw, distance = yaw_rate * ms / 1000, speed * ms / 1000
    chord = distance * np.sinc(yaw / 2 / np.pi)
    return 5 + chord * np.cos(yaw / 2), chord * np.sin(yaw / 2), yaw


def compute_true_motion(*twist):
    earlier, later = (
        Pose.from_vector(np.array([x, y, 0, 0, 0, yaw])).compose(MOUNT)
        for x, y, yaw in (compute_arc(ms, *twist) for ms in (START_MS, STOP_MS))
    )
    return earlier.inverse.compose(later).matrix


def list_wheel_messages(stamps_ms=STAMPS_MS, twist=(1.0, 0.8), **fields):
    return [make_wheel_message(ms * NS_PER_MS, *compute_arc(ms, *twist), *twist, **fields) for ms in stamps_ms]


def list_gyroscope_messages(yaw_rate=0.8):
    return [make_imu_message(ms * NS_PER_MS, IMU_ROTATION.inv().apply([0, 0, yaw_rate])) for ms in STAMPS_MS]


def compute_prior(wheel_messages=(), imu_messages=(), imu_frame="imu", start_ns=START_MS * NS_PER_MS):
    inputs = RobotInputs(Settings())
    inputs.add_message("/tf_static", make_tf_message("base", "camera", MOUNT.step, CAMERA_ROTATION))
    inputs.add_message("/tf_static", make_tf_message("base", imu_frame, (-0.2, 0, 0.1), IMU_ROTATION))
    for topic, messages in (("wheel_odometry", wheel_messages), ("imu", imu_messages)):
        for message in messages:
            inputs.add_message(topic, message)
    image = make_image_message(np.zeros((1, 1), np.uint8), STOP_MS * NS_PER_MS)
    return inputs.attach_inputs(StereoMessagePair(image, None, 0)).compute_prior(start_ns)


@given(st.floats(-20, 20), st.floats(-3, 3), st.sampled_from(["both", "pose", "twist"]), st.permutations(range(24, 38)))
def test_wheels_give_the_cameras_motion_from_pose_or_twist_in_any_order(speed, yaw_rate, fields, order):
    messages = [
        make_wheel_message(
            ms * NS_PER_MS,
            *np.multiply(compute_arc(ms, speed, yaw_rate), fields != "twist"),
            *np.multiply((speed, yaw_rate), fields != "pose"),
        )
        for ms in 20 * np.array(order)
    ]
    prior, notices = compute_prior(messages)
    assert (prior.motion, notices) == (pytest.approx(compute_true_motion(speed, yaw_rate), abs=1e-3), [])


@pytest.mark.parametrize("variances", [0, -1, 1e-12, np.nan, (1e-3, 1e6, 1e6, 1e6, 1e6, 1e-3)])
def test_the_covariance_covers_wheel_slip_whatever_the_driver_states(variances):
    prior, _ = compute_prior(list_wheel_messages(variances=variances))
    error = Pose.from_matrix(prior.motion).vector - Pose.from_matrix(compute_true_motion(0.95, 0.7)).vector
    assert error @ np.linalg.solve(prior.covariance, error) < 3**2
    assert np.sqrt(prior.covariance.diagonal()).max() < 0.1


def test_a_larger_stated_variance_is_kept():
    prior, _ = compute_prior(list_wheel_messages(variances=(25, 0, 0, 0, 0, 0)))
    assert np.sqrt(np.linalg.eigvalsh(prior.covariance)[-1]) == pytest.approx(5 * 0.206, rel=0.01)


def test_a_gyroscope_gives_the_rotation_and_no_translation():
    prior, _ = compute_prior(imu_messages=list_gyroscope_messages())
    assert prior.motion[:3, :3] == pytest.approx(compute_true_motion()[:3, :3], abs=1e-6)
    assert (prior.covariance.diagonal() >= 1e6).tolist() == [True] * 3 + [False] * 3
    assert prior.up is None


def test_a_gyroscope_corrects_wheels_that_skid_and_the_cameras_path_around_the_axle():
    prior, _ = compute_prior(list_wheel_messages(twist=(0, 1)), list_gyroscope_messages(0.8))
    assert prior.motion == pytest.approx(compute_true_motion(0, 0.8), abs=0.005)


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        (list_wheel_messages(range(0, 700, 20)), "older than the image"),
        (list_wheel_messages([100, 800]), "gap"),
        (list_wheel_messages(range(0, 600, 20)) + [make_wheel_message(ms * NS_PER_MS) for ms in (600, 800)], "jumps"),
        (list_wheel_messages(twist=(np.nan, 0)), "not finite"),
    ],
    ids=["late", "gap", "reset", "NaN"],
)
def test_unusable_wheel_odometry_is_named_and_leaves_the_gyroscope(messages, cause):
    prior, (notice,) = compute_prior(messages, list_gyroscope_messages())
    assert notice.startswith("wheel_odometry is not used")
    assert cause in notice
    assert prior.covariance[0, 0] >= 1e6 > prior.covariance[3, 3]


def test_an_imu_that_is_not_in_tf_is_named_and_leaves_the_wheels():
    prior, (notice,) = compute_prior(list_wheel_messages(), list_gyroscope_messages(), imu_frame="imu_link")
    assert notice.startswith("imu is not used: TF does not connect 'camera' to 'imu'")
    assert prior.motion == pytest.approx(compute_true_motion(), abs=1e-4)


@pytest.mark.parametrize("source", ["orientation", "accelerometer", "unset orientation", "z down"])
def test_the_imu_gives_the_up_direction_of_a_pitching_robot_at_its_first_frame(source):
    messages, pitch_rate = [], 0.5
    for ms in range(0, 1000, 5):
        rotation = Rotation.from_euler("y", pitch_rate * ms / 1000) * IMU_ROTATION
        orientations = {"orientation": rotation, "unset orientation": Rotation.identity()}
        orientations["z down"] = Rotation.from_euler("x", np.pi) * rotation
        acceleration = None if source == "orientation" else rotation.inv().apply([np.cos(ms), 0, 9.81])
        angular_velocity = IMU_ROTATION.inv().apply([0, pitch_rate, 0])
        messages.append(make_imu_message(ms * NS_PER_MS, angular_velocity, acceleration, orientations.get(source)))
    prior, _ = compute_prior(imu_messages=messages, start_ns=None)
    expected = (Rotation.from_euler("y", pitch_rate * STOP_MS / 1000) * CAMERA_ROTATION).inv().apply([0, 0, 1])
    assert prior.up == pytest.approx(expected, abs=0.01)
    assert (prior.covariance.diagonal() >= 1e6).all()


@pytest.mark.parametrize("acceleration", [None, (0.1, 0, 0)], ids=["marked absent", "gravity removed"])
def test_an_imu_without_measurements_gives_no_prior(acceleration):
    messages = [make_imu_message(ms * NS_PER_MS, acceleration=acceleration) for ms in STAMPS_MS]
    assert compute_prior(imu_messages=messages) == (None, [])
