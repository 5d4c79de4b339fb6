"""Runs the frames of a recording through the node's `MessageProcessor` and writes the results."""

import dataclasses
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

from ...core.errors import InputError
from ..messages.processor import MessageProcessor
from ..messages.result import SceneResult
from ..messages.synchronization import NS_PER_S
from ..messages.topics import get_topic_outputs
from ..recordings.replay import RecordedFrame
from .drive_map import DriveMap

MIN_FREE_BYTES = 8 * 2**20  # required in addition to the space for one frame
MAX_BYTES_PER_PIXEL = 16  # in the largest topic


class ResultWriter(Protocol):
    def write_frame(self, result: SceneResult, time: int) -> None: ...

    def close(self) -> int:
        """Finalise the output, which stays readable even after a failed write, and return its frame count."""


@dataclasses.dataclass
class ProcessingSummary:
    written_count: int = 0
    skipped_count: int = 0  # frames throttled by `max_rate`
    failure_counts: Counter[str] = dataclasses.field(default_factory=Counter)  # message -> affected frames
    notice_counts: Counter[str] = dataclasses.field(default_factory=Counter)
    warnings: list[str] = dataclasses.field(default_factory=list)  # from the last frame with warnings
    stop_reason: str | None = None  # set if processing ended early


def process_recording(
    frames: Iterable[RecordedFrame],
    processor: MessageProcessor,
    topics: Sequence[str],
    output_directory: Path,
    open_writer: Callable[[], ResultWriter],
    is_interrupted: Callable[[], bool],
    warn: Callable[[str], None],
) -> ProcessingSummary:
    """Process and write `frames`. The writer is opened at the first result, so a run without results creates no file.

    `warn` is called immediately for the first calibration fault, because it is likely to affect all later frames.
    With a map topic, the whole drive's map is saved too.
    """
    summary = ProcessingSummary()
    has_warned = False
    drive_map = DriveMap(output_directory) if "map" in get_topic_outputs(topics) else None
    writer: ResultWriter | None = None
    pending_write: Future[None] | None = None
    try:
        # A frame is written while the next one is computed.
        with ThreadPoolExecutor(1) as executor:
            for frame in frames:
                if is_interrupted():
                    summary.stop_reason = "interrupted"
                    break
                if not processor.rig.due(frame.time_ns / NS_PER_S):
                    summary.skipped_count += 1
                    continue
                try:
                    result = processor.process_pair(frame.pair, frame.cameras, topics)
                except InputError as error:
                    summary.failure_counts[f"dropped: {error}"] += 1
                    continue
                if result.calibration_fault and not has_warned:
                    warn(f"no disparity: {result.calibration_fault}")
                    has_warned = True
                if result.failure_reason:
                    summary.failure_counts[f"no disparity: {result.failure_reason}"] += 1
                summary.notice_counts.update(result.notices)
                summary.warnings = result.scene.warnings or summary.warnings
                if pending_write:
                    pending_write.result()
                output_directory.mkdir(parents=True, exist_ok=True)
                writer = writer or open_writer()
                if (
                    shutil.disk_usage(output_directory).free
                    < MIN_FREE_BYTES + MAX_BYTES_PER_PIXEL * len(topics) * result.scene.image[..., 0].size
                ):
                    summary.stop_reason = "the disk is full"
                    break
                pending_write = executor.submit(writer.write_frame, result, frame.time_ns)
                if drive_map:
                    drive_map.add_result(result)
            if pending_write:
                pending_write.result()
    except OSError as error:
        if not writer:
            raise
        summary.stop_reason = f"{error.filename or output_directory}: {error.strerror}"
    finally:
        summary.written_count = writer.close() if writer else 0
    if drive_map and summary.written_count:
        try:
            summary.warnings = summary.warnings + drive_map.save()
        except OSError as error:
            summary.stop_reason = summary.stop_reason or f"{error.filename}: {error.strerror}"
    return summary
