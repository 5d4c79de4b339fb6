"""Image decoding and serialization, compared with cv_bridge."""

import cv_bridge
import numpy as np
import pytest
from sensor_msgs.msg import Image
from support.scenes import make_texture, process_pairs, render_wall

from dense_perception.io.messages.decoding import INPUT_ENCODINGS, decode_image_message
from dense_perception.io.messages.result import SceneResult
from dense_perception.io.messages.serialization import build_header, view_as_array
from dense_perception.io.messages.topics import TOPICS, build_topic_message
from dense_perception.ros.interfaces import make_message
from dense_perception.settings import Settings

BRIDGE = cv_bridge.CvBridge()
BAYER_ENCODINGS = [f"bayer_{pattern}8" for pattern in ("rggb", "bggr", "gbrg", "grbg")]
ENCODINGS = ["mono8", "mono16", "rgb8", "bgr8", "rgba8", "bgra8", "bgr16", "yuv422", *BAYER_ENCODINGS]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_decoding_matches_cv_bridge(encoding):
    itemsize, channels, _ = INPUT_ENCODINGS[encoding]
    data = make_texture(32, 48 * itemsize * channels)[..., 0].tobytes()
    image = Image(height=32, width=48, step=48 * itemsize * channels, encoding=encoding, data=data)
    output_encoding = encoding if encoding.startswith("mono") else f"rgb{8 * itemsize}"
    assert np.array_equal(decode_image_message(image, "the image"), BRIDGE.imgmsg_to_cv2(image, output_encoding))


def build_messages(scene, names):
    result = SceneResult(scene=scene, settings=Settings(), header=build_header(make_message, 11 * 10**8))
    return [build_topic_message(name, result, make_message) for name in names]


def test_cv_bridge_decodes_every_output_image(fast):
    names = ["disparity", *(name for name, topic in TOPICS.items() if topic.message_type == "sensor_msgs/Image")]
    scene = process_pairs(fast, [render_wall(), render_wall(offset=(3, 0))])[1]
    for message in build_messages(scene, names):
        decoded = BRIDGE.imgmsg_to_cv2(getattr(message, "image", message))
        assert np.array_equal(decoded, view_as_array(message), equal_nan=True)
