"""Assertions on the outputs of a running node, whether a test or a launch file started it."""

from importlib.util import find_spec

import numpy as np
import pytest

from dense_perception.io.messages.serialization import view_as_array
from dense_perception.io.messages.synchronization import get_stamp_ns
from dense_perception.io.messages.topics import TOPICS
from dense_perception.io.recordings.sequences import build_ideal_projections
from support.scenes import BASELINE, FOCAL, INTERIOR, SIZE, add_box, render_wall

PERIOD_NS = 10**8
OUTPUT_TOPICS = [name for name, topic in TOPICS.items() if topic.output]


def publish_calibration(client, size=SIZE):
    client.send_calibration(build_ideal_projections(*size, FOCAL, BASELINE), *size)


def decode_cloud(cloud):
    """Return a PointCloud2 as a structured array."""
    names, offsets = zip(*((field.name, field.offset) for field in cloud.fields), strict=True)
    formats = [{5: "<i4", 6: "<u4", 7: "<f4"}[field.datatype] for field in cloud.fields]
    dtype = np.dtype({"names": names, "offsets": offsets, "formats": formats, "itemsize": cloud.point_step})
    return np.frombuffer(cloud.data, dtype).reshape(cloud.height, cloud.width)


def expect_wall(disparity):
    depth = disparity.f * disparity.t / view_as_array(disparity)[INTERIOR]
    assert np.median(depth) == pytest.approx(2, rel=0.02)
    assert view_as_array(disparity).min() < disparity.min_disparity, "the left edge is not visible to the right camera"


def expect_stereo_outputs(client):
    """The camera rotates slightly, while a box at 1 m moves right by 0.05 m in each 0.1 s frame."""
    for index in range(4):
        pair = add_box(render_wall(offset=(2 * index - 4, 0)), (200, 102 + 24 * index, 160, 140), 40)
        client.send_pair(*pair, (8 + index) * PERIOD_NS)
        messages = client.receive_results((8 + index) * PERIOD_NS, first=index == 0)
        assert ("optical_flow" in messages) == (index > 0)

    expect_wall(messages["disparity"])
    assert np.median(view_as_array(messages["optical_flow"])[INTERIOR], (0, 1)) == pytest.approx((2, 0), abs=0.1)
    reference = messages["optical_flow/reference"].time_ref
    assert (reference.sec, reference.nanosec) == (1, 0)
    assert view_as_array(messages["superpixels"]).max() == 599
    assert np.nanmedian(view_as_array(messages["depth/image"])) == pytest.approx(2, rel=0.01)
    assert 1 < np.median(view_as_array(messages["depth/min"])) < 2 < np.median(view_as_array(messages["depth/max"])) < 4
    assert messages["depth/camera_info"].k[0] == FOCAL
    point = decode_cloud(messages["points2"])[139, 520]
    assert point.item()[:3] == pytest.approx((1, -0.5, 2), rel=0.03)
    assert list(point.tobytes()[12:15]) == pair[0][139, 520, ::-1].tolist()
    assert np.percentile(decode_cloud(messages["obstacle_points"])["z"], [0.5, 50]) == pytest.approx([1, 2], rel=0.05)

    scan, free = messages.pop("scan"), messages.pop("scan/free")
    limit = messages.pop("scan/limit")
    assert limit.range_min <= min(limit.ranges) <= max(limit.ranges) < limit.range_max
    assert (free.header, np.nanmedian(free.ranges)) == (scan.header, pytest.approx(np.nanmedian(scan.ranges), 0.05))
    assert scan.angle_min + scan.angle_increment * (len(scan.ranges) - 1) == pytest.approx(scan.angle_max)
    forward_range, left_range = (
        scan.ranges[round((angle - scan.angle_min) / scan.angle_increment)] for angle in (-0.1, 0.2)
    )
    assert (forward_range, left_range) == pytest.approx((2, 1), rel=0.05)
    mask, moving = view_as_array(messages["moving_mask"]), decode_cloud(messages["moving_points"])
    assert mask[210:350, 184:304].mean() > 0.9 * 255 > 100 * mask[:, 360:].mean()
    assert np.median(moving["vx"]) == pytest.approx(0.5, rel=0.15)
    (box,), (_, cube, arrow) = decode_cloud(messages["objects"])[0], messages.pop("objects/markers").markers
    assert (box["z"], box["size_x"], box["vx"], box["age"]) == pytest.approx((1, 0.35, 0.5, 0.2), rel=0.15)
    assert abs(box["filtered_vx"] - 0.5) < 3 * np.sqrt(box["cov_vx_vx"]) < 0.5
    assert abs(box["x"] + 0.19) < np.sqrt(box["cov_x_x"]) < box["size_x"]
    assert box["id"] == cube.id == arrow.id == 1
    odometry = messages.pop("odometry")
    assert (odometry.header.frame_id, odometry.child_frame_id) == ("camera_start", "camera")
    twist = odometry.twist.twist
    assert twist.linear.x + 2 * twist.angular.y == pytest.approx(-0.1, rel=0.1), "the wall's motion, in m/s"
    grid, cells = messages.pop("map/occupancy"), messages.pop("map/elevation")
    assert grid.header.frame_id == cells.header.frame_id == "camera_map"
    assert len(grid.data) == grid.info.width * grid.info.height == 400**2
    assert scan.header.frame_id == ("camera_level" if find_spec("tf2_msgs") else "camera_link")
    assert get_stamp_ns(scan) == 11 * PERIOD_NS
    assert {message.header.frame_id for message in messages.values()} == {"camera"}


def expect_mono_outputs(client):
    from dense_perception.ros.client import build_image_message

    client.image_publishers[0].publish(build_image_message(render_wall()[0], 0))
    client.receive_results(0, first=True)
    client.wait_until(lambda: client.get_diagnostic("processing time (ms)"), "the first frame")
    client.image_publishers[0].publish(build_image_message(render_wall(offset=(0, 7))[0], PERIOD_NS))
    flow = view_as_array(client.receive_results(PERIOD_NS)["optical_flow"])
    assert np.median(flow, (0, 1)) == pytest.approx((0, 7), abs=0.3)
