"""The active node's worker thread, which processes the newest pair and publishes the results."""

import dataclasses
import threading
import time
from collections.abc import Collection, Mapping
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.node import Node

from ..core.errors import InputError, PerceptionError
from ..core.images import Size
from ..io.messages.processor import MessageProcessor
from ..io.messages.result import SceneResult
from ..io.messages.synchronization import NS_PER_S, StereoMessagePair, get_stamp_ns
from ..io.messages.topics import TOPICS, build_tf_message, build_topic_message, get_topic_outputs, needs_right_image
from ..io.messages.transforms import TF_TOPIC
from ..perception import Perception
from ..pipeline.free_space import FREE_SPACE_OUTPUTS
from ..rig import Rig
from ..settings import NodeSettings
from .inputs import CameraInputs
from .interfaces import make_message
from .mailbox import Mailbox
from .multi_rig import SharedMap
from .robot_subscriptions import RobotSubscriptions
from .status import FrameTiming, StatusReporter

STOP_TIMEOUT_S = 0.5  # `ros2 launch` gives the whole process 5 s


class Worker:
    def __init__(
        self,
        node: Node,
        perception: Perception,
        settings: NodeSettings,
        publishers: Mapping[str, Any],
        status: StatusReporter,
        shared_map: SharedMap | None = None,
    ) -> None:
        """`publishers` maps each topic name to its publisher."""
        self._node, self._status, self._tf_publisher = node, status, publishers.get(TF_TOPIC)
        self.publishers = {name: publisher for name, publisher in publishers.items() if name != TF_TOPIC}
        self._stereo = "disparity" in publishers
        rig = Rig(None, perception, shared_map.local_map if shared_map else None, **settings.get_rig_arguments())
        self._processor = MessageProcessor(rig, self._stereo, offered=list(self.publishers))
        self._shared_map, self._map_topics = (
            shared_map,
            [name for name in self.publishers if TOPICS[name].output == "map"],
        )
        if shared_map:
            shared_map.publishers += tuple(self.publishers[name] for name in self._map_topics)
        self._settings_lock, self._requested_superpixel_count = threading.Lock(), settings.superpixel_count
        self._settings, self.reset_requested = settings, threading.Event()
        self._mailbox = Mailbox[tuple[StereoMessagePair, float]]()
        self.inputs = CameraInputs(node, settings, self._stereo, self._needs_pairs, self.submit)
        self.robot = RobotSubscriptions(node, settings, self._stereo, "regions" in publishers)
        self._timer = node.create_timer(0.25, self._match_publisher_qos, clock=Clock(clock_type=ClockType.STEADY_TIME))
        self._publish_lock, self._stopped = threading.Lock(), False
        self._unusable_count = self._failed_count = self._throttled_count = 0
        self._thread = threading.Thread(target=self._run_loop, name="perception", daemon=True)
        self._thread.start()

    def apply_settings(self, settings: NodeSettings) -> None:
        """Apply `settings` from the next frame. A new `superpixel_count` takes effect once it is compiled."""
        rig, self._requested_superpixel_count = self._processor.rig, settings.superpixel_count
        with self._settings_lock:
            self._settings = settings
            rig.configure(**settings.get_rig_arguments() | {"superpixel_count": rig.settings.superpixel_count})
        self.inputs.synchronizer.tolerance_s = settings.sync_tolerance

    def stop(self) -> None:
        """Stop publishing. The thread may outlive this call, for example during an engine build."""
        self._node.destroy_timer(self._timer)
        self.inputs.close()
        self.robot.close()
        if self._shared_map:
            self._shared_map.publishers = tuple(set(self._shared_map.publishers) - set(self.publishers.values()))
        self._mailbox.close()
        with self._publish_lock:
            self._stopped = True
        self._thread.join(STOP_TIMEOUT_S)

    @property
    def compiling_size(self) -> Size | None:
        return self._processor.compiling_size

    def get_drop_counts(self) -> dict[str, int]:
        """Return the cumulative number of frames without a result, by cause."""
        synchronizer = self.inputs.synchronizer
        return {
            "too fast": self._mailbox.overwritten_count,
            "over max_rate": self._throttled_count,
            "unusable": self._unusable_count,
            "inference failed": self._failed_count,
            "no partner": synchronizer.unpaired_count,
            "lost in transport": sum(subscription.lost_count for subscription in self.inputs.subscriptions),
            "gaps in the stamps": synchronizer.left.missing_count,
        }

    def submit(self, pair: StereoMessagePair) -> None:
        self._status.record_input()
        arrival_time = time.monotonic()
        if self._processor.rig.due(arrival_time):
            self._mailbox.put((pair, arrival_time))
        else:
            self._throttled_count += 1

    def _match_publisher_qos(self) -> None:
        for subscription in (*self.inputs.subscriptions, *self.robot.sensors):
            subscription.match_publisher_qos()

    def _get_subscribed_topics(self) -> list[str]:
        topics = [topic for topic, publisher in self.publishers.items() if publisher.get_subscription_count()]
        # A rig writes into a shared map even if only another rig's topic has a subscriber.
        if self._shared_map and self._shared_map.has_subscribers() and set(topics).isdisjoint(self._map_topics):
            topics += self._map_topics[:1]
        if self._settings.publish_odom_tf and self._stereo and "odometry" not in topics:
            topics.append("odometry")
        return topics

    def _needs_pairs(self) -> bool:
        return needs_right_image(self._get_subscribed_topics(), self._stereo)

    def _run_loop(self) -> None:
        while item := self._mailbox.take():
            try:
                self._process_pair(*item)
            except InputError as error:
                self._unusable_count += 1
                self._status.record_error(f"frame dropped: {error}")
            except Exception as error:  # a failing frame must not terminate the node
                if not self._stopped:
                    self._failed_count += 1
                    self._status.record_error(
                        f"inference failed: {error if isinstance(error, PerceptionError) else repr(error)}"
                    )

    def _process_pair(self, pair: StereoMessagePair, arrival_time: float) -> None:
        start_time, topics = time.monotonic(), self._get_subscribed_topics()
        self._update_superpixel_count()
        settings, frame = self._settings, pair.left.header.frame_id
        warnings = self._update_extrinsics(frame) if settings.base_frame and self._stereo else []
        if needs_right_image(topics, self._stereo):
            # A filter may derive its transform from our odometry, so only the map and the scan wait for one.
            self.robot.inputs.wait_for_inputs(pair, needs_pose=bool(get_topic_outputs(topics) & FREE_SPACE_OUTPUTS))
        if self.reset_requested.is_set():
            self.reset_requested.clear()
            self._processor.reset_odometry()
            self._status.record_notices(["the odometry is reset on request"])
        result = self._processor.process_pair(self.robot.inputs.attach_inputs(pair), tuple(self.inputs.cameras), topics)
        with self._publish_lock:  # after `stop`, the node and its logger may be destroyed at any time
            if not self._stopped:
                self._publish_result(self._attach_colours(result) if "points2" in topics else result, topics)
                self._record_result(result, warnings)
                if topics:
                    now = time.monotonic()
                    latency_s = (self._node.get_clock().now().nanoseconds - get_stamp_ns(result)) / NS_PER_S
                    self._status.record_timing(FrameTiming(now - start_time, now - arrival_time, latency_s))

    def _record_result(self, result: SceneResult, warnings: list[str]) -> None:
        if result.failure_reason:
            self._status.record_error(
                f"no disparity: {result.failure_reason}", is_calibration_error=bool(result.calibration_fault)
            )
        if drift := result.scene.drift:
            self._status.drift = drift
        self._status.scan = result.scene.scan
        self._status.record_odometry(result.scene.odometry)
        self._status.record_notices(result.notices)
        if warnings := warnings + result.scene.warnings:
            self._status.record_warning("; ".join(warnings))

    def _update_superpixel_count(self) -> None:
        """Switch to the requested superpixel count once it is compiled, so that compilation blocks no output."""
        rig, count, size = self._processor.rig, self._requested_superpixel_count, self._processor.compiled_size
        if count == rig.settings.superpixel_count:
            return
        outputs_to_compile = ["superpixels"] if "superpixels" in self.publishers else []
        try:
            if size and not rig.perception.prepare(*size, outputs_to_compile, count, wait=False):
                return
        except PerceptionError as error:
            self._status.record_error(f"superpixel_count stays at {rig.settings.superpixel_count}: {error}")
            return
        with self._settings_lock:
            rig.configure(superpixel_count=count)

    def _update_extrinsics(self, image_frame: str) -> list[str]:
        """Read the camera-to-ground extrinsics from TF. On failure, return a warning; the estimated ones apply."""
        rig = self._processor.rig
        try:
            with self._settings_lock, self.robot.inputs.updated:
                extrinsics = self.robot.inputs.tree.compute_ground_extrinsics(self._settings, image_frame)
                if extrinsics != rig.settings.model_dump(include=set(extrinsics)):
                    rig.configure(**extrinsics)
        except InputError as error:
            return [str(error)]
        return []

    def _attach_colours(self, result: SceneResult) -> SceneResult:
        try:
            return self.inputs.colours.attach_colour(result)
        except InputError as error:
            self._status.record_error(f"the cloud uses the left image's colours: {error}")
            return result

    def _publish_result(self, result: SceneResult, topics: Collection[str]) -> None:
        result = dataclasses.replace(result, publishes_tf=self._tf_publisher is not None and self._settings.publish_tf)
        if self._tf_publisher is not None and (
            transform := build_tf_message(make_message, result, not result.publishes_tf)
        ):
            self._tf_publisher.publish(transform)
        for topic in topics:
            if message := build_topic_message(topic, result, make_message):
                if topic == "points2" and not self._settings.use_color:
                    message.fields = [field for field in message.fields if field.name != "rgb"]
                self.publishers[topic].publish(message)
