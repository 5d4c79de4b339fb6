"""A frame's disparity interval. It stays on the estimator's grid until a caller reads it at the image's resolution."""

from typing import NamedTuple

import cv2
import numpy as np

from ..inference.resizing import resize_array


class DisparityInterval(NamedTuple):
    """float32 maps in image pixels, with the offset convention of `VerifiedDisparity`."""

    grid_min: np.ndarray  # (h, w), like the next two
    grid_max: np.ndarray
    grid_disparity: np.ndarray
    dense_disparity: np.ndarray  # (H, W): the upsampled `grid_disparity`

    def upsample_min(self) -> np.ndarray:
        """Return the `(H, W)` lower bound, which is zero where the far end is unbounded."""
        return self._upsample_bound(np.where(self.grid_min > 0, self.grid_min, -np.inf)).clip(min=0)

    def upsample_max(self) -> np.ndarray:
        """Return the `(H, W)` upper bound, which is infinite where the near end is unbounded."""
        return self._upsample_bound(self.grid_max)

    def _upsample_bound(self, bound: np.ndarray) -> np.ndarray:
        """Add the nearest cell's margin to each pixel, so that the bound follows slopes and depth edges."""
        margin = resize_array(bound - self.grid_disparity, self.dense_disparity.shape, cv2.INTER_NEAREST_EXACT)
        return self.dense_disparity + margin
