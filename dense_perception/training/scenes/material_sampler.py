"""The material of a surface: its texture, colours and gloss."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from . import textures
from .distributions import sample_log_uniform
from .world import TexturedPlane, make_rotation_matrix


class MaterialSampler:
    """Samples materials around one base colour per scene, so that objects often resemble their background."""

    def __init__(self, rng: Generator, texture_count: int) -> None:
        self.rng, self.texture_count = rng, texture_count
        self.base_colour, self.colour_variation = rng.uniform(0.25, 0.65) + rng.normal(0, 0.04, 3), rng.uniform(0.25, 1)

    def __call__(
        self, frame: np.ndarray, outline: int, texel_size: float, contrast: float | None = None
    ) -> TexturedPlane:
        """Return a plane with a random material. `texel_size` is the side of one texel, in the units of `frame`."""
        rng = self.rng
        if contrast is None:
            contrasts = [0.0, sample_log_uniform(rng, 0.006, 0.05), rng.uniform(0.04, 0.22)]
            contrast = float(rng.choice(contrasts, p=[0.03, 0.2, 0.77]))
        angle = rng.integers(4) * np.pi / 2 if rng.random() < 0.6 else rng.uniform(0, 2 * np.pi)
        uv_to_texel = (
            make_rotation_matrix(np.array([0, 0, angle]))[:2, :2] * np.linalg.norm(frame[:, :2], axis=0) / texel_size
        )
        mixing = rng.choice([-1, 1, 1]) * np.eye(3)[rng.permutation(3)] * rng.normal(1, 0.12, (3, 1))
        colour = self.base_colour + self.colour_variation * (rng.normal(0, 0.2) + rng.normal(0, 0.07, 3))
        gain = sample_log_uniform(rng, 0.15, 1) if rng.random() < 0.2 else 1  # some surfaces are in shadow
        return TexturedPlane(
            frame,
            outline,
            texture=int(rng.integers(self.texture_count)),
            texture_transform=np.column_stack([uv_to_texel, rng.uniform(0, 2 * textures.TEXTURE_SIZE, 2)]),
            colour_transform=gain * np.column_stack([contrast * mixing, colour.clip(0.05, 0.95)]),
            gloss=gain * rng.uniform(0, 0.7) * min(contrast + 0.02, 0.08) * (rng.random() < 0.15),
        )

    def sample_textureless(self, frame: np.ndarray, outline: int, pixel_size: float) -> TexturedPlane:
        """Return a plane of uniform colour, with at most soft shading. `pixel_size` is in the units of `frame`."""
        rng = self.rng
        contrast = float(rng.choice([0, sample_log_uniform(rng, 0.002, 0.025)]))
        surface = self(frame, outline, pixel_size * sample_log_uniform(rng, 6, 40), contrast)
        surface.colour_transform[:, 3] = (rng.uniform(0.04, 0.95) + rng.normal(0, rng.choice([0.02, 0.15]), 3)).clip(
            0.02, 1
        )
        return replace(surface, gloss=0)


def scale_brightness(surface: TexturedPlane, gain: float) -> TexturedPlane:
    """Return `surface` with its colour and gloss multiplied by `gain`."""
    return replace(surface, colour_transform=gain * surface.colour_transform, gloss=gain * surface.gloss)
