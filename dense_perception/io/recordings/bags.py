"""Reads ROS 1 and ROS 2 bags file by file, so that a corrupt file or missing metadata.yaml affects no other file."""

import contextlib
import heapq
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
import zstandard
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores

from ...core.errors import InputError
from ..messages.video_packets import convert_video_packet
from .bag_recovery import SCANNERS, RawMessage, find_write_ahead_log
from .listing import list_files
from .recording import (
    CAMERA_INFO_TYPE,
    MAX_TIME_NS,
    RecordedMessage,
    TopicInfo,
    expand_type_name,
    load_typestore,
    make_message,
)

BAG_SUFFIXES = tuple(suffix + compression_suffix for suffix in SCANNERS for compression_suffix in ("", ".zstd"))
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def is_bag_file(path: Path) -> bool:
    return path.name.lower().endswith(BAG_SUFFIXES) and not path.name.startswith(".")


class BagRecording:
    def __init__(self, path: Path) -> None:
        """`path` is a bag file or a directory of bag files."""
        paths = list_files(path, BAG_SUFFIXES) if path.is_dir() else [path]
        self.read_errors = [
            f"{name} is missing" for name in _read_metadata_file_names(path) if not (path / name).exists()
        ]
        # A recorder killed during compression leaves both the compressed and the uncompressed file.
        self._files = [
            BagFile(file_path, self.read_errors)
            for file_path in paths
            if file_path.suffix != ".zstd" or file_path.with_suffix("") not in paths
        ]
        counts = sum((file.message_counts for file in self._files), Counter[tuple[str, str]]())
        if not counts:
            raise InputError("; ".join([f"{path} contains no readable message", *self.read_errors]))
        self.topics = {topic: TopicInfo(message_type, count) for (topic, message_type), count in sorted(counts.items())}
        self.path = path
        self.source_files: Mapping[str, Path] = {}
        self.start_ns, self.end_ns = (
            min(file.start_ns for file in self._files),
            max(file.end_ns for file in self._files),
        )

    def read_messages(
        self, topics: Collection[str], start_ns: int = 0, stop_ns: int = MAX_TIME_NS
    ) -> Iterator[RecordedMessage]:
        # Consecutive files are opened one at a time; only files that overlap in time are merged.
        groups: list[list[BagFile]] = []
        for file in sorted(self._files, key=lambda file: file.start_ns):
            if not groups or file.start_ns >= max(member.end_ns for member in groups[-1]):
                groups.append([])
            groups[-1].append(file)
        for files in groups:
            yield from heapq.merge(
                *(file.read_messages(topics, start_ns, stop_ns) for file in files), key=lambda record: record.time_ns
            )


