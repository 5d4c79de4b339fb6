"""Metrics of a recording log, for the report tables and `--require`."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ..metric_accumulator import CLASSICAL, FrameScore, MetricAccumulator, Scores
from .log import FrameRecord, MethodRecord, RecordingLog, get_method_records

RIG_SECTION, PLANNER_SECTION, ODOMETRY_SECTION, SPEED_SECTION = "rig", "planner", "odometry", "speed"
RECORDING_METHOD = "recording"  # the only method name in the rig section
FALSE_POSITIVE_RATE = "phantom %"
FALSE_NEGATIVE_RATE = "miss %"
FREE_PATH_RATE = "driven way open %"
UNKNOWN_BEAM_RATE = "unknown beams %"
SCORED_FRAME_COUNT = "frames judged"
ODOMETRY_LOSS_RATE = "odometry lost %"
DISTANCE_ERROR = "distance error %"
SCALE = "scale"
ROTATION_ERROR = "turn error (deg/s)"
FRAME_TIME, DENSITY = "frame time (ms)", "density %"
# Distances are compared only above this speed and below this curvature, since in a curve the camera and the axle travel
# different distances.
MIN_SPEED_M_PER_S, MAX_CURVATURE_DEG_PER_M = 0.1, 20.0
MAX_PLOT_POINTS = 300


def compute_scores(log: RecordingLog) -> Scores:
    """Return the scores by section, metric and method, omitting sections that the cameras do not support."""
    scores: Scores = {
        RIG_SECTION: {metric: {RECORDING_METHOD: value} for metric, value in _compute_rig_metrics(log).items()}
    }
    sections: dict[str, Callable[[Sequence[MethodRecord]], dict[str, float | None]]] = {
        SPEED_SECTION: compute_speed_metrics
    }
    if log.is_metric:
        sections = {
            PLANNER_SECTION: compute_planner_metrics,
            ODOMETRY_SECTION: compute_odometry_metrics if log.odometry_topic else _compute_loss_metrics,
        } | sections
    has_sgbm = any(CLASSICAL in frame.methods for frame in log.frames)
    for section, compute_metrics in sections.items():
        for method in [*log.methods, *([CLASSICAL] if has_sgbm and section == PLANNER_SECTION else [])]:
            for metric, value in compute_metrics(get_method_records(log.frames, method)).items():
                scores.setdefault(section, {}).setdefault(metric, {})[method] = value
    return scores


def accumulate_log(accumulator: MetricAccumulator, log: RecordingLog) -> None:
    """Add the scores of `log`, and the time series of some metrics, to `accumulator`."""
    for frame in _subsample_frames(log.frames):
        _add_plot_points(accumulator, RIG_SECTION, frame, RECORDING_METHOD, {"skew (ms)": frame.skew_ms})
    for frame in _subsample_frames([frame for frame in log.frames if frame.rows_apart is not None]):
        _add_plot_points(accumulator, RIG_SECTION, frame, RECORDING_METHOD, {"row misalignment (px)": frame.rows_apart})
    for frame in _subsample_frames([frame for frame in log.frames if frame.methods]):
        for method, record in frame.methods.items():
            _add_plot_points(accumulator, PLANNER_SECTION, frame, method, {"phantom cells": record.phantom_cells})
            _add_plot_points(accumulator, PLANNER_SECTION, frame, method, {"missed cells": record.missed_cells})
            _add_plot_points(accumulator, PLANNER_SECTION, frame, method, {UNKNOWN_BEAM_RATE: record.unknown_percent})
            _add_plot_points(accumulator, ODOMETRY_SECTION, frame, method, {"speed (m/s)": record.speed})
        if primary_record := frame.methods.get(log.methods[0]):
            _add_plot_points(
                accumulator, ODOMETRY_SECTION, frame, "recorded", {"speed (m/s)": primary_record.recorded_speed}
            )
            _add_plot_points(accumulator, RIG_SECTION, frame, RECORDING_METHOD, get_drift_metrics(primary_record))
    for section, metrics in compute_scores(log).items():
        accumulator.totals[section].update(metrics)


def get_drift_metrics(record: MethodRecord) -> dict[str, float | None]:
    return {
        "pitch drift (deg)": record.pitch_drift,
        "yaw drift (deg)": record.yaw_drift,
        "roll drift (deg)": record.roll_drift,
    }


def compute_planner_metrics(records: Sequence[MethodRecord]) -> dict[str, float | None]:
    scored = [record for record in records if record.phantom_cells is not None]
    return {
        FALSE_POSITIVE_RATE: _average_measured(100 * bool(record.phantom_cells) for record in scored),
        FALSE_NEGATIVE_RATE: _average_measured(100 * bool(record.missed_cells) for record in scored),
        FREE_PATH_RATE: _average_measured(record.open_percent for record in scored),
        UNKNOWN_BEAM_RATE: _average_measured(record.unknown_percent for record in records),
        "phantom cells": _average_measured(record.phantom_cells for record in scored),
        "missed cells": _average_measured(record.missed_cells for record in scored),
        SCORED_FRAME_COUNT: len(scored),
    }


def find_main_unknown_reason(records: Sequence[MethodRecord]) -> str | None:
    """Return the most frequent reason for unknown beams. Each frame's reason counts for all of its unknown beams."""
    totals = defaultdict[str, float](float)
    for record in records:
        if record.unknown_reason:
            totals[record.unknown_reason] += record.unknown_percent or 0
    return max(totals, key=totals.__getitem__, default=None)


