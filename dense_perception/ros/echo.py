"""A node that answers each stereo pair with full-size constant results, so that `bench` can measure ROS overhead."""

import functools

import numpy as np

from ..core.results import Disparity, Flow, Frame, Superpixels
from ..io.messages.result import SceneResult
from ..io.messages.synchronization import StereoMessagePair
from ..io.messages.topics import MAIN_TOPICS, build_topic_message
from ..perception import OUTPUTS
from ..rig import Scene
from ..settings import Settings
from .interfaces import make_message
from .main import run_node
from .worker import Worker

SETTINGS = Settings()


@functools.cache
def _build_blank_scene(height: int, width: int) -> Scene:
    ones = np.ones((height, width), np.float32)
    estimate = Frame(Flow(np.dstack([ones, ones]), ones), Disparity(ones, ones), Superpixels(ones.astype(np.int32)))
    image = np.zeros((height, width, 3), np.uint8)
    return Scene(stamp=0, image=image, raw_estimate=estimate, camera=None, max_disparity=1, disparity=ones)


class EchoWorker(Worker):
    def submit(self, pair: StereoMessagePair) -> None:
        """Publish directly from the subscription callback, as a minimal node would."""
        self._status.record_input()
        left = pair.left
        result = SceneResult(scene=_build_blank_scene(left.height, left.width), settings=SETTINGS, header=left.header)
        for topic in MAIN_TOPICS:
            self.publishers[topic].publish(build_topic_message(topic, result, make_message))


def echo_node() -> None:
    run_node("echo_node", OUTPUTS, EchoWorker)
