"""A subscription whose QoS adapts to its publishers."""

import importlib
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSPolicyKind, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions

QUEUE_DEPTH = 5
QOS_OVERRIDING_OPTIONS = QoSOverridingOptions(
    [QoSPolicyKind.HISTORY, QoSPolicyKind.DEPTH, QoSPolicyKind.RELIABILITY, QoSPolicyKind.DURABILITY]
)
# Humble has the older module name.
events = importlib.import_module("rclpy.event_handler" if find_spec("rclpy.event_handler") else "rclpy.qos_event")


class MatchedSubscription:
    """Subscribes with the strongest QoS that all publishers offer, unless a QoS override is set.

    Best effort is compatible with every publisher, but loses large images that a reliable publisher would retransmit,
    and misses a latched CameraInfo.
    """

    def __init__(
        self,
        node: Node,
        message_class: Any,
        topic: str,
        callback: Callable[[Any], None],
        latched: bool = False,
        depth: int = QUEUE_DEPTH,
    ) -> None:
        self._node, self._message_class, self._topic = node, message_class, topic
        self._callback, self._latched = callback, latched
        self.received_count = self.lost_count = 0
        # Creating a subscription is rclpy's only way to declare and read the overrides.
        self._requested_qos = QoSProfile(
            depth=depth, reliability=ReliabilityPolicy.SYSTEM_DEFAULT, durability=DurabilityPolicy.SYSTEM_DEFAULT
        )
        self._subscription = node.create_subscription(
            message_class, topic, callback, self._requested_qos, qos_overriding_options=QOS_OVERRIDING_OPTIONS
        )
        self.name: str = self._subscription.topic_name
        self._profile: QoSProfile | None = None
        self.match_publisher_qos()

    def match_publisher_qos(self) -> None:
        offered_profiles = [info.qos_profile for info in self._node.get_publishers_info_by_topic(self.name)]
        if self._profile and not offered_profiles:
            return
        reliability, durability = self._requested_qos.reliability, self._requested_qos.durability
        if reliability == ReliabilityPolicy.SYSTEM_DEFAULT:
            is_reliable = {offered.reliability for offered in offered_profiles} == {ReliabilityPolicy.RELIABLE}
            reliability = ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT
        if durability == DurabilityPolicy.SYSTEM_DEFAULT:
            is_durable = self._latched and {offered.durability for offered in offered_profiles} == {
                DurabilityPolicy.TRANSIENT_LOCAL
            }
            durability = DurabilityPolicy.TRANSIENT_LOCAL if is_durable else DurabilityPolicy.VOLATILE
        profile = QoSProfile(
            history=self._requested_qos.history,
            depth=self._requested_qos.depth,
            reliability=reliability,
            durability=durability,
        )
        if not self._profile or profile != self._profile:
            self.close()
            self._profile, self._subscription = profile, self._subscribe(profile)

    def close(self) -> None:
        self._node.destroy_subscription(self._subscription)

    def _subscribe(self, profile: QoSProfile) -> Any:
        arguments = self._message_class, self._topic, self._on_message, profile
        try:
            return self._node.create_subscription(
                *arguments, event_callbacks=events.SubscriptionEventCallbacks(message_lost=self._on_message_lost)
            )
        except events.UnsupportedEventTypeError:
            return self._node.create_subscription(*arguments)

    def _on_message(self, message: Any) -> None:
        self.received_count += 1
        self._callback(message)

    def _on_message_lost(self, event: Any) -> None:
        self.lost_count += event.total_count_change
