"""The `fleet` command."""

import argparse
import copy
import os
import re
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import InputError, PerceptionError
from ..core.extras import require_extra
from ..core.files import validate_model
from ..evaluation.gate import Requirement
from ..evaluation.tables import escape_unprintable
from ..inference.export.resolution import find_weights
from ..io.messages.topics import TOPICS
from ..settings import MODEL_SETTINGS, ModelSettings, Settings
from .methods import SHIPPED
from .options import add_command, add_model_flags, build_model_settings
from .recording_flags import RIG_SETTING_NAMES, add_recording_flags, build_replay, open_input_recording
from .source_arguments import format_source_arguments

if TYPE_CHECKING:
    from ..evaluation.fleet.job import FleetJob
    from ..io.recordings.recording import Recording
    from ..io.recordings.replay import Replay

MAX_WORKER_COUNT, MIN_SHARD_DURATION_S = 1024, 1
MAX_LISTED_FAILURES = 10  # recordings named in the final error message


def register_commands(commands: Any) -> None:
    parser = add_command(commands, "fleet", run_fleet)
    parser.add_argument(
        "recordings", nargs="+", type=Path, metavar="RECORDING", help="bags, videos or image directories"
    )
    parser.add_argument(
        "--output", type=Path, required=True, metavar="DIRECTORY", help="a new directory, or that of a run to resume"
    )
    parser.add_argument("--workers", type=int, metavar="N", help="number of local processes; by default one per core")
    parser.add_argument("--cluster", metavar="ADDRESS", help="a Dask scheduler to use, such as tcp://head:8786")
    parser.add_argument(
        "--weights", action="append", help=f"weights, or '{SHIPPED}'; pass it twice to compare two sets"
    )
    parser.add_argument(
        "--topics",
        nargs="*",
        type=lambda name: name.lstrip("/"),
        choices=TOPICS,
        metavar="TOPIC",
        help="the topics to write, as for bag; by default scan, scan/free, odometry and objects",
    )
    parser.add_argument("--part", type=float, default=120, metavar="SECONDS", help="maximum shard duration (120)")
    parser.add_argument("--robot", metavar="REGEX", help="extracts the robot's name from a recording's path")
    parser.add_argument("--odometry", metavar="TOPIC", help="the reference odometry, if the recordings have several")
    parser.add_argument(
        "--require",
        action="append",
        default=[],
        metavar="CONDITION",
        help="fail unless it holds for every recording, e.g. 'phantom < 1'",
    )
    add_model_flags(parser, [name for name in ModelSettings.model_fields if name != "weights"])
    add_recording_flags(parser)


