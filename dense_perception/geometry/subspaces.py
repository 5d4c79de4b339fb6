"""Subspace clustering of matches, by spectral clustering of their affinity (Zhong et al.)."""

import numpy as np

AFFINITY_EXPONENT = 12  # suppresses weak affinities, because the subspaces of two motions overlap
MAX_CLUSTER_EIGENVALUE = 0.25  # each eigenvalue of the Laplacian below this counts as one cluster
MAX_CLUSTER_COUNT = 24
FIDELITY_WEIGHT = 10.0  # λ, for 2,000 points


def lift_matches(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the `(N, 9)` embedding `vec(x′xᵀ)` of matched `(N, 2)` points."""
    first, second = (np.column_stack([points, np.ones(len(points))]) for points in (first, second))
    return (second[:, :, None] * first[:, None]).reshape(-1, 9)


def compute_self_expression(lifted: np.ndarray, fidelity: float) -> np.ndarray:
    """Return `C = λHᵀ(I + λG)⁻¹H`, which expresses each match as a combination of the others. `lifted` is `Hᵀ`."""
    return fidelity * lifted @ np.linalg.solve(np.eye(9) + fidelity * lifted.T @ lifted, lifted.T)


def cluster_matches(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the cluster index of each match of normalised points. One motion may span several clusters."""
    coefficients = np.abs(compute_self_expression(lift_matches(first, second), FIDELITY_WEIGHT * 2000 / len(first)))
    norms = np.sqrt(coefficients.diagonal())
    affinity = ((coefficients + coefficients.T) / (2 * np.outer(norms, norms))) ** AFFINITY_EXPONENT
    degree = np.sqrt(affinity.sum(1))
    eigenvalues, eigenvectors = np.linalg.eigh(affinity / np.outer(degree, degree))
    cluster_count = min(int(np.count_nonzero(1 - eigenvalues < MAX_CLUSTER_EIGENVALUE)), MAX_CLUSTER_COUNT)
    embedding = eigenvectors[:, -cluster_count:]
    # Pivoting deterministically selects the least similar matches, one per cluster (Damle et al.).
    residual, pivots = embedding, []
    for _ in range(cluster_count):
        pivots.append(np.square(residual).sum(1).argmax())
        axis = residual[pivots[-1]] / np.linalg.norm(residual[pivots[-1]])
        residual = residual - np.outer(residual @ axis, axis)
    u, _, v = np.linalg.svd(embedding[pivots].T)
    return np.abs(embedding @ (u @ v)).argmax(1)
