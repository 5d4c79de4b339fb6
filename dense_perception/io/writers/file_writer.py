"""Writes results in common file formats: one file per frame and topic, or tables with rows appended per frame."""

import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...core.files import write_atomically
from ...core.image_files import write_image
from ..messages.map import OCCUPANCY_TOPIC, unpack_occupancy
from ..messages.result import SceneResult
from ..messages.serialization import unpack_points, view_as_array
from ..messages.synchronization import NS_PER_S, get_stamp_ns
from ..messages.topics import TOPICS, build_topic_message
from ..recordings.fields import write_field
from ..recordings.recording import IMAGE_TYPE, make_message
from .map_file import write_map

CLOUD_TYPE, SCAN_TYPE, ODOMETRY_TYPE = "sensor_msgs/PointCloud2", "sensor_msgs/LaserScan", "nav_msgs/Odometry"
FIELD_FORMATS = {
    "disparity": ("disparity", ".pfm"),
    "optical_flow": ("flow", ".flo"),
    "superpixels": ("labels", ".png"),
}
FILE_TOPICS = [
    name
    for name, topic in TOPICS.items()
    if name in (*FIELD_FORMATS, OCCUPANCY_TOPIC)
    or topic.message_type in (IMAGE_TYPE, CLOUD_TYPE, SCAN_TYPE, ODOMETRY_TYPE)
]


class FileWriter:
    """Writes `TOPIC/NUMBER_STAMP.SUFFIX`, with the stamp in nanoseconds, and the odometry and object tables."""

    def __init__(self, output_directory: Path, topics: Sequence[str]) -> None:
        self._output_directory, self._topics, self._frame_count = output_directory, topics, 0
        self._table_sizes: dict[Path, int] = {}  # in bytes, after the last complete frame

    def write_frame(self, result: SceneResult, time_ns: int) -> None:
        """Write all topics of a frame. On OSError, the partially written frame is rolled back."""
        stem = f"{self._frame_count:06d}_{get_stamp_ns(result)}"
        try:
            for topic in self._topics:
                if (message := build_topic_message(topic, result, make_message)) is not None:
                    self._write_message(topic, message, self._output_directory / topic.replace("/", "_") / stem, result)
        except OSError:
            for path in self._output_directory.glob(f"*/{stem}.*"):
                path.unlink()
            for path in self._output_directory.glob("*.*"):
                os.truncate(path, self._table_sizes.get(path, 0))
            raise
        self._table_sizes = {path: path.stat().st_size for path in self._output_directory.glob("*.*")}
        self._frame_count += 1

    def close(self) -> int:
        return self._frame_count

    def _write_message(self, topic: str, message: Any, path: Path, result: SceneResult) -> None:
        message_type, stamp_text = (
            TOPICS[topic].message_type,
            "{}.{:09d}".format(*divmod(get_stamp_ns(result), NS_PER_S)),
        )
        if message_type == SCAN_TYPE:
            angles = message.angle_min + message.angle_increment * np.arange(len(message.ranges))
            rows = [("angle", "range"), *zip(angles, message.ranges, strict=True)]
            write_atomically(path.with_suffix(".csv"), _format_rows(rows, ",").encode())
        elif message_type == ODOMETRY_TYPE:
            self._write_odometry(message, stamp_text, result)
        elif topic == OCCUPANCY_TOPIC:
            write_map(path, *unpack_occupancy(message))
        elif topic == "objects":
            points = unpack_points(message)
            self._append_rows("objects.csv", ("stamp", *points.dtype.names), [(stamp_text, *point) for point in points])
        elif message_type == CLOUD_TYPE:
            _write_array(path, unpack_points(message))
        elif topic in FIELD_FORMATS:
            (field_type, suffix), values = FIELD_FORMATS[topic], view_as_array(message)
            masked = np.where(values < 0, np.nan, values) if topic == "disparity" else values
            write_field(path.with_suffix(suffix), masked, field_type)
        elif (values := view_as_array(message)).dtype == np.uint8:
            write_image(path.with_suffix(".png"), values)
        else:
            _write_array(path, values)

    def _write_odometry(self, message: Any, stamp_text: str, result: SceneResult) -> None:
        """Append to a TUM trajectory, and to a CSV file with velocities. Frames with lost tracking are omitted."""
        pose, twist = message.pose.pose, message.twist.twist
        pose_values = [*_unpack_xyz(pose.position), *_unpack_xyz(pose.orientation), pose.orientation.w]
        is_tracked = result.scene.odometry is not None and not result.scene.odometry.is_lost
        pose_columns = ["x", "y", "z", "qx", "qy", "qz", "qw"]
        self._append_rows(
            "odometry.txt", ("# timestamp", *pose_columns), [(stamp_text, *pose_values)] * is_tracked, " "
        )
        row = (stamp_text, *pose_values, *_unpack_xyz(twist.linear), *_unpack_xyz(twist.angular))
        self._append_rows(
            "odometry.csv", ("stamp", *pose_columns, "vx", "vy", "vz", "wx", "wy", "wz"), [row] * is_tracked
        )

    def _append_rows(
        self, file_name: str, header: Sequence[str], rows: Sequence[Sequence[Any]], separator: str = ","
    ) -> None:
        with (self._output_directory / file_name).open("a", encoding="ascii", newline="") as table:
            table.write(_format_rows(rows if table.tell() else [header, *rows], separator))


def _format_rows(rows: Iterable[Sequence[Any]], separator: str) -> str:
    def format_value(value: Any) -> str:
        return f"{value:.9g}" if isinstance(value, float) else str(value)

    return "".join(separator.join(map(format_value, row)) + "\n" for row in rows)


def _unpack_xyz(vector: Any) -> tuple[float, float, float]:
    return vector.x, vector.y, vector.z


def _write_array(path: Path, values: np.ndarray) -> None:
    np.save(content := io.BytesIO(), values)
    write_atomically(path.with_suffix(".npy"), content.getvalue())
