"""The `eval` command."""

import argparse
import itertools
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import InputError, PerceptionError
from ..core.extras import require_extra
from ..evaluation.baselines import ClassicalBaseline
from ..evaluation.gate import Requirement
from ..evaluation.metric_accumulator import CLASSICAL, MetricAccumulator
from ..evaluation.robustness import PatchMatch
from ..evaluation.scoring import TASKS, EvaluatedMethod, Method, score_benchmarks
from ..evaluation.tables import escape_unprintable, format_score_table
from ..io.recordings.benchmarks import BenchmarkCase, list_cases
from ..perception import OUTPUTS
from ..settings import MODEL_SETTINGS, PRESET_NAMES
from .methods import build_methods
from .options import add_command, add_model_flags
from .recording_flags import add_recording_flags, add_sensor_flags

if TYPE_CHECKING:
    from ..evaluation.report import EvaluationReport


def register_commands(commands: Any) -> None:
    parser = add_command(commands, "eval", run_eval)
    parser.add_argument(
        "input", type=Path, nargs="?", help="a directory of benchmarks in their original layouts, or a recording"
    )
    parser.add_argument(
        "--output", type=Path, help="the report's path without .html or .json; by default an unused name"
    )
    parser.add_argument("--presets", nargs="+", choices=PRESET_NAMES, default=PRESET_NAMES)
    parser.add_argument("--weights", action="append", help="weights to score, or 'shipped'; repeat it to compare")
    for task, setting in MODEL_SETTINGS.items():
        parser.add_argument(
            f"--{setting.replace('_', '-')}",
            dest=f"{task}_files",
            action="append",
            default=[],
            metavar="FILE",
            help=f"an external ONNX {task} model to score too; can be repeated",
        )
    add_model_flags(parser, ("backend", "threads", "gpu"))
    parser.add_argument(
        "--require", action="append", default=[], metavar="CONDITION", help="fail unless it holds, e.g. 'density > 80'"
    )
    parser.add_argument("--frames", type=int, default=100, help="approximate maximum number of frames to score")
    parser.add_argument(
        "--follow",
        type=float,
        default=60,
        metavar="SECONDS",
        help="maximum duration over which to evaluate the planner's outputs",
    )
    parser.add_argument("--tasks", nargs="+", choices=OUTPUTS, default=OUTPUTS, help="on benchmarks, score only these")
    parser.add_argument("--patchmatch", action="store_true", help="on benchmarks, also score that flow method")
    parser.add_argument(
        "--depth", metavar="TOPIC", help="ground-truth depth registered to the left image, if not detected"
    )
    parser.add_argument("--recorded", type=Path, metavar="BAG", help="a node's results, if they are in another bag")
    parser.add_argument(
        "--odometry", metavar="TOPIC|FILE", help="the reference odometry or true poses, if not detected"
    )
    parser.add_argument(
        "--course",
        type=int,
        nargs="?",
        const=2,
        metavar="ROOMS",
        help="score the scan on the synthetic benchmark, with this many rooms per type (2); takes no input",
    )
    add_recording_flags(parser)
    add_sensor_flags(parser)


def run_eval(options: argparse.Namespace) -> None:
    """Assess a recording and its rig, and score the presets against the baselines DIS, SGBM and SLIC."""
    require_extra("evaluation", "evaluation")
    requirements, stem = [Requirement.parse(text) for text in options.require], _choose_report_stem(options.output)
    stem.parent.mkdir(parents=True, exist_ok=True)
    is_directory = options.input and options.input.is_dir() and not options.left
    if options.course is not None:
        report = _evaluate_synthetic_benchmark(options)
    elif is_directory and (cases := list_cases(options.input, held_out=True)):
        report = _evaluate_benchmarks(cases, options)
    else:
        report = _evaluate_recording(options)
    scores = report.accumulator.compute_scores()
    failures = report.errors or [
        failure for requirement in requirements for failure in requirement.find_violations(scores)
    ]
    report.write(stem, failures)
    if report.assessment:
        lines = (f"{escape_unprintable(text)}  [{stem}.html#{anchor}]" for text, anchor in report.assessment.messages)
        print(*lines, sep="\n", end="\n\n")
    print(format_score_table(scores), end="")
    print(*map(escape_unprintable, report.notes), f"wrote {stem}.html and {stem}.json", sep="\n", file=sys.stderr)
    if failures:
        raise PerceptionError("; ".join(failures))


def _choose_report_stem(output: Path | None) -> Path:
    if output and not output.is_dir():
        return output.with_suffix("") if output.suffix.lower() in (".html", ".json") else output
    stems = ((output or Path()) / ("report" if number == 1 else f"report_{number}") for number in itertools.count(1))
    return next(stem for stem in stems if not any(Path(f"{stem}{suffix}").exists() for suffix in (".html", ".json")))


def _evaluate_benchmarks(cases: list[BenchmarkCase], options: argparse.Namespace) -> "EvaluationReport":
    from tqdm import tqdm

    from ..evaluation.report import EvaluationReport

    cases = [case for case in cases if TASKS[case.field_type] in options.tasks]
    if not cases:
        raise InputError(f"{options.input} holds no ground truth for {' or '.join(options.tasks)}")
    model_methods = build_methods(options)
    methods: dict[str, EvaluatedMethod[Method]] = dict(model_methods)
    for name, evaluated in model_methods.items():
        if options.patchmatch and evaluated.tasks == OUTPUTS:
            methods[f"{name}, patchmatch"] = EvaluatedMethod(PatchMatch(evaluated.method), ["flow"])
    methods[CLASSICAL] = EvaluatedMethod(ClassicalBaseline(), OUTPUTS)
    accumulator = score_benchmarks(tqdm(cases, unit="image", mininterval=0.5), methods)
    notes = [f"Scored {len(cases)} images. Each metric is a mean over images, on the pixels with ground truth."]
    return EvaluationReport(title=options.input.resolve().name, accumulator=accumulator, notes=notes)


def _evaluate_synthetic_benchmark(options: argparse.Namespace) -> "EvaluationReport":
    from tqdm import tqdm

    from ..evaluation.report import EvaluationReport
    from ..evaluation.synthetic_benchmark import ROOM_TYPES, score_synthetic_benchmark

    if options.input or options.left:
        raise InputError("--course generates its own rooms, and takes no recording or benchmark")
    if options.course < 1:
        raise InputError(f"--course is {options.course}, and must be at least 1")
    accumulator = MetricAccumulator()
    rooms = [(room_type, seed) for room_type in ROOM_TYPES for seed in range(options.course)]
    methods = {
        name: evaluated.method for name, evaluated in build_methods(options).items() if "disparity" in evaluated.tasks
    }
    score_synthetic_benchmark(accumulator, tqdm(rooms, unit="room", mininterval=0.5), methods)
    notes = [f"Scored {len(rooms)} generated rooms. Only SGBM is given the camera-to-ground extrinsics."]
    return EvaluationReport(title="the synthetic obstacle benchmark", accumulator=accumulator, notes=notes)


def _evaluate_recording(options: argparse.Namespace) -> "EvaluationReport":
    require_extra("recordings", "reading a recording")
    from .recording_report import build_recording_report

    return build_recording_report(options)
