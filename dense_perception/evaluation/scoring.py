"""Scores methods on public benchmarks."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from ..core.colormaps import colorize_disparity, colorize_flow, draw_superpixels
from ..core.errors import InputError
from ..core.images import convert_to_rgb
from ..core.results import Disparity
from ..io.recordings.benchmarks import MIDDLEBURY_2006, BenchmarkCase
from ..perception import Perception
from ..rig import Rig
from .baselines import ClassicalBaseline
from .metric_accumulator import FrameScore, MetricAccumulator, compute_nan_mean
from .metrics import (
    INTERVAL_WIDTH,
    NEAR_VIOLATION_RATE,
    SPARSIFICATION_FRACTIONS,
    compute_boundary_scores,
    compute_compactness,
    compute_endpoint_errors,
    compute_interval_metrics,
    compute_segmentation_error,
    compute_sparsification_curve,
    find_gross_errors,
    find_mislabelled_pixels,
    is_outlier,
)
from .robustness import ROBUSTNESS_CURVES, PatchMatch, measure_robustness

Method = Perception | ClassicalBaseline | PatchMatch
AnyMethod = TypeVar("AnyMethod", bound=Method, covariant=True)
TASKS = {"flow": "flow", "disparity": "disparity", "labels": "superpixels"}  # by a case's `field_type`
ERROR_MAP_SCALE_PX = 6
STEREO_METRICS = {"Middlebury": "bad-2", MIDDLEBURY_2006: "bad-2", "ETH3D": "bad-1"}  # all other benchmarks rank by D1
ALL_PAIRS_SECTION = "All disparity"
TOO_FAR_RATE, TOO_NEAR_RATE, VALID_RATE = "too far % of the kept", "too near % of the kept", "kept %"
LEGENDS = {"labels": "Bright pixels do not belong to the majority segment of their superpixel."}
FIELD_LEGEND = f"Error maps range from 0 (black) to {ERROR_MAP_SCALE_PX} px (bright). Grey pixels have no ground truth."


@dataclass(frozen=True)
class EvaluatedMethod(Generic[AnyMethod]):
    method: AnyMethod
    tasks: Collection[str]  # the outputs that it is scored on


def score_benchmarks(
    cases: Iterable[BenchmarkCase], methods: Mapping[str, EvaluatedMethod[Method]]
) -> MetricAccumulator:
    accumulator, case_counts = MetricAccumulator(), Counter[str]()
    for case in cases:
        (images, _), truth = convert_to_rgb(case.read_images()), case.read_ground_truth()
        if (truth.shape[1:] if case.field_type == "labels" else truth.shape[:2]) != images[0].shape[:2]:
            raise InputError(f"{case.ground_truth_path} does not have the size of {case.image_paths[0]}")
        dataset = f"{case.benchmark} {case.field_type}"
        score_case = {"flow": _score_flow, "disparity": _score_disparity, "labels": _score_superpixels}[case.field_type]
        case_counts[dataset] += 1
        scores = {
            name: score_case(case, evaluated.method, images, truth)
            for name, evaluated in methods.items()
            if TASKS[case.field_type] in evaluated.tasks
        }
        accumulator.add_frame(
            dataset, "/".join(case.image_paths[0].parts[-2:]), case_counts[dataset], scores, images[0]
        )
        accumulator.legends[dataset] = LEGENDS.get(case.field_type, FIELD_LEGEND)
        accumulator.curves[dataset] = ROBUSTNESS_CURVES
    _add_all_pairs_means(accumulator)
    return accumulator


def _add_all_pairs_means(accumulator: MetricAccumulator) -> None:
    """If there are several stereo data sets, add the valid-pixel and interval metrics over all their pairs."""
    datasets = [metrics for metrics in accumulator.series.values() if VALID_RATE in metrics]
    metric_names = TOO_FAR_RATE, TOO_NEAR_RATE, VALID_RATE, NEAR_VIOLATION_RATE, INTERVAL_WIDTH
    for metric in metric_names if len(datasets) > 1 else ():
        for method in datasets[0].get(metric, ()):
            values = [value for metrics in datasets for _, value in metrics.get(metric, {}).get(method, ())]
            accumulator.totals[ALL_PAIRS_SECTION][metric][method] = float(np.mean(values)) if values else None


def _score_superpixels(_: BenchmarkCase, method: Method, images: list[np.ndarray], truth: np.ndarray) -> FrameScore:
    assert not isinstance(method, PatchMatch)
    labels = method.superpixels(images[0]).labels
    recall, precision = compute_boundary_scores(labels, truth)
    error = 100 * compute_segmentation_error(labels, truth)
    metrics = {"1 - ASA %": error, "ASA %": 100 - error, "boundary recall %": 100 * recall}
    metrics |= {"boundary precision %": 100 * precision, "compactness": compute_compactness(labels)}
    return FrameScore(
        metrics, lambda: draw_superpixels(labels, images[0]), find_mislabelled_pixels(labels, truth[0]).astype(float)
    )


def _score_flow(case: BenchmarkCase, method: Method, images: list[np.ndarray], truth: np.ndarray) -> FrameScore:
    estimate, non_occluded_truth = method.flow(images[0], images[1]), case.read_non_occluded_truth(truth)
    has_truth, error, magnitude = compute_endpoint_errors(estimate.flow, truth)
    metrics = _compute_error_metrics("Fl", error, magnitude)
    if not case.benchmark.startswith("KITTI"):
        metrics = dict(reversed(metrics.items()))
    metrics |= _compute_non_occluded_metrics("Fl", estimate.flow, non_occluded_truth)
    if not isinstance(method, ClassicalBaseline) and len(error):
        curve = list(
            zip(
                SPARSIFICATION_FRACTIONS,
                compute_sparsification_curve(error, estimate.confidence[has_truth]),
                strict=True,
            )
        )
        metrics |= {f"EPE of the surest {fraction:.0%}": value for fraction, value in curve[1:]}
    if isinstance(method, PatchMatch):
        metrics |= measure_robustness(
            method.perception, images, truth if non_occluded_truth is None else non_occluded_truth
        )
    return FrameScore(metrics, lambda: colorize_flow(estimate.flow), _build_error_map(has_truth, error))


def _score_disparity(case: BenchmarkCase, method: Method, images: list[np.ndarray], truth: np.ndarray) -> FrameScore:
    dense, published = _estimate_disparities(method, *images)
    masked = published.disparity
    has_truth, error, magnitude = compute_endpoint_errors(dense.disparity, truth)
    metric = STEREO_METRICS.get(case.benchmark, "D1")
    metrics = _compute_error_metrics(metric, error, magnitude)
    metrics |= _compute_non_occluded_metrics(metric, dense.disparity, case.read_non_occluded_truth(truth))
    if metric.startswith("bad"):
        metrics |= {
            f"bad-{threshold} %": 100 * compute_nan_mean(is_outlier(f"bad-{threshold}", error, magnitude))
            for threshold in (0.5, 1, 2, 4)
        }

    is_valid = np.isfinite(masked[has_truth])
    _, valid_error, valid_truth = compute_endpoint_errors(masked, np.where(np.isfinite(masked), truth, np.nan))
    too_far, too_near = find_gross_errors(masked[has_truth][is_valid], truth[has_truth][is_valid])
    metrics |= {
        VALID_RATE: 100 * compute_nan_mean(is_valid),
        f"{metric} % of the kept": 100 * compute_nan_mean(is_outlier(metric, valid_error, valid_truth)),
        TOO_FAR_RATE: 100 * compute_nan_mean(too_far),
        TOO_NEAR_RATE: 100 * compute_nan_mean(too_near),
    }
    metrics |= compute_interval_metrics(published.disparity_min, published.disparity_max, truth)
    return FrameScore(metrics, lambda: colorize_disparity(dense.disparity), _build_error_map(has_truth, error))


def _estimate_disparities(method: Method, left: np.ndarray, right: np.ndarray) -> tuple[Disparity, Disparity]:
    """Return the dense estimate, and the one that the method would publish, whose disparity is NaN where invalid."""
    assert not isinstance(method, PatchMatch)
    if isinstance(method, ClassicalBaseline):
        dense = method.disparity(left, right)
        return dense, replace(dense, disparity=np.where(dense.confidence > 0, dense.disparity, np.nan))
    scene = Rig(None, method).step(left, right, stamp=0, outputs=["disparity"])
    assert scene.estimate.disparity
    assert scene.disparity is not None
    dense = scene.estimate.disparity
    return dense, Disparity(scene.disparity, dense.confidence, scene.disparity_min, scene.disparity_max)


def _compute_error_metrics(metric: str, error: np.ndarray, magnitude: np.ndarray) -> dict[str, float]:
    return {
        f"{metric} %": 100 * compute_nan_mean(is_outlier(metric, error, magnitude)),
        "EPE": compute_nan_mean(error),
    }


def _compute_non_occluded_metrics(
    metric: str, estimate: np.ndarray, non_occluded_truth: np.ndarray | None
) -> dict[str, float]:
    if non_occluded_truth is None:
        return {}
    _, error, magnitude = compute_endpoint_errors(estimate, non_occluded_truth)
    return {f"{name} non-occluded": value for name, value in _compute_error_metrics(metric, error, magnitude).items()}


def _build_error_map(has_truth: np.ndarray, error: np.ndarray) -> np.ndarray:
    values = np.full(has_truth.shape, np.nan)
    values[has_truth] = error / ERROR_MAP_SCALE_PX
    return values