def run_fleet(options: argparse.Namespace) -> None:
    """Process and evaluate many recordings on this machine or a Dask cluster, and rank their problems."""
    for extra in ("recordings", "evaluation", "fleet"):
        require_extra(extra, "fleet")
    from dask.system import CPU_COUNT

    from ..evaluation.fleet.cluster import connect_to_cluster
    from ..evaluation.fleet.output_directory import REPORT_FILE, TABLE_FILE, assign_names, lock_output_directory
    from ..evaluation.fleet.report import FleetReport
    from ..evaluation.fleet.scheduling import FleetRun

    _validate_options(options)
    requirements, pattern = [Requirement.parse(text) for text in options.require], _compile_robot_pattern(options.robot)
    output_directory, paths = options.output.resolve(), [_make_absolute(path) for path in options.recordings]
    if enclosing_path := next((path for path in paths if output_directory.is_relative_to(path.resolve())), None):
        raise InputError(f"--output lies inside the recording {enclosing_path}: choose another directory")
    worker_count = options.workers or CPU_COUNT
    job = _build_job(
        options, thread_count=options.threads or (1 if options.cluster else max(CPU_COUNT // worker_count, 1))
    )
    with lock_output_directory(output_directory):
        recordings = assign_names(paths, output_directory)
        with connect_to_cluster(options.cluster, worker_count) as client:
            outcome = FleetRun(client, job, recordings, output_directory).run_tasks()
        report = FleetReport(output_directory, recordings, outcome, requirements, pattern)
        report.write(list(job.models))
    print(*report.format_summary(), sep="\n")
    skipped_note = f"; {outcome.skipped_count} of the recordings had been done before" if outcome.skipped_count else ""
    print(f"see {options.output / REPORT_FILE} and {options.output / TABLE_FILE}{skipped_note}", file=sys.stderr)
    if failures := [f"{name}: {messages[0]}" for name, messages in report.failures.items()]:
        raise PerceptionError(
            "\n  ".join([f"{len(failures)} of the recordings failed", *failures[:MAX_LISTED_FAILURES]])
        )


@dataclass(frozen=True)
class FlagReader:
    """Opens each recording as `bag` does with the same flags."""

    options: argparse.Namespace

    def open_recording(self, path: Path) -> "Recording":
        return open_input_recording(self._build_options(path))

    def open_replay(self, path: Path) -> tuple["Replay", Settings]:
        return build_replay(self.open_recording(path), self._build_options(path))

    def format_arguments(self, path: Path) -> str:
        return format_source_arguments(path, self.options)

    def _build_options(self, path: Path) -> argparse.Namespace:
        return argparse.Namespace(**vars(self.options), input=path)


def _validate_options(options: argparse.Namespace) -> None:
    """Reject invalid options up front, which would otherwise fail once per recording."""
    if options.workers is not None and not 1 <= options.workers <= MAX_WORKER_COUNT:
        raise InputError(f"--workers is {options.workers}, and must be from 1 to {MAX_WORKER_COUNT}")
    if not options.part >= MIN_SHARD_DURATION_S:
        raise InputError(f"--part is {options.part:g}, and must be at least {MIN_SHARD_DURATION_S} second")
    if len(options.weights or ()) > 2:
        raise InputError(f"--weights is given {len(options.weights)} times, and at most two sets can be compared")
    validate_model(Settings, {name: vars(options)[name] for name in RIG_SETTING_NAMES}, "flag")
    for file in options.calibration:
        file.stat()
    if options.cluster and options.workers:
        print("--workers has no effect with --cluster: all of its workers are used", file=sys.stderr)


def _compile_robot_pattern(text: str | None) -> re.Pattern[str] | None:
    try:
        return re.compile(text) if text else None
    except re.error as error:
        raise InputError(f"--robot is {text!r}, which is not a valid regular expression: {error}") from None


def _make_absolute(path: Path | str) -> Path:
    """Return an absolute path, since workers have another working directory. Symlinks keep their user-chosen name."""
    absolute_path = Path(os.path.abspath(Path(path).expanduser()))
    return absolute_path.parent if absolute_path.name == "metadata.yaml" else absolute_path


def _build_job(options: argparse.Namespace, thread_count: int) -> "FleetJob":
    from ..evaluation.fleet.job import FleetJob, compute_fingerprint

    worker_options = copy.copy(options)
    worker_options.recordings, worker_options.threads = [], thread_count
    worker_options.calibration = [_make_absolute(file) for file in options.calibration]
    for name in ("body_mask", *MODEL_SETTINGS.values()):
        vars(worker_options)[name] = vars(options)[name] and str(_make_absolute(vars(options)[name]))
    weights, models = list(dict.fromkeys(options.weights or [SHIPPED])), {}
    for weights_name in weights:
        model = build_model_settings(
            worker_options, weights="" if weights_name == SHIPPED else str(_make_absolute(weights_name))
        )
        find_weights(model.weights)  # validates the weights, and exports them once for all local workers
        models[f"{options.preset}, {escape_unprintable(weights_name)}" if len(weights) > 1 else options.preset] = model
    return FleetJob(
        run_id=uuid.uuid4().hex,
        reader=FlagReader(worker_options),
        models=models,
        fingerprint=compute_fingerprint(list(models.values())),
        topics=options.topics,
        odometry_topic=options.odometry,
        shard_duration_s=options.part,
    )
