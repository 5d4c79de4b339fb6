"""Reference data in a bag: ground-truth depth, and the results of a node that ran during the recording."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core.errors import InputError
from ..io.messages.decoding import get_message_image_size
from ..io.messages.depth import decode_depth_message, is_depth_message
from ..io.messages.serialization import view_as_array
from ..io.messages.synchronization import NS_PER_S, get_stamp_ns
from ..io.recordings.cameras import CameraSetup, resolve_topic
from ..io.recordings.recording import COMPRESSED_IMAGE_TYPE, IMAGE_TYPE, RecordedMessage, Recording, read_first_message

COMPRESSED_DEPTH_SUFFIX = "/compressedDepth"
DEPTH_BOUND_TOPICS = ("depth/min", "depth/max")  # outputs of a stereo node, never ground truth
RESULT_MESSAGE_TYPES = {
    "disparity": "stereo_msgs/DisparityImage",
    "optical_flow": IMAGE_TYPE,
    "optical_flow/reference": "sensor_msgs/TimeReference",
    "superpixels": IMAGE_TYPE,
}


class MessageLookup:
    """Looks up a topic's messages by non-decreasing stamps, with only one message in memory."""

    def __init__(self, recording: Recording, topic: str, tolerance: float = 0) -> None:
        self.topic, self._tolerance = topic, tolerance * NS_PER_S
        self._entries: Iterator[RecordedMessage] = recording.read_messages([topic])
        self._next_entry = next(self._entries, None)

    def find_entry(self, stamp: int) -> RecordedMessage | None:
        while self._next_entry and get_stamp_ns(self._next_entry.message) < stamp - self._tolerance:
            self._next_entry = next(self._entries, None)
        entry = self._next_entry
        return entry if entry and get_stamp_ns(entry.message) <= stamp + self._tolerance else None


def find_result_topics(recording: Recording) -> dict[str, str]:
    """Return the topic of every output in `RESULT_MESSAGE_TYPES` that was recorded; of several, the first by name."""
    topics: dict[str, str] = {}
    for topic, topic_info in recording.topics.items():
        for name, message_type in RESULT_MESSAGE_TYPES.items():
            if f"/{topic}".endswith(f"/{name}") and topic_info.message_type == message_type:
                topics.setdefault(name, topic)
    return topics


def find_depth_topic(recording: Recording, cameras: CameraSetup, requested_topic: str | None) -> str | None:
    """Return `requested_topic`, or else the only depth topic in the left camera's frame not from a stereo node."""
    if requested_topic:
        topic = resolve_topic(recording, requested_topic, IMAGE_TYPE, COMPRESSED_IMAGE_TYPE)
        if (first := read_first_message(recording, topic)) is None or not is_depth_message(first):
            raise InputError(f"{topic} must be a depth image in 32FC1 metres or 16UC1 millimetres, or compressedDepth")
        if len(cameras.image_topics) < 2 or not cameras.is_calibrated:
            raise InputError("scoring against depth needs a stereo pair and its calibration")
        return topic
    left = read_first_message(recording, cameras.image_topics[0])
    if len(cameras.image_topics) < 2 or not cameras.is_calibrated or left is None:
        return None
    stereo_depth_topic = find_result_topics(recording).get("disparity", "").removesuffix("disparity") + "depth/image"
    size = (cameras.calibrations[0] and cameras.calibrations[0].size) or get_message_image_size(left)
    topics = [
        topic
        for topic, topic_info in recording.topics.items()
        if topic_info.message_type in (IMAGE_TYPE, COMPRESSED_IMAGE_TYPE)
        and "depth" in topic.lower()
        and topic.removesuffix(COMPRESSED_DEPTH_SUFFIX) != stereo_depth_topic
        and not topic.removesuffix(COMPRESSED_DEPTH_SUFFIX).endswith(DEPTH_BOUND_TOPICS)
        if (first := read_first_message(recording, topic)) and first.header.frame_id == left.header.frame_id
        if size and _get_depth_size(first) == size
    ]
    topics = [
        topic
        for topic in topics
        if not (topic.endswith(COMPRESSED_DEPTH_SUFFIX) and topic.removesuffix(COMPRESSED_DEPTH_SUFFIX) in topics)
    ]
    return topics[0] if len(topics) == 1 else None


def _get_depth_size(message: Any) -> tuple[int, ...] | None:
    """Return the shape of a depth image, or None if `message` is not one."""
    try:
        return decode_depth_message(message, "").shape if is_depth_message(message) else None
    except InputError:
        return None


def decode_result_image(entry: RecordedMessage, size: tuple[int, ...]) -> np.ndarray:
    """Decode a recorded result image, which must have the left image's `size`."""
    try:
        values = view_as_array(entry.message)
    except (StopIteration, TypeError, ValueError):
        raise InputError(f"{entry.topic} has an image that is truncated or has an unknown encoding") from None
    return _require_size(values, size, entry.topic)


def decode_true_disparity(entry: RecordedMessage, size: tuple[int, ...], focal_baseline: float) -> np.ndarray:
    """Convert a depth image to disparity; NaN where the depth is not finite."""
    return focal_baseline / _require_size(decode_depth_message(entry.message, entry.topic), size, entry.topic)


def _require_size(values: np.ndarray, size: tuple[int, ...], topic: str) -> np.ndarray:
    if values.shape[:2] != size[:2]:
        raise InputError(f"{topic} is {values.shape[1]}x{values.shape[0]}, but the left image is {size[1]}x{size[0]}")
    return values
