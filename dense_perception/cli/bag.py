"""The `bag` command."""

import argparse
import contextlib
import functools
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import InputError, PerceptionError
from ..core.extras import require_extra
from ..core.files import lock_new_directory
from ..io.messages.map import OCCUPANCY_TOPIC
from ..io.messages.panels import TOP_VIEW_TOPICS, VIDEO_TOPICS
from ..io.messages.processor import MessageProcessor
from ..io.messages.synchronization import NS_PER_S
from ..io.messages.topics import MAIN_TOPICS, TOPICS, list_output_topics, needs_right_image
from ..rig import Rig
from .options import add_command, add_model_flags, build_perception
from .recording_flags import (
    INPUT_HELP,
    add_recording_flags,
    add_sensor_flags,
    build_and_announce_replay,
    open_input_recording,
)

if TYPE_CHECKING:
    from ..io.recordings.cameras import CameraSetup
    from ..io.recordings.replay import Replay
    from ..io.writers.processing import ProcessingSummary, ResultWriter


def register_commands(commands: Any) -> None:
    parser = add_command(commands, "bag", run_bag)
    parser.add_argument("input", nargs="?", type=Path, help=INPUT_HELP)
    parser.add_argument("--output", type=Path, required=True, metavar="DIRECTORY", help="a new or empty directory")
    parser.add_argument("--format", choices=("bag", "video", "files"), default="bag")
    parser.add_argument(
        "--compression", choices=("zstd", "none"), default="zstd", help="for --format bag; none is faster"
    )
    parser.add_argument(
        "--topics",
        nargs="+",
        type=lambda name: name.lstrip("/"),
        choices=TOPICS,
        metavar="TOPIC",
        help=f"by default {', '.join(MAIN_TOPICS)}, and for a video or files also {', '.join(TOP_VIEW_TOPICS)}; "
        f"any of {', '.join(TOPICS)}. With a map topic, the whole drive's map is saved as map.pgm and map.yaml",
    )
    add_model_flags(parser)
    add_recording_flags(parser)
    add_sensor_flags(parser)


def run_bag(options: argparse.Namespace) -> None:
    """Process every frame of a recording with the node's pipeline, and write a bag, a video or files."""
    require_extra("recordings", "reading a recording")
    with lock_new_directory(options.output):
        _write_results(options)


def _write_results(options: argparse.Namespace) -> None:
    from tqdm import tqdm

    from ..io.writers.processing import process_recording

    output_directory = options.output
    replay, settings = build_and_announce_replay(open_input_recording(options), options)
    topics = _select_topics(options, replay.cameras)
    rig = Rig(None, build_perception(options), **settings.get_rig_arguments())
    processor = MessageProcessor(
        rig, stereo=len(replay.cameras.image_topics) == 2, calibrated=replay.cameras.is_calibrated
    )
    frames = replay.iter_frames(settings.sync_tolerance, needs_right_image(topics, processor.is_stereo))
    start_time = time.monotonic()
    with (
        _defer_interrupts() as is_interrupted,
        tqdm(frames, total=replay.expected_frame_count, unit="frame", mininterval=0.5) as progress_bar,
    ):
        warn = functools.partial(progress_bar.write, file=sys.stderr)
        summary = process_recording(
            progress_bar,
            processor,
            topics,
            output_directory,
            lambda: _create_writer(options, topics, replay),
            is_interrupted,
            warn,
        )
    _report_summary(summary, replay, output_directory, time.monotonic() - start_time)


def _select_topics(options: argparse.Namespace, cameras: "CameraSetup") -> list[str]:
    from ..io.writers.file_writer import FILE_TOPICS

    is_stereo = len(cameras.image_topics) == 2
    available_topics = list_output_topics(is_stereo)
    is_video = options.format == "video"
    requested = [f"{name}/color" if is_video and name == "regions" else name for name in options.topics or ()]
    for name in requested:
        if name not in available_topics:
            raise InputError(
                f"{name} needs a stereo pair, and there is only {cameras.description}: see --right and --layout"
            )
        if is_stereo and TOPICS[name].needs_calibration and not cameras.is_calibrated:
            raise InputError(
                f"{name} is in metres, and the recording has no calibration: see --calibration and --focal"
            )
        if name not in {"bag": TOPICS, "files": FILE_TOPICS, "video": VIDEO_TOPICS}[options.format]:
            raise InputError(f"--format {options.format} cannot hold {name}")
    metric_topics = TOP_VIEW_TOPICS if options.format != "bag" and is_stereo and cameras.is_calibrated else ()
    topics = requested or [name for name in (*MAIN_TOPICS, *metric_topics) if name in available_topics]
    if options.publish_odom_tf and "odometry" in available_topics:
        topics = [*topics, "odometry"]
    if is_video and not set(topics).isdisjoint(TOP_VIEW_TOPICS):
        topics = [*topics, OCCUPANCY_TOPIC]  # the others are drawn on the map
    return list(dict.fromkeys(topics))


def _create_writer(options: argparse.Namespace, topics: Sequence[str], replay: "Replay") -> "ResultWriter":
    from ..io.writers.bag_writer import BagWriter
    from ..io.writers.file_writer import FileWriter
    from ..io.writers.video_writer import VideoWriter

    if options.format == "bag":
        return BagWriter(options.output, topics, options.compression)
    if options.format == "files":
        return FileWriter(options.output, topics)
    recording = replay.recording
    message_count = recording.topics[replay.cameras.image_topics[0]].message_count
    rate = (message_count - 1) * NS_PER_S / (recording.end_ns - recording.start_ns)
    rate = min(rate, options.max_rate or rate)
    return VideoWriter(options.output, topics, min(max(round(rate, 1), 1), 240))


@contextlib.contextmanager
def _defer_interrupts() -> Iterator[Callable[[], bool]]:
    """Yield a predicate for SIGINT or SIGTERM, so that processing stops between frames and the output stays valid."""
    interrupt_event = threading.Event()
    previous_handlers = {
        signal_number: signal.signal(signal_number, lambda *_: interrupt_event.set())
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield interrupt_event.is_set
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def _report_summary(summary: "ProcessingSummary", replay: "Replay", output_directory: Path, elapsed_s: float) -> None:
    notes = [f"{count} frames: {reason}" for reason, count in summary.failure_counts.most_common(10)]
    synchronizer = replay.synchronizer
    unpaired_count = synchronizer.unpaired_count + len(synchronizer.left.pending)
    if unpaired_count and summary.written_count and not summary.stop_reason:
        dropped_count = synchronizer.left.received_count - synchronizer.pair_count
        notes.append(f"{dropped_count} frames: dropped: no right image has their stamp")
    notes += [f"{count} frames: {notice}" for notice, count in summary.notice_counts.most_common(10)]
    notes += summary.warnings + replay.recording.read_errors
    if not summary.written_count:
        pairing_failures = [] if summary.stop_reason or summary.failure_counts else [replay.describe_pairing_failure()]
        causes = [summary.stop_reason] if summary.stop_reason else pairing_failures
        raise InputError("; ".join(["nothing was written", *causes, *notes]))
    for note in notes:
        print(note, file=sys.stderr)
    frame_rate = summary.written_count / elapsed_s
    print(f"wrote {summary.written_count} frames to {output_directory}, at {frame_rate:.1f} frames/s")
    if summary.stop_reason == "interrupted":
        raise KeyboardInterrupt
    if summary.stop_reason:
        raise PerceptionError(f"stopped early: {summary.stop_reason}")
    if sum(summary.failure_counts.values()) >= synchronizer.pair_count - summary.skipped_count:
        raise PerceptionError("no frame has a disparity")
