"""The static background of a scene: sky, walls, ground and ceiling."""

from dataclasses import replace

import numpy as np

from .outlines import RECTANGLE
from .scene_sampler import SceneSampler
from .world import TexturedPlane

SKY_INVERSE_DEPTH = 0.002


def sample_background(sampler: SceneSampler) -> list[TexturedPlane]:
    """Return the background surfaces. The first is the sky."""
    rng, height, width = sampler.rng, sampler.height, sampler.width
    surfaces = [sampler.sample_plane(0, 0, width / 2, height / 2, SKY_INVERSE_DEPTH)]
    if rng.random() < 0.12:
        surfaces[0].colour_transform[:, :3] *= rng.choice([0, 0.03])
        surfaces[0].colour_transform[:, 3] = rng.uniform(0.5, 1.1) + rng.normal(0, 0.04, 3)
        surfaces += _sample_skyline(sampler)
    elif rng.random() < 0.92:
        surfaces += _sample_back_wall(sampler)
    if sampler.ground_slope:
        surfaces += _sample_ground(sampler)
    if sampler.horizon_row > 0.3 * height and rng.random() < 0.2:
        ceiling_inverse_depth = rng.uniform(0.3, 0.8)
        surfaces.append(
            sampler.sample_plane(0, -ceiling_inverse_depth / sampler.horizon_row, width / 2, 0, ceiling_inverse_depth)
        )
    for side in (-1, 1):
        if rng.random() < 0.22:
            slope = side / (width * rng.uniform(0.4, 2))
            surfaces.append(sampler.sample_plane(slope, 0, width * (side + 1) / 2, height / 2, rng.uniform(0.4, 0.9)))
    return surfaces


def _sample_skyline(sampler: SceneSampler) -> list[TexturedPlane]:
    """Return objects that are much nearer than the textureless sky above them."""
    rng, height, width, surfaces = sampler.rng, sampler.height, sampler.width, []
    for x in np.linspace(0, width, 5):
        inverse_depth = sampler.wall_inverse_depth * rng.uniform(0.5, 1)
        half_size = rng.uniform([0.08 * width, 0.3 * height], [0.25 * width, height])
        outline = RECTANGLE if rng.random() < 0.5 else sampler.sample_outline()
        surfaces.append(
            sampler.sample_surface(
                sampler.make_frontal_frame(x, height, inverse_depth, half_size), outline, inverse_depth, 0
            )
        )
    return surfaces


def _sample_back_wall(sampler: SceneSampler) -> list[TexturedPlane]:
    rng, height, width, wall_inverse_depth = sampler.rng, sampler.height, sampler.width, sampler.wall_inverse_depth
    slope_x, slope_y = rng.normal(0, 0.45 * wall_inverse_depth / width, 2)
    wall = sampler.sample_plane(slope_x, slope_y, width / 2, height / 2, wall_inverse_depth)
    if rng.random() > 0.25:
        return [wall]
    # A textureless panel on the wall is indistinguishable from sky through a gap, or from a board in front of the wall.
    half_size = rng.uniform(0.08, 0.5, 2) * [width, height] * sampler.compute_pixel_size(wall_inverse_depth)
    panel_transform = np.column_stack([np.eye(3, 2) * half_size, [*(half_size * rng.normal(0, 0.5, 2)), 1]])
    return [
        wall,
        sampler.material_sampler.sample_textureless(
            0.999 * wall.frame @ panel_transform, RECTANGLE, sampler.compute_pixel_size(wall_inverse_depth)
        ),
    ]


def _sample_ground(sampler: SceneSampler) -> list[TexturedPlane]:
    rng, slope = sampler.rng, sampler.ground_slope
    max_inverse_depth = slope * (sampler.height - sampler.horizon_row)
    ground = sampler.sample_plane(
        rng.normal(0, 0.04) * slope, slope, sampler.width / 2, sampler.height, max_inverse_depth
    )
    if rng.random() > 0.2:
        return [ground]
    # The ground ends at a step, and continues lower down with the same material. The upper part is a rectangle.
    half_size = np.array([5, rng.uniform(0.15, 0.9)]) / max_inverse_depth
    scale = np.diag([*half_size, 1])
    upper = replace(
        ground, frame=ground.frame @ scale, texture_transform=ground.texture_transform @ scale, outline=RECTANGLE
    )
    return [replace(ground, frame=ground.frame * [1, 1, rng.uniform(1.15, 2.2)]), upper]
