"""Conversion of per-pixel cell assignments to connected superpixels."""

import functools
from dataclasses import dataclass

import numpy as np

from ...config import RegionConfig
from ...core.results import Superpixels
from .merging import absorb_small_regions, merge_regions
from .regions import build_region_graph
from .run_length import LabelRuns, decode_runs, encode_runs
from .temporal_prior import SuperpixelPrior

CONFIG = RegionConfig()
MIN_PIECES_PER_SUPERPIXEL = 2  # that remain for merging, where a prior cuts the cells into pieces


@dataclass(frozen=True, eq=False, kw_only=True)
class SuperpixelCells(Superpixels):
    """The arguments of `finish_superpixels`, for a caller that adds a prior. `labels` are its `cells`."""

    embeddings: np.ndarray
    fine_count: int


def finish_superpixels(
    cells: np.ndarray,
    embeddings: np.ndarray,
    fine_count: int,
    count: int,
    size: tuple[int, int],
    prior: SuperpixelPrior | None = None,
) -> Superpixels:
    """Retain the `fine_count` largest connected components, and merge them into `count` if that is fewer.

    `cells` is `(h, w)` int32, no larger than the output `size`. `embeddings` is float32, with one row per cell.
    With a `prior`, the cells are also cut along its boundaries, and merging prefers to restore its superpixels.
    """
    prior_count = np.int32(len(prior.centres) if prior else 1)
    runs = LabelRuns(*encode_runs(cells * prior_count + prior.labels if prior else cells))

    def get_embeddings(labels: np.ndarray) -> np.ndarray:
        # Clip the indices, because a failing device may return any label.
        rows = embeddings.take(labels // prior_count, 0, mode="clip")
        if not prior:
            return rows
        distances = np.linalg.norm(np.diff(embeddings, axis=0), axis=1)
        scale = np.float32(CONFIG.prior_weight * (np.median(distances) if distances.any() else 1))
        return np.hstack([rows, scale * prior.centres.take(labels % prior_count, 0)])

    components, run_components = build_region_graph(runs, get_embeddings)
    piece_count = max(fine_count, MIN_PIECES_PER_SUPERPIXEL * count) if prior else fine_count
    regions, component_regions = absorb_small_regions(components, piece_count)
    if len(regions.sizes) <= count:
        return Superpixels(decode_runs(runs, run_components, component_regions, size))
    labels = decode_runs(runs, run_components, merge_regions(regions, count).take(component_regions), size)
    return Superpixels(
        labels, decode_runs(runs, run_components, component_regions, size) if fine_count > count else None
    )


@functools.cache
def compile_superpixel_kernels() -> None:
    """Compile or load all Numba kernels before the first frame."""
    finish_superpixels(np.arange(4, dtype=np.int32).reshape(2, 2), np.eye(4, dtype=np.float32), 3, 2, (2, 2))
