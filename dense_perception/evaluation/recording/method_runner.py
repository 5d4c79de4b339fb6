"""Runs one method's rig frame by frame, as the node does."""

import math
import time
from collections.abc import Sequence

import numpy as np

from ...io.messages.map import OCCUPANCY_TOPIC
from ...io.messages.processor import MessageProcessor
from ...io.messages.result import SceneResult
from ...io.recordings.cameras import CameraSetup
from ...io.recordings.replay import RecordedFrame
from ...perception import Perception
from ...rig import Rig
from ...settings import Settings
from .log import MethodRecord
from .odometry import RecordedTrajectory, TwistEstimator
from .trajectory_error import TrajectoryComparison

PLANNER_TOPICS = ("scan", "scan/free", "obstacle_points", "odometry", "objects")
WARMUP_FRAME_COUNT = 2  # frames that include engine compilation; the flow engine is compiled in the second


def get_evaluated_topics(cameras: CameraSetup) -> tuple[str, ...]:
    """Return the topics that a robot would typically subscribe to with these cameras."""
    if len(cameras.image_topics) == 1:
        return ("optical_flow",)
    return PLANNER_TOPICS if cameras.is_calibrated else ("disparity",)


class MethodRunner:
    def __init__(
        self,
        perception: Perception,
        settings: Settings,
        cameras: CameraSetup,
        trajectory: RecordedTrajectory,
        topics: Sequence[str],
    ) -> None:
        """`topics` are computed in addition to those of `get_evaluated_topics`."""
        self.rig = Rig(None, perception, **settings.get_rig_arguments())
        self._processor = MessageProcessor(
            self.rig, stereo=len(cameras.image_topics) == 2, calibrated=cameras.is_calibrated
        )
        self._topics = [*get_evaluated_topics(cameras), *topics]
        if "scan" in self._topics:
            self._topics.append(OCCUPANCY_TOPIC)  # for the report
        self._twist_estimator, self.trajectory_comparison = TwistEstimator(trajectory), TrajectoryComparison(trajectory)
        self._frame_count = 0

    def process_frame(self, frame: RecordedFrame) -> tuple[SceneResult, MethodRecord]:
        """Return the result and its measurements. Raises InputError for an unusable image."""
        start_time = time.perf_counter()
        result = self._processor.process_pair(frame.pair, frame.cameras, self._topics)
        milliseconds = 1000 * (time.perf_counter() - start_time)
        self._frame_count += 1
        scene = result.scene
        drift_warnings = scene.drift.warnings if scene.drift else []  # drift has separate metrics
        record = MethodRecord(
            milliseconds=milliseconds if self._frame_count > WARMUP_FRAME_COUNT and not result.failure_reason else None,
            fault=result.failure_reason,
            warning="; ".join(warning for warning in scene.warnings if warning not in drift_warnings) or None,
        )
        if scene.disparity is not None:
            record.density_percent = 100 * np.count_nonzero(np.isfinite(scene.disparity)) / scene.disparity.size
        if scene.scan:
            record.unknown_percent = 100 * scene.scan.unknown_fraction
            record.unknown_reason = scene.scan.unknown_reason.message or None
        if scene.drift:
            drift_by_axis = {axis: angle for axis, angle in scene.drift.degrees.items() if math.isfinite(angle)}
            record.pitch_drift, record.yaw_drift, record.roll_drift = map(drift_by_axis.get, ("pitch", "yaw", "roll"))
            record.is_corrected = bool(scene.drift.is_corrected)
        if scene.odometry:
            record.is_lost = scene.odometry.is_lost if scene.interval else None
            self.trajectory_comparison.add_pose(scene.stamp, scene.odometry)
            estimated, recorded = self._twist_estimator.update_twists(scene.stamp, scene.odometry)
            record.speed, record.turn_rate = estimated or (None, None)
            record.recorded_speed, record.recorded_turn_rate = recorded or (None, None)
        return result, record
