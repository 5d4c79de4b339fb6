"""Scene primitives and their rigid transforms. The camera frame is x right, y down, z forward."""

from dataclasses import dataclass

import cv2
import numpy as np


@dataclass
class TexturedPlane:
    """A plane whose point (u, v) is at `frame @ (u, v, 1)`. Its outline spans −1..1."""

    frame: np.ndarray  # (3, 3), columns: half-width vector, half-height vector, centre
    outline: int
    texture: int
    texture_transform: np.ndarray  # (2, 3): (u, v, 1) to texels
    colour_transform: np.ndarray  # (3, 4): the texture's (r, g, b, 1) to colour in 0..1
    gloss: float = 0.0  # the contrast of its reflection


SceneObject = list[TexturedPlane]
"""Surfaces that move as one rigid body."""


def make_rotation_matrix(vector: np.ndarray) -> np.ndarray:
    return cv2.Rodrigues(np.asarray(vector, float))[0]


def transform_frames(frames: np.ndarray, rotation_vector: np.ndarray, translation: np.ndarray) -> np.ndarray:
    """Rotate `(..., 3, 3)` surface frames about the origin, then translate them."""
    result = make_rotation_matrix(rotation_vector) @ frames
    result[..., 2] += translation
    return result


def make_camera_matrix(focal: float, cx: float, cy: float) -> np.ndarray:
    return np.array([[focal, 0, cx], [0, focal, cy], [0, 0, 1]])
