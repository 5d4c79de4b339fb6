"""Smooth displacements of a view's rays, which make planar, rigid surfaces appear curved and deformable."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ...network.sampling import get_extent, resize
from ..upload import upload_array
from .coverage import MAX_RAY_OFFSET_PX
from .distributions import sample_log_uniform
from .scene_sampler import SceneSampler

MIN_BUMP_SIZE_PX = 11
MAX_RELATIVE_SIGMA = 0.04  # the displacement's standard deviation over the bump size
CURVED_PROBABILITY, DEFORMED_PROBABILITY = 0.55, 0.3  # per scene
INVERSION_ITERATIONS = 4  # each reduces the error about tenfold


def sample_relief(sampler: SceneSampler, device: torch.device) -> Tensor:
    """Return a `(1, H, W)` horizontal displacement in pixels."""
    return _sample_displacement(sampler, device, axis_count=1, probability=CURVED_PROBABILITY)


def sample_deformation(sampler: SceneSampler, device: torch.device) -> Tensor:
    """Return a `(2, H, W)` x and y displacement in pixels."""
    return _sample_displacement(sampler, device, axis_count=2, probability=DEFORMED_PROBABILITY)


def invert_displacement(points: Tensor, displacement: Tensor) -> Tensor:
    """Solve p + displacement(p) = `points` for p by fixed-point iteration. All are `(B, 2, H, W)` pixels."""
    pixels, scale = points, 2 / get_extent(displacement)
    for _ in range(INVERSION_ITERATIONS):
        grid = ((pixels.nan_to_num() + 0.5) * scale - 1).permute(0, 2, 3, 1)
        pixels = points - F.grid_sample(displacement, grid, padding_mode="border", align_corners=False)
    return pixels


def _sample_displacement(sampler: SceneSampler, device: torch.device, axis_count: int, probability: float) -> Tensor:
    rng, height, width = sampler.rng, sampler.height, sampler.width
    bump_size = sample_log_uniform(rng, MIN_BUMP_SIZE_PX, max(height / 2, MIN_BUMP_SIZE_PX))
    sigma = rng.uniform(0, min(MAX_RELATIVE_SIGMA * bump_size, MAX_RAY_OFFSET_PX / 2)) * (rng.random() < probability)
    control_points = upload_array(
        rng.normal(0, sigma, (1, axis_count, round(height / bump_size), round(width / bump_size) or 1)), device
    )
    return resize(control_points, (height, width), "bicubic")[0].clamp(-MAX_RAY_OFFSET_PX, MAX_RAY_OFFSET_PX)
