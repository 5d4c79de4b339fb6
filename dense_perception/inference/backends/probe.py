"""Synthetic images for engine validation and for the calibration of activation ranges."""

import cv2
import numpy as np

MAX_PATCH_SIDE_PX = 80
PIXELS_PER_PATCH = 800  # image area per patch


def generate_probe_pair(height: int, width: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return two uint8 RGB images of textured layers, each with a different leftward offset in the second image."""
    rng = np.random.default_rng(seed)
    first, second = np.zeros((2, height, width, 3), np.uint8)
    for layer in range(6):
        noise_scale, mask = 3 * 2 ** (layer % 3), np.full((height, width, 1), layer == 0)
        noise = rng.normal(
            rng.uniform(70, 190, 3), rng.uniform(10, 50), (height // noise_scale + 2, width // noise_scale + 2, 3)
        )
        texture = cv2.resize(noise.clip(0, 255).astype(np.uint8), (width, height), interpolation=cv2.INTER_CUBIC)
        top, left = rng.integers(0, (height, width))
        mask[top : top + height // 3, left : left + width // 5] = True
        offset_x = -3 - layer * width // 50
        first, second = (
            np.where(mask, texture, first),
            np.where(np.roll(mask, offset_x, 1), np.roll(texture, offset_x, 1), second),
        )
    return first, second


def generate_probe_texture(height: int, width: int, seed: int = 0) -> np.ndarray:
    """Return a uint8 RGB image of random rectangles with multi-scale noise, which can be matched at every pixel."""
    rng = np.random.default_rng(seed)
    image = np.full((height, width, 3), 128, np.float32)
    for _ in range(height * width // PIXELS_PER_PATCH):
        (top, left), (rows, columns) = (
            rng.integers(-MAX_PATCH_SIDE_PX, (height, width)),
            rng.integers(4, MAX_PATCH_SIDE_PX, 2),
        )
        image[max(top, 0) : max(top + rows, 0), max(left, 0) : max(left + columns, 0)] = rng.uniform(60, 195, 3)
    for noise_scale in (2, 5, 12):
        noise = rng.normal(0, 14, (height // noise_scale + 2, width // noise_scale + 2, 3)).astype(np.float32)
        image += cv2.resize(noise, (width, height))
    return image.clip(0, 255).astype(np.uint8)
