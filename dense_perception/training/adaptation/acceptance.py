"""The acceptance test of adapted weights, on held-out frames and on generated scenes with exact ground truth."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from ...evaluation.consistency import compute_colour_error, compute_photometric_error, is_inconsistent
from ...evaluation.metric_accumulator import Scores, compute_nan_mean
from ...evaluation.metrics import compute_endpoint_errors, is_outlier
from ...perception import Perception
from ..held_out import generate_held_out_scenes
from ..sample import TrainingSample
from ..scenes.renderer import PlaneRenderer
from .clips import Clip
from .examples import estimate_bidirectional_flow, estimate_bidirectional_stereo

HELD_OUT_SECTION, GENERATED_SECTION = "held-out frames", "generated scenes"
SCENE_COUNT, SCENE_SIZE, SCENE_SEED = 24, (192, 320), 2**20
# Adaptation minimises the same errors that the held-out frames measure, so generated scenes are an independent check.
MAX_RELATIVE_INCREASE = {HELD_OUT_SECTION: 0.05, GENERATED_SECTION: 0.1}

Metrics = dict[str, dict[str, float]]
"""Values by section and metric name. Lower is better."""


def compute_metrics(perception: Perception, clips: Sequence[Clip], noise_sigma: float) -> Metrics:
    sections = {
        HELD_OUT_SECTION: _evaluate_held_out_clips(perception, clips),
        GENERATED_SECTION: _evaluate_generated_scenes(perception, noise_sigma),
    }
    return {
        section: {name: compute_nan_mean(np.array(samples)) for name, samples in values.items()}
        for section, values in sections.items()
    }


def _evaluate_held_out_clips(perception: Perception, clips: Sequence[Clip]) -> Mapping[str, list[float]]:
    """Score disparity against true depth if any frame has it, since consistency only approximates that error."""
    values = defaultdict(list)
    for frame in {id(frame): frame for clip in clips for frame in clip}.values():
        if frame.true_disparity is not None:
            errors = compute_endpoint_errors(perception.disparity(*frame.images).disparity, frame.true_disparity)[1:]
            values["disparity: EPE"].append(compute_nan_mean(errors[0]))
            values["disparity: D1 %"].append(100 * compute_nan_mean(is_outlier("D1", *errors)))
    has_true_depth = bool(values)
    for clip in clips:
        frame = clip.earlier
        image, pairs = frame.images[0], {"flow": (clip.later.images[0], *estimate_bidirectional_flow(perception, clip))}
        if len(frame.images) == 2 and not has_true_depth:
            pairs["disparity"] = frame.images[1], *estimate_bidirectional_stereo(perception, frame)
        for name, (target_image, forward, backward) in pairs.items():
            values[f"{name}: photometric error"].append(
                compute_nan_mean(compute_photometric_error(image, target_image, -forward))
            )
            values[f"{name}: inconsistent %"].append(100 * compute_nan_mean(is_inconsistent(-forward, -backward)))
        colour_error = compute_colour_error(image, perception.superpixels(image).labels)
        values["superpixels: colour error"].append(
            compute_nan_mean(colour_error if frame.body_mask is None else colour_error[~frame.body_mask])
        )
    return values


def _evaluate_generated_scenes(perception: Perception, noise_sigma: float) -> Mapping[str, list[float]]:
    values = defaultdict(list)
    for scene in _get_generated_scenes(noise_sigma):
        left, right, later = (255 * scene.images).round().byte().permute(0, 2, 3, 1).numpy()
        for name, estimate, ground_truth in (
            ("flow: Fl %", perception.flow(left, later).flow, scene.flow),
            ("disparity: D1 %", perception.disparity(left, right).disparity, -scene.stereo_flow),
        ):
            errors = compute_endpoint_errors(estimate, ground_truth.permute(1, 2, 0).numpy())[1:]
            values[name].append(100 * compute_nan_mean(is_outlier("D1", *errors)))
    return values


@functools.lru_cache(1)
def _get_generated_scenes(noise_sigma: float) -> list[TrainingSample]:
    return generate_held_out_scenes(
        PlaneRenderer(SCENE_SEED, 16, 40, torch.device("cpu")), SCENE_SEED, SCENE_COUNT, SCENE_SIZE, noise_sigma
    )


def list_rejection_reasons(before: Metrics, after: Metrics) -> list[str]:
    """Return the reasons to reject the weights that scored `after`. Ratios add 0.01, since a metric may be zero."""
    ratios = {
        section: {name: (after[section][name] + 0.01) / (value + 0.01) for name, value in values.items()}
        for section, values in before.items()
    }
    reasons = [
        f"on the {section}, {name} went from {before[section][name]:.3g} to {after[section][name]:.3g}"
        for section, max_increase in MAX_RELATIVE_INCREASE.items()
        for name, ratio in ratios[section].items()
        if not ratio <= 1 + max_increase
    ]
    return reasons or (
        [] if np.prod(list(ratios[HELD_OUT_SECTION].values())) < 1 else [f"the {HELD_OUT_SECTION} did not improve"]
    )


def tabulate_metrics(before: Metrics, after: Metrics) -> Scores:
    return {
        section: {
            name: {"before": round(value, 3), "after": round(after[section][name], 3)} for name, value in values.items()
        }
        for section, values in before.items()
    }
