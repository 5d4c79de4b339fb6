"""The node and its managed lifecycle. Configuring loads the network, and activating subscribes to inputs."""

import functools
from collections.abc import Callable, Collection
from typing import Any

from lifecycle_msgs.srv import ChangeState
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn

from ..core.errors import InputError, PerceptionError
from ..core.memory import release_memory
from ..io.messages.topics import TOPICS, get_topic_estimates, list_output_topics
from ..io.messages.transforms import TF_MESSAGE_TYPE, TF_TOPIC
from ..perception import Perception
from ..settings import ModelSettings, NodeSettings
from .interfaces import get_message_class, has_package
from .multi_rig import get_shared_map, get_shared_perception
from .parameters import declare_settings, read_inherited_parameters
from .robot_subscriptions import QUEUE_DEPTH
from .status import StatusReporter
from .subscription import QOS_OVERRIDING_OPTIONS
from .worker import Worker

INPUT_PARAMETERS = ("rectify", "compressed", "calibration", "focal", "baseline", "layout")
TF_PARAMETERS = ("base_frame", "odom_frame", "publish_tf", "publish_odom_tf")
STATIC_PARAMETERS = (*ModelSettings.model_fields, *INPUT_PARAMETERS, *TF_PARAMETERS, "autostart", "rigs")


class PerceptionNode(LifecycleNode):
    def __init__(
        self, name: str, offered_outputs: Collection[str], worker_class: type[Worker] = Worker, namespace: str = ""
    ) -> None:
        """`offered_outputs` names outputs of the network. Without disparity, the node subscribes to one camera.

        `namespace` overrides the namespace that the process was started in, for one of several rigs.
        """
        remapping = ["-r", f"__ns:={namespace}"] if namespace else []
        inherited_parameters = read_inherited_parameters(name, remapping) if "disparity" in offered_outputs else []
        super().__init__(name, cli_args=["--ros-args", *remapping], parameter_overrides=inherited_parameters)
        self._offered_outputs, self._worker_class = set(offered_outputs), worker_class
        self._can_share_map = bool(namespace) and "disparity" in offered_outputs
        self._perception: Perception | None = None
        self._worker: Worker | None = None
        self._output_publishers: dict[str, Any] = {}
        self._status = StatusReporter(self)
        self._settings = declare_settings(self, self._apply_settings)
        # Steady time, so that the node still reports when a simulation's clock is paused.
        self.create_timer(1, self._report_status, clock=Clock(clock_type=ClockType.STEADY_TIME))
        service = next(service for service in self.services if service.srv_type is ChangeState)
        service.callback = functools.partial(self._change_state, service.callback)
        if "disparity" in offered_outputs and has_package("std_srvs"):
            from std_srvs.srv import Trigger

            self.create_service(Trigger, "reset_odometry", self._reset_odometry)
        if self._settings.autostart:
            for trigger in (self.trigger_configure, self.trigger_activate):
                if trigger() != TransitionCallbackReturn.SUCCESS:
                    raise PerceptionError(self._status.failure)

    def on_configure(self, state: Any) -> TransitionCallbackReturn:
        return self._run_transition(self._load_network)

    def on_activate(self, state: Any) -> TransitionCallbackReturn:
        return self._run_transition(self._start_worker)

    def on_deactivate(self, state: Any) -> TransitionCallbackReturn:
        return self._run_transition(self._stop_worker)

    def on_cleanup(self, state: Any) -> TransitionCallbackReturn:
        return self._run_transition(self._unload_network)

    on_shutdown = on_error = on_cleanup

    def destroy_node(self) -> None:
        self._stop_worker()
        super().destroy_node()

    def _run_transition(self, action: Callable[[], None]) -> TransitionCallbackReturn:
        """Run `action`, and record the message of any exception, which rclpy would discard."""
        try:
            action()
        except Exception as error:
            self._status.record_transition_failure(str(error))
            return TransitionCallbackReturn.FAILURE
        self._status.failure = None
        return TransitionCallbackReturn.SUCCESS

    def _change_state(self, change_state: Callable[[Any, Any], Any], request: Any, response: Any) -> Any:
        """Reject a transition that is invalid in the current state, for which rclpy would terminate the process."""
        try:
            return change_state(request, response)
        except RuntimeError as error:
            self.get_logger().warning(f"the transition is refused: {error}")
            return ChangeState.Response(success=False)

    def _reset_odometry(self, request: Any, response: Any) -> Any:
        if self._worker:
            self._worker.reset_requested.set()
        response.success = self._worker is not None
        response.message = "the odometry restarts at the next frame" if self._worker else "the node is not active"
        return response

    def _load_network(self) -> None:
        settings, has_tf = self._settings, has_package("tf2_msgs")
        if settings.base_frame and not has_tf:
            raise InputError("base_frame needs the package tf2_msgs: install it, or set camera_height and camera_pitch")
        if settings.odom_frame and not has_tf:
            raise InputError("odom_frame needs the package tf2_msgs: install it, or leave odom_frame empty")
        perception = get_shared_perception(settings)
        self.get_logger().info(f"running the {perception.preset} preset on the {perception.backend} backend")
        is_stereo = "disparity" in self._offered_outputs
        if is_stereo and (settings.publish_tf or settings.publish_odom_tf):
            if has_tf:
                self._output_publishers[TF_TOPIC] = self.create_publisher(
                    get_message_class(TF_MESSAGE_TYPE), TF_TOPIC, QUEUE_DEPTH
                )
            else:
                self.get_logger().info("the scan's TF frame is not published, because the package tf2_msgs is missing")
        for topic in list_output_topics(is_stereo):
            required_estimates = get_topic_estimates([topic], is_stereo)
            if required_estimates <= self._offered_outputs and (required_estimates or settings.rectify):
                self._output_publishers[topic] = self.create_publisher(
                    get_message_class(TOPICS[topic].message_type),
                    topic,
                    2,
                    qos_overriding_options=QOS_OVERRIDING_OPTIONS,
                )
        self._perception = perception

    def _start_worker(self) -> None:
        assert self._perception
        self._status.reset()
        shared_map = get_shared_map(self._settings) if self._can_share_map and self._settings.odom_frame else None
        self._worker = self._worker_class(
            self, self._perception, self._settings, dict(self._output_publishers), self._status, shared_map
        )

    def _stop_worker(self) -> None:
        if self._worker:
            self._worker.stop()
        self._worker = None

    def _unload_network(self) -> None:
        self._stop_worker()
        while self._output_publishers:
            self.destroy_publisher(self._output_publishers.popitem()[1])
        self._perception = None
        release_memory()

    def _apply_settings(self, settings: NodeSettings) -> None:
        changed_names = [name for name in STATIC_PARAMETERS if getattr(settings, name) != getattr(self._settings, name)]
        if changed_names and self._perception:
            raise InputError(f"{changed_names[0]} can change only while the node is unconfigured")
        self._settings = settings
        if self._worker:
            self._worker.apply_settings(settings)

    def _report_status(self) -> None:
        if self._worker and self._perception:
            self._status.report_active(
                self._perception,
                self._worker.inputs,
                self._worker.get_drop_counts(),
                self._worker.compiling_size,
                self._worker.robot.sensors,
            )
        else:
            self._status.report_idle("inactive" if self._perception else "unconfigured")
