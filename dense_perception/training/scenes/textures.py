"""Surface textures: procedural ones, scikit-image's public-domain photographs, and images from a directory."""

from collections import Counter
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from skimage import data

from ...core.errors import InputError
from ...core.image_files import read_image
from .distributions import sample_fractal_noise, sample_log_uniform

TEXTURE_SIZE = 384
MIP_LEVELS = 7
SPECKLE_TEXTURE_COUNT = 4
PHOTOGRAPHS = ("astronaut", "coffee", "chelsea", "rocket", "camera", "grass", "gravel", "brick", "coins", "text")
MATERIAL_SUFFIXES = (".jpg", ".jpeg", ".png", ".hdr")
DOT_PATTERNS, SHADOW_PATTERNS = range(12), range(12, 24)


def build_texture_atlas(rng: Generator, count: int, materials: Path | None = None) -> np.ndarray:
    """Return one `(TEXTURE_SIZE, 2 · TEXTURE_SIZE, 3)` row per texture: its mip levels, standardised, side by side.

    The `count` textures are followed by the speckle textures. With `materials`, every second texture is cropped from an
    image in that directory.
    """
    photographs = [getattr(data, name)() for name in PHOTOGRAPHS]
    generators = (
        _draw_dead_leaves,
        _draw_noise,
        _draw_dead_leaves,
        _draw_periodic_pattern,
        _draw_lines,
        _draw_dead_leaves,
    )
    material_paths = _choose_materials(rng, materials, count // 2) if materials else []
    atlas = np.zeros((count + SPECKLE_TEXTURE_COUNT, TEXTURE_SIZE, 2 * TEXTURE_SIZE, 3), np.float32)
    for index, row in enumerate(atlas):
        if index >= count:
            texture = _draw_speckle(index - count)
        elif material_paths and index % 2:
            texture = _sample_crop(rng, _read_material(material_paths[index // 2]))
        elif index % 3 == 0:
            texture = _sample_crop(rng, photographs[index // 3 % len(photographs)])
        else:
            texture = generators[rng.integers(len(generators))](rng)
        texture = texture.astype(np.float32) - texture.mean((0, 1), dtype=np.float32)
        texture /= max(texture.std(), np.abs(texture).max() / 4) + 1e-6
        for level in range(MIP_LEVELS):
            side = TEXTURE_SIZE >> level
            row[:side, 2 * (TEXTURE_SIZE - side) :][:, :side] = cv2.resize(
                texture, (side, side), interpolation=cv2.INTER_AREA
            )
    return atlas.reshape(-1, 2 * TEXTURE_SIZE, 3)


def build_light_patterns(rng: Generator) -> np.ndarray:
    """Return `(N, 1, TEXTURE_SIZE, TEXTURE_SIZE)` patterns in 0..1, indexed by `DOT_PATTERNS`, `SHADOW_PATTERNS`."""
    dots = [_draw_dots(rng) for _ in DOT_PATTERNS]
    clouds = [
        sample_fractal_noise(rng, TEXTURE_SIZE, 1, rng.uniform(0.3, 0.9), coarsest=6)[..., 0] for _ in SHADOW_PATTERNS
    ]
    shadows = [(0.5 + sample_log_uniform(rng, 1.5, 12) * (cloud - rng.uniform(0, 0.7))).clip(0, 1) for cloud in clouds]
    return np.stack(dots + shadows)[:, None]


def _draw_dots(rng: Generator) -> np.ndarray:
    radius, density = rng.uniform(0.6, 1.3), sample_log_uniform(rng, 0.005, 0.07)
    peaks = (rng.random((TEXTURE_SIZE, TEXTURE_SIZE)) < density) * rng.uniform(
        rng.uniform(0.3, 1), 1, (TEXTURE_SIZE, TEXTURE_SIZE)
    )
    return (2 * np.pi * radius**2 * cv2.GaussianBlur(peaks, (0, 0), radius)).clip(0, 1)


def _choose_materials(rng: Generator, directory: Path, count: int) -> list[Path]:
    """Sample `count` paths. A subdirectory's probability grows with the square root of its file count, for balance."""
    files = (path for path in directory.rglob("*") if not path.name.startswith("."))
    paths = sorted(path for path in files if path.suffix.lower() in MATERIAL_SUFFIXES)
    if not paths:
        raise InputError(f"{directory} holds no images to use as materials ({', '.join(MATERIAL_SUFFIXES)})")
    file_counts = Counter(path.parent for path in paths)
    weights = np.array([file_counts[path.parent] for path in paths]) ** -0.5
    return [paths[index] for index in rng.choice(len(paths), count, count > len(paths), weights / weights.sum())]


def _read_material(path: Path) -> np.ndarray:
    image = np.atleast_3d(read_image(path)).astype(np.float32)
    if path.suffix.lower() == ".hdr":
        image = np.sqrt(image / (image + 2 * np.median(image) + 1e-6))
    is_swatch = min(image.shape[:2]) < TEXTURE_SIZE / 2
    return np.tile(image, (2, 2, 1)) if is_swatch else image


def _sample_crop(rng: Generator, image: np.ndarray) -> np.ndarray:
    side = int(min(image.shape[:2]) * rng.uniform(0.75, 1))
    top, left = (rng.integers(length - side + 1) for length in image.shape[:2])
    interpolation = cv2.INTER_AREA if side > 0.75 * TEXTURE_SIZE else cv2.INTER_CUBIC
    crop = cv2.resize(
        image[top : top + side, left : left + side], (TEXTURE_SIZE, TEXTURE_SIZE), interpolation=interpolation
    )
    return np.broadcast_to(np.atleast_3d(crop), (TEXTURE_SIZE, TEXTURE_SIZE, 3))


def _sample_colour(rng: Generator, saturation: float) -> list[float]:
    return list(np.clip(rng.uniform(20, 235) + saturation * rng.normal(0, 50, 3), 0, 255))


def _draw_noise(rng: Generator) -> np.ndarray:
    roughness = rng.uniform(0.15, 1.2)
    return sample_fractal_noise(rng, TEXTURE_SIZE, 1, roughness) + rng.uniform(0, 0.4) * sample_fractal_noise(
        rng, TEXTURE_SIZE, 3, 0.8 * roughness
    )


def _draw_speckle(index: int) -> np.ndarray:
    """Return noise without low frequencies, like gravel or projector dots."""
    grain = sample_fractal_noise(
        np.random.default_rng(index), TEXTURE_SIZE, (3, 1)[index % 2], 0.9, coarsest=(16, 32)[index // 2]
    )
    return np.broadcast_to(grain, (TEXTURE_SIZE, TEXTURE_SIZE, 3))


def _draw_dead_leaves(rng: Generator) -> np.ndarray:
    """Return overlapping shapes with power-law sizes (the dead leaves model), which have natural image statistics."""
    canvas = np.full((TEXTURE_SIZE, TEXTURE_SIZE, 3), 128, np.uint8)
    saturation = rng.uniform(0, 0.8)
    is_rectangular = rng.random() < 0.4
    radii = sample_log_uniform(rng, 1.5, 12) / np.sqrt(rng.uniform(0.001, 1, int(sample_log_uniform(rng, 100, 2500))))
    for radius in sorted(radii, key=lambda radius: -radius * rng.uniform(0.2, 1)):
        corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) if is_rectangular else rng.normal(0, 1, (6, 2))
        points = rng.uniform(0, TEXTURE_SIZE, 2) + corners * radius * np.exp(rng.normal(0, 0.5, 2))
        cv2.fillConvexPoly(
            canvas, cv2.convexHull(points.astype(np.int32)), _sample_colour(rng, saturation), cv2.LINE_AA
        )
    return canvas + sample_log_uniform(rng, 1, 20) * _draw_noise(rng)


def _draw_periodic_pattern(rng: Generator) -> np.ndarray:
    """Return stripes, tiles or windows: repetitive textures with ambiguous matches."""
    waves = [
        np.sin(np.arange(TEXTURE_SIZE) * 2 * np.pi / sample_log_uniform(rng, 6, 70)) + rng.uniform(-0.9, 0.9)
        for _ in "xy"
    ]
    x, y = (np.tanh(sample_log_uniform(rng, 1, 8) * wave) for wave in waves)
    pattern = (x[None] + 0 * y[:, None], x[None] * y[:, None], np.minimum(x[None], y[:, None]))[rng.integers(3)]
    return pattern[..., None] * rng.normal(1, 0.2, 3) + sample_log_uniform(rng, 0.04, 0.5) * _draw_noise(rng)


def _draw_lines(rng: Generator) -> np.ndarray:
    """Return a nearly textureless wall or road with a few lines."""
    canvas = np.full((TEXTURE_SIZE, TEXTURE_SIZE, 3), 128, np.uint8)
    for _ in range(rng.integers(2, 25)):
        start, end = rng.integers(0, TEXTURE_SIZE, (2, 2))
        if rng.random() < 0.7:
            axis = rng.integers(2)
            end[axis] = start[axis]
        cv2.line(
            canvas,
            start.tolist(),
            end.tolist(),
            _sample_colour(rng, 0.3),
            int(sample_log_uniform(rng, 1, 12)),
            cv2.LINE_AA,
        )
    return canvas + sample_log_uniform(rng, 1.5, 12) * _draw_noise(rng)
