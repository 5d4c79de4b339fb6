"""Connected components of a grid graph."""

import cv2
import numpy as np


def label_components(horizontal_edges: np.ndarray, vertical_edges: np.ndarray) -> np.ndarray:
    """Label 4-connected components from 1, given `(H, W−1)` horizontal and `(H−1, W)` vertical edge masks."""
    # On a grid of twice the size, the cell between two pixels is set only where an edge connects them.
    grid = np.zeros((2 * len(horizontal_edges) - 1, 2 * vertical_edges.shape[1] - 1), np.uint8)
    grid[::2, ::2], grid[::2, 1::2], grid[1::2, ::2] = 1, horizontal_edges, vertical_edges
    return cv2.connectedComponents(grid, connectivity=4)[1][::2, ::2].astype(np.intp)
