"""Depth, point clouds and the laser scan."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.rooms import SIZE as ROOM_IMAGE_SIZE
from support.rooms import process_frame
from support.scenes import SIZE, add_box, process_pair, process_pairs, render_wall

from dense_perception.camera.pinhole import Pinhole, StereoCamera
from dense_perception.depth.projection import compute_depth, unproject_depth

CAMERA = StereoCamera(Pinhole(400, 400, 320, 240), baseline=0.1)


def get_ranges(scan, first_column, last_column):
    """Return the ranges of the beams from image column `first_column` to `last_column`."""
    columns = 320 - 400 * np.tan(scan.angles)
    return scan.ranges[(columns >= first_column) & (columns <= last_column)]


def test_an_object_beyond_max_disparity_does_not_get_the_background_depth(perception):
    depth = process_pair(perception, add_box(render_wall(), (100, 330, 280, 200), 300)).depth
    assert (depth[120:360, 350:510] > 1).mean() < 0.02


def test_no_flying_pixels_lie_between_a_box_and_the_wall(perception):
    depth = process_pair(perception, add_box(render_wall(), (140, 250, 200, 180), 40)).depth
    assert np.nanmedian(depth[160:320, 270:410]) == pytest.approx(1, rel=0.02)
    assert ((depth > 1.1) & (depth < 1.9)).sum() < 0.001 * np.isfinite(depth).sum()


@given(st.floats(1, 200), st.floats(0.02, 1), st.floats(-50, 50))
def test_points_reproject_onto_their_pixels(disparity, baseline, cx):
    camera = StereoCamera(Pinhole(400, 380, cx, 7), baseline)
    cloud = unproject_depth(compute_depth(np.full((32, 48), disparity, np.float32), camera), camera.left)
    y, x = np.indices(cloud.shape[:2])
    assert np.allclose(400 * cloud[..., 0] / cloud[..., 2] + cx, x, atol=1e-3)
    assert np.allclose(380 * cloud[..., 1] / cloud[..., 2] + 7, y, atol=1e-3)
    assert np.allclose(400 * (cloud[..., 0] - baseline) / cloud[..., 2] + cx, x - disparity, atol=1e-3)


def test_invalid_disparity_is_unknown_and_zero_is_infinite_depth():
    unknown, far = (compute_depth(np.full((32, 48), value, np.float32), CAMERA) for value in (np.nan, 0))
    assert np.isnan(unknown).all()
    assert np.isposinf(far).all()
    assert np.isnan(unproject_depth(far, CAMERA.left)).all()


def test_the_scan_has_the_wall_and_a_box_on_the_left(perception):
    scan = process_pair(perception, add_box(render_wall(), (140, 120, 200, 120), 40)).scan
    forward_scan = scan._replace(ranges=scan.ranges * np.cos(scan.angles))
    assert get_ranges(forward_scan, 130, 230) == pytest.approx(1, rel=0.04)
    assert get_ranges(forward_scan, 270, 620) == pytest.approx(2, rel=0.05)
    assert scan.angles[np.nanargmin(scan.ranges)] > 0, "angles increase to the left"
    assert np.isnan(get_ranges(scan, 0, 8)).all(), "these columns are outside the right camera's field of view"


@pytest.mark.parametrize("is_dark", [True, False], ids=["dark", "textured"])
def test_a_thin_pole_is_in_the_cloud_and_the_scan(perception, is_dark):
    left, right = add_box(render_wall(), (0, 300, 480, 6), 40)
    if is_dark:
        left[:, 300:306] = right[:, 260:266] = 30
    scene = process_pair(perception, (left, right))
    assert np.nanmin(get_ranges(scene.scan, 299, 307)) == pytest.approx(1, rel=0.06)
    assert np.mean(np.abs(scene.depth[:, 300:306] - 1) < 0.06) > 0.4
    pole_points = scene.obstacles[scene.obstacles[:, 2] < 1.8]
    assert len(pole_points) >= 20
    assert pole_points[:, 0] == pytest.approx(-0.043, abs=0.03)


def test_a_removed_obstacle_is_cleared_although_the_wall_is_out_of_range(perception):
    pairs = [add_box(render_wall(), (140, 250, 200, 180), 40), render_wall()]
    occupied, cleared = process_pairs(perception, pairs, max_range=1.5)
    assert get_ranges(occupied.scan, 280, 400) == pytest.approx(1, rel=0.05)
    assert occupied.obstacles[:, 2] == pytest.approx(1, abs=0.2)
    assert np.isposinf(get_ranges(cleared.scan, 60, 600)).all()
    assert len(cleared.obstacles) == 0


def test_a_textureless_patch_is_neither_an_obstacle_nor_free(perception):
    left, right = render_wall()
    left[100:380, 200:480] = right[100:380, 180:460] = 128
    scene = process_pair(perception, (left, right))
    ranges = (scene.scan.ranges * np.cos(scene.scan.angles))[40:-40]
    assert ranges[~np.isnan(ranges)] == pytest.approx(2, rel=0.1)
    assert np.percentile(scene.obstacles[:, 2], [0.5, 99.5]) == pytest.approx([2, 2], rel=0.1)


def test_an_object_beyond_max_disparity_is_not_free_space(perception):
    scan = process_pair(perception, add_box(render_wall(), (100, 330, 280, 200), 300)).scan
    assert not (get_ranges(scan, 345, 515) > 0.5).any()


@pytest.mark.parametrize("pattern", ["pickets", "mesh", "ribs"])
def test_repetitive_texture_is_matched_at_the_correct_period_or_unknown(perception, pattern):
    pair, (y, x) = render_wall(4), np.indices(SIZE)
    for image, column in zip(pair, (x, x + 27), strict=True):
        if pattern == "ribs":
            image[:] = image // 16 + 120 + 50 * np.sin(column * 2 * np.pi / 21)[..., None]
        else:
            mask = column % 21 < 10 if pattern == "pickets" else np.minimum((column + y) % 19, (column - y) % 19) < 2
            image[mask] = 220
    scan = process_pair(perception, pair).scan
    forward = get_ranges(scan._replace(ranges=scan.ranges * np.cos(scan.angles)), 100, 600)
    assert np.mean(np.abs(forward - 40 / 27) > 0.2) < 0.05


def test_the_obstacle_cloud_has_one_point_per_voxel():
    points = process_frame(render_wall(size=ROOM_IMAGE_SIZE), np.full(ROOM_IMAGE_SIZE, 19.9), voxel_size=0.1).obstacles
    assert len(np.unique(np.floor(points / 0.1), axis=0)) == len(points) == pytest.approx(21 * 19, rel=0.1)
