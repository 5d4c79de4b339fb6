"""Edge-aware interpolation of sparse matches to dense flow. Geodesic distances keep motion within objects."""

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import dijkstra

from ...core.results import Flow, Matches

NEAREST_SOURCE_COUNT = 24  # superpixels with matches that contribute to one superpixel's motion model
COLOUR_DIFFERENCE_PER_STEP = 6.0  # the colour difference that costs as much as one step between superpixels
WEIGHT_DECAY_LENGTH = 1.5  # in units of geodesic distance


def interpolate_flow(matches: Matches, image: np.ndarray, labels: np.ndarray) -> Flow:
    """Fit an affine motion to the geodesically nearest matches of each superpixel of the first RGB `image`."""
    if not len(matches.first):
        return Flow(np.zeros((*labels.shape, 2), np.float32), np.zeros(labels.shape, np.float32))
    superpixel_count, superpixel_side = labels.max() + 1, np.sqrt(labels.size / (labels.max() + 1))
    column, row = matches.first.round().astype(int).T
    match_labels, motion = labels[row, column], (matches.second - matches.first).astype(float)
    positions = np.column_stack([matches.first / superpixel_side, np.ones(len(match_labels))])
    sources = np.unique(match_labels)
    distances = _compute_geodesic_distances(image, labels, sources).T
    order = np.argsort(distances, 1, kind="stable")[:, :NEAREST_SOURCE_COUNT]
    nearest_sources, nearest_distances = sources[order], np.take_along_axis(distances, order, 1)
    weights, irls_weights = (
        np.exp((nearest_distances[:, :1] - nearest_distances) / WEIGHT_DECAY_LENGTH),
        np.ones(len(match_labels)),
    )

    for _ in range(3):
        moments = np.zeros((superpixel_count, 3, 5))
        np.add.at(
            moments,
            match_labels,
            irls_weights[:, None, None] * positions[..., None] * np.hstack([positions, motion])[:, None],
        )
        weighted_moments = np.einsum("nk,nkij->nij", weights, moments[nearest_sources])
        # Damp the linear terms, so that a few collinear matches yield a pure translation.
        damping = 0.02 * weighted_moments[:, 2:, 2:3] * np.diag([1, 1, 0])
        models = np.linalg.solve(weighted_moments[..., :3] + damping, weighted_moments[..., 3:])
        irls_weights = 1 / (1 + np.square(np.einsum("ni,nij->nj", positions, models[match_labels]) - motion).sum(1))

    y, x = np.indices(labels.shape, np.float32)[..., None] / np.float32(superpixel_side)
    slope_x, slope_y, constant = (coefficient[labels] for coefficient in models.astype(np.float32).transpose(1, 0, 2))
    confidence = np.exp(-nearest_distances[:, 0] / (2 * WEIGHT_DECAY_LENGTH)).astype(np.float32)
    return Flow(slope_x * x + slope_y * y + constant, confidence[labels])


def _compute_geodesic_distances(image: np.ndarray, labels: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Return `(sources, superpixels)` path costs. An edge costs 1 plus the scaled difference of the mean colours."""
    superpixel_count, flat_labels = labels.max() + 1, labels.ravel()
    colours = np.stack(
        [np.bincount(flat_labels, channel) / np.bincount(flat_labels) for channel in image.reshape(-1, 3).T], 1
    )
    adjacent_labels = ((labels[:, 1:], labels[:, :-1]), (labels[1:], labels[:-1]))
    a, b = np.divmod(
        np.unique(
            np.concatenate(
                [(first.astype(int) * superpixel_count + second)[first != second] for first, second in adjacent_labels]
            )
        ),
        superpixel_count,
    )
    edge_costs = 1 + np.abs(colours[a] - colours[b]).mean(1) / COLOUR_DIFFERENCE_PER_STEP
    return dijkstra(
        coo_matrix((edge_costs, (a, b)), (superpixel_count, superpixel_count)).tocsr(), directed=False, indices=sources
    )
