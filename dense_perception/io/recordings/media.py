"""Exposes videos and image directories through the same topic interface as a bag."""

import bisect
import functools
import heapq
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ...core.files import check_file_size
from ..messages.serialization import build_header
from .recording import COMPRESSED_IMAGE_TYPE, MAX_TIME_NS, RecordedMessage, TopicInfo, make_message


class TopicSource(Protocol):
    """The messages of one topic."""

    message_type: str
    source_file: Path  # the only or the first file

    @property
    def stamps_ns(self) -> Sequence[int]: ...

    def iter_frames(self, start_ns: int, read_errors: list[str]) -> Iterator[tuple[int, Callable[[], Any]]]:
        """Yield (stamp, message loader) from `start_ns` on. Problems are appended to `read_errors`."""


class FileSequenceSource:
    """A topic with one message per file."""

    def __init__(
        self,
        message_type: str,
        load_message: Callable[[Path, int], Any],
        paths: Sequence[Path],
        stamps_ns: Sequence[int],
    ) -> None:
        """`load_message` takes a path and its stamp."""
        self._load_message, self.files = load_message, sorted(zip(stamps_ns, paths, strict=True))
        self.message_type, self.source_file, self.stamps_ns = message_type, paths[0], sorted(stamps_ns)

    def iter_frames(self, start_ns: int, read_errors: list[str]) -> Iterator[tuple[int, Callable[[], Any]]]:
        files = self.files[bisect.bisect_left(self.stamps_ns, start_ns) :]
        return ((stamp_ns, functools.partial(self._load_message, path, stamp_ns)) for stamp_ns, path in files)


def load_image_message(path: Path, stamp_ns: int) -> Any:
    data = np.fromfile(check_file_size(path, "image"), np.uint8)
    return make_message(
        COMPRESSED_IMAGE_TYPE, header=build_header(make_message, stamp_ns), format=path.suffix[1:], data=data
    )


class MediaRecording:
    def __init__(self, path: Path, cameras: Sequence[TopicSource], infos: Sequence[TopicSource] = ()) -> None:
        """`cameras` is one source or (left, right). `infos` holds their CameraInfo if the calibration varies."""
        namespaces = ("/left", "/right") if len(cameras) == 2 else ("/camera",)
        # Insertion order breaks ties between equal stamps, so CameraInfo is read before the image.
        self.sources = {
            f"{namespace}/camera_info": source for namespace, source in zip(namespaces, infos, strict=False)
        }
        self.sources |= {f"{namespace}/image": source for namespace, source in zip(namespaces, cameras, strict=True)}
        self.path = path
        self.source_files: Mapping[str, Path] = {topic: source.source_file for topic, source in self.sources.items()}
        self.topics = {
            topic: TopicInfo(source.message_type, len(source.stamps_ns)) for topic, source in self.sources.items()
        }
        self.start_ns = min(camera.stamps_ns[0] for camera in cameras)
        self.end_ns = max(camera.stamps_ns[-1] for camera in cameras) + 1
        self.read_errors: list[str] = []

    def read_messages(
        self, topics: Collection[str], start_ns: int = 0, stop_ns: int = MAX_TIME_NS
    ) -> Iterator[RecordedMessage]:
        def read_topic(topic: str) -> Iterator[RecordedMessage]:
            frames = itertools.takewhile(
                lambda frame: frame[0] < stop_ns, self.sources[topic].iter_frames(start_ns, self.read_errors)
            )
            return (RecordedMessage(topic, stamp_ns, load_message()) for stamp_ns, load_message in frames)

        yield from heapq.merge(
            *(read_topic(topic) for topic in self.sources if topic in topics), key=lambda record: record.time_ns
        )
