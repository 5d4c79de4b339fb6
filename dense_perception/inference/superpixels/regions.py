"""The region adjacency graph of a label image."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...core.jit import compile_kernel
from .run_length import LabelRuns, find_adjacent_runs

DEDUP_TABLE_SIZE = 4096  # entries of the hash table that removes duplicate borders; a power of two
HASH_MULTIPLIER = 40503  # 2¹⁶ divided by the golden ratio (Fibonacci hashing)


class RegionGraph(NamedTuple):
    """Each region is 4-connected."""

    sizes: np.ndarray  # (N,) float32 pixels
    embeddings: np.ndarray  # (N, C) float32: similar for regions that are close in appearance and position
    borders: np.ndarray  # (M, 2) uint32: pairs of adjacent regions, with a few duplicates


def build_region_graph(
    runs: LabelRuns, get_embeddings: Callable[[np.ndarray], np.ndarray]
) -> tuple[RegionGraph, np.ndarray]:
    """Return the graph of 4-connected components, and each run's component. `get_embeddings` takes labels."""
    same_label_pairs, border_pairs = find_adjacent_runs(*runs)
    run_components, sizes, labels = _label_run_components(runs.labels, runs.ends, runs.row_offsets, same_label_pairs)
    return RegionGraph(sizes, get_embeddings(labels), relabel_borders(border_pairs, run_components)), run_components


@compile_kernel
def _label_run_components(
    labels: np.ndarray, ends: np.ndarray, row_offsets: np.ndarray, same_label_pairs: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the component of each run, and the size and label of each component.

    Uses union-find in which a parent's index never exceeds its child's.
    """
    parent = np.empty(len(ends), np.uint32)
    for run in range(len(ends)):
        parent[run] = run
    for pair in range(len(same_label_pairs)):
        upper, lower = parent[same_label_pairs[pair, 0]], parent[same_label_pairs[pair, 1]]
        while parent[upper] != upper:
            upper = parent[upper]
        while parent[lower] != lower:
            lower = parent[lower]
        parent[upper] = parent[lower] = parent[same_label_pairs[pair, 1]] = min(upper, lower)

    run_components, component_labels = np.empty(len(ends), np.uint32), np.empty(len(ends), np.int32)
    sizes, count = np.zeros(len(ends), np.float32), 0
    for y in range(len(row_offsets) - 1):
        start = np.uint32(0)
        for run in range(row_offsets[y], row_offsets[y + 1]):
            run_components[run] = count  # overwritten unless the run is a root
            component = run_components[run] = run_components[parent[run]]
            count += parent[run] == run
            component_labels[component] = labels[run]
            sizes[component] += ends[run] - start
            start = ends[run]
    return run_components, sizes[:count], component_labels[:count]


@compile_kernel
def relabel_borders(borders: np.ndarray, new_labels: np.ndarray) -> np.ndarray:
    """Map `borders` through `new_labels`, and remove self-loops and most duplicates."""
    relabelled, recent_keys, count = (
        np.empty((len(borders), 2), np.uint32),
        np.zeros(DEDUP_TABLE_SIZE, np.int64),
        np.uint32(0),
    )
    for border in range(len(borders)):
        first, second = new_labels[borders[border, 0]], new_labels[borders[border, 1]]
        low, high = np.int64(min(first, second)), np.int64(max(first, second))
        key, slot = low << 32 | high, np.uint32((low * HASH_MULTIPLIER + high) & (DEDUP_TABLE_SIZE - 1))
        relabelled[count, 0], relabelled[count, 1] = low, high
        count = np.uint32(count + ((low != high) & (recent_keys[slot] != key)))
        recent_keys[slot] = key
    return relabelled[:count]


@compile_kernel
def compute_embedding_distances(embeddings: np.ndarray, borders: np.ndarray) -> np.ndarray:
    """Return the squared distance between the embeddings of the two regions at each border."""
    distances = np.empty(len(borders), np.float32)
    for border in range(len(borders)):
        first, second, total = borders[border, 0], borders[border, 1], np.float32(0)
        for channel in range(embeddings.shape[1]):
            difference = embeddings[first, channel] - embeddings[second, channel]
            total += difference * difference
        distances[border] = total
    return distances
