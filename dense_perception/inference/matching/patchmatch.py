"""Multi-scale PatchMatch. Descriptor maps are `(h, w, C)` unit vectors, and positions are (x, y) in cells."""

from collections.abc import Sequence

import cv2
import numpy as np

MAX_EXHAUSTIVE_CELL_COUNT = 2500  # of the pyramid level that is searched exhaustively
PROPAGATION_STRIDES = (4, 2, 1, 1)
SEARCH_RADII = (2, 2, 1, 1)


def smooth_descriptors(descriptors: np.ndarray) -> np.ndarray:
    """Low-pass filter a descriptor map, so that a match that lies between two cells is still found."""
    kernel = np.array([1, 4, 1], np.float32)
    return _normalise_vectors(cv2.sepFilter2D(descriptors, -1, kernel, kernel))


def build_cell_grid(descriptors: np.ndarray) -> np.ndarray:
    return np.dstack(np.meshgrid(np.arange(descriptors.shape[1]), np.arange(descriptors.shape[0])))


def sample_descriptors(descriptors: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return `(..., C)` descriptors, interpolated bilinearly at `(..., 2)` `positions`."""
    last_cell = np.array(descriptors.shape[1::-1]) - 1
    corner = np.floor(positions).clip(0, last_cell - 1).astype(int)
    (x, y), (fraction_x, fraction_y) = (
        np.moveaxis(corner, -1, 0),
        np.moveaxis((positions - corner).clip(0, 1), -1, 0)[..., None],
    )
    upper, lower = (descriptors[row, x] * (1 - fraction_x) + descriptors[row, x + 1] * fraction_x for row in (y, y + 1))
    return _normalise_vectors(upper * (1 - fraction_y) + lower * fraction_y)


def run_patchmatch(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> np.ndarray:
    """Return the best cell of `second` for each finest-level cell of `first`. Both are pyramids, finest first."""
    rng, matches = np.random.default_rng(0), np.zeros(0, int)
    top_level = next(
        (level for level, maps in enumerate(first) if maps[..., 0].size <= MAX_EXHAUSTIVE_CELL_COUNT), len(first) - 1
    )
    for level in range(top_level, -1, -1):
        source, target = _append_context(first, level), _append_context(second, level)
        initial_matches = (
            _search_exhaustively(source, target)
            if level == top_level
            else build_cell_grid(source) + _upsample_offsets(matches - build_cell_grid(matches), source)
        )
        matches = _improve_matches(initial_matches, source, target, rng)
    return matches


def _normalise_vectors(values: np.ndarray) -> np.ndarray:
    return values / np.sqrt(np.einsum("...c,...c->...", values, values)[..., None] + 1e-9)


def _append_context(pyramid: Sequence[np.ndarray], level: int) -> np.ndarray:
    """Concatenate the descriptors of `level` and of the next coarser level, to disambiguate repetitive texture."""
    descriptors = pyramid[level]
    context = [0.6 * cv2.resize(coarser, descriptors.shape[1::-1]) for coarser in pyramid[level + 1 : level + 2]]
    return _normalise_vectors(np.dstack([descriptors, *context]))


def _search_exhaustively(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    candidates = target.reshape(-1, target.shape[2]).T
    return build_cell_grid(target).reshape(-1, 2)[np.array([(row @ candidates).argmax(1) for row in source])]


def _upsample_offsets(offsets: np.ndarray, descriptors: np.ndarray) -> np.ndarray:
    scale = np.divide(descriptors.shape[1::-1], offsets.shape[1::-1])
    return cv2.resize(offsets * scale, descriptors.shape[1::-1], interpolation=cv2.INTER_NEAREST).round().astype(int)


def _improve_matches(
    matches: np.ndarray, source: np.ndarray, target: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Update `matches` in place by propagation of neighbouring offsets and by local random search."""
    height, width, channels = target.shape
    flat_target, best_similarity = target.reshape(-1, channels), np.full(source.shape[:2], -np.inf, np.float32)

    def try_candidates(candidates: np.ndarray) -> None:
        candidates = candidates.clip(0, (width - 1, height - 1))
        similarity = np.einsum(
            "hwc,hwc->hw", source, flat_target.take(candidates[..., 1] * width + candidates[..., 0], 0)
        )
        np.copyto(matches, candidates, where=(similarity > best_similarity)[..., None])
        np.maximum(best_similarity, similarity, out=best_similarity)

    try_candidates(matches)
    for stride, radius in zip(PROPAGATION_STRIDES, SEARCH_RADII, strict=True):
        for x, y in ((stride, 0), (-stride, 0), (0, stride), (0, -stride)):
            try_candidates(np.roll(matches, (y, x), (0, 1)) + np.array([x, y]))
        for _ in range(2):
            try_candidates(matches + rng.integers(-radius, radius + 1, matches.shape))
    return matches