def compute_odometry_metrics(records: Sequence[MethodRecord]) -> dict[str, float | None]:
    compared = [record for record in records if record.recorded_speed is not None]
    twists = [(record.speed, record.recorded_speed, record.turn_rate, record.recorded_turn_rate) for record in compared]
    speed, recorded_speed, turn_rate, recorded_turn_rate = np.array(twists, float).reshape(-1, 4).T
    is_straight = (recorded_speed > MIN_SPEED_M_PER_S) & (recorded_turn_rate < MAX_CURVATURE_DEG_PER_M * recorded_speed)
    estimated, recorded = speed[is_straight], recorded_speed[is_straight]
    return _compute_loss_metrics(records) | {
        DISTANCE_ERROR: float(100 * np.abs(estimated - recorded).sum() / recorded.sum()) if len(recorded) else None,
        SCALE: float(np.median(estimated / recorded)) if len(recorded) else None,
        ROTATION_ERROR: _average_measured(np.abs(turn_rate - recorded_turn_rate).tolist()),
    }


def compute_mean_density(records: Sequence[MethodRecord]) -> float | None:
    return _average_measured(record.density_percent for record in records)


def _compute_loss_metrics(records: Sequence[MethodRecord]) -> dict[str, float | None]:
    return {
        ODOMETRY_LOSS_RATE: _average_measured(100 * record.is_lost for record in records if record.is_lost is not None)
    }


def compute_speed_metrics(records: Sequence[MethodRecord]) -> dict[str, float | None]:
    frame_times = [record.milliseconds for record in records if record.milliseconds is not None]
    return {FRAME_TIME: statistics.median(frame_times) if frame_times else None}


def _compute_rig_metrics(log: RecordingLog) -> dict[str, float | None]:
    frames, primary_records = log.frames, get_method_records(log.frames, log.methods[0])
    metrics: dict[str, float | None] = {
        "frames": len(frames),
        "dropped frames": sum(frame.lost_before for frame in frames),
        "unusable frames": sum(bool(frame.unusable) for frame in frames),
        "time jumps": sum(frame.is_time_jump for frame in frames),
    }
    if skews := [frame.skew_ms for frame in frames if frame.skew_ms is not None]:
        metrics |= {"skew (ms)": _average_measured(skews), "greatest skew (ms)": max(skews)}
        metrics["row misalignment (px)"] = _average_measured(frame.rows_apart for frame in frames)
    for record in primary_records:
        metrics |= {name: drift for name, drift in get_drift_metrics(record).items() if drift is not None}
    if log.is_metric:
        metrics["frames corrected for drift"] = sum(bool(record.is_corrected) for record in primary_records)
    return metrics


def _add_plot_points(
    accumulator: MetricAccumulator, section: str, frame: FrameRecord, method: str, metrics: dict[str, float | None]
) -> None:
    if measured := {metric: value for metric, value in metrics.items() if value is not None}:
        accumulator.add_frame(section, "", frame.seconds, {method: FrameScore(measured)})


def _subsample_frames(frames: Sequence[FrameRecord]) -> Sequence[FrameRecord]:
    return frames[:: len(frames) // MAX_PLOT_POINTS + 1]


def _average_measured(values: Iterable[float | None]) -> float | None:
    measured = [value for value in values if value is not None]
    return statistics.fmean(measured) if measured else None
