"""Fleet-wide metrics for one set of weights, or a comparison of two."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..metric_accumulator import Scores
from ..recording import metrics

FRAME_COUNT_KEY, SCORED_COUNT_KEY = (
    (metrics.RIG_SECTION, "frames"),
    (metrics.PLANNER_SECTION, metrics.SCORED_FRAME_COUNT),
)
# By metric: its section, whether higher is better, and the key of the count that weights a recording.
COMPARED_METRICS = {
    metrics.FALSE_NEGATIVE_RATE: (metrics.PLANNER_SECTION, False, SCORED_COUNT_KEY),
    metrics.FALSE_POSITIVE_RATE: (metrics.PLANNER_SECTION, False, SCORED_COUNT_KEY),
    metrics.FREE_PATH_RATE: (metrics.PLANNER_SECTION, True, SCORED_COUNT_KEY),
    metrics.DENSITY: ("disparity", True, FRAME_COUNT_KEY),
    metrics.ODOMETRY_LOSS_RATE: (metrics.ODOMETRY_SECTION, False, FRAME_COUNT_KEY),
    metrics.DISTANCE_ERROR: (metrics.ODOMETRY_SECTION, False, FRAME_COUNT_KEY),
}
MIN_DIFFERENCE_PERCENT = 0.5  # percentage points at which a recording counts as better or worse


class MetricComparison(NamedTuple):
    metric: str
    means: list[float]  # per method, over the recordings in which all methods have the metric
    recording_count: int
    better_count: int  # recordings in which the last method outperforms the first
    worse_count: int
    worst_recording: str | None  # the recording with the last method's largest regression


def compare_methods(scores: Mapping[str, Scores], methods: Sequence[str]) -> list[MetricComparison]:
    """Compare `methods` on `scores`, which is keyed by recording. Metrics that no recording has are omitted."""
    comparisons = []
    for metric, (section, higher_is_better, (count_section, count_metric)) in COMPARED_METRICS.items():
        values_by_recording = {
            name: list(map(sections.get(section, {}).get(metric, {}).get, methods)) for name, sections in scores.items()
        }
        if not (measured_recordings := [name for name, values in values_by_recording.items() if None not in values]):
            continue
        values = np.array([values_by_recording[name] for name in measured_recordings], float)
        weights = np.array(
            [next(iter(scores[name][count_section][count_metric].values())) for name in measured_recordings], float
        )
        gains = (values[:, -1] - values[:, 0]) * (1 if higher_is_better else -1)
        comparison = MetricComparison(
            metric=metric,
            means=np.average(values, 0, weights).tolist(),
            recording_count=len(measured_recordings),
            better_count=int(np.count_nonzero(gains >= MIN_DIFFERENCE_PERCENT)),
            worse_count=int(np.count_nonzero(gains <= -MIN_DIFFERENCE_PERCENT)),
            worst_recording=measured_recordings[gains.argmin()] if gains.min() <= -MIN_DIFFERENCE_PERCENT else None,
        )
        comparisons.append(comparison)
    return comparisons
