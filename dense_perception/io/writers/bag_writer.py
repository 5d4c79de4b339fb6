"""Writes results as a rosbag2 directory with one MCAP file."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from mcap.writer import CompressionType, Writer

from ..messages.result import SceneResult
from ..messages.topics import TOPICS, build_tf_message, build_topic_message
from ..recordings.recording import expand_type_name, load_typestore, make_message
from .preallocated_file import PreallocatedFile

COMPRESSIONS = {"zstd": CompressionType.ZSTD, "none": CompressionType.NONE}
CHUNK_BYTES = 2**20
# Closing writes the last chunk with its index, the schemas and the metadata, and one index entry per chunk.
FOOTER_BYTES, CHUNK_ENTRY_BYTES, METADATA_BYTES = 2 * CHUNK_BYTES, 512, 2**15
MAX_EXPANSION_FACTOR = 1.01  # size on disk / serialised size, for incompressible data
TF_CHANNEL = "tf"


class BagWriter:
    """Preallocates disk space for each frame and the footer before writing, so all frames in the bag are complete."""

    def __init__(self, output_directory: Path, topics: Sequence[str], compression: str = "zstd") -> None:
        output_directory = output_directory.resolve()
        self._topics = topics
        self._message_types = {name: expand_type_name(TOPICS[name].message_type) for name in topics}
        self._file = PreallocatedFile(output_directory / f"{output_directory.name}.mcap")
        self._metadata_file = PreallocatedFile(output_directory / "metadata.yaml")
        self._writer = Writer(self._file.stream, CHUNK_BYTES, COMPRESSIONS[compression])
        self._channel_ids: dict[str, int] = {}
        self._schema_ids: dict[str, int] = {}
        self._message_counts: dict[str, int] = {}
        self._frame_times_ns: list[int] = []
        self._uncompressed_bytes = 0

    def write_frame(self, result: SceneResult, time_ns: int) -> None:
        messages = self._build_messages(result)
        serialised = {
            name: bytes(load_typestore().serialize_cdr(message, message.__msgtype__))
            for name, message in messages.items()
        }
        frame_bytes = sum(map(len, serialised.values()))
        chunk_count = (self._uncompressed_bytes + frame_bytes) // CHUNK_BYTES
        self._metadata_file.reserve_bytes(METADATA_BYTES)
        self._file.reserve_bytes(
            round(MAX_EXPANSION_FACTOR * frame_bytes) + FOOTER_BYTES + CHUNK_ENTRY_BYTES * chunk_count
        )
        if not self._frame_times_ns:
            self._writer.start("ros2")
            for name, message_type in self._message_types.items():
                self._register_channel(name, message_type)
        for name, data in serialised.items():
            if name not in self._channel_ids:
                self._register_channel(name, messages[name].__msgtype__)
            self._writer.add_message(self._channel_ids[name], time_ns, data, time_ns)
            self._message_counts[name] += 1
        self._frame_times_ns.append(time_ns)
        self._uncompressed_bytes += frame_bytes

    def close(self) -> int:
        if self._frame_times_ns:
            metadata = self._build_metadata()
            self._writer.add_metadata("rosbag2", {"serialized_metadata": yaml.safe_dump(metadata)})
            self._writer.finish()
            self._metadata_file.stream.write(yaml.safe_dump({"rosbag2_bagfile_information": metadata}).encode())
        for file in (self._metadata_file, self._file):
            file.close()
            if not self._frame_times_ns:
                file.path.unlink()
        return len(self._frame_times_ns)

    def _build_messages(self, result: SceneResult) -> dict[str, Any]:
        """Return the messages by topic. The transforms precede the scan and the map, whose frames they define."""
        result = dataclasses.replace(result, publishes_tf=True)
        messages = {TF_CHANNEL: build_tf_message(make_message, result)}
        messages |= {name: build_topic_message(name, result, make_message) for name in self._topics}
        return {name: message for name, message in messages.items() if message}

    def _register_channel(self, name: str, message_type: str) -> None:
        if message_type not in self._schema_ids:
            definition, _ = load_typestore().generate_msgdef(message_type, ros_version=2)
            self._schema_ids[message_type] = self._writer.register_schema(message_type, "ros2msg", definition.encode())
        metadata = {"offered_qos_profiles": ""}
        self._channel_ids[name] = self._writer.register_channel(
            f"/{name}", "cdr", self._schema_ids[message_type], metadata
        )
        self._message_types[name], self._message_counts[name] = message_type, 0

    def _build_metadata(self) -> dict[str, Any]:
        """Build version 8 of the rosbag2 metadata, because Humble cannot read version 9."""
        start_ns, file_name = min(self._frame_times_ns), self._file.path.name

        def build_summary() -> dict[str, Any]:
            return {
                "starting_time": {"nanoseconds_since_epoch": start_ns},
                "duration": {"nanoseconds": max(self._frame_times_ns) - start_ns},
                "message_count": sum(self._message_counts.values()),
            }

        topics = [
            {
                "topic_metadata": {
                    "name": f"/{topic}",
                    "type": message_type,
                    "serialization_format": "cdr",
                    "offered_qos_profiles": "",
                    "type_description_hash": load_typestore().hash_rihs01(message_type),
                },
                "message_count": self._message_counts[topic],
            }
            for topic, message_type in self._message_types.items()
        ]
        return {
            "version": 8,
            "storage_identifier": "mcap",
            "relative_file_paths": [file_name],
            **build_summary(),
            "topics_with_message_count": topics,
            # These fields describe rosbag2's compression, not MCAP chunk compression.
            "compression_format": "",
            "compression_mode": "",
            "files": [{"path": file_name, **build_summary()}],
            "custom_data": None,
            "ros_distro": "rosbags",
        }
