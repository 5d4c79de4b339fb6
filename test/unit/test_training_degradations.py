"""Camera defects must not move the image, since the ground truth stays unchanged."""

import cv2
import numpy as np
import pytest
import torch
from support.scenes import make_texture

from dense_perception.training.degradations import add_block_compression, add_lens_dirt, reduce_resolution
from dense_perception.training.scenes.motion_blur import MAX_PATH_PX, blur_along_paths

TEXTURE = torch.tensor(make_texture(96, 128)).permute(2, 0, 1).expand(3, -1, -1, -1) / 255
RNG_SEEDS = range(12)


def measure_translation(first, second):
    first, second = (image.mean(0).numpy() for image in (first, second))
    criteria = cv2.TERM_CRITERIA_COUNT, 20, 0
    return cv2.findTransformECC(first, second, np.eye(2, 3, dtype="f4"), cv2.MOTION_TRANSLATION, criteria)[1][:, 2]


@pytest.mark.parametrize("degrade", [reduce_resolution, add_block_compression])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_a_defect_changes_the_image_without_displacing_it(degrade, channel_count):
    images = TEXTURE[:, :channel_count]
    for seed in RNG_SEEDS:
        degraded = degrade(np.random.default_rng(seed), images)
        assert degraded.shape == images.shape
        assert (degraded - images).abs().max() > 1 / 255
        assert max(np.abs(measure_translation(*pair)).max() for pair in zip(images, degraded, strict=True)) < 0.1


@pytest.mark.parametrize("degrade", [reduce_resolution, add_block_compression])
def test_a_uniform_image_keeps_its_brightness(degrade):
    for seed in RNG_SEEDS:
        assert (degrade(np.random.default_rng(seed), torch.full((3, 3, 16, 16), 0.4)) - 0.4).abs().max() < 2 / 255


def test_dirt_blurs_symmetrically():
    """A symmetric blur preserves a ramp, so the veil only scales and offsets it."""
    ramp = (torch.arange(96)[:, None] / 300 + torch.arange(128) / 200).expand(3, 1, -1, -1)
    for seed in RNG_SEEDS:
        black, white, actual = (add_lens_dirt(np.random.default_rng(seed), x) for x in (0 * ramp, 0 * ramp + 1, ramp))
        assert (actual - black.lerp(white, ramp))[..., 8:-8, 8:-8].abs().max() < 1e-5


def test_dirt_covers_part_of_one_lens_in_all_its_frames():
    dirty_views = set()
    for seed in RNG_SEEDS:
        degraded = add_lens_dirt(np.random.default_rng(seed), TEXTURE)
        changed_fractions = (degraded != TEXTURE).float().mean((1, 2, 3))
        assert torch.equal(degraded[0], degraded[2])
        assert changed_fractions.max() < 0.8
        dirty_views.add(tuple((changed_fractions > 0).tolist()))
    assert dirty_views == {(True, False, True), (False, True, False)}


@pytest.mark.parametrize("path", [(0, 0), (20, 0), (0, -12), (9, 9), (400, 0)])
def test_motion_blur_spreads_a_point_uniformly_along_its_centred_path(path):
    image = torch.zeros(1, 1, 64, 64)
    image[..., 32, 32] = 1
    blurred = blur_along_paths(image, torch.tensor(path).float().view(1, 2, 1, 1).expand(1, 2, 64, 64))
    moments = cv2.moments(blurred[0, 0].numpy())
    assert (moments["m00"], moments["m10"], moments["m01"]) == pytest.approx((1, 32, 32), abs=1e-3)
    x, y = np.clip(path, -MAX_PATH_PX, MAX_PATH_PX)
    # Each of two bilinear interpolations adds a variance of at most 0.25.
    assert (moments["mu20"], moments["mu11"], moments["mu02"]) == pytest.approx(
        (x * x / 12, x * y / 12, y * y / 12), abs=0.5
    )


def test_motion_blur_leaves_static_regions_and_views_sharp():
    paths = torch.zeros(3, 2, 96, 128)
    paths[1, 0, :, 64:] = 20
    difference = (blur_along_paths(TEXTURE, paths) - TEXTURE).abs()
    assert max(difference[[0, 2]].max(), difference[1, ..., :50].max()) < 1e-4
    assert difference[1, ..., 70:].mean() > 0.03
