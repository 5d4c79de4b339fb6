"""The self mask: pixels in which the camera sees the robot."""

import math
from pathlib import Path

import cv2
import numpy as np

from ..camera.rectification import Rectifier
from ..core.errors import InputError
from ..core.image_files import read_image
from ..core.images import Size

ASPECT_RATIO_REL_TOL = 0.02  # between the aspect ratios of the mask and the image


def load_body_mask(mask_file: str, size: Size, rectifier: Rectifier | None, margin: int) -> np.ndarray:
    """Return an (H, W) boolean mask on the rectified left image, dilated by `margin` pixels.

    `mask_file` is aligned with the left input image, has any scale, and is non-zero on the robot.
    """
    mask = np.where(np.atleast_3d(read_image(Path(mask_file))).any(2), np.uint8(255), np.uint8(0))
    height, width = rectifier.size if rectifier else size
    if not math.isclose(mask.shape[1] / mask.shape[0], width / height, rel_tol=ASPECT_RATIO_REL_TOL):
        raise InputError(
            f"body_mask is {mask.shape[1]}x{mask.shape[0]}, and must have the shape of the {width}x{height} left image"
        )
    resized_mask = cv2.resize(mask, (width, height), interpolation=cv2.INTER_AREA)
    if rectifier:
        resized_mask = rectifier(resized_mask)
    return cv2.dilate(resized_mask, np.ones((2 * margin + 1, 2 * margin + 1), np.uint8)) > 0
