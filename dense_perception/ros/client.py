"""An image publisher and result subscriber for a node in another process, used by the demo, benchmark and tests."""

import contextlib
import json
import signal
import subprocess
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import rclpy
from rclpy.executors import SingleThreadedExecutor

from ..camera.rectified_pair import SIDES
from ..core.errors import PerceptionError
from ..io.messages.serialization import build_header, build_image_fields
from ..io.messages.synchronization import get_stamp_ns
from ..io.messages.topics import MAIN_TOPICS, TOPICS, get_topic_estimates
from .interfaces import get_message_class, make_message
from .main import perception_node
from .transport import restrict_discovery_to_localhost


def build_image_message(image: np.ndarray, stamp_ns: int) -> Any:
    return make_message("sensor_msgs/Image", **build_image_fields(build_header(make_message, stamp_ns), image))


class NodeClient:
    def __init__(self, node: Any, process: Any, topics: Iterable[str], qos: Any) -> None:
        """`node` is in the target node's namespace. `process` runs the target, or is None if started externally."""
        self.node, self.process, self._qos = node, process, qos
        self._executor = SingleThreadedExecutor(context=node.context)
        self._executor.add_node(node)
        self.image_publishers = self._create_image_publishers()
        latched_qos = rclpy.qos.QoSProfile(depth=1, durability=rclpy.qos.DurabilityPolicy.TRANSIENT_LOCAL)
        self.info_publishers = [
            node.create_publisher(get_message_class("sensor_msgs/CameraInfo"), f"{side}/camera_info", latched_qos)
            for side in SIDES
        ]
        self.results: dict[int, dict[str, Any]] = defaultdict(dict)  # by stamp, then by topic
        self.status: Any = None
        self.topics = list(topics)
        for topic in self.topics:
            node.create_subscription(
                get_message_class(TOPICS[topic].message_type), topic, self._build_result_callback(topic), qos
            )
        node.create_subscription(
            get_message_class("diagnostic_msgs/DiagnosticArray"), "diagnostics", self._on_status, 1
        )

    def _create_image_publishers(self) -> list[Any]:
        return [
            self.node.create_publisher(get_message_class("sensor_msgs/Image"), f"{side}/image_rect", self._qos)
            for side in SIDES
        ]

    def restart_cameras(self) -> None:
        for publisher in self.image_publishers:
            self.node.destroy_publisher(publisher)
        self.image_publishers = self._create_image_publishers()

    def is_matched(self) -> bool:
        """Return whether the node subscribes with the left publisher's reliability. Earlier images may be lost."""
        publisher = self.image_publishers[0]
        reliabilities = {
            endpoint.qos_profile.reliability
            for endpoint in self.node.get_subscriptions_info_by_topic(publisher.topic_name)
        }
        return reliabilities == {publisher.qos_profile.reliability} and publisher.get_subscription_count() > 0

    def _build_result_callback(self, topic: str) -> Callable[[Any], None]:
        def store_result(message: Any) -> None:
            stamped = message.markers[0] if hasattr(message, "markers") else message
            self.results[get_stamp_ns(stamped)][topic] = message

        return store_result

    def _on_status(self, message: Any) -> None:
        self.status = message.status[0]

    def get_diagnostic(self, key: str) -> str:
        return next((item.value for item in self.status.values if item.key == key), "") if self.status else ""

    def wait_until(self, condition: Callable[[], object], description: str, timeout_s: float = 60) -> None:
        deadline = time.monotonic() + timeout_s
        while not condition():
            if time.monotonic() > deadline:
                raise PerceptionError(
                    f"waited {timeout_s:g} s for {description}; node status: {self.status and self.status.message}"
                )
            self.spin(0.05)

    def spin(self, timeout_s: float) -> None:
        """Process one message, waiting at most `timeout_s` for it."""
        if self.process and self.process.poll() is not None:
            raise PerceptionError("the node exited; see its output above")
        self._executor.spin_once(timeout_sec=timeout_s)

    def send_calibration(self, projections: Iterable[np.ndarray], height: int, width: int) -> None:
        """Send both CameraInfos, and wait until the node has received them."""
        counter_keys = [f"received: {publisher.topic_name}" for publisher in self.info_publishers]
        previous_counts = [self.get_diagnostic(key) or "0" for key in counter_keys]
        for publisher, projection in zip(self.info_publishers, projections, strict=True):
            publisher.publish(make_message("sensor_msgs/CameraInfo", height=height, width=width, p=projection.ravel()))
        self.wait_until(
            lambda: all(
                int(self.get_diagnostic(key) or 0) > int(previous_count)
                for key, previous_count in zip(counter_keys, previous_counts, strict=True)
            ),
            "CameraInfo",
        )

    def send_pair(self, left: np.ndarray, right: np.ndarray, stamp_ns: int) -> None:
        for publisher, image in zip(self.image_publishers, (left, right), strict=True):
            publisher.publish(build_image_message(image, stamp_ns))

    def receive_results(self, stamp_ns: int, first: bool = False) -> dict[str, Any]:
        """Return one frame's messages by topic. A `first` frame has no flow, and may wait for an engine build."""
        expected_topics = {
            topic for topic in self.topics if not (first and "flow" in get_topic_estimates([topic], stereo=True))
        }

        def is_complete() -> bool:
            missing_topics = expected_topics - self.results[stamp_ns].keys()
            if first and "disparity" in missing_topics and self.get_diagnostic("calibration"):
                raise PerceptionError(self.status.message)
            return not missing_topics

        self.wait_until(
            is_complete,
            ", ".join(sorted(expected_topics)),
            1800 if first and self.get_diagnostic("backend") == "tensorrt" else 60,
        )
        return self.results.pop(stamp_ns)


@contextlib.contextmanager
def start_node(
    parameters: dict[str, object],
    topics: Iterable[str] = MAIN_TOPICS,
    qos: Any = 5,
    entry: Callable[[], None] = perception_node,
    remappings: Iterable[str] = (),
    parameter_file: Path | None = None,
) -> Iterator[NodeClient]:
    """Start a node with localhost-only discovery and a unique namespace, so that no robot acts on its outputs.

    `{namespace}` in a parameter's name or value is replaced with that namespace.
    """
    restrict_discovery_to_localhost()
    namespace = f"/dense_perception_{uuid.uuid4().hex[:8]}"
    command = [
        sys.executable,
        "-c",
        f"from {entry.__module__} import {entry.__name__} as start; start()",
        "--ros-args",
        "-r",
        f"__ns:={namespace}",
        "-r",
        "/diagnostics:=diagnostics",
        "-r",
        "/tf:=tf",
    ]
    if parameter_file:
        command += ["--params-file", str(parameter_file)]
    for rule in (*remappings, "image:=left/image_rect"):
        command += ["-r", rule]
    for name, value in parameters.items():
        command += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}".replace("{namespace}", namespace)]

    context = rclpy.Context()
    context.init()
    node = rclpy.create_node("client", namespace=namespace, context=context)
    process = subprocess.Popen(command)
    try:
        client = NodeClient(node, process, topics, qos)
        client.wait_until(lambda: client.status, "the node to start")
        if client.get_diagnostic(f"received: {client.image_publishers[0].topic_name}"):
            client.wait_until(client.is_matched, "the node's image subscription")
        yield client
    finally:
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(10)
        process.kill()
        node.destroy_node()
        context.try_shutdown()
