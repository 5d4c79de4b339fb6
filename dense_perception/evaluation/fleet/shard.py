"""The task of one shard: run the rigs on its frames, and write a log and result bags."""

import contextlib
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from distributed import get_worker
from pydantic import BaseModel, ConfigDict

from ...core.errors import PerceptionError
from ...core.files import write_atomically
from ...io.messages.synchronization import NS_PER_S
from ...io.recordings.replay import Replay
from ...io.writers.bag_writer import BagWriter
from ..recording.evaluator import RecordingEvaluator
from ..recording.log import RecordingLog
from ..recording.lookahead_buffer import LOOKAHEAD_S
from ..tables import escape_unprintable
from .job import FleetJob
from .plan import KEY_FILE, RecordingPlan, Shard

WARMUP_S = 10.0  # replayed before a shard, so that the ground plane, the drift and the object tracks converge
LOG_FILE, RESULT_BAG_NAMES = "log.json", ("results", "results_second")
PROGRESS_INTERVAL_S = 0.5


class ShardLogFile(BaseModel):
    """The schema of `LOG_FILE`."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    log: RecordingLog


def process_shard(job: FleetJob, plan: RecordingPlan, shard: Shard) -> None:
    """Evaluate `shard` in a temporary directory, and rename that to `shard.directory` once it is complete."""
    if plan.is_done(shard.directory):  # a worker finished the shard, but was lost before reporting it
        return
    temporary_directory = shard.directory.with_name(f".{shard.directory.name}.{job.run_id}")
    try:
        temporary_directory.mkdir(parents=True)
    except FileExistsError:
        # Dask reassigns a dead worker's task, and the same frame might crash the next worker too.
        raise PerceptionError("its worker was killed or crashed") from None
    try:
        log_file = _evaluate_shard(job, plan, shard, temporary_directory, _make_progress_callback(job, shard))
        write_atomically(temporary_directory / LOG_FILE, log_file.model_dump_json().encode())
        write_atomically(temporary_directory / KEY_FILE, plan.key.encode())
        remove_shard_directory(shard.directory)
        temporary_directory.rename(shard.directory)
    finally:
        remove_shard_directory(temporary_directory)


def remove_shard_directory(directory: Path) -> None:
    """Delete the key file first, so that a partly deleted directory never counts as complete."""
    (directory / KEY_FILE).unlink(missing_ok=True)
    shutil.rmtree(directory, ignore_errors=True)


def _evaluate_shard(
    job: FleetJob,
    plan: RecordingPlan,
    shard: Shard,
    temporary_directory: Path,
    report_progress: Callable[[float], None],
) -> ShardLogFile:
    recording = job.reader.open_recording(plan.path)
    # The frames after the shard are the lookahead that scores its last frames.
    start, stop = max(shard.start - WARMUP_S, plan.shards[0].start), min(shard.stop + LOOKAHEAD_S, plan.shards[-1].stop)
    replay = Replay(recording, plan.cameras, start, stop - start)
    evaluator = RecordingEvaluator(
        replay, plan.settings, job.load_perceptions(), {}, odometry_topic=plan.odometry_topic, topics=plan.topics
    )
    with contextlib.ExitStack() as stack:
        writers = {}
        for method, name in zip(job.models, RESULT_BAG_NAMES if plan.topics else (), strict=False):
            (temporary_directory / name).mkdir()
            writers[method] = BagWriter(temporary_directory / name, plan.topics)
            stack.callback(writers[method].close)
        for frame in replay.iter_frames(plan.settings.sync_tolerance):
            seconds = (frame.time_ns - recording.start_ns) / NS_PER_S
            is_in_shard = shard.start <= seconds < shard.stop
            for method, result in evaluator.add_frame(frame, include_in_log=is_in_shard).items():
                if is_in_shard and writers:
                    writers[method].write_frame(result, frame.time_ns)
            report_progress((seconds - start) / (stop - start))
    log = evaluator.finalize_log()
    log.end, log.damage = shard.stop, [escape_unprintable(message) for message in log.damage]
    return ShardLogFile(log=log)


def _make_progress_callback(job: FleetJob, shard: Shard) -> Callable[[float], None]:
    """Return a throttled callback that sends the shard's completed fraction to the client."""
    worker, reported_at = get_worker(), time.monotonic()

    def report_progress(fraction: float) -> None:
        nonlocal reported_at
        if time.monotonic() - reported_at >= PROGRESS_INTERVAL_S:
            reported_at = time.monotonic()
            worker.log_event(job.run_id, {"shard": str(shard.directory), "fraction": fraction})

    return report_progress
