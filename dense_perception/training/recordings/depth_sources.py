"""The true depth of a recording: a topic or files, which must be registered to the left camera."""

import bisect
import itertools
import math
from collections.abc import Callable
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.errors import InputError
from ...evaluation.recorded import COMPRESSED_DEPTH_SUFFIX, MessageLookup, find_depth_topic, find_result_topics
from ...io.messages.calibration import parse_camera_info
from ...io.messages.depth import decode_depth_message, is_depth_message
from ...io.messages.synchronization import NS_PER_S
from ...io.messages.transforms import TF_MESSAGE_TYPE, TransformTree
from ...io.recordings.depth_files import assign_depth_stamps, detect_depth_files, resolve_depth_files
from ...io.recordings.fields import read_depth
from ...io.recordings.names import DEPTH_PATTERN
from ...io.recordings.recording import (
    CAMERA_INFO_TYPE,
    COMPRESSED_IMAGE_TYPE,
    IMAGE_TYPE,
    Recording,
    read_first_message,
)
from ...io.recordings.replay import Replay

MAX_SKEW_FRAMES = 0.4  # under half a frame interval, so that the depth of an adjacent frame is never used
MAX_INTRINSICS_ERROR_PX = 0.5
POSE_TOLERANCE = 1e-3  # metres and radians
MAX_TF_MESSAGE_COUNT = 100  # read from each topic
SATURATED_DEPTH_M = np.uint16(65535) * np.float32(0.001)  # the value with which cameras mark an invalid pixel

DepthLoader = Callable[[], np.ndarray]
"""Returns `(H, W)` depth along the optical axis, in metres. Unknown depth is NaN."""


class DepthSource(NamedTuple):
    name: str
    find_loader: Callable[[int], DepthLoader | None]  # takes non-decreasing stamps in nanoseconds


def open_depth_source(replay: Replay, name: str | None, unit_m: float | None, tolerance_s: float) -> DepthSource | None:
    """Open the topic, directory or pattern `name`. Without it, return the depth that the recording has, if any."""
    recording, left_topic = replay.recording, replay.cameras.image_topics[0]
    interval_s = (recording.end_ns - recording.start_ns) / NS_PER_S / recording.topics[left_topic].message_count
    tolerance_s = min(tolerance_s, MAX_SKEW_FRAMES * interval_s)
    directory = recording.path if recording.path.is_dir() else recording.path.parent
    paths = resolve_depth_files(name, directory) if name else detect_depth_files(recording)
    if not (name or paths or _list_depth_topics(recording)):
        return None
    if len(replay.cameras.image_topics) < 2 or not replay.cameras.is_calibrated:
        raise InputError("true depth needs a stereo pair and its calibration, which convert it to disparity")
    if paths:
        return _open_files(assign_depth_stamps(paths, recording, left_topic), paths[0].parent, unit_m, tolerance_s)
    if recording.source_files:
        raise InputError(f"--depth {name} is neither a directory of depth files nor a pattern that matches one")
    if unit_m:
        raise InputError("--depth-unit applies to files: a topic's encoding defines its unit")
    topic = find_depth_topic(recording, replay.cameras, name)
    candidates = [topic] if topic else _list_depth_topics(recording)
    faults = {topic: _find_registration_fault(replay, topic, is_explicit=bool(name)) for topic in candidates}
    registered = [topic for topic, fault in faults.items() if not fault]
    if len(registered) > 1:
        raise InputError(f"the recording has several depth topics: set --depth to one of {', '.join(registered)}")
    if not registered:
        raise InputError("; ".join(f"{topic} {fault}" for topic, fault in faults.items()))
    return _open_topic(recording, registered[0], tolerance_s)


def _open_files(files: dict[int, Path], directory: Path, unit_m: float | None, tolerance_s: float) -> DepthSource:
    stamps_ns, tolerance_ns = [*sorted(files), math.inf], round(tolerance_s * NS_PER_S)

    def find_loader(stamp_ns: int) -> DepthLoader | None:
        file_stamp_ns = stamps_ns[bisect.bisect_left(stamps_ns, stamp_ns - tolerance_ns)]
        is_match = file_stamp_ns <= stamp_ns + tolerance_ns
        return (lambda: read_depth(files[int(file_stamp_ns)], unit_m)) if is_match else None

    return DepthSource(str(directory), find_loader)


