"""Matching robustness (Bailer et al.): how often the true match is closer in descriptor space than a false one."""

import itertools

import numpy as np

from ..core.results import Flow
from ..inference.matching.patchmatch import sample_descriptors, smooth_descriptors
from ..perception import Perception
from .metric_accumulator import compute_nan_mean

SAMPLE_COUNT = 4000
DISTANCE_METRICS = {pixels: f"robustness % at {pixels} px" for pixels in (2, 4, 8, 16, 32, 64, 128)}
DISPLACEMENT_METRICS = {pixels: f"robustness % for motion to {pixels} px" for pixels in (4, 8, 16, 32, 64, 128, 256)}
ROBUSTNESS_CURVES = {
    "robustness % by the false match's distance": DISTANCE_METRICS,
    "robustness % by displacement": DISPLACEMENT_METRICS,
}


class PatchMatch:
    """Adapts PatchMatch flow to the method interface. It has no other output."""

    def __init__(self, perception: Perception) -> None:
        self.perception = perception

    def flow(self, first: np.ndarray, second: np.ndarray) -> Flow:
        return self.perception.flow(first, second, "patchmatch")


def measure_robustness(perception: Perception, images: list[np.ndarray], truth: np.ndarray) -> dict[str, float]:
    """Return the robustness metrics of the finest descriptor level, at random pixels with ground-truth flow."""
    first, second = (smooth_descriptors(perception.descriptors(image)[0]) for image in images)
    rng, size, valid_pixels = (
        np.random.default_rng(0),
        np.array(truth.shape[1::-1]),
        np.argwhere(np.isfinite(truth).all(2)),
    )
    if not len(valid_pixels):
        return {}
    y, x = rng.choice(valid_pixels, SAMPLE_COUNT).T
    source_pixels = np.stack([x, y], 1)
    true_matches, angles = source_pixels + truth[y, x], rng.uniform(0, 2 * np.pi, (len(DISTANCE_METRICS), SAMPLE_COUNT))
    false_matches = true_matches + np.array(list(DISTANCE_METRICS))[:, None, None] * np.dstack(
        [np.cos(angles), np.sin(angles)]
    )

    def sample_at(descriptors: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        is_inside = np.all((pixels >= 0) & (pixels <= size - 1), -1, keepdims=True)
        return np.where(
            is_inside, sample_descriptors(descriptors, (pixels + 0.5) * first.shape[1::-1] / size - 0.5), np.nan
        )

    margin = (
        sample_at(first, source_pixels) * (sample_at(second, true_matches) - sample_at(second, false_matches))
    ).sum(2)
    success_percent, magnitude = (
        np.where(np.isnan(margin), np.nan, 100.0 * (margin > 0)),
        np.linalg.norm(truth[y, x], axis=1),
    )
    metrics = {
        name: compute_nan_mean(values) for name, values in zip(DISTANCE_METRICS.values(), success_percent, strict=True)
    }
    ranges = itertools.pairwise([-1, *DISPLACEMENT_METRICS])
    return metrics | {
        DISPLACEMENT_METRICS[high]: compute_nan_mean(success_percent[:, (magnitude > low) & (magnitude <= high)])
        for low, high in ranges
    }
