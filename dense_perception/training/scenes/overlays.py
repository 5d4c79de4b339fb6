"""Patterns that do not move with the surface on which they appear: reflections, shadows and projector dots."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..upload import upload_array
from . import textures
from .distributions import sample_log_uniform
from .scene_sampler import SceneSampler
from .world import make_rotation_matrix


class Overlay(NamedTuple):
    pattern: int  # a texture index for a reflection, otherwise a light pattern index
    projections: np.ndarray  # (3, 3, 4): each view's (x, y, 1, inverse depth) to homogeneous pattern coordinates
    strengths: np.ndarray  # (3,): per view


def compute_view_transforms(
    sampler: SceneSampler, baseline: float, rotation: np.ndarray, translation: np.ndarray
) -> np.ndarray:
    """Return `(3, 3, 4)` maps from each view's (x, y, 1, inverse depth) to the left view's homogeneous pixel."""
    camera, inverse_rotation = sampler.camera_matrix, make_rotation_matrix(rotation).T
    right = np.column_stack([np.eye(3), camera @ [baseline, 0, 0]])
    later = camera @ inverse_rotation @ np.column_stack([np.linalg.inv(camera), -translation])
    return np.stack([np.eye(3, 4), right, later])


def sample_reflection(sampler: SceneSampler, view_transforms: np.ndarray) -> Overlay:
    """Return a reflection. It is behind the reflecting surface, so it has a smaller disparity and different flow."""
    rng = sampler.rng
    reflected_transforms = view_transforms * [1, 1, 1, rng.uniform(0, 0.85)]
    pattern = int(rng.integers(sampler.material_sampler.texture_count))
    return Overlay(
        pattern, _sample_pattern_transform(sampler, sample_log_uniform(rng, 1, 5)) @ reflected_transforms, np.ones(3)
    )


def sample_shadows(sampler: SceneSampler, view_transforms: np.ndarray) -> Overlay:
    """Return shadows from a point light in the world. They often drift between frames, like those of leaves."""
    rng = sampler.rng
    lamp = sampler.camera_matrix @ [rng.normal(0, 0.4), -rng.uniform(0, 0.8), 0]
    from_lamp = view_transforms - np.column_stack([np.zeros((3, 3)), lamp])
    from_lamp[2, :2] += rng.normal(0, rng.choice([0, 0, 3, 12]), (2, 1)) * from_lamp[2, 2]
    view_transforms = _sample_pattern_transform(sampler, sample_log_uniform(rng, 0.8, 4)) @ from_lamp
    return Overlay(int(rng.choice(textures.SHADOW_PATTERNS)), view_transforms, np.full(3, -rng.uniform(0.3, 0.9)))


def sample_projector_dots(sampler: SceneSampler, view_transforms: np.ndarray) -> Overlay:
    """Return the dots of a projector that is mounted between the cameras. It may be on in alternate frames only."""
    rng = sampler.rng
    from_projector = view_transforms[[0, 1, 0]] - rng.uniform(0.2, 0.8) * (view_transforms[1] - view_transforms[0])
    is_enabled = rng.choice(np.array([(1, 1, 1), (1, 1, 0), (0, 0, 1)]), p=[0.7, 0.2, 0.1])
    view_transforms = _sample_pattern_transform(sampler, sample_log_uniform(rng, 0.8, 2)) @ from_projector
    return Overlay(
        int(rng.choice(textures.DOT_PATTERNS)), view_transforms, sample_log_uniform(rng, 0.3, 2) * is_enabled
    )


def _sample_pattern_transform(sampler: SceneSampler, texel_pixels: float) -> np.ndarray:
    """Return the map from homogeneous pixels to pattern coordinates in −1..1, with a random offset."""
    scale, (x, y) = 2 / (textures.TEXTURE_SIZE * texel_pixels), sampler.rng.uniform(-1, 0, 2)
    return np.array([[scale, 0, x], [0, scale, y], [0, 0, 1]])


def project_overlays(overlays: Sequence[Overlay], patterns: Tensor, points: Tensor) -> Tensor:
    """Return each overlay in its three views, scaled by its strengths, as `(N, 3, C, H, W)`.

    `patterns` is `(N, C, TEXTURE_SIZE, TEXTURE_SIZE)`. `points` is `(N, 3, 4, H, W)`: each pixel's x, y, 1 and inverse
    depth.
    """
    pattern_points = upload_array([overlay.projections for overlay in overlays], points.device) @ points.flatten(3)
    grid = (pattern_points[:, :, :2] / pattern_points[:, :, 2:].clamp(min=1e-3)).transpose(2, 3)
    values = F.grid_sample(patterns, grid, padding_mode="reflection", align_corners=False).transpose(1, 2)
    strengths = upload_array([overlay.strengths for overlay in overlays], points.device)
    return torch.unflatten(values * strengths[:, :, None, None], 3, points.shape[-2:])