def _open_topic(recording: Recording, topic: str, tolerance_s: float) -> DepthSource:
    lookup = MessageLookup(recording, topic, tolerance_s)

    def find_loader(stamp_ns: int) -> DepthLoader | None:
        if (entry := lookup.find_entry(stamp_ns)) is None:
            return None

        def load_depth() -> np.ndarray:
            depth = decode_depth_message(entry.message, topic)
            return np.where(depth == SATURATED_DEPTH_M, np.float32("nan"), depth)

        return load_depth

    return DepthSource(topic, find_loader)


def _list_depth_topics(recording: Recording) -> list[str]:
    """Return the depth image topics, except a stereo node's output and the compressed copy of another topic."""
    output_topic = find_result_topics(recording).get("disparity", "").removesuffix("disparity") + "depth/image"
    return [
        topic
        for topic, info in recording.topics.items()
        if info.message_type in (IMAGE_TYPE, COMPRESSED_IMAGE_TYPE) and DEPTH_PATTERN.search(topic)
        if (base_topic := topic.removesuffix(COMPRESSED_DEPTH_SUFFIX)) != output_topic
        if base_topic == topic or base_topic not in recording.topics
        if (first := read_first_message(recording, topic)) and is_depth_message(first)
    ]


def _find_registration_fault(replay: Replay, topic: str, is_explicit: bool) -> str | None:
    """Return why TF or the CameraInfo show that `topic` is not on the left camera's pixels, or None."""
    recording, camera = replay.recording, replay.cameras.calibrations[0]
    depth, left = (read_first_message(recording, name) for name in (topic, replay.cameras.image_topics[0]))
    assert camera
    assert depth
    remedy = "register it to the left camera, as depth_image_proc does"
    frames = [message.header.frame_id.lstrip("/") for message in (depth, left or depth)]
    if frames[0] != frames[1]:
        pose = _RecordedTransforms(recording).compute_relative_pose(*frames)
        cause = f"is in the frame {frames[0]!r}, and the left image in {frames[1]!r}"
        if pose is None and not is_explicit:
            return f"{cause}: if they coincide, pass --depth {topic}"
        if pose is not None and not np.allclose(pose, np.eye(4), 0, POSE_TOLERANCE):
            return f"{cause}, which has another pose in TF: {remedy}"
    info_topic = f"{topic.removesuffix(COMPRESSED_DEPTH_SUFFIX).rpartition('/')[0]}/camera_info"
    has_info = info_topic in recording.topics and recording.topics[info_topic].message_type == CAMERA_INFO_TYPE
    if has_info and (info := read_first_message(recording, info_topic)):
        depth_camera = parse_camera_info(info)
        if depth_camera.is_calibrated and depth_camera.size and camera.size in (None, depth_camera.size):
            actual, expected = (astuple(model.get_pinhole(depth_camera.size, "")) for model in (depth_camera, camera))
            options = [expected, *([astuple(camera.lens.intrinsics)] if camera.lens else [])]
            if not any(np.allclose(actual, option, 0, MAX_INTRINSICS_ERROR_PX) for option in options):
                return f"has the fx, fy, cx, cy {actual}, and the left camera {expected}: {remedy}"
    return None


class _RecordedTransforms(TransformTree):
    def __init__(self, recording: Recording) -> None:
        super().__init__()
        for topic, info in recording.topics.items():
            if info.message_type == TF_MESSAGE_TYPE:
                for record in itertools.islice(recording.read_messages([topic]), MAX_TF_MESSAGE_COUNT):
                    self.add_message(record.message)

    def compute_relative_pose(self, source: str, target: str) -> np.ndarray | None:
        """Return the `(4, 4)` transform from the frame `source` to `target`, or None if TF does not connect them."""
        root = self._list_ancestors(source)[-1]
        return self.compute_pose(source, target) if root in self._list_ancestors(target) else None
