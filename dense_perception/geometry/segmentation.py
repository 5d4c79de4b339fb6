"""Monocular segmentation of flow into an unknown number of rigid motions."""

import itertools
from typing import NamedTuple

import cv2
import numpy as np

from ..core.results import Flow, Motions
from .components import label_components
from .sampling import MIN_MATCH_CONFIDENCE, build_sample_grid, compute_match_noise
from .subspaces import cluster_matches, lift_matches
from .two_views import compute_sampson_distance, fit_fundamental_matrix

GRID_SAMPLE_COUNT = 12_000  # labelled pixels; every other pixel takes the label of the nearest sample
CLUSTER_SAMPLE_COUNT = 300
NOISE_SCALE = 0.7  # factor on `compute_match_noise`
RELATIVE_NOISE = 0.03  # additional error tolerance, as a fraction of the flow magnitude
MIN_OBJECT_AREA_FRACTION = 0.002  # of the image
MIN_STATIC_FRACTION = 0.7  # of the matches, above which the camera counts as static
UNKNOWN_LABEL = -1


class NormalisedMatches(NamedTuple):
    """Matches in coordinates in which the image spans about −1 to 1."""

    first: np.ndarray
    second: np.ndarray
    noise: np.ndarray

    def select(self, indices: np.ndarray) -> "NormalisedMatches":
        return NormalisedMatches(*(values[indices] for values in self))

    def compute_residuals(self, matrix: np.ndarray | None) -> np.ndarray:
        """Return residuals in units of `noise`, for a fundamental `matrix` or, if it is None, a static camera."""
        if matrix is None:
            return np.linalg.norm(self.second - self.first, axis=1) / (2 * self.noise)
        return compute_sampson_distance(matrix, self.first, self.second) / self.noise


def segment_motion(flow: Flow, downscale: int = 1) -> Motions:
    """Label the rigid motions in forward or backward `flow`, from an estimator with the factor `downscale`."""
    height, width = flow.confidence.shape
    grid, half_side = build_sample_grid((height, width), GRID_SAMPLE_COUNT), max(height, width) / 2
    motion, is_confident = flow.flow[grid.slices], flow.confidence[grid.slices] >= MIN_MATCH_CONFIDENCE
    pixels = grid.pixels - (width / 2, height / 2)
    noise = NOISE_SCALE * compute_match_noise(downscale) + RELATIVE_NOISE * np.linalg.norm(motion, axis=2)
    labels = np.full(is_confident.shape, UNKNOWN_LABEL, np.int32)
    if is_confident.sum() >= max(is_confident.size / 10, 16):
        matches = NormalisedMatches(
            pixels[is_confident] / half_side,
            (pixels + motion)[is_confident] / half_side,
            noise[is_confident] / half_side,
        )
        subset = np.random.default_rng(0).permutation(len(matches.noise))[:CLUSTER_SAMPLE_COUNT]
        residuals = np.zeros(is_confident.shape)
        residuals[is_confident] = matches.compute_residuals(_estimate_camera_motion(matches.select(subset)))
        labels[is_confident & (residuals <= 1)] = 0
        for patch in _find_outlier_patches(residuals, motion, noise + 0.15 * grid.stride):
            existing_label = np.bincount(labels[patch].clip(0)).argmax()
            labels[_grow_patch(patch, matches, is_confident) & (labels <= 0)] = (
                existing_label or labels.max(initial=0) + 1
            )
    return Motions(cv2.resize(labels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT))


def _estimate_camera_motion(matches: NormalisedMatches) -> np.ndarray | None:
    """Return the fundamental matrix with the lowest robust cost, or None for a static camera.

    One hypothesis is fitted to all matches, and one to each pair of clusters.
    """
    if np.mean(matches.compute_residuals(None) < 0.25) > MIN_STATIC_FRACTION:
        return None
    clusters = cluster_matches(matches.first, matches.second)
    cluster_masks = [clusters == cluster for cluster in np.unique(clusters)]
    subsets = [np.ones(len(clusters), bool), *(a | b for a, b in itertools.combinations(cluster_masks, 2))]
    lifted = lift_matches(matches.first, matches.second)
    hypotheses = [fit_fundamental_matrix(lifted, subset / matches.noise) for subset in subsets]

    def compute_cost(matrix: np.ndarray) -> float:
        return float(np.minimum(matches.compute_residuals(matrix), 1).sum())

    def refine_hypothesis(matrix: np.ndarray) -> np.ndarray:
        for _ in range(4):
            matrix = fit_fundamental_matrix(
                lifted, 1 / (matches.noise * (1 + (3 * matches.compute_residuals(matrix)) ** 4))
            )
        return matrix

    return min(map(refine_hypothesis, sorted(hypotheses, key=compute_cost)[:8]), key=compute_cost)


def _find_outlier_patches(
    residuals: np.ndarray, motion: np.ndarray, max_flow_difference: np.ndarray
) -> list[np.ndarray]:
    """Return masks of outliers to the camera motion, largest first, split at flow discontinuities."""
    is_outlier = cv2.morphologyEx((residuals > 1).astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)) > 0
    horizontal_edges = (
        is_outlier[:, 1:]
        & is_outlier[:, :-1]
        & (np.linalg.norm(np.diff(motion, axis=1), axis=2) < max_flow_difference[:, 1:])
    )
    vertical_edges = (
        is_outlier[1:] & is_outlier[:-1] & (np.linalg.norm(np.diff(motion, axis=0), axis=2) < max_flow_difference[1:])
    )
    patches = label_components(horizontal_edges, vertical_edges)
    sizes = np.bincount(patches.ravel(), is_outlier.ravel())
    is_significant = np.bincount(patches.ravel(), (residuals > 2).ravel()) > sizes / 3
    selected = np.flatnonzero(is_significant & (sizes >= max(MIN_OBJECT_AREA_FRACTION * residuals.size, 9)))
    return [patches == patch for patch in selected[np.argsort(-sizes[selected])]]


def _grow_patch(patch: np.ndarray, matches: NormalisedMatches, is_confident: np.ndarray) -> np.ndarray:
    """Add the connected inliers of the patch's homography: part of an object may satisfy the epipolar constraint."""
    patch_matches = matches.select(patch[is_confident])
    homography, _ = cv2.findHomography(patch_matches.first, patch_matches.second, cv2.LMEDS)
    if homography is None:
        return patch
    is_inlier = patch.copy()
    is_inlier[is_confident] |= (
        np.linalg.norm(cv2.perspectiveTransform(matches.first[None], homography)[0] - matches.second, axis=1)
        < matches.noise
    )
    regions = cv2.connectedComponents(cv2.dilate(is_inlier.astype(np.uint8), np.ones((2, 2), np.uint8)))[1]
    return is_inlier & (regions == regions[patch][0])
