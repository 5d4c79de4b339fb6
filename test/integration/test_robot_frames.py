"""The base's odometry, the optional sensors and the frame conventions, through `bag`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.transform import Rotation
from support.bags import PERIOD_NS, START_NS, generate_stereo_entries, read_bag, render_moving_wall, write_bag
from support.sensors import make_imu_message, make_wheel_message
from support.transforms import OPTICAL_ROTATION, build_tree, make_tf_message

from dense_perception import Odometry
from dense_perception.cli.main import main
from dense_perception.geometry.pose import Pose
from dense_perception.io.messages.base_odometry import BaseFrames
from dense_perception.io.messages.transforms import parse_vector

SPEED = 0.15  # m/s: the wall at 2 m moves right by 3 px a frame
# The camera looks to the robot's right, so it moves to its own left while the robot drives forward.
SIDE_ROTATION = Rotation.from_euler("z", -np.pi / 2)
SIDE_CAMERA = make_tf_message("base", "camera", (0.3, 0, 1), SIDE_ROTATION * OPTICAL_ROTATION)
VECTORS = arrays(float, 6, elements=st.floats(-1.5, 1.5))


def run_bag(directory, entries, *flags, pairs=None, mount=SIDE_CAMERA):
    entries = [*generate_stereo_entries(pairs or render_moving_wall(4)), ("/tf_static", START_NS, mount), *entries]
    flags = ["--preset", "fast", "--backend", "cpu", "--base-frame", "base", *flags]
    main(["bag", str(write_bag(directory / "in", entries)), "--output", str(directory / "out"), *flags])
    return read_bag(directory / "out")


@given(VECTORS, VECTORS, VECTORS, VECTORS)
def test_the_bases_twist_and_covariances_are_the_derivatives_of_its_pose(start, mount, camera, direction):
    frames, camera, step = BaseFrames(*map(Pose.from_vector, (start, mount))), Pose.from_vector(camera), 1e-4
    covariance, change = np.outer(direction, direction), Pose.from_vector(step * direction)

    def convert(pose):
        fields = dict(velocity=direction[:3], angular_velocity=direction[3:], twist_covariance=covariance)
        odometry = Odometry(position=pose.step, rotation=pose.rotation, pose_covariance=covariance, **fields)
        odometry = frames.convert_odometry(odometry)
        return odometry, Pose(odometry.rotation, odometry.position)

    odometry, base = convert(camera)
    moved = base.inverse.compose(convert(camera.compose(change))[1])
    twist = np.append(moved.step, Rotation.from_matrix(moved.rotation).as_rotvec()) / step
    assert np.append(odometry.velocity, odometry.angular_velocity) == pytest.approx(twist, abs=0.002)
    assert odometry.twist_covariance == pytest.approx(np.outer(twist, twist), abs=0.02)
    perturbed = convert(Pose(change.rotation @ camera.rotation, camera.step + change.step))[1]
    rotation_error = Rotation.from_matrix(perturbed.rotation @ base.rotation.T).as_rotvec()
    error = np.append(perturbed.step - base.step, rotation_error) / step
    assert odometry.pose_covariance == pytest.approx(np.outer(error, error), abs=0.02)


def test_the_base_drives_forward_in_its_own_odom_frame_and_the_map_lies_in_it(tmp_path, capsys):
    messages = run_bag(tmp_path, [], "--odom-frame", "odom", "--publish-odom-tf", "--topics", "map/occupancy")
    odometry, grid = messages["/odometry"][-1], messages["/map/occupancy"][-1]
    assert (odometry.header.frame_id, odometry.child_frame_id, grid.header.frame_id) == ("odom", "base", "odom")
    assert parse_vector(odometry.pose.pose.position) == pytest.approx((0.3 * SPEED, 0, 0), abs=0.005)
    assert parse_vector(odometry.twist.twist.linear) == pytest.approx((SPEED, 0, 0), abs=0.02)
    pose = build_tree(*messages["/tf"]).compute_pose("base", "odom", START_NS + 3 * PERIOD_NS)
    assert pose[:3, 3] == pytest.approx(parse_vector(odometry.pose.pose.position))
    rows = np.nonzero(grid.data.view(np.int8).reshape(grid.info.height, -1) == 100)[0]
    assert grid.info.origin.position.y + grid.info.resolution * np.median(rows) == pytest.approx(-2, abs=0.1)
    assert "lost" not in capsys.readouterr().err


def test_the_odometry_starts_at_the_pose_that_the_robot_publishes_and_leaves_tf_to_it(tmp_path):
    stamps = [START_NS + index * PERIOD_NS for index in range(4)]
    entries = [("/tf", stamp, make_tf_message("odom", "base", (100, 50, 0), SIDE_ROTATION, stamp)) for stamp in stamps]
    messages = run_bag(tmp_path, entries, "--odom-frame", "odom", "--topics", "odometry")
    position = parse_vector(messages["/odometry"][-1].pose.pose.position)
    assert (position, list(messages)) == (pytest.approx((100, 50 - 0.3 * SPEED, 0), abs=0.005), ["/odometry"])


@pytest.mark.parametrize("has_wheels", [True, False])
def test_wheels_bridge_a_dark_frame_and_without_them_no_transform_is_sent(tmp_path, capsys, has_wheels):
    pairs, entries = render_moving_wall(5), []
    pairs[2] = np.random.default_rng(0).integers(0, 3, np.shape(pairs[2]), np.uint8)
    for offset_ns in range(-PERIOD_NS // 3, 5 * PERIOD_NS, PERIOD_NS // 5):
        stamp = START_NS + offset_ns
        wheels = make_wheel_message(stamp, 7 + SPEED * offset_ns / 1e9, speed=SPEED)
        entries += [("/stereo/wheel_odometry", stamp + PERIOD_NS, wheels), ("/imu", stamp, make_imu_message(stamp))]
    flags = [] if has_wheels else ["--wheel-odometry", ""]
    messages = run_bag(
        tmp_path, entries, "--odom-frame", "odom", "--publish-odom-tf", *flags, "--topics", "odometry", pairs=pairs
    )
    error = capsys.readouterr().err
    assert "5 frames: imu is not used: TF does not connect 'camera' to 'imu'" in error
    if has_wheels:
        assert messages["/odometry"][-1].pose.pose.position.x == pytest.approx(0.4 * SPEED, abs=0.005)
    assert (len(messages["/tf"]) == 5, "the odometry is lost" in error) == (has_wheels, not has_wheels)


def test_an_image_frame_with_x_forward_is_named_and_gives_the_right_scan(tmp_path, capsys):
    mount = make_tf_message("base", "camera", (0.3, 0, 1), SIDE_ROTATION)
    messages = run_bag(tmp_path, [], "--topics", "scan", "odometry", mount=mount)
    scan, odometry = messages["/scan"][-1], messages["/odometry"][-1]
    pose = build_tree(mount, *messages["/tf"]).compute_pose(scan.header.frame_id, "base")
    assert pose @ (scan.ranges[len(scan.ranges) // 2], 0, 0, 1) == pytest.approx((0.3, -2, 1, 1), abs=0.06)
    assert (odometry.header.frame_id, odometry.twist.twist.linear.x) == ("base_start", pytest.approx(SPEED, abs=0.02))
    assert "the image's frame 'camera' has x forward" in capsys.readouterr().err
