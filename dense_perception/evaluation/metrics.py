"""Errors against ground truth, over the pixels that have it. `truth` is NaN where unknown."""

import cv2
import numpy as np

SPARSIFICATION_FRACTIONS = (1.0, 0.9, 0.75, 0.5, 0.25)
GROSS_ERROR_PX, GROSS_ERROR_FRACTION = 3, 0.1  # a gross disparity error exceeds both
INTERVAL_TOLERANCE_PX = 0.5  # by which the true disparity may exceed the interval, for the error of the ground truth
NEAR_VIOLATION_RATE, INTERVAL_WIDTH = "nearer than depth_min %", "median interval width (px)"


def compute_endpoint_errors(estimate: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mask of pixels with ground truth, and their endpoint error and true magnitude in pixels.

    A NaN estimate has an infinite error.
    """
    estimate, truth = np.atleast_3d(estimate, truth)
    has_truth = np.isfinite(truth).all(2)
    error = np.linalg.norm(estimate[has_truth] - truth[has_truth], axis=1)
    return has_truth, np.where(np.isnan(error), np.inf, error), np.linalg.norm(truth[has_truth], axis=1)


def is_outlier(metric: str, error: np.ndarray, magnitude: np.ndarray) -> np.ndarray:
    """Return the outlier mask: `error` above n px for `bad-n`, and above both 3 px and 5% for KITTI's `Fl` and `D1`."""
    return error > float(metric[4:]) if metric.startswith("bad-") else error > np.maximum(3, 0.05 * magnitude)


def find_gross_errors(estimate: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of the disparities whose depth is grossly too far, and grossly too near."""
    limit = np.maximum(GROSS_ERROR_PX, GROSS_ERROR_FRACTION * truth)
    return truth - estimate > limit, estimate - truth > limit


def compute_interval_metrics(
    disparity_min: np.ndarray | None, disparity_max: np.ndarray | None, truth: np.ndarray
) -> dict[str, float]:
    """Return the metrics of an `(H, W)` disparity interval, or none if there is no interval or no ground truth."""
    has_truth = np.isfinite(truth)
    if disparity_min is None or disparity_max is None or not has_truth.any():
        return {}
    # An unbounded interval counts as the image's width, since an infinite median would drop its frame from the mean.
    widths = (disparity_max - disparity_min)[has_truth].clip(max=truth.shape[1])
    return {
        NEAR_VIOLATION_RATE: 100 * float(np.mean((truth > disparity_max + INTERVAL_TOLERANCE_PX)[has_truth])),
        INTERVAL_WIDTH: float(np.median(widths)),
    }


def compute_sparsification_curve(error: np.ndarray, confidence: np.ndarray) -> list[float]:
    """Return the mean error of the most confident pixels, for each of `SPARSIFICATION_FRACTIONS`."""
    sorted_errors = error[np.argsort(-confidence, kind="stable")]
    return [
        float(sorted_errors[: max(round(fraction * len(sorted_errors)), 1)].mean())
        for fraction in SPARSIFICATION_FRACTIONS
    ]


def find_mislabelled_pixels(labels: np.ndarray, segments: np.ndarray) -> np.ndarray:
    """Return a mask of the pixels that are mislabelled when every superpixel takes its majority segment."""
    segment_count = int(segments.max()) + 1
    overlap = np.bincount(
        (labels.astype(np.int64) * segment_count + segments).ravel(), minlength=(labels.max() + 1) * segment_count
    )
    return overlap.reshape(-1, segment_count).argmax(1)[labels] != segments


def compute_segmentation_error(labels: np.ndarray, annotations: np.ndarray) -> float:
    """Return 1 − ASA (achievable segmentation accuracy), averaged over `annotations`."""
    return float(np.mean([find_mislabelled_pixels(labels, segments) for segments in annotations]))


def find_boundaries(labels: np.ndarray) -> np.ndarray:
    """Return a mask of the pixels whose right or lower neighbour has a different label."""
    padded = np.pad(labels, ((0, 1), (0, 1)), "edge")
    return (labels != padded[:-1, 1:]) | (labels != padded[1:, :-1])


def compute_boundary_scores(labels: np.ndarray, annotations: np.ndarray) -> tuple[float, float]:
    """Return boundary recall and precision within 0.0025 of the image diagonal, averaged over `annotations`."""
    window = np.ones((2 * round(0.0025 * np.hypot(*labels.shape)) + 1,) * 2, np.uint8)

    def compute_matched_fraction(edges: np.ndarray, reference_edges: np.ndarray) -> float:
        return float(cv2.dilate(reference_edges.astype(np.uint8), window)[edges].mean()) if edges.any() else 1.0

    estimated_edges = find_boundaries(labels)
    scores = [
        (compute_matched_fraction(true_edges, estimated_edges), compute_matched_fraction(estimated_edges, true_edges))
        for true_edges in map(find_boundaries, annotations)
    ]
    recall, precision = np.mean(scores, 0)
    return recall, precision


def compute_compactness(labels: np.ndarray) -> float:
    """Return `Σ (A/N)·4πA/P²`, with the perimeter counted in pixel sides. A grid of squares scores π/4."""
    padded = np.pad(labels.astype(np.int64), 1, constant_values=-1)
    neighbours = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    area = np.bincount(labels.ravel())
    perimeter = np.bincount(labels.ravel(), np.sum([labels != neighbour for neighbour in neighbours], 0).ravel())
    return float(np.sum(area / labels.size * 4 * np.pi * area / np.maximum(perimeter, 1) ** 2))
