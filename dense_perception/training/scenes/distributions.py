"""Random distributions that several generators share."""

import cv2
import numpy as np
from numpy.random import Generator


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_fractal_noise(
    rng: Generator, size: int, channel_count: int, roughness: float, coarsest: int = 3
) -> np.ndarray:
    """Return `(size, size, channel_count)` noise of unit variance. `roughness` is the gain from octave to octave."""
    total, cell_count, amplitude = np.zeros((size, size, channel_count), np.float32), coarsest, 1.0
    while cell_count <= size:
        octave = rng.standard_normal((cell_count, cell_count, channel_count), dtype=np.float32)
        total += amplitude * cv2.resize(octave, (size, size), interpolation=cv2.INTER_CUBIC).reshape(total.shape)
        cell_count, amplitude = 2 * cell_count, amplitude * roughness
    return (total - total.mean()) / total.std()
