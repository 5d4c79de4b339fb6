"""The subscriptions to TF and to the optional sensors."""

import functools
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from ..io.messages.robot_inputs import LABEL_TOPIC, SENSOR_TYPES, RobotInputs
from ..io.messages.transforms import TF_MESSAGE_TYPE, TF_STATIC_TOPIC, TF_TOPIC
from ..settings import Settings
from .interfaces import get_message_class, has_package
from .subscription import MatchedSubscription

QUEUE_DEPTH = 100  # as in tf2_ros


class RobotSubscriptions:
    def __init__(self, node: Node, settings: Settings, stereo: bool, has_regions: bool) -> None:
        self._node, self.inputs, self._tf_subscriptions = node, RobotInputs(settings), list[Any]()
        self.sensors = [
            MatchedSubscription(
                node,
                get_message_class(name),
                topic,
                functools.partial(self._on_sensor, topic),
                depth=2 if topic == LABEL_TOPIC else QUEUE_DEPTH,
            )
            for topic, name in SENSOR_TYPES.items()
            if (has_regions if topic == LABEL_TOPIC else stereo)
        ]
        if stereo and (settings.base_frame or settings.odom_frame):
            self._subscribe_to_tf()

    def close(self) -> None:
        for sensor in self.sensors:
            sensor.close()
        for subscription in self._tf_subscriptions:
            self._node.destroy_subscription(subscription)

    def _on_sensor(self, topic: str, message: Any) -> None:
        self.inputs.add_message(topic, message)
        if (
            topic != LABEL_TOPIC and not self._tf_subscriptions
        ):  # a busy /tf costs CPU time, so it is read only if needed
            self._subscribe_to_tf()

    def _subscribe_to_tf(self) -> None:
        latched_qos = QoSProfile(depth=QUEUE_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._tf_subscriptions = [
            self._node.create_subscription(
                get_message_class(TF_MESSAGE_TYPE), topic, functools.partial(self.inputs.add_message, topic), qos
            )
            for topic, qos in ((TF_STATIC_TOPIC, latched_qos), (TF_TOPIC, QUEUE_DEPTH))
            if has_package("tf2_msgs")
        ]
