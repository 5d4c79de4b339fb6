"""Selects the camera topics of a recording and finds their calibration."""

import contextlib
import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...camera.camera_model import Camera, override_baseline
from ...camera.layout import StereoLayout, detect_layout, get_view_size
from ...core.errors import InputError
from ...core.images import Size
from ..messages.calibration import load_configured_cameras, parse_camera_info, sort_by_camera_order
from ..messages.decoding import get_message_image_size
from ..messages.video import VideoStreamDecoder
from ..messages.video_packets import TRANSPORT_TYPES, strip_transport
from . import tartanair
from .calibration_search import find_nearest_calibration
from .names import NON_CAMERA_PATTERN, find_right_name, find_stereo_pairs, is_rectified_name
from .recording import CAMERA_INFO_TYPE, IMAGE_TYPE, Recording, read_first_message

CAMERA_IMAGE_TYPES = IMAGE_TYPE, *TRANSPORT_TYPES.values()
MAX_KEY_FRAME_SEARCH_MESSAGES = 600


@dataclass(frozen=True, kw_only=True)
class CameraOptions:
    """User overrides for a recording. Unset values are detected."""

    image_topics: Sequence[str | None] = (None, None)  # left, right
    info_topics: Sequence[str | None] = (None, None)
    calibration_files: Sequence[Path] = ()
    focal: float = 0
    baseline: float = 0
    layout: StereoLayout | None = None


@dataclass(frozen=True)
class CameraSetup:
    """Every tuple holds one entry for a single camera, or the left and right entries."""

    image_topics: tuple[str, ...]  # with a `layout`, the same topic twice
    info_topics: tuple[str | None, ...]
    calibrations: tuple[Camera | None, ...]  # from a file, or from the first CameraInfo
    layout: StereoLayout | None = None
    description: str = ""  # user-facing summary of the sources and the calibration

    @property
    def is_calibrated(self) -> bool:
        return all(camera and camera.is_calibrated for camera in self.calibrations)

    @property
    def may_be_raw(self) -> bool:
        """Whether the stereo pair may need rectification. Raw and rectified topics have the same CameraInfo."""
        if len(self.image_topics) == 1 or not self.is_calibrated:
            return False
        is_named_raw = not is_rectified_name(self.image_topics[0])
        return any(camera and camera.is_raw and (is_named_raw or camera.must_rectify) for camera in self.calibrations)


def find_cameras(recording: Recording, options: CameraOptions = CameraOptions()) -> CameraSetup:
    """Select the cameras. Calibration precedence: `options`, then CameraInfo, then a file near the recording."""
    image_topics = _select_image_topics(recording, options)
    names = _get_source_names(recording, image_topics)
    size = _read_first_image_size(recording, image_topics[0])
    files, info_topics = list(options.calibration_files), [None, None]
    cameras: Sequence[Camera | None] = load_configured_cameras(files, options.focal, options.baseline, names)
    if not cameras:
        info_topics, cameras = _read_camera_infos(recording, image_topics, options, size)
    if (
        not files
        and not _has_metric_scale(cameras, options.baseline)
        and (candidate := _search_calibration_files(recording, image_topics, options, size))
    ):
        (files, cameras), info_topics = candidate, [None, None]
    left_file = recording.source_files.get(image_topics[0])
    is_tartanair = left_file and tartanair.is_left_image(left_file) and size and size[1] == tartanair.WIDTH_PX
    if is_tartanair and len(image_topics) == 2 and not any(cameras):
        cameras = load_configured_cameras([], tartanair.FOCAL_PX, tartanair.BASELINE_M)
    if options.baseline and not files and not options.focal:
        info_topics, cameras = [None, None], override_baseline(list(filter(None, cameras)), options.baseline)

    layout = _select_layout(image_topics, cameras, options, size)
    if layout:
        image_topics, names = image_topics * 2, [f"{names[0]} as {layout}"]
    elif len(image_topics) == 2 and sort_by_camera_order(names, list(filter(None, cameras))) != names:
        image_topics, names = image_topics[::-1], names[::-1]
    if len(cameras) != len(image_topics):
        remedy = "pass --right or --layout" if len(image_topics) == 1 else "pass the right camera's file too"
        raise InputError(
            f"the calibration has {len(cameras)} cameras, for the images of {' and '.join(names)}: {remedy}"
        )
    if size and (files or options.focal):
        cameras = [camera and camera.resolve_size(get_view_size(size, layout)) for camera in cameras]
    description = " and ".join(names) + (f", calibrated by {' and '.join(map(str, files))}" if files else "")
    return CameraSetup(
        tuple(image_topics), tuple(info_topics[: len(image_topics)]), tuple(cameras), layout, description
    )


