"""Region merging. Only adjacent regions are merged, so each region stays 4-connected."""

import numpy as np

from ...core.jit import compile_kernel
from .regions import RegionGraph, compute_embedding_distances, relabel_borders

# Of the candidate pairs in one iteration. The costliest are deferred, because a cheaper partner may still appear.
MERGE_FRACTION = 0.7


def absorb_small_regions(regions: RegionGraph, count: int) -> tuple[RegionGraph, np.ndarray]:
    """Merge all regions into the `count` largest. Return the new graph and the new label of each old region."""
    region_count = len(regions.sizes)
    ranks = regions.sizes.astype(np.int64) * region_count - np.arange(region_count)  # ties go to the lower index
    excess_count = max(region_count - count, 0)
    largest = np.flatnonzero(ranks >= np.partition(ranks, excess_count)[excess_count])
    labels = np.full(region_count, -1, np.int32)
    labels[largest] = np.arange(len(largest))
    _propagate_labels(labels, regions.borders, compute_embedding_distances(regions.embeddings, regions.borders))
    new_labels = labels.view(np.uint32)
    sizes = np.bincount(labels, regions.sizes).astype(np.float32)
    return RegionGraph(
        sizes, regions.embeddings.take(largest, 0), relabel_borders(regions.borders, new_labels)
    ), new_labels


@compile_kernel
def _propagate_labels(labels: np.ndarray, borders: np.ndarray, distances: np.ndarray) -> None:
    """Give each region with label −1 the label of its most similar labelled neighbour, until all are labelled."""
    sentinel = np.iinfo(np.int64).max
    candidates, bits = np.full(len(labels), sentinel), distances.view(np.int32)
    pending, count = np.arange(len(borders), dtype=np.uint32), np.uint32(len(borders))
    while count:
        pending_count, count = count, np.uint32(0)
        for index in range(pending_count):
            border = pending[index]
            first, second = borders[border, 0], borders[border, 1]
            # A candidate packs a distance and a label into one integer, as in `_find_mutual_best_pairs`. A label of
            # −1 sets every bit, which the mask turns into `sentinel`.
            distance = np.int64(bits[border]) << 32
            candidates[first] = min(candidates[first], (distance | labels[second]) & sentinel)
            candidates[second] = min(candidates[second], (distance | labels[first]) & sentinel)
            pending[count] = border
            count = np.uint32(count + ((labels[first] & labels[second]) < 0))
        for region in range(len(labels)):
            if labels[region] < 0:
                labels[region] = np.int32(candidates[region])  # the low 32 bits, which are −1 for `sentinel`


def merge_regions(regions: RegionGraph, count: int) -> np.ndarray:
    """Merge adjacent regions by Ward's method until `count` remain, and return the new label of each region.

    The resulting regions are small at object boundaries and large inside objects.
    """
    sizes, means, borders = regions.sizes.copy(), regions.embeddings.copy(), regions.borders
    roots, excess_count = np.arange(len(sizes), dtype=np.uint32), len(sizes) - count
    while excess_count > 0:
        pairs, costs = _find_mutual_best_pairs(sizes, borders, compute_embedding_distances(means, borders))
        merge_count = min(excess_count, max(int(MERGE_FRACTION * len(pairs)), 1))
        parents = _merge_pairs(sizes, means, pairs.take(costs.argpartition(merge_count - 1)[:merge_count], 0))
        roots, borders, excess_count = (
            parents.take(roots),
            relabel_borders(borders, parents),
            excess_count - merge_count,
        )
    is_root = roots == np.arange(len(roots))
    return (is_root.cumsum() - 1).astype(np.uint32).take(roots)


@compile_kernel
def _find_mutual_best_pairs(
    sizes: np.ndarray, borders: np.ndarray, distances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of mutually cheapest neighbours, and the increase in variance from merging each pair.

    The pairs are disjoint, and there is at least one.
    """
    costs = np.empty(len(borders), np.float32)
    for border in range(len(borders)):
        first, second = sizes[borders[border, 0]], sizes[borders[border, 1]]
        costs[border] = distances[border] * first * second / (first + second)
    # Non-negative floats sort like their bit patterns, so one integer packs a cost and a tie-breaking index.
    bits, min_ranks = costs.view(np.int32), np.full(len(sizes), np.iinfo(np.int64).max)
    for border in range(len(borders)):
        first, second, rank = borders[border, 0], borders[border, 1], np.int64(bits[border]) << 32 | border
        min_ranks[first], min_ranks[second] = min(min_ranks[first], rank), min(min_ranks[second], rank)

    pairs, pair_costs, count = np.empty((len(borders), 2), np.uint32), np.empty(len(borders), np.float32), np.uint32(0)
    for border in range(len(borders)):
        first, second, rank = borders[border, 0], borders[border, 1], np.int64(bits[border]) << 32 | border
        pairs[count, 0], pairs[count, 1], pair_costs[count] = first, second, costs[border]
        count = np.uint32(count + ((min_ranks[first] == rank) & (min_ranks[second] == rank)))
    return pairs[:count], pair_costs[:count]


@compile_kernel
def _merge_pairs(sizes: np.ndarray, means: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Merge the second region of each pair into the first, in place. Return the parent of each region."""
    parents = np.empty(len(sizes), np.uint32)
    for region in range(len(sizes)):
        parents[region] = region
    for pair in range(len(pairs)):
        target, source = pairs[pair, 0], pairs[pair, 1]
        parents[source] = target
        sizes[target] += sizes[source]
        weight = sizes[source] / sizes[target]
        for channel in range(means.shape[1]):
            means[target, channel] += weight * (means[source, channel] - means[target, channel])
    return parents
