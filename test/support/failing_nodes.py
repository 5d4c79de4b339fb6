"""Nodes whose backend fails or hangs."""

import threading

import numpy as np

from dense_perception import BackendError, Rig
from dense_perception.inference.builtin.pipeline import NetworkPipeline


def run_failing_node():
    """Run a node whose backend fails on a white image."""
    from dense_perception.ros.main import superpixel_node

    encode = NetworkPipeline.encode_image

    def encode_or_fail(pipeline, image, *arguments):
        if image.min() == 255:
            raise BackendError("the GPU fell off the bus")
        return encode(pipeline, image, *arguments)

    NetworkPipeline.encode_image = encode_or_fail
    superpixel_node()


def run_compiling_node():
    """Run a node whose compilation never ends."""
    from dense_perception.ros.main import perception_node

    Rig.prepare = lambda *_: threading.Event().wait()
    perception_node()


def receive_grey_image():
    """Have a node return an image of 0x80. A process reads its DDS profile only once, so this needs its own."""
    from dense_perception.ros import client, main

    client.restrict_discovery_to_localhost = lambda: None  # it would add UDP, which limits the packet size
    with client.start_node(
        {"preset": "fast", "backend": "cpu"}, ["superpixels/color"], entry=main.superpixel_node
    ) as node:
        image = np.full((480, 640), 0x80, np.uint8)
        image[-1, -60] = 0x7F  # the client's own packet is not limited
        node.image_publishers[0].publish(client.build_image_message(image, 0))
        assert node.receive_results(0)["superpixels/color"].data[-60] == 0x80
