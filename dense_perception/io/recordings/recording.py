"""The common interface of bags, videos and image directories: topics of ROS messages in time order."""

import functools
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from ..messages.video_packets import VIDEO_PACKET_FIELDS

IMAGE_TYPE = "sensor_msgs/Image"
COMPRESSED_IMAGE_TYPE = "sensor_msgs/CompressedImage"
CAMERA_INFO_TYPE = "sensor_msgs/CameraInfo"
MAX_TIME_NS = 2**63 - 1
INITIAL_SEARCH_WINDOW_NS = 10**9  # of the backward search in `read_last_message`


class TopicInfo(NamedTuple):
    message_type: str  # such as sensor_msgs/Image
    message_count: int


class RecordedMessage(NamedTuple):
    topic: str
    time_ns: int  # recording time, not the header stamp
    message: Any


class Recording(Protocol):
    topics: dict[str, TopicInfo]
    path: Path  # file or directory
    source_files: Mapping[str, Path]  # topic -> first file; empty for a bag
    start_ns: int
    end_ns: int
    read_errors: list[str]  # one message per unreadable part; appended to during reading

    def read_messages(
        self, topics: Collection[str], start_ns: int = 0, stop_ns: int = MAX_TIME_NS
    ) -> Iterator[RecordedMessage]: ...


@functools.cache
def load_typestore(store: Stores = Stores.ROS2_HUMBLE) -> Any:
    """Load the message types that are read, which all ROS 2 distributions share. A bag's definitions are not needed."""
    typestore = get_typestore(store)
    for message_type, fields in VIDEO_PACKET_FIELDS.items():
        typestore.register(get_types_from_msg(fields.replace(", ", "\n"), expand_type_name(message_type)))
    return typestore


def expand_type_name(message_type: str) -> str:
    return message_type.replace("/", "/msg/")


def make_message(message_type: str, **fields: Any) -> Any:
    if "data" in fields:
        fields["data"] = np.ascontiguousarray(fields["data"]).reshape(-1).view(np.uint8)
    return load_typestore().types[expand_type_name(message_type)](**fields)


def read_first_message(recording: Recording, topic: str) -> Any | None:
    return next((record.message for record in recording.read_messages([topic])), None)


def read_last_message(recording: Recording, topic: str, before_ns: int) -> Any | None:
    """Return the last message before `before_ns`, or None. Searches backwards with a window that doubles."""
    stop_ns, window_ns = before_ns, INITIAL_SEARCH_WINDOW_NS
    while stop_ns > recording.start_ns:
        start_ns = max(stop_ns - window_ns, recording.start_ns)
        if last := deque(recording.read_messages([topic], start_ns, stop_ns), maxlen=1):
            return last[0].message
        stop_ns, window_ns = start_ns, 2 * window_ns
    return None
