"""The camera's pose from TF, at the image's stamp."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support.bags import PERIOD_NS, START_NS, generate_stereo_entries, read_bag, render_moving_wall, write_bag
from support.transforms import OPTICAL_ROTATION, build_tree, make_tf_message

from dense_perception import InputError
from dense_perception.cli.main import main

NS_PER_MS = 10**6


def make_odometry_message(stamp_ms, x=0.0, yaw=0.0):
    return make_tf_message("odom", "base", (x, 0, 0), Rotation.from_euler("z", yaw), stamp_ms * NS_PER_MS)


@given(st.integers(0, 400), st.floats(-3, 3), st.floats(-3, 3), st.permutations([0, 100, 400]))
def test_the_pose_is_interpolated_for_any_order_of_arrival(stamp_ms, start_yaw, yaw_rate, stamps_ms):
    tree = build_tree(*(make_odometry_message(ms, ms / 1000, start_yaw + yaw_rate * ms / 1000) for ms in stamps_ms))
    tree.add_message(make_tf_message("base", "camera", (1, 0, 0.4), stamp_ns=10**12), is_static=True)
    pose, yaw = tree.compute_pose("camera", "/odom", stamp_ms * NS_PER_MS), start_yaw + yaw_rate * stamp_ms / 1000
    assert pose[:3, 3] == pytest.approx([stamp_ms / 1000 + np.cos(yaw), np.sin(yaw), 0.4], abs=1e-9)
    assert pose[:2, 0] == pytest.approx([np.cos(yaw), np.sin(yaw)], abs=1e-9)


@pytest.mark.parametrize(
    ("stamps_ms", "cause"),
    [((4000, 4990), "older"), ((5010,), "newer"), ((4500, 5500), "gap"), ((4900, 5100, 100), "older")],
    ids=["stale", "not yet started", "interrupted", "clock restarted"],
)
def test_a_pose_is_never_extrapolated(stamps_ms, cause):
    tree = build_tree(*map(make_odometry_message, stamps_ms))
    with pytest.raises(InputError, match=f"from 'odom' to 'base' .*{cause}"):
        tree.compute_pose("base", "odom", 5000 * NS_PER_MS)


def test_bag_writes_a_map_in_the_odometry_frame_only_for_frames_with_a_pose(tmp_path, capsys):
    entries = list(generate_stereo_entries(render_moving_wall(4)))
    entries.append(("/tf_static", START_NS, make_tf_message("base", "camera", (0, 0, 0.4), OPTICAL_ROTATION)))
    # The transforms arrive late, and cover only the second and the third frame.
    for stamp_ns in START_NS + PERIOD_NS // 2 + PERIOD_NS * np.arange(3):
        message = make_tf_message("odom", "base", (100, 50, 0), Rotation.from_euler("z", np.pi / 2), int(stamp_ns))
        entries.append(("/tf", int(stamp_ns) + PERIOD_NS, message))
    flags = ["--preset", "fast", "--backend", "cpu", "--odom-frame", "odom", "--topics", "scan", "map/occupancy"]
    main(["bag", str(write_bag(tmp_path / "in", entries)), "--output", str(tmp_path / "out"), *flags])
    messages = read_bag(tmp_path / "out")
    assert len(messages["/scan"]) == 4
    assert [grid.header.frame_id for grid in messages["/map/occupancy"]] == ["odom", "odom"]
    assert [grid.header.stamp.nanosec for grid in messages["/map/occupancy"]] == [PERIOD_NS, 2 * PERIOD_NS]
    assert "the pose of 'camera' in 'odom' is lost" in capsys.readouterr().err
    info = messages["/map/occupancy"][-1].info
    assert (info.origin.position.x, info.origin.position.y) == pytest.approx((90, 40), abs=0.1)
