"""Assigns timestamps to image files: from their names, from a timestamp file, or from frame numbers and a rate."""

import itertools
import re
import statistics
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ...core.files import read_limited_bytes
from ..messages.synchronization import NS_PER_S
from .filename_stamps import UNIX_TIME_RANGE_S, parse_filename_stamps, parse_unix_time_ns
from .image_series import parse_filename_numbers

DEFAULT_RATE_HZ = 10.0  # for images without timestamps
KITTI_SCENE_PATTERN = re.compile(r"([0-9]{6})_[0-9]{2}")  # SCENE_FRAME, in the stereo and flow sets
SCENE_STRIDE_FRAMES = 100  # large enough that no flow is computed across scenes

FrameKey = tuple[Decimal, ...]


def assign_image_stamps(cameras: Sequence[Sequence[Path]], rate_hz: float | None) -> list[list[int]]:
    """Return nanosecond stamps per camera. Images are paired by number, so a missing file does not offset the rest."""
    filename_stamps = [stamps for paths in cameras if (stamps := parse_filename_stamps(paths, allow_dates=not rate_hz))]
    if len(filename_stamps) == len(cameras):
        return filename_stamps
    keys = build_frame_keys(cameras)
    sorted_keys = sorted({key for camera_keys in keys for key in camera_keys})
    times_ns = None if rate_hz else _read_stamp_file(cameras[0][0], sorted_keys)
    if times_ns is None:
        has_scene_names = all(KITTI_SCENE_PATTERN.fullmatch(path.stem) for path in cameras[0])
        is_kitti = has_scene_names and cameras[0][0].parent.match("*_[0-3]")
        offsets = _compute_kitti_frame_offsets(sorted_keys) if is_kitti else _compute_frame_offsets(sorted_keys)
        times_ns = [round(offset * NS_PER_S / (rate_hz or DEFAULT_RATE_HZ)) for offset in offsets]
    by_key = dict(zip(sorted_keys, times_ns, strict=True))
    return [[by_key[key] for key in camera_keys] for camera_keys in keys]


def build_frame_keys(cameras: Sequence[Sequence[Path]]) -> list[list[FrameKey]]:
    """Return, for every file name, the numbers that identify the frame rather than the camera."""
    keys = [[parse_filename_numbers(path) for path in paths] for paths in cameras]
    if len(cameras) == 1:
        is_numbered = len(set(map(len, keys[0]))) == 1 and all(a < b for a, b in itertools.pairwise(keys[0]))
        return keys if is_numbered else [[(Decimal(index),) for index in range(len(keys[0]))]]
    if all(len(paths) == 1 for paths in cameras):
        return [[keys[0][0]], [keys[0][0]]]
    if not set(keys[0]) & set(keys[1]):
        varying = [[len(set(column)) > 1 for column in zip(*camera_keys, strict=False)] for camera_keys in keys]
        keys = [
            [tuple(itertools.compress(key, selectors)) for key in camera_keys]
            for camera_keys, selectors in zip(keys, varying, strict=True)
        ]
    if not set(keys[0]) & set(keys[1]) or any(len(set(camera_keys)) < len(camera_keys) for camera_keys in keys):
        first, second = (paths[0] for paths in cameras)
        raise InputError(f"images such as {first} and {second} must pair up by a number or a timestamp in their names")
    return keys


def _compute_frame_offsets(sorted_keys: Sequence[FrameKey]) -> Sequence[float]:
    """Return offsets in frames. With a single frame counter, its median step is one frame and gaps are preserved."""
    varying = [column for column in zip(*sorted_keys, strict=False) if len(set(column)) > 1]
    if len(varying) != 1 or len(set(varying[0])) < len(sorted_keys):
        return range(len(sorted_keys))
    (numbers,) = varying
    median_step = statistics.median_low(later - earlier for earlier, later in itertools.pairwise(numbers))
    offsets = [float((number - numbers[0]) / median_step) for number in numbers]
    return offsets if offsets[-1] < SCENE_STRIDE_FRAMES * len(sorted_keys) else range(len(sorted_keys))


def _compute_kitti_frame_offsets(sorted_keys: Sequence[FrameKey]) -> list[float]:
    scenes = {scene: index for index, scene in enumerate(sorted({key[0] for key in sorted_keys}))}
    return [SCENE_STRIDE_FRAMES * scenes[scene] + float(frame) for scene, frame in sorted_keys]


def _read_stamp_file(image_path: Path, sorted_keys: Sequence[FrameKey]) -> list[int] | None:
    """Read `times.txt` (seconds, KITTI odometry) or `timestamps.txt` (dates, KITTI raw). None if neither exists."""
    directory = image_path.absolute().parent
    candidates = (directory / "times.txt", directory.parent / "times.txt", directory.parent / "timestamps.txt")
    if (path := next(filter(Path.is_file, candidates), None)) is None:
        return None
    text = read_limited_bytes(path, "times").decode("utf-8-sig", "replace")
    lines = [line for raw_line in text.splitlines() if (line := raw_line.partition("#")[0].strip())]
    try:
        selected_lines = lines if len(lines) == len(sorted_keys) else [lines[int(key[-1])] for key in sorted_keys]
        times_ns = list(map(_parse_stamp_line, selected_lines))
        if not all(
            earlier < later for earlier, later in itertools.pairwise([-1, *times_ns, UNIX_TIME_RANGE_S.stop * NS_PER_S])
        ):
            raise ValueError
    except (ValueError, IndexError, ArithmeticError):
        raise InputError(f"{path} must list an increasing time in seconds per frame; or pass --rate") from None
    return times_ns


def _parse_stamp_line(line: str) -> int:
    if ":" in line:
        return int(np.datetime64(line, "ns").astype(int))
    return parse_unix_time_ns(line) or round(Decimal(line) * NS_PER_S)