class BagFile:
    def __init__(self, path: Path, read_errors: list[str]) -> None:
        self._name, self._read_errors = path.name, read_errors
        self._path = self._decompress_file(path) if path.suffix == ".zstd" else path
        self._scanner = SCANNERS[self._path.suffix.lower()]
        self._is_ros1 = self._path.suffix.lower() in (".bag", ".active")
        self.message_counts, self.start_ns, self.end_ns = Counter[tuple[str, str]](), MAX_TIME_NS, 0
        self._has_index = not find_write_ahead_log(self._path) and self._read_index()
        if not self._has_index:
            for topic, message_type, time_ns, _ in self._read_until_error(self._scanner(self._path)):
                self.message_counts[topic, _shorten_type_name(message_type)] += 1
                self.start_ns, self.end_ns = min(self.start_ns, time_ns), max(self.end_ns, time_ns + 1)

    def read_messages(self, topics: Collection[str], start_ns: int, stop_ns: int) -> Iterator[RecordedMessage]:
        if (
            not any(topic in topics for topic, _ in self.message_counts)
            or start_ns >= self.end_ns
            or stop_ns <= self.start_ns
        ):
            return
        source = (
            self._read_indexed_messages(topics, start_ns, stop_ns) if self._has_index else self._scanner(self._path)
        )
        for topic, message_type, time_ns, data in self._read_until_error(source, report_errors=self._has_index):
            if topic in topics and start_ns <= time_ns < stop_ns:
                try:
                    message = self._deserialize_message(_shorten_type_name(message_type), data)
                except Exception:
                    self._report_error(
                        f"has messages on {topic} that are not valid {_shorten_type_name(message_type)} (skipped)"
                    )
                else:
                    message = convert_video_packet(message, _shorten_type_name(message_type), make_message)
                    yield RecordedMessage(topic, time_ns, message)

    def _open_reader(self) -> Any:
        return (rosbag1 if self._is_ros1 else rosbag2).Reader(self._path)

    def _read_index(self) -> bool:
        with contextlib.suppress(Exception), self._open_reader() as reader:
            self.start_ns, self.end_ns = reader.start_time, reader.end_time
            for connection in reader.connections:
                self.message_counts += Counter(
                    {(connection.topic, _shorten_type_name(connection.msgtype)): connection.msgcount}
                )
            return True
        return False

    def _read_indexed_messages(self, topics: Collection[str], start_ns: int, stop_ns: int) -> Iterator[RawMessage]:
        with self._open_reader() as reader:
            for connection, time_ns, data in reader.messages(
                [connection for connection in reader.connections if connection.topic in topics], start_ns, stop_ns
            ):
                yield connection.topic, connection.msgtype, time_ns, data

    def _read_until_error(self, source: Iterator[RawMessage], report_errors: bool = True) -> Iterator[RawMessage]:
        """Yield records until the first exception. The format libraries raise arbitrary types on corrupt data."""
        first_ns = last_ns = None
        try:
            for record in source:
                first_ns, last_ns = record[2] if first_ns is None else first_ns, record[2]
                yield record
        except Exception as error:
            readable_part = (
                "nothing in it"
                if first_ns is None or last_ns is None
                else f"nothing after {(last_ns - first_ns) / 1e9:.1f} s"
            )
            if report_errors:
                self._report_error(
                    f"is truncated or corrupt, and {readable_part} can be read ({str(error) or type(error).__name__})"
                )

    def _report_error(self, text: str) -> None:
        if not any(reported.startswith(f"{self._name} {text[:12]}") for reported in self._read_errors):
            self._read_errors.append(f"{self._name} {text}")

    def _deserialize_message(self, message_type: str, data: bytes) -> Any:
        if not self._is_ros1:
            decompressed = (
                zstandard.ZstdDecompressor().decompressobj().decompress(data) if data[:4] == ZSTD_MAGIC else data
            )
            return load_typestore().deserialize_cdr(decompressed, expand_type_name(message_type))
        message = load_typestore(Stores.ROS1_NOETIC).deserialize_ros1(data, expand_type_name(message_type))
        if header := getattr(message, "header", None):
            message.header = make_message("std_msgs/Header", stamp=header.stamp, frame_id=header.frame_id)
        if message_type == CAMERA_INFO_TYPE:
            message.d, message.k, message.r, message.p = message.D, message.K, message.R, message.P
        return message

    def _decompress_file(self, path: Path) -> Path:
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="dense_perception_")
        output_path = Path(self._temporary_directory.name, path.stem)
        # Corrupt input produces a truncated file, which is reported when it is read.
        with path.open("rb") as source, output_path.open("wb") as target, contextlib.suppress(zstandard.ZstdError):
            zstandard.ZstdDecompressor().copy_stream(source, target)
        return output_path


def _shorten_type_name(message_type: str) -> str:
    return message_type.replace("/msg/", "/")


def _read_metadata_file_names(directory: Path) -> list[str]:
    try:
        metadata = yaml.safe_load((directory / "metadata.yaml").read_bytes())["rosbag2_bagfile_information"]
        return [Path(name).name for name in metadata["relative_file_paths"]]
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        return []
