"""A real node process, with a camera that publishes side-by-side H.264 and no CameraInfo."""

import contextlib

import numpy as np
import pytest
from support import rigs
from support.bags import encode_video_messages

from dense_perception.io.messages.serialization import build_header, view_as_array
from dense_perception.io.messages.synchronization import get_stamp_ns


def test_raw_side_by_side_video_and_a_vendor_calibration_give_metric_depth(tmp_path):
    pytest.importorskip("rclpy", reason="ROS 2 is not installed")
    from dense_perception.ros.client import start_node
    from dense_perception.ros.interfaces import get_message_class, make_message
    from dense_perception.ros.main import stereo_node

    (calibration,) = rigs.write_files(tmp_path, rigs.CALIBRATION_FILES["zed"])
    message_type, side_by_side = "sensor_msgs/CompressedImage", np.hstack(rigs.render_raw_pair())
    images = [np.roll(side_by_side, row, 0) for row in range(12)]
    stream = iter(encode_video_messages(images)[2:])  # starts between key frames
    settings = {"preset": "fast", "backend": "cpu", "rectify": True, "calibration": str(calibration)}
    remappings = ["left/image_raw:=zed/image_compressed"]
    with start_node(settings, ["depth/image"], entry=stereo_node, remappings=remappings) as client:
        publisher = client.node.create_publisher(get_message_class(message_type), "zed/image_compressed", 10)
        client.wait_until(publisher.get_subscription_count, "the input")

        def publish_next_packet():
            with contextlib.suppress(StopIteration):
                packet = next(stream)
                header = build_header(make_message, get_stamp_ns(packet))
                publisher.publish(make_message(message_type, header=header, format="h264", data=packet.data))

        client.node.create_timer(0.2, publish_next_packet)
        client.wait_until(lambda: client.results, "a depth image")
        (messages,) = client.results.values()
    assert np.nanmedian(view_as_array(messages["depth/image"])) == pytest.approx(rigs.WALL_DEPTH_M, rel=0.03)
