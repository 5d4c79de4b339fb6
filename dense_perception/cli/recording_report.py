"""The `eval` command for a recording."""

import argparse
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from tqdm import tqdm

from ..core.errors import InputError
from ..evaluation.assessment.speed import select_preset
from ..evaluation.assessment.summary import Assessment, assess_recording
from ..evaluation.bag_scoring import BagScorer
from ..evaluation.recorded import find_depth_topic, find_result_topics
from ..evaluation.recording.evaluator import RecordingEvaluator
from ..evaluation.recording.frame_selection import FrameSelector
from ..evaluation.recording.log import RecordingLog
from ..evaluation.recording.metrics import ODOMETRY_SECTION, RECORDING_METHOD, RIG_SECTION, accumulate_log
from ..evaluation.recording.odometry import find_reference_poses
from ..evaluation.report import EvaluationReport
from ..evaluation.scoring import EvaluatedMethod
from ..io.recordings.benchmarks import SUPPORTED_DATASETS
from ..io.recordings.factory import find_recording, open_recording
from ..io.recordings.replay import RecordedFrame, Replay
from ..perception import Perception
from ..settings import PRESET_NAMES, Settings
from .methods import build_methods, list_preset_methods
from .recording_flags import build_and_announce_replay, open_input_recording
from .source_arguments import format_source_arguments

PHOTOMETRIC_BIAS_NOTE = (
    "DIS and SGBM minimise the photometric error directly, so that metric is biased in their favour."
)


def build_recording_report(options: argparse.Namespace) -> EvaluationReport:
    if options.frames < 1:
        raise InputError(f"--frames is {options.frames}, and must be at least 1")
    if not options.follow >= 1:
        raise InputError(f"--follow is {options.follow:g}, and must be at least 1 second")
    opens_from_flags = options.left or not options.input
    recording = open_input_recording(options) if opens_from_flags else find_recording(options.input, options.rate)
    if recording is None:
        raise InputError(
            f"{options.input} is no recording, and holds no ground truth in the layout of {SUPPORTED_DATASETS}"
        )
    replay, settings = build_and_announce_replay(recording, options)
    result_recording = open_recording(options.recorded) if options.recorded else recording
    if options.recorded and not find_result_topics(result_recording):
        raise InputError(f"{options.recorded} has no disparity, optical_flow or superpixels topic")
    depth_topic, methods = find_depth_topic(recording, replay.cameras, options.depth), build_methods(options)
    scorer = BagScorer(replay, methods, settings, depth_topic, result_recording)
    evaluator = _build_evaluator(replay, settings, methods, options)
    selector = FrameSelector(replay, options.follow)

    def evaluate_frames() -> Iterator[RecordedFrame]:
        frames = replay.iter_frames(settings.sync_tolerance)
        for frame in tqdm(frames, total=replay.expected_frame_count, unit="frame", mininterval=0.5):
            evaluator.add_frame(frame, follow=selector.select_frame(frame))
            yield frame

    scorer.score_frames(evaluate_frames(), options.frames)
    faults = [f"{count} frames: {problem}" for problem, count in scorer.problems.most_common(10)]
    faults += recording.read_errors
    log, synchronizer = evaluator.finalize_log(), replay.synchronizer
    errors = (
        [] if scorer.scored_count else ["nothing could be scored", *(faults or [replay.describe_pairing_failure()])]
    )
    if not synchronizer.left.received_count:  # without images, the rig cannot be assessed
        raise InputError("; ".join(errors))
    accumulate_log(scorer.accumulator, log)
    scorer.accumulator.totals[RIG_SECTION]["frames without a partner"][RECORDING_METHOD] = (
        synchronizer.left.received_count - synchronizer.pair_count
    )
    reference_note = (
        f"against the depth on {depth_topic}"
        if depth_topic
        else "without ground truth, so the metrics show consistency and not accuracy"
    )
    scored_frames = f"{scorer.scored_count} of {synchronizer.pair_count} frames"
    scored_note = f"Scored {scored_frames} of {replay.cameras.description}, {reference_note}."
    processed_note = f"Processed {sum(bool(record.methods) for record in log.frames)} frames with the node's pipeline"
    odometry_note = ""
    if log.odometry_topic and log.is_metric:
        odometry_note = f", compared with the odometry on {log.odometry_topic}"
        if log.odometry_topic in replay.sensor_topics.values():
            odometry_note += ", which is also their input, so that the errors are too low (see --wheel-odometry)"
        for method, metrics in evaluator.compute_trajectory_errors().items():
            for metric, value in metrics.items():
                scorer.accumulator.totals[ODOMETRY_SECTION][metric][method] = value
    return EvaluationReport(
        title=Path(options.input or options.left).resolve().name,
        accumulator=scorer.accumulator,
        notes=[scored_note, f"{processed_note}{odometry_note}.", PHOTOMETRIC_BIAS_NOTE, *faults],
        errors=errors,
        assessment=_build_assessment(log, options),
        examples=log.exhibits,
    )


def _sort_methods_by_accuracy(options: argparse.Namespace) -> dict[str, tuple[str, str]]:
    return dict(sorted(list_preset_methods(options).items(), key=lambda method: PRESET_NAMES.index(method[1][0])))


def _build_evaluator(
    replay: Replay, settings: Settings, methods: Mapping[str, EvaluatedMethod[Perception]], options: argparse.Namespace
) -> RecordingEvaluator:
    """Create an evaluator whose reference methods are the most accurate preset with each set of weights."""
    best_preset = min(options.presets, key=PRESET_NAMES.index)
    reference_methods = {
        name: methods[name].method
        for name, (preset, _) in list_preset_methods(options).items()
        if preset == best_preset
    }
    compared_methods = {
        name: evaluated.method
        for name, evaluated in methods.items()
        if name not in reference_methods and "disparity" in evaluated.tasks
    }
    odometry_topic = find_reference_poses(replay.recording, options.odometry)
    return RecordingEvaluator(
        replay, settings, reference_methods, compared_methods, odometry_topic=odometry_topic, with_sgbm=True
    )


def _build_assessment(log: RecordingLog, options: argparse.Namespace) -> Assessment:
    methods = _sort_methods_by_accuracy(options)
    selection = select_preset(log, list(methods), options.max_rate)
    preset, weights = methods[selection.method]
    flags = shlex.join(["--preset", preset, *(["--weights", weights] if weights else [])])
    return assess_recording(log, format_source_arguments(options.input, options), selection, flags)
