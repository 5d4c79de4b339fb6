"""The camera subscriptions. Their callbacks only synchronise images, so they return quickly."""

import functools
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo

from ..camera.camera_model import Camera
from ..core.errors import InputError
from ..io.messages.calibration import load_cameras_from_parameters, parse_camera_info
from ..io.messages.colour import ColourImageBuffer
from ..io.messages.input_stage import InputStage
from ..io.messages.synchronization import StereoMessagePair
from ..io.messages.video_packets import TRANSPORT_TYPES, convert_video_packet, strip_transport
from ..settings import NodeSettings
from .interfaces import get_message_class, make_message
from .subscription import MatchedSubscription


class CameraInputs:
    def __init__(
        self,
        node: Node,
        settings: NodeSettings,
        stereo: bool,
        needs_pair: Callable[[], bool],
        submit: Callable[[StereoMessagePair], None],
    ) -> None:
        """Without `stereo`, subscribe to `image` only. A left image waits for its right image if `needs_pair()`."""
        self._node, self._compressed, self._needs_pair, self._submit = node, settings.compressed, needs_pair, submit
        self._stereo, layout = stereo, settings.layout if stereo and settings.layout != "auto" else None
        self._input_stage = InputStage(settings.sync_tolerance, layout)
        self.synchronizer, self.colours = self._input_stage.synchronizer, ColourImageBuffer()
        self.subscriptions: list[MatchedSubscription] = []
        image_topic = ("image_raw" if settings.rectify else "image_rect") if stereo else "image"
        sides = ("left/", "right/") if stereo else ("",)
        topics = [node.resolve_topic_name(side + image_topic) for side in sides]
        configured_cameras = load_cameras_from_parameters(
            settings.calibration, settings.focal, settings.baseline, topics
        )
        # Cameras that are not configured are set from their latest CameraInfo.
        self.cameras: list[Camera | None] = [*configured_cameras, None, None][:2]
        for index, side in enumerate(sides):
            if index == 0 or not layout:
                self._subscribe_to_images(side + image_topic, functools.partial(self._on_image, index == 0))
            if (stereo or settings.rectify) and not configured_cameras:
                self._subscribe_to_camera_info(
                    f"{side}camera_info", side + image_topic, functools.partial(self._on_info, index)
                )
        self._required_subscriptions = list(self.subscriptions)
        if stereo and not settings.rectify:
            self._subscribe_to_images("left/image_rect_color", self.colours.add_message)

    def close(self) -> None:
        for subscription in self.subscriptions:
            subscription.close()

    def format_received_counts(self) -> str:
        return "received " + ", ".join(
            f"{subscription.received_count} on {subscription.name}" for subscription in self._required_subscriptions
        )

    def _subscribe_to_images(self, topic: str, callback: Callable[[Any], None]) -> None:
        """The name's suffix selects the transport: `/ffmpeg`, `/foxglove`, `/compressed` or Isaac's `_compressed`."""
        name = self._node.resolve_topic_name(topic)
        transport = "compressed" if name.endswith("_compressed") else name.rpartition("/")[2]
        if self._compressed and transport not in TRANSPORT_TYPES:
            transport, topic = "compressed", f"{name}/compressed"
        message_type = TRANSPORT_TYPES.get(transport, "sensor_msgs/Image")
        if find_spec(package := message_type.partition("/")[0]) is None:
            raise InputError(f"{name} needs the ROS package {package}: install it")

        def on_message(message: Any) -> None:
            callback(convert_video_packet(message, message_type, make_message))

        self.subscriptions.append(MatchedSubscription(self._node, get_message_class(message_type), topic, on_message))

    def _subscribe_to_camera_info(self, topic: str, image_topic: str, callback: Callable[[Any], None]) -> None:
        """If only `image_topic` is remapped, also subscribe to its sibling `camera_info`, as stereo_image_proc does."""
        resolve, topics = self._node.resolve_topic_name, [topic]
        sibling_topic = f"{strip_transport(resolve(image_topic)).rpartition('/')[0]}/camera_info"
        if resolve(topic) == resolve(topic, only_expand=True) != sibling_topic:
            topics.append(sibling_topic)
        self.subscriptions += [
            MatchedSubscription(self._node, CameraInfo, info_topic, callback, latched=True) for info_topic in topics
        ]

    def _on_info(self, index: int, info: Any) -> None:
        self.cameras[index] = parse_camera_info(info)

    def _on_image(self, is_left: bool, image: Any) -> None:
        for pair in self._input_stage.add_message(
            image, is_left, not self._needs_pair(), self.cameras if self._stereo else ()
        ):
            self._submit(pair)
