"""The generated training scenes."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dense_perception import InputError
from dense_perception.network.sampling import make_pixel_grid
from dense_perception.training.scenes import generate
from dense_perception.training.scenes.deformation import invert_displacement, sample_deformation
from dense_perception.training.scenes.generate import generate_scenes
from dense_perception.training.scenes.overlays import compute_view_transforms
from dense_perception.training.scenes.renderer import PlaneRenderer
from dense_perception.training.scenes.scene_sampler import SceneSampler
from dense_perception.training.scenes.textures import TEXTURE_SIZE, build_texture_atlas
from dense_perception.training.scenes.world import make_rotation_matrix


def test_a_scene_is_independent_of_its_batch():
    renderer = PlaneRenderer(7, 3, 12, torch.device("cpu"))
    batch = generate_scenes([np.random.default_rng(seed) for seed in range(6)], renderer, 64, 96)
    for seed, scene in enumerate(batch):
        (single,) = generate_scenes([np.random.default_rng(seed)], renderer, 64, 96)
        assert (single.images - scene.images).abs().mean() < 1e-4
        assert torch.allclose(single.stereo_flow, scene.stereo_flow, atol=1e-3, equal_nan=True)


def test_motion_blur_accepts_rays_that_hit_no_surface(monkeypatch):
    renderer = PlaneRenderer(7, 3, 12, torch.device("cpu"))
    render = renderer.render

    def render_with_missed_ray(views, rays):
        result = render(views, rays)
        result.surface_index[-1, 0, 0] = 0
        return result

    monkeypatch.setattr(renderer, "render", render_with_missed_ray)
    monkeypatch.setattr(generate, "MOTION_BLUR_PROBABILITY", 1)
    scenes = generate_scenes([np.random.default_rng(seed) for seed in range(2)], renderer, 64, 96)
    assert scenes[1].images.isfinite().all()


@given(st.integers(0, 999))
def test_view_transforms_map_a_point_to_its_left_pixel(seed):
    rng = np.random.default_rng(seed)
    sampler, baseline = SceneSampler(rng, 64, 96, 3, 12), rng.uniform(0, 0.2)
    rotation, translation = rng.normal(0, 0.05, (2, 3))
    point = sampler.unproject_pixel(40, 30, rng.uniform(0.1, 1))
    positions = (point, point - [baseline, 0, 0], make_rotation_matrix(rotation) @ point + translation)
    transforms = compute_view_transforms(sampler, baseline, rotation, translation)
    for transform, position in zip(transforms, positions, strict=True):
        x, y, scale = transform @ np.append(sampler.camera_matrix @ position, 1) / position[2]
        assert (x / scale, y / scale) == pytest.approx((40, 30), abs=1e-6)


def test_every_second_texture_is_cropped_from_the_materials(tmp_path):
    stripes = np.tile(np.arange(400) // 20 % 2 * 255, (400, 1)).astype(np.uint8)
    cv2.imwrite(str(tmp_path / "stripes.PNG"), stripes)
    (tmp_path / "._stripes.png").write_bytes(b"macOS metadata")
    atlas = build_texture_atlas(np.random.default_rng(0), 4, tmp_path)
    textures = atlas.reshape(-1, TEXTURE_SIZE, 2 * TEXTURE_SIZE, 3)[:4, :, :TEXTURE_SIZE]
    assert [bool(texture.std(0).max() < 0.01) for texture in textures] == [False, True, False, True]


def test_a_materials_directory_without_images_is_rejected(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        build_texture_atlas(np.random.default_rng(0), 4, tmp_path)


@given(st.integers(0, 999))
def test_invert_displacement_recovers_the_pixel(seed):
    sampler = SceneSampler(np.random.default_rng(seed), 64, 96, 3, 12)
    displacement = sample_deformation(sampler, torch.device("cpu"))[None]
    pixels = make_pixel_grid(displacement)
    assert (invert_displacement(pixels + displacement, displacement) - pixels).abs().max() < 0.02
