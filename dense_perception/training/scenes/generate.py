"""Batched rendering of random layouts into training samples."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ..sample import TrainingSample
from ..upload import upload_array
from .deformation import invert_displacement, sample_deformation, sample_relief
from .distributions import sample_log_uniform
from .layout import SceneLayout, sample_layout
from .motion_blur import blur_along_paths
from .overlays import project_overlays
from .renderer import PlaneRenderer
from .scene_sampler import SceneSampler

VIEW_COUNT = 3
MOTION_BLUR_PROBABILITY = 0.22
MIN_ALBEDO = 0.1  # projector dots are visible even on black surfaces


def generate_scenes(
    rngs: Sequence[Generator], renderer: PlaneRenderer, height: int, width: int
) -> list[TrainingSample]:
    """Return one sample per generator. Each depends only on its generator."""
    device, count = renderer.device, len(rngs)
    samplers = [SceneSampler(rng, height, width, renderer.texture_count, renderer.outline_count) for rng in rngs]
    layouts = [sample_layout(sampler) for sampler in samplers]
    rays = renderer.make_rays(count * VIEW_COUNT, height, width).unflatten(0, (count, VIEW_COUNT))
    pixels = rays[:, 1, :2]
    # Displacing the left view's rays horizontally curves the planes, with exact ground truth and rectified rows.
    rays[:, 0, :1] += torch.stack([sample_relief(sampler, device) for sampler in samplers])
    # Displacing the later view's rays makes the motion non-rigid, like that of people, cloth and plants.
    deformations = torch.stack([sample_deformation(sampler, device) for sampler in samplers])
    rays[:, 2, :2] += deformations
    rendering = renderer.render([view for layout in layouts for view in layout.views], rays.flatten(0, 1))
    colour, surface_index, inverse_depth = (values.unflatten(0, (count, VIEW_COUNT)) for values in rendering)

    points = torch.cat([rays, inverse_depth[:, :, None]], 2)
    _add_light(colour, layouts, renderer, points)
    _add_reflections(colour, layouts, renderer, points, surface_index)
    images = _add_haze(rngs, colour, inverse_depth).clamp(0, 1)
    _add_motion_blur(images, rngs, layouts, surface_index, rays)

    object_ids = upload_array(
        [object_id for layout in layouts for object_id in VIEW_COUNT * layout.object_ids], device, np.int64
    )[surface_index]
    targets = _project_to_target_views(layouts, surface_index[:, 0], rays[:, 0])
    targets[:, 1] = invert_displacement(targets[:, 1], deformations)
    visible, (stereo_flow, flow) = _compute_visibility(targets, object_ids), (targets - pixels[:, None]).unbind(1)
    batch = TrainingSample(images, stereo_flow[:, :1], flow, visible, object_ids[:, 0], visible.new_zeros(count, 2))
    return [TrainingSample(*(values[index].clone() for values in batch)) for index in range(count)]


def _add_light(colour: Tensor, layouts: list[SceneLayout], renderer: PlaneRenderer, points: Tensor) -> None:
    if lights := {index: layout.light for index, layout in enumerate(layouts) if layout.light}:
        scene_indices, patterns = upload_array(
            [(index, light.pattern) for index, light in lights.items()], colour.device, np.int64
        ).T
        gain = project_overlays(list(lights.values()), renderer.light_patterns[patterns], points[scene_indices])
        colour[scene_indices] += gain * colour[scene_indices] + MIN_ALBEDO * gain.relu()


def _add_reflections(
    colour: Tensor, layouts: list[SceneLayout], renderer: PlaneRenderer, points: Tensor, surface_index: Tensor
) -> None:
    if reflections := {index: layout.reflection for index, layout in enumerate(layouts) if layout.reflection}:
        scene_indices, patterns = upload_array(
            [(index, reflection.pattern) for index, reflection in reflections.items()], colour.device, np.int64
        ).T
        glosses = [surface.gloss for layout in layouts for view in layout.views for surface in view.surfaces]
        reflected = project_overlays(list(reflections.values()), renderer.get_textures(patterns), points[scene_indices])
        colour[scene_indices] += (
            upload_array(glosses, colour.device)[surface_index[scene_indices]][:, :, None] * reflected
        )


def _add_haze(rngs: Sequence[Generator], colour: Tensor, inverse_depth: Tensor) -> Tensor:
    """Blend distant surfaces with fog in a random subset of the scenes."""
    parameters = [(rng.uniform(0.02, 0.3) * (rng.random() < 0.12), rng.uniform(0.4, 0.9)) for rng in rngs]
    density, fog_brightness = upload_array(parameters, colour.device).T[..., None, None, None, None]
    return colour.lerp(fog_brightness, 0.85 * density / (density + inverse_depth[:, :, None].clamp(min=1e-6)))


def _add_motion_blur(
    images: Tensor, rngs: Sequence[Generator], layouts: list[SceneLayout], surface_index: Tensor, rays: Tensor
) -> None:
    """Blur a random subset of the scenes by their motion during the exposure, in place."""
    first_surface = 0
    for index, (rng, layout) in enumerate(zip(rngs, layouts, strict=True)):
        left, _, later = (view.projections for view in layout.views)
        if rng.random() < MOTION_BLUR_PROBABILITY:
            # The right view uses the left view's homographies, which is precise enough for a blur.
            forward = later @ np.linalg.inv(left)
            homographies = np.concatenate([forward, forward, np.linalg.inv(forward)])[:, None]
            # A ray that hits no surface has index 0, which belongs to the batch's first scene.
            scene_surfaces = (surface_index[index] - first_surface).clamp(min=0)
            targets = _apply_homographies(homographies, scene_surfaces, rays[index])[:, 0]
            exposure_fraction = sample_log_uniform(rng, 0.06, 0.5)
            paths = exposure_fraction * (targets - rays[index, :, :2]).nan_to_num()
            images[index] = blur_along_paths(images[index], paths)
        first_surface += VIEW_COUNT * len(left)


def _project_to_target_views(layouts: list[SceneLayout], surface_index: Tensor, rays: Tensor) -> Tensor:
    """Return the `(B, 2, 2, H, W)` position of each left pixel in the right and later views; NaN behind a camera."""
    homographies = []
    for left, *target_views in (layout.views for layout in layouts):
        to_targets = np.stack([view.projections for view in target_views], 1) @ np.linalg.inv(left.projections)[:, None]
        homographies += VIEW_COUNT * [to_targets]  # surface indices run across all views
    return _apply_homographies(np.concatenate(homographies), surface_index, rays)


def _apply_homographies(homographies: np.ndarray, surface_index: Tensor, rays: Tensor) -> Tensor:
    """Map `(B, 3, H, W)` rays by the `(S, K, 3, 3)` homographies of their surfaces, to `(B, K, 2, H, W)` pixels."""
    table = upload_array(homographies.reshape(len(homographies), -1).T, rays.device)
    per_pixel = table.gather(1, surface_index.flatten().expand(len(table), -1)).view(-1, 3, 3, *surface_index.shape)
    points = (
        per_pixel[:, :, 2]
        .addcmul(per_pixel[:, :, 0], rays[:, 0])
        .addcmul_(per_pixel[:, :, 1], rays[:, 1])
        .movedim(2, 0)
    )
    return torch.where(points[:, :, 2:] > 0.05, points[:, :, :2] / points[:, :, 2:], torch.nan)


def _compute_visibility(targets: Tensor, object_ids: Tensor) -> Tensor:
    """Return a `(B, 2, H, W)` mask of the left pixels whose `targets` show the same object in each target view."""
    height, width = object_ids.shape[-2:]
    x, y = targets.nan_to_num(-1).round().long().unbind(2)
    in_bounds = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    target_ids = object_ids[:, 1:].flatten(2).gather(2, ((y * width + x) * in_bounds).flatten(2)).view_as(x)
    return in_bounds & (target_ids == object_ids[:, :1])
