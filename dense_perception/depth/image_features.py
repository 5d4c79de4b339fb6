"""Features that depend only on a pair's images, so that the host can compute them during inference."""

from typing import NamedTuple

import cv2
import numpy as np

from ..camera.rectified_pair import RectifiedPair
from ..inference.estimator import Estimator
from .textureless_surfaces import TexturelessSegments, match_segments

BRIGHTNESS_WINDOW_PX = 31  # side of the box filter that estimates the local brightness
MID_GREY = 128
BLACK_LEVEL = 16  # limits the amplification of sensor noise in dark areas


class ImageFeatures(NamedTuple):
    rectified_pair: RectifiedPair
    high_pass_images: tuple[np.ndarray, ...]  # left and right; empty without a calibration
    segments: TexturelessSegments | None  # None if the estimator matches textureless surfaces itself


def compute_image_features(estimator: Estimator, pair: RectifiedPair) -> ImageFeatures:
    needs_segments = not estimator.can_match_textureless_surfaces(pair.size)
    max_disparity = estimator.max_disparity(pair.size)
    return ImageFeatures(
        pair,
        high_pass_images=tuple(map(remove_brightness, pair.grey_images)) if pair.camera else (),
        segments=match_segments(pair.left, pair.images[1], max_disparity) if needs_segments else None,
    )


def remove_brightness(grey: np.ndarray) -> np.ndarray:
    """Divide by the local mean brightness, which depends on exposure and shading, and multiply by `MID_GREY`."""
    lifted = cv2.convertScaleAbs(grey, alpha=1 - BLACK_LEVEL / 255, beta=BLACK_LEVEL)
    return cv2.divide(lifted, cv2.blur(lifted, (BRIGHTNESS_WINDOW_PX, BRIGHTNESS_WINDOW_PX)), scale=MID_GREY)
