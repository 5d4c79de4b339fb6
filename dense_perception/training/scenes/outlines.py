"""The outlines (silhouettes) of cut-out objects."""

import cv2
import numpy as np
from numpy.random import Generator

from .distributions import sample_fractal_noise, sample_log_uniform

OUTLINE_SIZE = 128
UNBOUNDED, RECTANGLE = 0, 1


def build_outline_bank(rng: Generator, count: int) -> np.ndarray:
    """Return `(count, OUTLINE_SIZE, OUTLINE_SIZE)` signed distances to the outlines, in texels, positive inside.

    The entries for `UNBOUNDED` and `RECTANGLE` are zero, because those outlines are evaluated analytically.
    """
    generators = (
        _draw_polygon,
        _draw_polygon,
        _draw_blob,
        _draw_blob,
        _draw_ellipse,
        _draw_rectangle,
        _draw_foliage,
        _draw_branches,
        _draw_lattice,
    )
    masks = [generators[index % len(generators)](rng) * _draw_rectangle(rng) > 0.5 for index in range(count - 2)]
    return np.stack([*np.zeros((2, OUTLINE_SIZE, OUTLINE_SIZE), np.float32), *map(_compute_signed_distance, masks)])


def _compute_signed_distance(mask: np.ndarray) -> np.ndarray:
    inside, outside = (cv2.distanceTransform(side.astype(np.uint8), cv2.DIST_L2, 3) for side in (mask, ~mask))
    return cv2.GaussianBlur(np.where(mask, inside - 0.5, 0.5 - outside).clip(-OUTLINE_SIZE, OUTLINE_SIZE), (0, 0), 0.8)


def _make_radius_map() -> np.ndarray:
    return np.hypot(*np.meshgrid(*2 * [np.linspace(-1, 1, OUTLINE_SIZE)]))


def _draw_rectangle(_: Generator) -> np.ndarray:
    return np.pad(np.ones((OUTLINE_SIZE - 4, OUTLINE_SIZE - 4)), 2)


def _draw_ellipse(rng: Generator) -> np.ndarray:
    return (_make_radius_map() < 0.95) & (_make_radius_map() > rng.choice([0, 0, rng.uniform(0.5, 0.85)]))


def _draw_polygon(rng: Generator) -> np.ndarray:
    angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(4, 12)))
    points = np.stack([np.cos(angles), np.sin(angles)], 1) * rng.uniform(0.5, 1, (len(angles), 1))
    canvas = np.zeros((OUTLINE_SIZE, OUTLINE_SIZE), np.uint8)
    return cv2.fillPoly(canvas, [((points + 1) * OUTLINE_SIZE / 2).astype(np.int32)], [255], cv2.LINE_AA) / 255


def _draw_blob(rng: Generator) -> np.ndarray:
    return _make_radius_map() + 0.17 * sample_fractal_noise(rng, OUTLINE_SIZE, 1, rng.uniform(0.2, 0.55))[..., 0] < 0.75


def _draw_foliage(rng: Generator) -> np.ndarray:
    return (
        _make_radius_map() ** 2
        + 0.4 * sample_fractal_noise(rng, OUTLINE_SIZE, 1, rng.uniform(0.5, 0.8), coarsest=6)[..., 0]
        < 0.5
    )


def _draw_branches(rng: Generator) -> np.ndarray:
    canvas, joints = np.zeros((OUTLINE_SIZE, OUTLINE_SIZE), np.uint8), [[OUTLINE_SIZE // 2, OUTLINE_SIZE // 2]]
    for _ in range(rng.integers(3, 9)):
        start = joints[rng.integers(len(joints))]
        joints.append(rng.integers(8, OUTLINE_SIZE - 8, 2).tolist())
        cv2.line(canvas, start, joints[-1], [255], int(sample_log_uniform(rng, 3, 18)), cv2.LINE_AA)
    return canvas / 255


def _draw_lattice(rng: Generator) -> np.ndarray:
    x, y = (np.arange(OUTLINE_SIZE) % rng.integers(16, 70) < rng.integers(3, 10) for _ in "xy")
    return x[None] | y[:, None]
