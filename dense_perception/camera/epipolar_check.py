"""Verification that two images are a rectified pair, by matching corners over the whole image without the network."""

from typing import NamedTuple

import cv2
import numpy as np

from ..config import HealthConfig
from ..core.faults import Fault, FaultType
from .corner_matching import WORKING_WIDTH_PX, match_corners

CONFIG = HealthConfig()
MIN_MATCH_COUNT = 30


class EpipolarAlignment(NamedTuple):
    displacements: np.ndarray  # (N, 2): each corner's left pixel minus its right pixel
    width: int
    right_pixels: np.ndarray  # (N, 2): each corner's position in the right image

    @property
    def vertical_disparity(self) -> float:
        return float(np.median(np.abs(self.displacements[:, 1])))

    @property
    def fault(self) -> Fault | None:
        horizontal, vertical = self.displacements.T
        limit = CONFIG.max_vertical_disparity_px * max(self.width / (2 * WORKING_WIDTH_PX), 1)
        if np.mean(np.abs(vertical) > limit) > CONFIG.fault_match_fraction:
            return Fault(FaultType.VERTICAL_DISPARITY, (self.vertical_disparity,))
        if np.mean(horizontal < -limit) > CONFIG.fault_match_fraction:
            return Fault(FaultType.SWAPPED_CAMERAS)
        return None


def measure_alignment(left: np.ndarray, right: np.ndarray) -> EpipolarAlignment | None:
    """Measure the displacements of corners between two RGB images. Returns None if too few corners match."""
    left_pixels, right_pixels = match_corners(*(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) for rgb in (left, right)))
    if len(left_pixels) < MIN_MATCH_COUNT:
        return None
    return EpipolarAlignment(left_pixels - right_pixels, left.shape[1], right_pixels)
