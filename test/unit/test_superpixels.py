"""Superpixel postprocessing on the host."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from skimage.measure import label

from dense_perception.inference.superpixels.postprocessing import finish_superpixels
from dense_perception.inference.superpixels.temporal_prior import build_superpixel_prior


def count_components(labels):
    return label(labels, background=-1, connectivity=1).max()


@given(*[st.integers(1, 20)] * 2, *[st.integers(1, 30)] * 2, st.integers(0, 99), st.integers(0, 70), st.booleans())
def test_labels_are_connected_consecutive_and_nested(height, width, fine_count, count, seed, margin, is_uniform):
    rng, size = np.random.default_rng(seed), (height + margin // 3, width + margin)
    cells = rng.integers(0, 4, (height, width), np.int32)
    embeddings = rng.normal(0, not is_uniform, (4, 3)).astype(np.float32)
    result = finish_superpixels(cells, embeddings, fine_count, count, size)
    region_count = min(fine_count, count_components(cells))
    assert (result.fine is not None) == (region_count > count)
    levels = [(result.labels, min(region_count, count))] + [(result.fine, region_count)] * int(region_count > count)
    for labels, expected_count in levels:
        assert (labels.shape, labels.dtype) == (size, np.int32)
        assert np.array_equal(np.unique(labels), np.arange(expected_count))
        assert count_components(labels) == expected_count
    assert result.fine is None or len(np.unique(result.fine * count + result.labels)) == region_count


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 30), st.integers(0, 99), st.integers(0, 9))
def test_with_any_prior_labels_are_connected_and_consecutive(height, width, count, seed, margin):
    rng, size = np.random.default_rng(seed), (height + margin, width + margin)
    cells, embeddings = rng.integers(0, 4, (height, width), np.int32), rng.normal(0, 1, (4, 3)).astype(np.float32)
    flow = rng.normal(0, 10.0 ** (seed % 4 * 4), (*size, 2)).astype(np.float32)
    prior = build_superpixel_prior(rng.integers(0, count, size, np.int32), flow, cells.shape)
    labels = finish_superpixels(cells, embeddings, count, count, size, prior).labels
    assert count_components(labels) == len(np.unique(labels)) == labels.max() + 1 <= count


def test_merging_joins_only_similar_adjacent_regions():
    cells, embeddings = np.arange(5, dtype=np.int32)[None], np.float32([[0], [0.1], [5], [5.2], [0]])
    assert finish_superpixels(cells, embeddings, 5, 3, (1, 5)).labels.tolist() == [[0, 0, 1, 1, 2]]


def test_a_disconnected_component_joins_its_most_similar_neighbour():
    cells, embeddings = np.int32([[0, 0, 1, 2, 2, 2, 1, 1]]), np.float32([[0], [4], [5]])
    assert finish_superpixels(cells, embeddings, 3, 3, (1, 8)).labels.tolist() == [[0, 0, 1, 1, 1, 1, 2, 2]]
