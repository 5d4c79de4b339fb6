"""Metric depth and points, in the left camera's optical frame: x right, y down, z forward."""

import numpy as np

from ..camera.pinhole import Pinhole, StereoCamera


def compute_depth(disparity: np.ndarray, camera: StereoCamera) -> np.ndarray:
    """Return (H, W) depth in metres as in REP 118: NaN for a NaN disparity, and infinite for a zero disparity."""
    with np.errstate(divide="ignore"):
        return np.float32(camera.focal_baseline) / disparity


def unproject_depth(depth: np.ndarray, camera: Pinhole) -> np.ndarray:
    """Return (H, W, 3) float32 points in metres, with NaN where `depth` is not finite."""
    height, width = depth.shape
    finite_depth = np.where(np.isfinite(depth), depth, np.float32("nan"))
    return camera.unproject_pixels(np.arange(width), np.arange(height)[:, None], finite_depth)
