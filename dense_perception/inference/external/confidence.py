"""Model-independent confidence of a field. Each score is `(h, w)` float32 in 0..1."""

import cv2
import numpy as np

from ...geometry.warping import compute_lengths, compute_round_trip_error, warp_image

# The forward-backward tolerance equals the error bound that the built-in network's confidence refers to.
CONSISTENCY_ABS_TOL_PX = 1.0
CONSISTENCY_REL_TOL = 0.03
SSIM_WINDOW_PX = 11, 11
NOISE_VARIANCE = 18.0  # in grey levels squared: two cameras, each with a standard deviation of 3
SSIM_SATURATION = 0.8  # the SSIM at which the score reaches 1; allows for a gain difference between the cameras
MIN_EDGE_GRADIENT = 1.0  # in grey levels per pixel after blurring; above the sensor noise
EDGE_BLUR_SIGMA_PX = 1.5
EDGE_SUPPORT_WINDOW_PX = 31, 31  # the neighbourhood of an edge that counts as textured
TEXTURELESS_CONFIDENCE = 0.5  # upper limit without texture; below the default `min_confidence`


def compute_consistency_score(forward: np.ndarray, backward: np.ndarray) -> np.ndarray:
    """Return the forward-backward consistency of two `(h, w, 2)` flows, each on the grid of its source image."""
    tolerance = CONSISTENCY_ABS_TOL_PX + CONSISTENCY_REL_TOL * compute_lengths(forward)
    squared_ratio = np.square(compute_round_trip_error(forward, backward) / tolerance)
    return 1 / (1 + np.square(squared_ratio))


def compute_photometric_score(
    first: np.ndarray, second: np.ndarray, flow: np.ndarray, is_horizontal_search: bool
) -> np.ndarray:
    """Return a score from the SSIM of `first` and `second` warped by `flow`, capped in textureless areas.

    If `is_horizontal_search` is set, horizontal edges do not count as texture.
    """
    grey, second_grey = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32) for image in (first, second))
    warped = warp_image(second_grey, flow)
    is_inside = np.isfinite(warped)
    warped = np.where(is_inside, warped, grey)
    mean, warped_mean = cv2.blur(grey, SSIM_WINDOW_PX), cv2.blur(warped, SSIM_WINDOW_PX)
    covariance = cv2.blur(grey * warped, SSIM_WINDOW_PX) - mean * warped_mean
    variances = cv2.blur(grey * grey + warped * warped, SSIM_WINDOW_PX) - mean * mean - warped_mean * warped_mean
    similarity = (2 * covariance + NOISE_VARIANCE) / (variances + NOISE_VARIANCE)

    blurred = cv2.GaussianBlur(grey, (0, 0), EDGE_BLUR_SIGMA_PX)
    gradient = np.max(
        [np.abs(np.gradient(blurred, axis=axis)) for axis in ((1,) if is_horizontal_search else (0, 1))], 0
    )
    is_textured = cv2.dilate(
        (gradient > MIN_EDGE_GRADIENT).view(np.uint8), np.ones(EDGE_SUPPORT_WINDOW_PX, np.uint8)
    ).view(bool)
    return (similarity / SSIM_SATURATION).clip(
        0, np.where(is_textured, np.float32(1), np.float32(TEXTURELESS_CONFIDENCE))
    ) * is_inside