def resolve_topic(recording: Recording, name: str, *message_types: str) -> str:
    """Return the topic of one of `message_types` that matches `name`, with or without a leading slash."""
    for topic, info in recording.topics.items():
        if topic.lstrip("/") == name.strip().lstrip("/") and info.message_type in message_types:
            return topic
    raise InputError(f"the recording has no {message_types[0]} on {name}; {_describe_topics(recording)}")


def _describe_topics(recording: Recording) -> str:
    return "its topics are " + ", ".join(
        f"{topic} ({count} {message_type})" for topic, (message_type, count) in recording.topics.items()
    )


def _filter_topics(recording: Recording, *message_types: str) -> list[str]:
    return [topic for topic, info in recording.topics.items() if info.message_type in message_types]


def _select_image_topics(recording: Recording, options: CameraOptions) -> list[str]:
    left, right = (name and resolve_topic(recording, name, *CAMERA_IMAGE_TYPES) for name in options.image_topics)
    if right and not left:
        raise InputError("--right needs --left")
    if left and left == right:
        raise InputError(
            f"{left} cannot be both the left and the right camera: for both views in one image, see --layout"
        )
    if not left:
        return _detect_image_topics(recording)
    detected_right = None if options.layout else find_right_name(left, _filter_topics(recording, *CAMERA_IMAGE_TYPES))
    return list(filter(None, (left, right or detected_right)))


def _detect_image_topics(recording: Recording) -> list[str]:
    camera_topics = [
        topic for topic in _filter_topics(recording, *CAMERA_IMAGE_TYPES) if not NON_CAMERA_PATTERN.search(topic)
    ]
    if not camera_topics:
        raise InputError(f"the recording has no camera images; {_describe_topics(recording)}")
    rigs = [list(pair) for pair in find_stereo_pairs(camera_topics)] or [[topic] for topic in camera_topics]
    if len({_get_camera_namespace(rig[0]) for rig in rigs}) > 1:
        alternatives = "; ".join(
            " ".join(f"--{side} {topic}" for side, topic in zip(("left", "right"), rig, strict=False)) for rig in rigs
        )
        raise InputError(f"the recording has several cameras, so choose one of: {alternatives}")
    # The remaining candidates are variants of one camera: prefer rectified, then uncompressed, then colour.
    return min(
        rigs,
        key=lambda rig: (
            not is_rectified_name(rig[0]),
            recording.topics[rig[0]].message_type != IMAGE_TYPE,
            "color" not in rig[0],
        ),
    )


def _get_source_names(recording: Recording, image_topics: Sequence[str]) -> list[str]:
    """Return the source files relative to their common directory or, for a bag, the topic names."""
    source_files = [
        recording.source_files[topic].absolute() for topic in image_topics if topic in recording.source_files
    ]
    common_directory = os.path.commonpath([source.parent for source in source_files]) if source_files else ""
    return [os.path.relpath(source, common_directory) for source in source_files] or list(image_topics)


