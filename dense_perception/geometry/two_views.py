"""Epipolar geometry of two views from one camera, for `(N, 2)` points that are normalised to about ±1."""

import numpy as np


def fit_fundamental_matrix(lifted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Apply the weighted eight-point algorithm to the rows from `subspaces.lift_matches`."""
    lifted = lifted * weights[:, None]
    u, singular_values, v = np.linalg.svd(np.linalg.eigh(lifted.T @ lifted)[1][:, 0].reshape(3, 3))
    return u[:, :2] * singular_values[:2] @ v[:2]


def compute_sampson_distance(matrix: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the `(N,)` Sampson distances of the matches under the fundamental `matrix`."""
    lines, backward_lines = first @ matrix[:, :2].T + matrix[:, 2], second @ matrix[:2, :2] + matrix[2, :2]
    residual = (lines[:, :2] * second).sum(1) + lines[:, 2]
    return np.abs(residual) / np.sqrt(np.square(lines[:, :2]).sum(1) + np.square(backward_lines).sum(1) + 1e-12)
