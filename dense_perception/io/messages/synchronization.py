"""Pairs left and right images by timestamp, and detects time jumps."""

import statistics
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...odometry.motion_prior import MotionPrior

SYNC_QUEUE_SIZE = 8
NS_PER_S = 10**9


def convert_time_to_ns(time: Any) -> int:
    return int(time.sec) * NS_PER_S + int(time.nanosec)


def get_stamp_ns(message: Any) -> int:
    return convert_time_to_ns(message.header.stamp)


class OpticalFrame(NamedTuple):
    name: str
    parent: str = ""  # the image's frame, if it has x forward and the robot's TF lacks `name`


class StereoMessagePair(NamedTuple):
    left: Any
    right: Any | None
    epoch: int  # incremented at a time jump; flow is not computed across epochs
    is_stalled: bool = False  # the stamps do not advance, so they cannot show that the images are simultaneous
    pose: np.ndarray | None = None  # (4, 4): from the left optical frame to `odom_frame`
    pose_error: str = ""  # why TF has no `pose`
    optical_frame: OpticalFrame | None = None  # replaces the frame in the left image's header
    base_from_camera: np.ndarray | None = None  # (4, 4): from the left optical frame to `base_frame`
    labels: Any = None  # the newest label image that is not newer than `left`
    # Takes the stamp of the previous processed frame, and returns the prior and why any sensor is not used.
    compute_prior: Callable[[int | None], tuple[MotionPrior | None, list[str]]] = lambda _: (None, [])


class CameraQueue:
    """The unpaired images and frame interval statistics of one camera."""

    def __init__(self) -> None:
        self.pending: deque[Any] = deque(maxlen=SYNC_QUEUE_SIZE)
        self.intervals_ns: deque[int] = deque(maxlen=9)
        self.last_stamp_ns: int | None = None
        self.received_count = self.epoch = self.missing_count = 0
        self._last_message: Any = None
        # For each recent image: whether it has the stamp of its predecessor but different data.
        self._is_stamp_repeated: deque[bool] = deque(maxlen=self.intervals_ns.maxlen)

    @property
    def is_stalled(self) -> bool:
        """Whether the latest image repeated the previous stamp, or more than one recent image did."""
        return any(self._is_stamp_repeated) and (self._is_stamp_repeated[-1] or sum(self._is_stamp_repeated) > 1)

    def add_message(self, message: Any) -> None:
        stamp_ns, self.received_count = get_stamp_ns(message), self.received_count + 1
        if self.last_stamp_ns is not None:
            interval_ns = stamp_ns - self.last_stamp_ns
            max_interval_ns = (
                max(5 * statistics.median_low(self.intervals_ns), NS_PER_S // 2) if self.intervals_ns else 2 * NS_PER_S
            )
            if not 0 <= interval_ns <= max_interval_ns:
                self.epoch += 1
                self.pending.clear()
            elif len(self.intervals_ns) > 2:
                self.missing_count += max(round(interval_ns / statistics.median_low(self.intervals_ns)) - 1, 0)
            if interval_ns > 0:
                self.intervals_ns.append(interval_ns)
            # An exact duplicate of a message does not indicate stalled stamps.
            if interval_ns or bytes(message.data) != bytes(self._last_message.data):
                self._is_stamp_repeated.append(interval_ns == 0)
        self.last_stamp_ns, self._last_message = stamp_ns, message
        self.pending.append(message)


class StereoSynchronizer:
    def __init__(self, tolerance_s: float) -> None:
        self.tolerance_s, self.left, self.right = tolerance_s, CameraQueue(), CameraQueue()
        self.pair_count = 0

    @property
    def unpaired_count(self) -> int:
        """The number of left images discarded without a match."""
        return self.left.received_count - self.pair_count - len(self.left.pending)

    def compute_skew_ns(self) -> int:
        """Return the smallest stamp difference between a pending left image and a pending right image."""
        return min(
            abs(get_stamp_ns(left) - get_stamp_ns(right)) for left in self.left.pending for right in self.right.pending
        )

    def add_message(self, message: Any, is_left: bool, alone: bool = False) -> StereoMessagePair | None:
        """Return the pair that `message` completes, if any. With `alone`, a left image is emitted without a match."""
        queue, opposite = (self.left, self.right) if is_left else (self.right, self.left)
        queue.add_message(message)
        if is_left and alone:
            queue.pending.clear()
            self.pair_count += 1
            return StereoMessagePair(message, None, queue.epoch)
        stamp_ns = get_stamp_ns(message)
        match = min(opposite.pending, key=lambda candidate: abs(get_stamp_ns(candidate) - stamp_ns), default=None)
        # Less than half a frame interval, so that a missing image is never replaced by an adjacent frame.
        max_skew_ns = min(
            [
                self.tolerance_s * NS_PER_S,
                *(0.4 * interval for interval in (*queue.intervals_ns, *opposite.intervals_ns)),
            ]
        )
        if match is None or abs(get_stamp_ns(match) - stamp_ns) > max_skew_ns:
            return None
        queue.pending.clear()
        self.pair_count += 1
        while opposite.pending.popleft() is not match:
            pass
        left, right = (message, match) if is_left else (match, message)
        return StereoMessagePair(left, right, self.left.epoch, is_stalled=queue.is_stalled or opposite.is_stalled)
