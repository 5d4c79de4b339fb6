"""The node's status reporting, to the log and to /diagnostics."""

import math
import statistics
import threading
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from ..camera.drift import Drift
from ..core.images import Size
from ..io.messages.synchronization import NS_PER_S
from ..mapping.laser_scan import Scan
from ..odometry.result import Odometry, OdometrySource
from ..perception import Perception
from .inputs import CameraInputs
from .subscription import MatchedSubscription

LOG_THROTTLE_S = 10  # minimum interval between identical log messages
INPUT_TIMEOUT_S = 2.5
ODOMETRY_STATES = {OdometrySource.CAMERA: "tracking", OdometrySource.PRIOR: "wheels", OdometrySource.NONE: "lost"}
DROP_ADVICE = {
    "lost in transport": "images are lost in transport: give the camera's driver the large-image DDS profile too",
    "no partner": "some left images have no right image: check the right camera, or raise sync_tolerance",
}


class FrameTiming(NamedTuple):
    """Durations for one frame, each ending when its last output is published."""

    processing_s: float
    in_node_s: float  # from its arrival
    latency_s: float  # from its stamp, by the node's clock


class StatusReporter:
    def __init__(self, node: Node) -> None:
        self._node, self._lock = node, threading.Lock()
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 1)
        self._log_times: dict[str, float] = {}
        self.failure: str | None = None  # why the last lifecycle transition failed
        self.reset()

    def reset(self) -> None:
        self._timings: list[FrameTiming] = []
        self._error: str | None = None
        self._warning: str | None = None
        self._notices: dict[str, None] = {}  # since the last report, in order
        self._odometry_state, self._start_count, self._lost_count = "", 0, 0
        self.drift: Drift | None = None  # the latest estimate
        self.scan: Scan | None = None  # of the latest frame
        self._drop_counts: Mapping[str, int] = {}
        self._last_report_time = self._last_input_time = time.monotonic()
        self._input_count, self._miscalibrated = 0, False

    def record_input(self) -> None:
        """Record the arrival of a synchronised pair."""
        self._last_input_time, self._input_count = time.monotonic(), self._input_count + 1

    def record_timing(self, timing: FrameTiming) -> None:
        with self._lock:
            self._timings.append(timing)

    def record_transition_failure(self, text: str) -> None:
        self.failure = text
        self._node.get_logger().error(text)

    def record_error(self, text: str, is_calibration_error: bool = False) -> None:
        with self._lock:
            self._error, self._miscalibrated = text, is_calibration_error
            if self._is_log_due(text):
                self._node.get_logger().error(text)

    def record_notices(self, texts: Sequence[str]) -> None:
        """Record warnings whose text is constant, so that each is throttled separately."""
        with self._lock:
            self._notices |= dict.fromkeys(texts)
            for text in filter(self._is_log_due, texts):
                self._node.get_logger().warning(text)

    def record_odometry(self, odometry: Odometry | None) -> None:
        if odometry and odometry.has_restarted:
            self._odometry_state, self._start_count = "reset" if self._start_count else "started", self._start_count + 1
        else:
            self._odometry_state = ODOMETRY_STATES[odometry.source] if odometry else ""
            self._lost_count += bool(odometry and odometry.is_lost)

    def record_warning(self, text: str) -> None:
        """Record a problem that the user should fix, but that leaves the results valid."""
        self._warning = text
        self._node.get_logger().warning(text, throttle_duration_sec=LOG_THROTTLE_S)

    def report_idle(self, state: str) -> None:
        level = DiagnosticStatus.ERROR if self.failure else DiagnosticStatus.WARN
        self._publish(level, self.failure or f"{state}: waiting for a lifecycle transition", {"state": state})

    def report_active(
        self,
        perception: Perception,
        inputs: CameraInputs,
        drop_counts: Mapping[str, int],
        compiling_size: Size | None,
        sensors: Sequence[MatchedSubscription] = (),
    ) -> None:
        """Publish diagnostics; called once per second. `drop_counts` holds the totals since activation, by cause."""
        now = time.monotonic()
        with self._lock:
            timings, error, self._timings, self._error = self._timings, self._error, [], None
            warnings, self._notices = filter(None, [*self._notices, self._warning]), {}
        active_causes = [cause for cause, count in drop_counts.items() if count > self._drop_counts.get(cause, 0)]
        level, text = DiagnosticStatus.WARN, "; ".join(warnings) or None
        if compiling_size:
            self._last_input_time = now  # no input timeout: the publisher may be waiting for results
            height, width = compiling_size
            text = f"compiling for {width}x{height} images on the {perception.backend} backend; the result is cached"
            self._node.get_logger().info(text, throttle_duration_sec=LOG_THROTTLE_S)
        text = text or self._diagnose_inputs(perception, inputs, active_causes)
        self._warning = None
        if error:
            level, text = DiagnosticStatus.ERROR, error
        elif not text:
            level, text = DiagnosticStatus.OK, "running"
        if error and "no CameraInfo" in error:
            text += f"; {inputs.format_received_counts()}"
            self._node.get_logger().warning(
                f"waiting for CameraInfo; {inputs.format_received_counts()}", throttle_duration_sec=LOG_THROTTLE_S
            )
        medians = [f"{1000 * statistics.median(column):.1f}" for column in zip(*timings, strict=True)] or [""] * 3
        scan = self.scan
        values = {
            "state": "active",
            "backend": perception.backend,
            "backend fallback": perception.fallback_reason or "",
            "preset": perception.preset,
            "calibration": "unusable" if error and self._miscalibrated else "",
            **_format_drift_values(self.drift),
            "odometry": self._odometry_state,
            "odometry: lost frames": self._lost_count,
            "odometry: resets": max(self._start_count - 1, 0),
            "scan: unknown fraction": f"{scan.unknown_fraction:.2f}" if scan else "",
            "scan: unknown reason": scan.unknown_reason.message if scan else "",
            "input rate (Hz)": f"{self._input_count / (now - self._last_report_time):.1f}",
            "output rate (Hz)": f"{len(timings) / (now - self._last_report_time):.1f}",
            **dict(zip(("processing time (ms)", "time in node (ms)", "latency (ms)"), medians, strict=True)),
            **{f"dropped: {cause}": count for cause, count in drop_counts.items()},
            **{
                f"received: {subscription.name}": subscription.received_count
                for subscription in (*inputs.subscriptions, *sensors)
            },
        }
        self._last_report_time, self._drop_counts, self._input_count = now, drop_counts, 0
        self._publish(level, text, values)

    def _is_log_due(self, text: str) -> bool:
        now = time.monotonic()
        self._log_times = {key: start for key, start in self._log_times.items() if now - start < LOG_THROTTLE_S}
        is_due = text not in self._log_times
        self._log_times.setdefault(text, now)
        return is_due

    def _diagnose_inputs(self, perception: Perception, inputs: CameraInputs, active_causes: list[str]) -> str | None:
        if time.monotonic() - self._last_input_time > INPUT_TIMEOUT_S:
            text, synchronizer = f"waiting for images; {inputs.format_received_counts()}", inputs.synchronizer
            if synchronizer.left.pending and synchronizer.right.pending:
                skew_s = synchronizer.compute_skew_ns() / NS_PER_S
                text += f"; their stamps are {skew_s:.3f} s apart, and must be within sync_tolerance"
            self._node.get_logger().warning(text, throttle_duration_sec=LOG_THROTTLE_S)
            return text
        if "too fast" in active_causes:
            remedy = "set preset:=fast" if perception.preset != "fast" else "lower the camera's rate or size"
            return f"dropping frames: {remedy}, or subscribe to fewer outputs"
        return next((DROP_ADVICE[cause] for cause in active_causes if cause in DROP_ADVICE), None)

    def _publish(self, level: bytes, text: str, values: Mapping[str, object]) -> None:
        status = DiagnosticStatus(level=level, name=self._node.get_fully_qualified_name(), message=text)
        status.values = [KeyValue(key=key, value=str(value)) for key, value in values.items()]
        message = DiagnosticArray(status=[status])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)


def _format_drift_values(drift: Drift | None) -> dict[str, str]:
    if drift is None:
        return {}
    formatted_angles = {
        name: "unknown" if math.isnan(angle) else f"{angle:.2f}" for name, angle in drift.degrees.items()
    }
    values = {f"drift: {name} (deg)": text for name, text in formatted_angles.items()}
    return values | {"drift: corrected": "yes" if drift.is_corrected else "no"}
