"""The example subscriber, which stops a robot."""

import runpy
import time

import cv2
import numpy as np
import pytest
import rclpy
from support.paths import ROOT
from support.rooms import make_ground, make_wall, process_frame, render_pair
from support.scenes import make_texture, process_pairs, render_wall

from dense_perception.io.messages.result import SceneResult
from dense_perception.io.messages.serialization import build_header
from dense_perception.io.messages.topics import build_topic_message
from dense_perception.ros.interfaces import make_message
from dense_perception.ros.transport import restrict_discovery_to_localhost
from dense_perception.settings import Settings


@pytest.fixture
def guard():
    """The example node. `stop_values` records the values that it publishes."""
    restrict_discovery_to_localhost()
    rclpy.init()
    node = runpy.run_path(str(ROOT / "examples/stop_for_obstacles.py"))["Guard"]()
    node.stop_values = []
    node.stop.publish = lambda message: node.stop_values.append(message.data)
    yield node
    node.destroy_node()
    rclpy.shutdown()


def deliver_messages(guard, scene, topics=("moving_points", "scan/limit")):
    result = SceneResult(scene=scene, settings=Settings(), header=build_header(make_message, 11 * 10**8))
    for topic in topics:
        callback = guard.on_moving if topic == "moving_points" else guard.on_scan
        callback(build_topic_message(topic, result, make_message))


def process_box_sequence(perception, disparities):
    box, pairs = make_texture(200, 200, seed=1), []
    for disparity in disparities:
        pairs.append(render_wall())
        for image, x in zip(pairs[-1], (320, 320 - disparity), strict=True):
            radius = disparity * 5 // 2
            image[240 - radius : 240 + radius, x - radius : x + radius] = cv2.resize(box, (2 * radius, 2 * radius))
    return process_pairs(perception, pairs)[-1]


def test_a_static_box_does_not_stop_the_robot(guard, fast):
    deliver_messages(guard, process_box_sequence(fast, (40,) * 5))
    assert guard.stop_values[-1] is False


def test_an_approaching_box_stops_the_robot_unless_its_velocity_rules_out_a_collision(guard, accurate):
    scene = process_box_sequence(accurate, (30, 32, 34, 36, 38, 40))
    deliver_messages(guard, scene)
    assert guard.stop_values[-1] is True
    for lateral_velocity, expected_stop in ((5, False), (np.nan, True)):
        scene.moving_points[:, 3] = lateral_velocity
        deliver_messages(guard, scene)
        assert guard.stop_values[-1] is expected_stop


def test_an_input_timeout_stops_the_robot(guard, fast, monkeypatch):
    rclpy.spin_once(guard, timeout_sec=5)
    scene = process_pairs(fast, [render_wall()])[0]
    guard.moving_at = time.monotonic()
    deliver_messages(guard, scene, ["scan/limit"])
    now = time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: now + 2)
    rclpy.spin_once(guard, timeout_sec=5)
    assert guard.stop_values == [True, False, True]


@pytest.mark.parametrize(
    ("obstacles", "is_known", "expected_stop"),
    [([], True, False), ([], False, True), ([make_wall(0.5, right=0.15, left=0.2)], True, True)],
    ids=["free", "unknown", "a pole beside the image's centre"],
)
def test_the_scan_stops_the_robot_unless_its_path_is_free(guard, obstacles, is_known, expected_stop):
    pair, disparity = render_pair([make_ground(), make_wall(3), *obstacles])
    deliver_messages(guard, process_frame(pair, disparity if is_known else -disparity), ["scan/limit"])
    assert guard.blocked is expected_stop
