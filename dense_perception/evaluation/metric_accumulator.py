"""Accumulates per-frame metrics, and retains thumbnails of the worst frames."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

import cv2
import numpy as np

Scores = dict[str, dict[str, dict[str, float | None]]]
"""Values by data set, metric and method; None if no frame has one.

The first metric of a data set ranks its frames, and lower is better.
"""

CLASSICAL = "classical"
WORST_FRAME_COUNT = 3
THUMBNAIL_WIDTH_PX = 480


class FrameScore(NamedTuple):
    """The metrics of one method on one frame."""

    metrics: dict[str, float]  # NaN if not measurable
    render_result: Callable[[], np.ndarray] | None = None
    error_map: np.ndarray | None = None  # (H, W) in 0..1; NaN where unknown


class WorstFrame(NamedTuple):
    value: float
    name: str
    image: bytes  # JPEG, like the images in `methods`
    methods: dict[str, tuple[float, bytes, bytes]]  # (ranking metric, result image, error map)


class MetricAccumulator:
    def __init__(self) -> None:
        # By data set, metric and method: (time in seconds or frame number, value) per frame.
        self.series: dict[str, dict[str, dict[str, list[tuple[float, float]]]]] = defaultdict(lambda: defaultdict(dict))
        self.totals: Scores = defaultdict(lambda: defaultdict(dict))  # metrics that are not means over frames
        self.worst_frames: dict[str, list[WorstFrame]] = defaultdict(list)
        self.legends: dict[str, str] = {}  # caption of the error maps, by data set
        # by data set and title: metric name per x value in px
        self.curves: dict[str, Mapping[str, Mapping[int, str]]] = {}

    def add_frame(
        self,
        dataset: str,
        name: str,
        x_value: float,
        scores_by_method: Mapping[str, FrameScore],
        image: np.ndarray | None = None,
    ) -> None:
        """Add the scores of one frame. The worst frames are ranked by the first method."""
        for method, score in scores_by_method.items():
            for metric, value in score.metrics.items():
                points = self.series[dataset][metric].setdefault(method, [])
                if math.isfinite(value):
                    points.append((round(x_value, 3), round(float(value), 4)))
        if image is None or not scores_by_method:
            return
        ranking_metric, worst = next(iter(self.series[dataset])), self.worst_frames[dataset]
        values = {method: score.metrics.get(ranking_metric, math.nan) for method, score in scores_by_method.items()}
        value = float(np.nan_to_num(next(iter(values.values())), nan=math.inf))
        if len(worst) < WORST_FRAME_COUNT or value > worst[-1].value:
            thumbnails = {
                method: (
                    values[method],
                    encode_thumbnail(score.render_result()),
                    encode_thumbnail(_render_heat_map(score.error_map)),
                )
                for method, score in scores_by_method.items()
                if score.render_result and score.error_map is not None
            }
            worst.append(WorstFrame(value, name, encode_thumbnail(image), thumbnails))
            worst[:] = sorted(worst, key=lambda frame: -frame.value)[:WORST_FRAME_COUNT]

    def compute_scores(self) -> Scores:
        """Return the means over all frames, followed by the totals."""
        scores: Scores = {}
        for dataset in dict.fromkeys([*self.series, *self.totals]):
            means = {
                metric: {
                    method: float(np.mean([value for _, value in points])) if points else None
                    for method, points in methods.items()
                }
                for metric, methods in self.series.get(dataset, {}).items()
            }
            scores[dataset] = {
                metric: {method: value and round(value, 3) for method, value in values.items()}
                for metric, values in (means | self.totals.get(dataset, {})).items()
            }
        return scores


def compute_nan_mean(values: np.ndarray) -> float:
    """Return the mean of the non-NaN `values`, or NaN if there are none."""
    measured = values[~np.isnan(values)]
    return float(measured.mean()) if len(measured) else math.nan


def _render_heat_map(error: np.ndarray) -> np.ndarray:
    colours = cv2.applyColorMap((255 * np.nan_to_num(error).clip(0, 1)).astype(np.uint8), cv2.COLORMAP_INFERNO)
    return np.where(np.isnan(error)[..., None], np.uint8(90), colours[..., ::-1])


def encode_thumbnail(rgb: np.ndarray) -> bytes:
    """Encode `rgb` as a JPEG of width `THUMBNAIL_WIDTH_PX`."""
    height = min(max(round(rgb.shape[0] * THUMBNAIL_WIDTH_PX / rgb.shape[1]), 1), 2 * THUMBNAIL_WIDTH_PX)
    thumbnail = cv2.resize(
        np.ascontiguousarray(rgb[..., ::-1]), (THUMBNAIL_WIDTH_PX, height), interpolation=cv2.INTER_AREA
    )
    return cv2.imencode(".jpg", thumbnail, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
