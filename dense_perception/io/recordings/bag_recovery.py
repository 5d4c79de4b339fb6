"""Sequential scanners for bag files without an index. A scanner raises at the point where its file is truncated."""

import bz2
import contextlib
import io
import shutil
import sqlite3
import struct
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import lz4.frame
from mcap import records
from mcap.stream_reader import StreamReader

RawMessage = tuple[str, str, int, bytes]
"""(topic, message type, time in nanoseconds, serialised message)"""

OP_MESSAGE, OP_CHUNK, OP_CONNECTION = b"\2", b"\5", b"\7"  # values of the `op` field of a ROS 1 record
DECOMPRESSORS: dict[bytes, Callable[[bytes], bytes]] = {
    b"none": bytes,
    b"bz2": bz2.decompress,
    b"lz4": lz4.frame.decompress,
}


def scan_mcap(path: Path) -> Iterator[RawMessage]:
    schemas, channels = {}, {}
    with path.open("rb") as file:
        for record in StreamReader(file, validate_crcs=True).records:
            if isinstance(record, records.Schema):
                schemas[record.id] = record.name
            elif isinstance(record, records.Channel):
                channels[record.id] = record.topic, schemas.get(record.schema_id, "")
            elif isinstance(record, records.Message):
                yield *channels[record.channel_id], record.log_time, record.data


def find_write_ahead_log(path: Path) -> Path | None:
    """Return the non-empty SQLite write-ahead log, which holds the last messages of a killed recorder, or None."""
    log = path.with_name(f"{path.name}-wal")
    return log if log.is_file() and log.stat().st_size else None


def scan_sqlite(path: Path) -> Iterator[RawMessage]:
    with contextlib.ExitStack() as stack:
        uri = f"{path.resolve().as_uri()}?immutable=1"
        if log := find_write_ahead_log(path):
            # SQLite checkpoints the log into the database, so open a copy.
            directory = stack.enter_context(tempfile.TemporaryDirectory())
            shutil.copyfile(log, f"{directory}/bag-wal")
            uri = Path(shutil.copyfile(path, f"{directory}/bag")).as_uri()
        database = stack.enter_context(contextlib.closing(sqlite3.connect(uri, uri=True, check_same_thread=False)))
        database.execute("PRAGMA writable_schema = ON")  # allows a file shorter than its header declares
        topics = {
            topic_id: (name, message_type)
            for topic_id, name, message_type in database.execute("SELECT id, name, type FROM topics")
        }
        for topic_id, time_ns, data in database.execute("SELECT topic_id, timestamp, data FROM messages ORDER BY id"):
            yield *topics[topic_id], time_ns, data


def scan_ros1(path: Path) -> Iterator[RawMessage]:
    with path.open("rb") as file:
        if file.readline(20) != b"#ROSBAG V2.0\n":
            raise ValueError("the ROS 1 bag header is missing")
        yield from _read_records(file, {})
    raise EOFError("the index is missing")


def _read_records(file: BinaryIO, connections: dict[bytes, tuple[str, str]]) -> Iterator[RawMessage]:
    """Yield the messages in `file`. A ROS 1 record is a block of header fields followed by a data block."""
    while length_prefix := file.read(4):
        header = _parse_fields(_read_block(file, length_prefix))
        if header["op"] == OP_CHUNK:
            # A truncated chunk can still contain complete messages.
            body = file.read(int.from_bytes(file.read(4), "little"))
            yield from _read_records(io.BytesIO(DECOMPRESSORS[header["compression"]](body)), connections)
            continue
        body = _read_block(file, file.read(4))
        if header["op"] == OP_CONNECTION:
            connections[header["conn"]] = header["topic"].decode(), _parse_fields(body)["type"].decode()
        elif header["op"] == OP_MESSAGE:
            seconds, nanoseconds = struct.unpack("<II", header["time"])
            yield *connections[header["conn"]], seconds * 10**9 + nanoseconds, body


def _read_block(file: BinaryIO, length_prefix: bytes) -> bytes:
    (size,) = struct.unpack("<I", length_prefix)
    if len(block := file.read(size)) < size:
        raise EOFError(f"the file ends inside a record, after {len(block)} of {size} bytes")
    return block


def _parse_fields(block: bytes) -> dict[str, bytes]:
    fields, file = {}, io.BytesIO(block)
    while length_prefix := file.read(4):
        name, _, value = _read_block(file, length_prefix).partition(b"=")
        fields[name.decode()] = value
    return fields


SCANNERS = {".mcap": scan_mcap, ".db3": scan_sqlite, ".bag": scan_ros1, ".active": scan_ros1}
