"""Backward warping by an `(H, W, 2)` flow, in pixels from each pixel to its match in a target image."""

import cv2
import numpy as np


def warp_image(target: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Sample `target` bilinearly at each pixel's match, as float32. It is NaN where the match is NaN or outside."""
    height, width = flow.shape[:2]
    x = np.add(np.arange(width), flow[..., 0], dtype=np.float32)
    y = np.add(np.arange(height)[:, None], flow[..., 1], dtype=np.float32)
    is_outside = ~((x > -1) & (x < width) & (y > -1) & (y < height))
    x[is_outside] = y[is_outside] = 0
    samples = cv2.remap(np.asarray(target, np.float32), x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    samples[is_outside] = np.nan
    return samples


def compute_round_trip_error(forward: np.ndarray, backward: np.ndarray) -> np.ndarray:
    """Return the `(H, W)` forward-backward error in pixels, or NaN. Each flow lies on its own source image."""
    return compute_lengths(forward + warp_image(backward, forward))


def compute_lengths(flow: np.ndarray) -> np.ndarray:
    return np.hypot(flow[..., 0], flow[..., 1])
