"""Comparison of visual and recorded odometry by speed and angular rate, which need no common frame."""

import contextlib
import math
from collections import deque
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from ...core.errors import InputError
from ...io.messages.synchronization import NS_PER_S, get_stamp_ns
from ...io.messages.transforms import parse_vector
from ...io.recordings.cameras import resolve_topic
from ...io.recordings.mounting import read_tf_tree
from ...io.recordings.pose_files import find_pose_file, read_pose_file
from ...io.recordings.recording import MAX_TIME_NS, Recording, read_first_message
from ...io.recordings.replay import Replay
from ...odometry.result import Odometry

ODOMETRY_MESSAGE_TYPE = "nav_msgs/Odometry"
TWIST_WINDOW_S = 0.45  # minimum interval over which a twist is measured
MAX_INTERPOLATION_GAP_S = 0.6  # between two recorded poses
READ_MARGIN_NS = 2 * NS_PER_S  # poses are also read this long before and after the images


class StampedPose(NamedTuple):
    stamp: float  # seconds
    position: np.ndarray
    rotation: Rotation


class Twist2D(NamedTuple):
    speed: float  # m/s
    turn_rate: float  # deg/s

    @classmethod
    def from_poses(cls, earlier: StampedPose, later: StampedPose) -> "Twist2D":
        interval_s = later.stamp - earlier.stamp
        angle_deg = math.degrees((earlier.rotation.inv() * later.rotation).magnitude())
        return cls(math.dist(earlier.position, later.position) / interval_s, angle_deg / interval_s)


def find_odometry_topic(recording: Recording, requested_topic: str | None) -> str | None:
    """Return `requested_topic`, or else the shortest odometry topic name that this package's node did not publish."""
    if requested_topic:
        return resolve_topic(recording, requested_topic, ODOMETRY_MESSAGE_TYPE)
    topics = [
        topic
        for topic, topic_info in recording.topics.items()
        if topic_info.message_type == ODOMETRY_MESSAGE_TYPE and (first := read_first_message(recording, topic))
        if first.header.frame_id != f"{first.child_frame_id}_start"
    ]
    return min(topics, key=len, default=None)


def find_reference_poses(recording: Recording, name: str | None) -> str | None:
    """Return the file or the topic `name`, or else the data set's file of true poses, or else the odometry topic."""
    path = Path(name) if name else find_pose_file(recording)
    return str(path) if path and path.is_file() else find_odometry_topic(recording, name)


class RecordedTrajectory:
    def __init__(self, replay: Replay, source: str | None) -> None:
        """`source` is a topic or a file. A topic's poses are moved to the left camera if TF connects the two."""
        recording, left_topic, rows, self._lever_arm = replay.recording, replay.cameras.image_topics[0], [], np.zeros(3)
        if source in recording.topics:
            start, stop = max(replay.start_ns - READ_MARGIN_NS, 0), min(replay.stop_ns + READ_MARGIN_NS, MAX_TIME_NS)
            for _, _, message in recording.read_messages([source], start, stop):
                position, rotation = message.pose.pose.position, message.pose.pose.orientation
                rows.append(
                    (get_stamp_ns(message) / NS_PER_S, *parse_vector(position), *parse_vector(rotation), rotation.w)
                )
            if rows and (image := read_first_message(recording, left_topic)):
                frames = image.header.frame_id, message.child_frame_id
                with contextlib.suppress(InputError):
                    self._lever_arm = read_tf_tree(recording, *frames).compute_pose(*frames)[:3, 3]
        elif source:
            rows = read_pose_file(Path(source), recording, left_topic).tolist()
        poses = np.array(rows, float).reshape(-1, 8)
        poses = poses[np.isfinite(poses).all(1) & poses[:, 4:].any(1)]
        self._stamps, unique_indices = np.unique(poses[:, 0], return_index=True)
        self._positions, self._quaternions = poses[unique_indices, 1:4], poses[unique_indices, 4:]

    def compute_twist(self, start: float, end: float) -> Twist2D | None:
        """Return the twist between two stamps in seconds, or None if either has no recorded pose."""
        earlier, later = self.interpolate_pose(start), self.interpolate_pose(end)
        return Twist2D.from_poses(earlier, later) if earlier and later else None

    def interpolate_pose(self, stamp: float) -> StampedPose | None:
        if len(self._stamps) < 2 or not self._stamps[0] <= stamp <= self._stamps[-1]:
            return None
        next_index = max(int(np.searchsorted(self._stamps, stamp)), 1)
        neighbours = slice(next_index - 1, next_index + 1)
        start, end = self._stamps[neighbours]
        if end - start > MAX_INTERPOLATION_GAP_S:
            return None
        weights = np.array([end - stamp, stamp - start]) / (end - start)
        rotation = Rotation.from_quat(self._quaternions[neighbours]).mean(weights)
        return StampedPose(stamp, weights @ self._positions[neighbours] + rotation.apply(self._lever_arm), rotation)


class TwistEstimator:
    """Estimates twists from the odometry of one rig over a sliding window."""

    def __init__(self, recorded: RecordedTrajectory) -> None:
        self._recorded, self._poses = recorded, deque[StampedPose]()

    def update_twists(self, stamp: float, odometry: Odometry) -> tuple[Twist2D | None, Twist2D | None]:
        """Add a pose, and return the estimated and the recorded twist over the last `TWIST_WINDOW_S`.

        Both are None until the camera has been tracked for that long.
        """
        poses = self._poses
        if odometry.is_lost:
            poses.clear()
        poses.append(StampedPose(stamp, odometry.position, Rotation.from_matrix(odometry.rotation)))
        while len(poses) > 1 and stamp - poses[1].stamp >= TWIST_WINDOW_S:
            poses.popleft()
        if stamp - poses[0].stamp < TWIST_WINDOW_S:
            return None, None
        return Twist2D.from_poses(poses[0], poses[-1]), self._recorded.compute_twist(poses[0].stamp, stamp)
