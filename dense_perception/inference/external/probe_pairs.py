"""Synthetic image pairs with known disparity or flow."""

from typing import NamedTuple

import cv2
import numpy as np

from ...core.images import Size
from ..backends.probe import generate_probe_texture

Displacement = tuple[float, ...]
"""In pixels: `(disparity,)`, or the flow `(x, y)`."""

BORDER_DIVISOR = 8  # errors exclude a border of each side's length divided by this
NOISE_SIGMA = 2.0  # in grey levels, typical of a low-noise camera
MIN_GAIN = 0.3  # the brightness gain in the top row of a layered scene


class ProbeScene(NamedTuple):
    pair: list[np.ndarray]
    ground_truth: np.ndarray  # (H, W, 1) disparity or (H, W, 2) flow

    def compute_errors(self, field: np.ndarray) -> np.ndarray:
        """Return endpoint errors in pixels, excluding the border and the non-overlapping area. NaN becomes inf."""
        (height, width), occlusion_width = self.ground_truth.shape[:2], round(float(np.abs(self.ground_truth).max()))
        interior = np.s_[
            height // BORDER_DIVISOR : -height // BORDER_DIVISOR,
            max(width // BORDER_DIVISOR, occlusion_width) : -width // BORDER_DIVISOR,
        ]
        errors = np.linalg.norm(field[interior] - self.ground_truth[interior], axis=2)
        return np.where(np.isnan(errors), np.inf, errors)


def generate_flat_scene(size: Size, displacement: Displacement, seed: int = 0) -> ProbeScene:
    """Return a fronto-parallel plane with a uniform `displacement`."""
    (height, width), margin = size, int(max(map(abs, displacement))) + 1
    wall = generate_probe_texture(height + 2 * margin, width + 2 * margin, seed)
    pair = [view[margin:-margin, margin:-margin].copy() for view in (wall, _translate_image(wall, displacement))]
    return ProbeScene(pair, np.broadcast_to(np.array(displacement, np.float32), (*size, len(displacement))))


def generate_layered_scene(size: Size, far: Displacement, near: Displacement) -> ProbeScene:
    """Return boxes in front of a plane, with shading and noise, to separate correct from nearly correct conventions."""
    wall, boxes, (height, width) = generate_flat_scene(size, far, seed=1), generate_flat_scene(size, near, seed=2), size
    rows, columns = np.indices(size)
    box_mask = ((rows * 5 // height % 2 == 1) & (columns * 5 // width % 2 == 1)).astype(np.uint8)
    gain, rng = np.linspace(MIN_GAIN, 1, height)[:, None, None], np.random.default_rng(0)
    pair = [
        (np.where(mask[..., None], box, background) * gain + rng.normal(0, NOISE_SIGMA, background.shape))
        .clip(0, 255)
        .astype(np.uint8)
        for mask, box, background in zip(
            (box_mask, _translate_image(box_mask, near)), boxes.pair, wall.pair, strict=True
        )
    ]
    return ProbeScene(pair, np.where(box_mask[..., None], boxes.ground_truth, wall.ground_truth))


def _translate_image(image: np.ndarray, displacement: Displacement) -> np.ndarray:
    """Return the second view of `image`. A positive disparity translates it to the left."""
    x, y = displacement if len(displacement) == 2 else (-displacement[0], 0)
    return cv2.warpAffine(image, np.array([[1, 0, x], [0, 1, y]], float), image.shape[1::-1], flags=cv2.INTER_CUBIC)