def _read_first_image_size(recording: Recording, topic: str) -> Size | None:
    decoder = VideoStreamDecoder()
    records = itertools.islice(recording.read_messages([topic]), MAX_KEY_FRAME_SEARCH_MESSAGES)
    sizes = (get_message_image_size(image) for record in records for image in decoder.add_message(record.message))
    return next(filter(None, sizes), None)


def _read_camera_infos(
    recording: Recording, image_topics: Sequence[str], options: CameraOptions, size: Size | None
) -> tuple[list[Any], list[Camera | None]]:
    """Return the CameraInfo topics and their camera models. A combined stereo image has two."""

    def read_topic_cameras(topics: Sequence[str | None]) -> list[Camera | None]:
        return [
            parse_camera_info(info) if topic and (info := read_first_message(recording, topic)) else None
            for topic in topics
        ]

    configured = [topic and resolve_topic(recording, topic, CAMERA_INFO_TYPE) for topic in options.info_topics]
    if len(image_topics) == 1:
        pairs = find_stereo_pairs(_filter_topics(recording, CAMERA_INFO_TYPE))
        stereo_topics: Sequence[str | None] = (
            configured if all(configured) else pairs[0] if len(pairs) == 1 else (None, None)
        )
        left, right = read_topic_cameras(stereo_topics)
        if options.layout or all(configured) or (left and size and detect_layout(size, left)):
            return list(stereo_topics), [left, right]
    topics = [
        topic or _find_info_topic(recording, image_topic, image_topics)
        for image_topic, topic in zip(image_topics, configured, strict=False)
    ]
    return topics, read_topic_cameras(topics)


def _has_metric_scale(cameras: Sequence[Camera | None], configured_baseline: float) -> bool:
    """Return False for all-zero CameraInfo, and for two separately calibrated cameras without a baseline."""
    if not all(camera and camera.is_calibrated for camera in cameras):
        return False
    return (
        len(cameras) == 1 or bool(configured_baseline) or len({camera and camera.position for camera in cameras}) == 2
    )


def _search_calibration_files(
    recording: Recording, image_topics: Sequence[str], options: CameraOptions, size: Size | None
) -> tuple[list[Path], list[Camera]] | None:
    """Search near the recording. One camera needs no calibration, so a file then only counts if it implies a layout."""
    source_files = [recording.source_files[topic] for topic in image_topics if topic in recording.source_files]
    if len(image_topics) == 2 or options.layout:
        return find_nearest_calibration(
            recording.path, source_files, _get_source_names(recording, image_topics), options.baseline
        )
    with contextlib.suppress(InputError):
        candidate = find_nearest_calibration(recording.path, source_files, [], options.baseline)
        return candidate if candidate and size and detect_layout(size, candidate.cameras[0]) else None
    return None


def _select_layout(
    image_topics: Sequence[str], cameras: Sequence[Camera | None], options: CameraOptions, size: Size | None
) -> StereoLayout | None:
    if len(image_topics) == 2:
        if options.layout:
            raise InputError(
                f"--layout is for both views in one image, but there are two: {image_topics[0]} and {image_topics[1]}"
            )
        return None
    return options.layout or (detect_layout(size, cameras[0]) if size and len(cameras) == 2 and cameras[0] else None)


def _get_camera_namespace(topic: str) -> str:
    return strip_transport(topic).rpartition("/")[0]


def _find_info_topic(recording: Recording, image_topic: str, image_topics: Sequence[str]) -> str | None:
    """Return the CameraInfo topic below `image_topic`, or its sibling unless both cameras share the namespace."""
    has_shared_namespace = len(image_topics) == 2 and _get_camera_namespace(image_topics[0]) == _get_camera_namespace(
        image_topics[1]
    )
    candidates = [
        f"{strip_transport(image_topic)}/camera_info",
        *([] if has_shared_namespace else [f"{_get_camera_namespace(image_topic)}/camera_info"]),
    ]
    return next((topic for topic in candidates if topic in _filter_topics(recording, CAMERA_INFO_TYPE)), None)
