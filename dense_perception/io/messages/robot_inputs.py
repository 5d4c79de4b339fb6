"""The inputs besides the cameras, for the node and for recordings: TF, wheel odometry, the IMU and labels."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...geometry.pose import IDENTITY_POSE, Pose, PoseWithCovariance
from ...odometry.motion_prior import UNKNOWN_VARIANCE, MotionPrior
from ...settings import Settings
from .base_odometry import compute_adjoint
from .motion_sensors import (
    estimate_up_direction,
    fuse_rotation,
    integrate_gyroscope,
    integrate_wheel_odometry,
    parse_imu,
    parse_wheel_odometry,
)
from .samples import MAX_GAP_NS, SampleBuffer
from .synchronization import NS_PER_S, StereoMessagePair, get_stamp_ns
from .transforms import TF_STATIC_TOPIC, TF_TOPIC, TransformTree

WHEEL_TOPIC, IMU_TOPIC, LABEL_TOPIC = "wheel_odometry", "imu", "labels"
SENSOR_TYPES = {WHEEL_TOPIC: "nav_msgs/Odometry", IMU_TOPIC: "sensor_msgs/Imu", LABEL_TOPIC: "sensor_msgs/Image"}
INPUT_TIMEOUT_S = 0.2  # by which a transform or a sensor's message may arrive later than its image


class RobotInputs:
    """One thread may add messages while another reads."""

    def __init__(self, settings: Settings) -> None:
        self._base_frame, self._pose_frame = (
            settings.base_frame,
            "" if settings.publish_odom_tf else settings.odom_frame,
        )
        self.tree, self.updated = TransformTree(), threading.Condition()  # hold `updated` to use `tree`
        self.buffers = {WHEEL_TOPIC: SampleBuffer(), IMU_TOPIC: SampleBuffer(), LABEL_TOPIC: SampleBuffer(NS_PER_S)}
        self._sensor_frames: dict[str, str] = {}

    def add_message(self, topic: str, message: Any) -> None:
        """`topic` is a TF topic, or one of `SENSOR_TYPES`."""
        with self.updated:
            if topic in (TF_TOPIC, TF_STATIC_TOPIC):
                self.tree.add_message(message, is_static=topic == TF_STATIC_TOPIC)
            elif topic == LABEL_TOPIC:
                self.buffers[topic].add_sample(get_stamp_ns(message), message)
            elif topic == WHEEL_TOPIC:
                self._sensor_frames[topic] = message.child_frame_id or self._base_frame
                self.buffers[topic].add_sample(get_stamp_ns(message), parse_wheel_odometry(message))
            else:
                self._sensor_frames[topic] = message.header.frame_id
                self.buffers[topic].add_sample(get_stamp_ns(message), parse_imu(message))
            self.updated.notify_all()

    def wait_for_inputs(self, pair: StereoMessagePair, needs_pose: bool) -> None:
        """Wait up to `INPUT_TIMEOUT_S` for the inputs at the stamp of `pair`, but not for a sensor that is silent."""

        def is_complete() -> bool:
            lags_ns = [self.buffers[topic].get_lag_ns(get_stamp_ns(pair.left)) for topic in (WHEEL_TOPIC, IMU_TOPIC)]
            is_pending = any(0 < lag_ns <= MAX_GAP_NS for lag_ns in lags_ns)
            return not (is_pending or (needs_pose and self.attach_inputs(pair).pose_error))

        with self.updated:
            self.updated.wait_for(is_complete, INPUT_TIMEOUT_S)

    def attach_inputs(self, pair: StereoMessagePair) -> StereoMessagePair:
        """Return `pair` with what the inputs say about its stamp."""
        with self.updated:
            frame = self.tree.resolve_optical_frame(pair.left.header.frame_id, self._base_frame)
            pair = pair._replace(
                optical_frame=frame,
                compute_prior=functools.partial(self._compute_prior, frame.name, get_stamp_ns(pair.left)),
            )
            if labels := self.buffers[LABEL_TOPIC].get_latest(get_stamp_ns(pair.left)):
                pair = pair._replace(labels=labels.value)
            if self._base_frame:
                with contextlib.suppress(InputError):  # reported when the camera-to-ground extrinsics are read
                    pair = pair._replace(base_from_camera=self.tree.compute_pose(frame.name, self._base_frame))
            return self.tree.attach_pose(pair, self._pose_frame) if self._pose_frame else pair

    def _compute_prior(self, frame: str, stop_ns: int, start_ns: int | None) -> tuple[MotionPrior | None, list[str]]:
        """Return the motion of the optical `frame` since `start_ns`, and why any sensor is not used."""
        motion, up, notices = None, None, list[str]()

        @contextlib.contextmanager
        def report_errors(topic: str) -> Iterator[None]:
            try:
                yield
            except InputError as error:
                notices.append(f"{topic} is not used: {error}")

        start_ns = stop_ns if start_ns is None else start_ns
        with self.updated:
            if start_ns < stop_ns and WHEEL_TOPIC in self._sensor_frames:
                with report_errors(WHEEL_TOPIC):
                    mount = Pose.from_matrix(self.tree.compute_pose(self._sensor_frames[WHEEL_TOPIC], frame))
                    motion = _transform_motion(
                        integrate_wheel_odometry(self.buffers[WHEEL_TOPIC], start_ns, stop_ns), mount
                    )
            if IMU_TOPIC in self._sensor_frames:
                with report_errors(IMU_TOPIC):
                    buffer = self.buffers[IMU_TOPIC]
                    rotation = self.tree.compute_pose(self._sensor_frames[IMU_TOPIC], frame)[:3, :3]
                    if start_ns < stop_ns and (gyroscope := integrate_gyroscope(buffer, start_ns, stop_ns)):
                        gyroscope = _transform_motion(gyroscope, Pose(rotation, np.zeros(3)))
                        motion = fuse_rotation(motion, gyroscope) if motion else gyroscope
                    if (sensor_up := estimate_up_direction(buffer, stop_ns)) is not None:
                        up = rotation @ sensor_up
        if motion is None and up is None:
            return None, notices
        pose, covariance = motion or (IDENTITY_POSE, UNKNOWN_VARIANCE * np.eye(6))
        return MotionPrior(pose.matrix, covariance, up), notices


def _transform_motion(motion: PoseWithCovariance, camera_from_sensor: Pose) -> PoseWithCovariance:
    adjoint = compute_adjoint(camera_from_sensor)
    pose = camera_from_sensor.compose(motion.pose).compose(camera_from_sensor.inverse)
    return PoseWithCovariance(pose, adjoint @ motion.covariance @ adjoint.T)
