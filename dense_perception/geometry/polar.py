"""Polar coordinates, as a laser scan has them."""

import numpy as np


def convert_polar_to_xy(ranges: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Return the `(N, 2)` points at `ranges` along `angles`, in radians from the x axis."""
    return np.column_stack([ranges * np.cos(angles), ranges * np.sin(angles)])
