"""The last task of a recording: merge its shard logs into a report, a table and a summary."""

import dataclasses
import re
import shlex
from collections.abc import Sequence

import pydantic

from ...core.errors import InputError
from ...core.files import write_atomically
from ...inference.backends.engine_cache import compute_digest
from ..assessment.summary import assess_recording
from ..metric_accumulator import MetricAccumulator
from ..recording.log import RecordingLog, mark_gaps, select_worst_examples
from ..recording.metrics import accumulate_log
from ..report import EvaluationReport
from ..tables import escape_unprintable
from .job import FleetJob
from .output_directory import REPORT_FILE, TABLE_FILE
from .plan import KEY_FILE, RecordingPlan, Shard
from .shard import LOG_FILE, ShardLogFile, remove_shard_directory
from .summary import SUMMARY_FILE, RecordingSummary
from .table import build_frame_table, read_table, write_table

SHARD_DIRECTORY_PATTERN = re.compile(r"part_\d+|\.part_\d+\.[0-9a-f]+")  # finished and temporary shard directories


def is_aggregated(plan: RecordingPlan) -> bool:
    try:
        RecordingSummary.model_validate_json((plan.directory / SUMMARY_FILE).read_bytes())
        read_table(plan.directory / TABLE_FILE)
    except (OSError, ValueError):  # which includes pydantic's and Arrow's errors for a damaged file
        return False
    return plan.is_done(plan.directory) and (plan.directory / REPORT_FILE).is_file()


def aggregate_shards(job: FleetJob, plan: RecordingPlan, failures: Sequence[str]) -> None:
    """Write the recording's outputs. `failures` has one message per missing shard; any leaves it unfinished."""
    directory, cameras, model = plan.directory, plan.cameras, next(iter(job.models.values()))
    (directory / KEY_FILE).unlink(missing_ok=True)
    for stale_path in set(directory.iterdir()) - {shard.directory for shard in plan.shards}:
        if SHARD_DIRECTORY_PATTERN.fullmatch(stale_path.name):
            remove_shard_directory(stale_path)
    if sum(not plan.is_done(shard.directory) for shard in plan.shards) > len(failures):
        raise InputError(
            f"a finished shard is missing from {directory}: all workers, and no other run, must use this directory"
        )
    log = _merge_shard_logs(plan)
    flags = shlex.join(["--preset", model.preset, *(["--weights", model.weights] if model.weights else [])])
    assessment = assess_recording(log, job.reader.format_arguments(plan.path), model_flags=flags)
    accumulator = MetricAccumulator()
    accumulate_log(accumulator, log)
    description = escape_unprintable(cameras.description)
    notes = [f"Processed {len(log.frames)} frames of {description}."]
    report = EvaluationReport(
        title=directory.name, accumulator=accumulator, notes=notes, assessment=assessment, examples=log.exhibits
    )
    report.write((directory / REPORT_FILE).with_suffix(""), failures)
    write_table(directory / TABLE_FILE, build_frame_table(log.frames, log.methods, directory.name, description))
    calibration_hash = compute_digest(repr(cameras.calibrations).encode())[:6]
    rig = f"{escape_unprintable(cameras.image_topics[0])}, calibration {calibration_hash}"
    summary = RecordingSummary.from_assessment(log, assessment, rig)
    write_atomically(directory / SUMMARY_FILE, summary.model_dump_json().encode())
    if not failures:
        write_atomically(directory / KEY_FILE, plan.key.encode())


def _merge_shard_logs(plan: RecordingPlan) -> RecordingLog:
    """Concatenate the logs of the finished shards. The frames of a missing shard do not count as dropped."""
    contiguous_groups: list[list[RecordingLog]] = [[]]
    for shard in plan.shards:
        if plan.is_done(shard.directory):
            contiguous_groups[-1].append(_load_shard_log(shard))
        else:
            contiguous_groups.append([])
    frames = []
    for group in contiguous_groups:
        mark_gaps(group_frames := [frame for log in group for frame in log.frames])
        frames += group_frames
    logs = [log for group in contiguous_groups for log in group]
    damage = list(dict.fromkeys(message for log in logs for message in log.damage))
    if not frames:
        raise InputError("; ".join([str(logs[0].why_empty), *damage]))
    return dataclasses.replace(
        logs[-1],
        frames=frames,
        exhibits=select_worst_examples(example for log in logs for example in log.exhibits),
        damage=damage,
        end=logs[-1].end if all(contiguous_groups) else frames[-1].seconds,
        why_empty=None,
    )


def _load_shard_log(shard: Shard) -> RecordingLog:
    try:
        return ShardLogFile.model_validate_json((shard.directory / LOG_FILE).read_bytes()).log
    except (FileNotFoundError, pydantic.ValidationError):
        remove_shard_directory(shard.directory)
        raise InputError(f"the results of {shard} are damaged; the next run recomputes them") from None
