"""The data of a stereo frame against which later motion is measured."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from ..camera.pinhole import StereoCamera
from ..camera.projector import PatternFreeImage, remove_dots
from ..camera.rectified_pair import RectifiedPair
from ..depth.image_features import ImageFeatures
from ..inference.resizing import resize_array


@dataclass(frozen=True, eq=False, kw_only=True)
class StereoFrame:
    """Owns its arrays, because the caller may modify those that it passed or received."""

    stamp: float
    camera: StereoCamera
    left: np.ndarray  # (H, W) uint8, grey
    right: np.ndarray
    high_pass_images: tuple[np.ndarray, ...]  # left and right, for corner tracking
    colour_images: tuple[np.ndarray, ...]  # left and right (H, W, 3) uint8 RGB, without a projector's pattern
    disparity: np.ndarray  # (H, W) float32, before temporal filtering; NaN where invalid
    disparity_at_infinity: float  # pixels: x_l − x_r of a point is its disparity plus this
    correction: np.ndarray  # (5,) radians: the misalignment that was removed from the right image

    @classmethod
    def from_features(
        cls, features: ImageFeatures, disparity: np.ndarray, stamp: float, correction: np.ndarray
    ) -> "StereoFrame":
        """Build a frame without `colour_images`. `disparity` is on the estimator's grid, and is not copied."""
        pair = features.rectified_pair
        assert pair.camera
        left, right = pair.grey_images
        return cls(
            stamp=stamp,
            camera=pair.camera,
            left=left,
            right=right,
            high_pass_images=features.high_pass_images,
            colour_images=(),
            disparity=resize_array(disparity, pair.size, cv2.INTER_NEAREST_EXACT),
            disparity_at_infinity=pair.disparity_at_infinity,
            correction=correction,
        )

    def attach_colour_images(
        self, pair: RectifiedPair, pattern_free: PatternFreeImage | None, disparity: np.ndarray
    ) -> "StereoFrame":
        """Return a copy for object detection, with `colour_images` and with `disparity` at the image's resolution."""
        if pattern_free:
            images = pattern_free.image.copy(), remove_dots(pair.images[1])
        else:
            images = pair.left.copy(), pair.images[1].copy()
        return replace(self, colour_images=images, high_pass_images=(), disparity=disparity)

    @cached_property
    def blurred_images(self) -> tuple[np.ndarray, ...]:
        """The `colour_images`, blurred in place. This is lazy, because many frames have no candidate to verify."""
        return tuple(cv2.GaussianBlur(image, (3, 3), 0, dst=image) for image in self.colour_images)
