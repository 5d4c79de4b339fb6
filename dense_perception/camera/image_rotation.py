"""The 90° image rotation that makes the baseline of a vertical stereo pair horizontal, as matching requires."""

import enum
import math

import numpy as np

from ..core.images import Size
from .pinhole import Pinhole


class ImageRotation(enum.IntEnum):
    """The number of counterclockwise 90° rotations that puts the second camera to the right of the first."""

    NONE = 0
    COUNTERCLOCKWISE = 1  # the second camera is below the first
    CLOCKWISE = -1  # the second camera is above the first

    @classmethod
    def from_offset(cls, offset_x: float, offset_y: float) -> "ImageRotation":
        """Select the rotation for a second camera at `offset_x` (right) and `offset_y` (down) from the first."""
        return cls(int(math.copysign(1, offset_y)) if abs(offset_y) > abs(offset_x) else 0)

    @property
    def inverse(self) -> "ImageRotation":
        return ImageRotation(-self)

    @property
    def matrix(self) -> np.ndarray:
        """The `(3, 3)` float32 rotation from the optical frame to the rotated optical frame."""
        cosine, sine = int(not self), int(self)
        return np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]], np.float32)

    def rotate_size(self, size: Size) -> Size:
        return size[::-1] if self else size

    def rotate_image(self, image: np.ndarray) -> np.ndarray:
        """Rotate any `(H, W, ...)` array."""
        return np.ascontiguousarray(np.rot90(image, self))

    def rotate_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Rotate `(..., 2)` or `(..., 3)` vectors whose first components are x and y."""
        if not self:
            return vectors
        rotated = vectors.copy()
        rotated[..., 0], rotated[..., 1] = int(self) * vectors[..., 1], -int(self) * vectors[..., 0]
        return rotated

    def rotate_pinhole(self, camera: Pinhole, size: Size) -> Pinhole:
        """Return the intrinsics of the rotated image. `size` is the image size before the rotation."""
        height, width = size
        if self is ImageRotation.COUNTERCLOCKWISE:
            return Pinhole(camera.fy, camera.fx, camera.cy, width - 1 - camera.cx)
        if self is ImageRotation.CLOCKWISE:
            return Pinhole(camera.fy, camera.fx, height - 1 - camera.cy, camera.cx)
        return camera
