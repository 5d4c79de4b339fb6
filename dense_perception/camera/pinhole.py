"""Rectified cameras. Points are in metres in the optical frame: x right, y down, z forward."""

from dataclasses import dataclass

import numpy as np

MIN_PROJECTION_DEPTH_M = 1e-3  # points behind the camera are projected at this depth


@dataclass(frozen=True)
class Pinhole:
    """The focal lengths and the principal point, in pixels of the input image."""

    fx: float
    fy: float
    cx: float
    cy: float

    @property
    def matrix(self) -> np.ndarray:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], float)

    def unproject_pixels(self, x: np.ndarray, y: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """Return the `(..., 3)` float32 points of pixels (`x`, `y`) at `depth`."""
        normalized_x = ((x - self.cx) / self.fx).astype(np.float32)
        normalized_y = ((y - self.cy) / self.fy).astype(np.float32)
        return np.stack([depth * normalized_x, depth * normalized_y, depth], -1)

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Project `(N, 3)` points to `(N, 2)` pixels. Points behind the camera project far outside the image."""
        return points[:, :2] / np.maximum(points[:, 2:], MIN_PROJECTION_DEPTH_M) * (self.fx, self.fy) + (
            self.cx,
            self.cy,
        )


@dataclass(frozen=True)
class StereoCamera:
    """A rectified pair: the left camera's intrinsics, and the right camera's offset."""

    left: Pinhole
    baseline: float  # metres
    principal_offset: float = 0.0  # left cx minus right cx: the raw disparity of a point at infinity
    is_vertical: bool = False  # the second camera is above or below the first, so disparity is along the columns

    @property
    def focal(self) -> float:
        """The focal length along the baseline, in pixels."""
        return self.left.fy if self.is_vertical else self.left.fx

    @property
    def focal_baseline(self) -> float:
        """Depth in metres times disparity in pixels."""
        return self.focal * self.baseline
