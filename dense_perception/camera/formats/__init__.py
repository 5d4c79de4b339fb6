"""Parsers of calibration files. Each format is a module, and is detected from the file's content."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from ...core.errors import InputError
from ..camera_model import Camera, override_baseline
from . import depthai, euroc, kalibr, kitti, middlebury, opencv, orb_slam, ros, ros_ini, zed
from .archive import read_archive
from .document import CalibrationDocument, ReadRequest

FORMAT_NAMES = "ROS, Kalibr, OpenCV, ORB-SLAM, KITTI, Middlebury, EuRoC, depthai or ZED"


class CalibrationFormat(Protocol):
    MAX_FILE_COUNT: int  # per calibration

    def can_parse(self, document: CalibrationDocument) -> bool: ...

    def parse_cameras(self, request: ReadRequest) -> list[Camera]:
        """Return a single camera, or the left and right cameras."""


# The plain text formats come first, because they are not valid YAML.
FORMATS: tuple[CalibrationFormat, ...] = (
    zed,
    middlebury,
    ros_ini,
    kitti,
    depthai,
    kalibr,
    euroc,
    ros,
    opencv,
    orb_slam,
)


def detect_format(document: CalibrationDocument) -> CalibrationFormat | None:
    """Raises InputError if `document` is neither a plain text format nor valid YAML, JSON or XML."""
    return next((file_format for file_format in FORMATS if file_format.can_parse(document)), None)


def read_cameras(paths: Sequence[Path], camera_names: Sequence[str] = (), baseline: float = 0) -> list[Camera]:
    """Read a single camera, or the left and right cameras. See `ReadRequest` for `camera_names` and `baseline`."""
    if len(paths) not in (1, 2):
        raise InputError(f"a calibration is one or two files, and {len(paths)} were given")
    is_archive = len(paths) == 1 and paths[0].name.lower().endswith(".tar.gz")
    documents = read_archive(paths[0]) if is_archive else [CalibrationDocument(path) for path in paths]
    paths = [document.path for document in documents]
    formats = [detect_format(document) for document in documents]
    for path, file_format in zip(paths, formats, strict=True):
        if file_format is None:
            raise InputError(f"{path} is not a calibration of {FORMAT_NAMES}, or is not UTF-8 text")
    first_format = formats[0]
    assert first_format
    if first_format is not formats[-1] or len(paths) > first_format.MAX_FILE_COUNT:
        raise InputError(f"{paths[0]} and {paths[1]} are not the two halves of one calibration: pass one of them")
    cameras = first_format.parse_cameras(ReadRequest(documents, camera_names, baseline))
    return override_baseline(cameras, baseline) if baseline else cameras
