"""Workers in this process. Their TF messages bypass the middleware, since tf2_msgs may be missing."""

import time
from types import SimpleNamespace

import numpy as np
import pytest
import rclpy
from scipy.spatial.transform import Rotation
from support.bags import PERIOD_NS, make_image_message
from support.rooms import DisparityStub, make_ground, make_wall, render_pair
from support.scenes import BASELINE, FOCAL
from support.transforms import OPTICAL_ROTATION, make_tf_message

from dense_perception import Calibration
from dense_perception.io.messages.synchronization import StereoMessagePair
from dense_perception.ros import worker
from dense_perception.ros.multi_rig import get_shared_map
from dense_perception.ros.status import StatusReporter
from dense_perception.ros.transport import restrict_discovery_to_localhost
from dense_perception.settings import NodeSettings

SETTINGS = NodeSettings(odom_frame="odom", camera_height=0.4)


class PublisherStub:
    def __init__(self, subscription_count):
        self.messages, self.get_subscription_count = [], lambda: subscription_count
        self.publish = self.messages.append


class WorkerHarness:
    def __init__(self, name, subscribed_topics):
        self.node, self.perception = rclpy.create_node(name), DisparityStub()
        topics = "disparity", "scan", "map/occupancy"
        self.publishers = {topic: PublisherStub(topic in subscribed_topics) for topic in topics}
        self.status, self.diagnostics = StatusReporter(self.node), PublisherStub(1)
        self.status._publisher = self.diagnostics
        self.worker = worker.Worker(
            self.node, self.perception, SETTINGS, self.publishers, self.status, get_shared_map(SETTINGS)
        )
        calibration = Calibration.rectified(FOCAL, BASELINE)
        self.worker.inputs.cameras = [calibration.left, calibration.right]

    def process_frame(self, frame, stamp_ns, yaw=None):
        """Return the diagnostics after the frame. Without `yaw`, TF has no pose for it."""
        if yaw is not None:
            rotation = Rotation.from_euler("z", yaw) * OPTICAL_ROTATION
            self.worker.robot.inputs.add_message(
                "/tf", make_tf_message("odom", "camera", (0, 0, 0.4), rotation, stamp_ns)
            )
        images, self.perception.disparity = frame
        pair = StereoMessagePair(*(make_image_message(image, stamp_ns) for image in images), epoch=0)
        pair.left.header = worker.make_message("std_msgs/Header", frame_id="camera")
        pair.left.header.stamp.sec, pair.left.header.stamp.nanosec = divmod(stamp_ns, 10**9)
        self.worker._process_pair(pair, time.monotonic())
        self.status.record_input()
        self.status.report_active(
            SimpleNamespace(backend="cpu", preset="fast", fallback_reason=None), self.worker.inputs, {}, None
        )
        (status,) = self.diagnostics.messages[-1].status
        return {"message": status.message} | {value.key: value.value for value in status.values}


@pytest.fixture
def create_harness():
    restrict_discovery_to_localhost()
    rclpy.init()
    harnesses = []
    yield lambda *arguments: harnesses.append(WorkerHarness(*arguments)) or harnesses[-1]
    while harnesses:
        harnesses[-1].worker.stop()
        harnesses.pop().node.destroy_node()
    rclpy.shutdown()


def test_a_rig_without_subscribers_writes_into_the_map_of_another(create_harness):
    front, rear = create_harness("front", ["map/occupancy"]), create_harness("rear", [])
    for harness, distance, yaw in ((rear, 3, np.pi), (front, 2, 0)):
        frame = render_pair([make_ground(), make_wall(distance)])
        for index in range(3):
            harness.process_frame(frame, index * PERIOD_NS, yaw)
    grid = front.publishers["map/occupancy"].messages[-1]
    (_, columns) = np.nonzero(np.reshape(grid.data, (grid.info.height, -1)) == 100)
    x = grid.info.origin.position.x + (columns + 0.5) * grid.info.resolution
    assert (grid.header.frame_id, x.min(), x.max()) == ("odom", pytest.approx(-3, abs=0.2), pytest.approx(2, abs=0.2))


def test_a_stale_transform_is_reported_and_stops_the_map(create_harness):
    harness, frame = create_harness("front", ["map/occupancy"]), render_pair([make_ground(), make_wall(2)])
    assert harness.process_frame(frame, 0, yaw=0)["message"] == "running"
    assert "from 'odom' to 'camera' is older than the image" in harness.process_frame(frame, PERIOD_NS)["message"]
    assert len(harness.publishers["map/occupancy"].messages) == 1


def test_the_diagnostics_report_a_blind_scan(create_harness):
    harness = create_harness("front", ["scan", "map/occupancy"])
    images, disparity = render_pair([make_ground(), make_wall(2)])
    assert float(harness.process_frame((images, disparity), 0, yaw=0)["scan: unknown fraction"]) < 0.1
    disparity[len(disparity) // 3 :] *= -1
    for index in (1, 6, 12):
        values = harness.process_frame((images, disparity), index * PERIOD_NS, yaw=0)
    assert float(values["scan: unknown fraction"]) > 0.9
    assert f"the scan is blind: {values['scan: unknown reason']}" in values["message"]


def test_the_diagnostics_report_lost_odometry(create_harness):
    harness, frame = create_harness("front", ["map/occupancy"]), render_pair([make_ground(), make_wall(2)])
    other_view = render_pair([make_ground(), make_wall(7)], height=1.5, roll=0.5)
    states = [
        harness.process_frame(view, index * PERIOD_NS, yaw=0) for index, view in enumerate((frame, frame, other_view))
    ]
    assert [values["odometry"] for values in states] == ["started", "tracking", "lost"]
    assert (states[-1]["message"].startswith("the odometry is lost"), states[-1]["odometry: lost frames"]) == (
        True,
        "1",
    )
