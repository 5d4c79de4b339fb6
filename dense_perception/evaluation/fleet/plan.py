"""The first task of a recording: split it into shards, and compute the key of their results."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...inference.backends.engine_cache import compute_digest
from ...io.messages.synchronization import NS_PER_S
from ...io.messages.topics import TOPICS, list_output_topics
from ...io.recordings.cameras import CameraSetup
from ...io.recordings.recording import Recording
from ...settings import Settings
from ..recording.method_runner import get_evaluated_topics
from ..recording.odometry import find_odometry_topic
from .job import FleetJob

KEY_FILE = "key"  # holds `RecordingPlan.key`; written last, so that it marks a directory as complete
MIN_FRAME_RATE_HZ = 1  # bounds the shard count of a recording with a lower rate or an outlier timestamp


class Shard(NamedTuple):
    directory: Path
    start: float  # seconds from the recording's first message
    stop: float

    def __str__(self) -> str:
        return f"the shard from {self.start:.1f} to {self.stop:.1f} s"


@dataclass(frozen=True, kw_only=True)
class RecordingPlan:
    path: Path
    directory: Path
    cameras: CameraSetup
    settings: Settings
    odometry_topic: str | None
    topics: list[str]  # topics to write
    shards: list[Shard]
    expected_frame_count: int  # approximate
    key: str  # hash of all inputs that the results depend on

    def is_done(self, directory: Path) -> bool:
        """Return whether a shard's or the recording's `directory` holds complete results for this plan."""
        return read_key(directory) == self.key


def read_key(directory: Path) -> str | None:
    return (directory / KEY_FILE).read_text(errors="replace") if (directory / KEY_FILE).is_file() else None


def plan_recording(job: FleetJob, path: Path, directory: Path) -> RecordingPlan:
    replay, settings = job.reader.open_replay(path)
    recording = replay.recording
    start, stop = (
        (time - recording.start_ns) / NS_PER_S for time in (replay.start_ns, min(replay.stop_ns, recording.end_ns))
    )
    shard_count = max(
        math.ceil(min(stop - start, replay.expected_frame_count / MIN_FRAME_RATE_HZ) / job.shard_duration_s), 1
    )
    bounds = [start + (stop - start) * index / shard_count for index in range(shard_count)] + [stop]
    odometry_topic, topics = find_odometry_topic(recording, job.odometry_topic), _select_topics(job, replay.cameras)
    mask_hash = compute_digest(Path(settings.body_mask).read_bytes()) if settings.body_mask else None
    cameras = repr((replay.cameras.image_topics, replay.cameras.calibrations, replay.cameras.layout))
    inputs = [
        job.fingerprint,
        list(job.models),
        _describe_input_files(recording),
        cameras,
        settings.get_rig_arguments(),
        mask_hash,
    ]
    return RecordingPlan(
        path=path,
        directory=directory,
        cameras=replay.cameras,
        settings=settings,
        odometry_topic=odometry_topic,
        topics=topics,
        shards=[Shard(directory / f"part_{index:03}", *bounds[index : index + 2]) for index in range(shard_count)],
        expected_frame_count=replay.expected_frame_count,
        key=compute_digest(json.dumps([*inputs, odometry_topic, topics, bounds]).encode()),
    )


def _select_topics(job: FleetJob, cameras: CameraSetup) -> list[str]:
    """Return the requested topics that `cameras` support. The default omits the large obstacle cloud."""
    if job.topics is None:
        return [name for name in get_evaluated_topics(cameras) if name != "obstacle_points"]
    is_stereo = len(cameras.image_topics) == 2
    lacks_calibration = is_stereo and not cameras.is_calibrated
    return [
        name
        for name in list_output_topics(is_stereo)
        if name in job.topics and not (lacks_calibration and TOPICS[name].needs_calibration)
    ]


def _describe_input_files(recording: Recording) -> list[object]:
    """Describe the input files by size and modification time, since hashing their contents would be slow."""
    path = recording.path
    files = {*(path.rglob("[!.]*") if path.is_dir() else [path]), *recording.source_files.values()}
    file_stats = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in sorted(files) if file.is_file()]
    return [file_stats, recording.topics]
