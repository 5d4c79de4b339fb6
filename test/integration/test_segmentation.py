"""Monocular motion segmentation."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.scenes import SIZE, add_box, render_wall

from dense_perception import Flow
from dense_perception.camera.pinhole import Pinhole
from dense_perception.cli.main import main
from dense_perception.core.image_files import read_image, write_image
from dense_perception.geometry.segmentation import segment_motion
from dense_perception.geometry.subspaces import cluster_matches, compute_self_expression, lift_matches
from dense_perception.io.recordings.sequences import read_kitti_sequence

CAMERA = Pinhole(400, 400, 320, 240)
BOX = np.s_[100:220, 400:560]


def compute_exact_flow(camera_translation, box_translation):
    """Return the flow of a static background at 3 to 9 m and a moving box at 2 m. Translations are in metres."""
    y, x = np.indices(SIZE)
    depth = 6 + 3 * np.sin(x / 70) * np.cos(y / 50)
    depth[BOX] = 2
    points = CAMERA.unproject_pixels(x.ravel(), y.ravel(), depth.ravel()).reshape(*SIZE, 3) - camera_translation
    points[BOX] += box_translation
    flow = CAMERA.project_points(points.reshape(-1, 3)).reshape(*SIZE, 2) - np.dstack([x, y])
    return Flow(flow.astype(np.float32), np.ones(SIZE, np.float32))


def test_low_rank_self_expression_equals_the_full_solution():
    lifted = lift_matches(*np.random.default_rng(0).normal(size=(2, 20, 2)))
    gram = 3 * lifted @ lifted.T
    assert compute_self_expression(lifted, 3) == pytest.approx(np.linalg.solve(np.eye(20) + gram, gram))


def test_spectral_clustering_separates_two_motions():
    points, is_moving = np.random.default_rng(0).uniform(-1, 1, (300, 2)), np.arange(300) < 100
    clusters = cluster_matches(points, points + np.where(is_moving[:, None], (0.1, 0.05), (-0.02, 0)))
    moving_fractions = np.bincount(clusters, is_moving) / np.bincount(clusters)
    assert np.mean((moving_fractions[clusters] > 0.5) == is_moving) > 0.95


@given(st.tuples(*[st.floats(-0.1, 0.1)] * 3))
def test_static_scene_is_one_motion_for_any_camera_translation(camera_translation):
    assert segment_motion(compute_exact_flow(np.add(camera_translation, (0.15, 0, 0)), 0)).labels.max() == 0


def test_only_motion_across_epipolar_lines_is_detected():
    camera_translation = np.array([0.1, 0, 0])
    flows = [
        compute_exact_flow(camera_translation, box_translation) for box_translation in ((0, 0.05, 0), (-0.05, 0, 0))
    ]
    across, along = (segment_motion(flow).labels for flow in flows)
    assert (across[BOX] == 1).mean() > 0.9
    assert (across == 1).sum() < 1.1 * across[BOX].size
    assert (along == 0).all()


@pytest.mark.parametrize(("seed", "object_count"), [(16, 1), (13, 1), (14, 2), (8, 2)])
def test_rigid_motions_are_segmented_without_a_given_count(accurate, seed, object_count):
    drive = pytest.importorskip("dense_perception.training.scenes.drive", reason="torch is not installed")
    images, truth = drive.render_rigid_motions(seed, object_count)
    labels = accurate.motions(*images).labels
    is_labelled = labels >= 0
    label_by_motion = [
        np.bincount(labels[is_labelled & (truth == motion)]).argmax() for motion in range(object_count + 1)
    ]
    assert sorted(label_by_motion) == list(range(object_count + 1))
    assert np.mean(labels[is_labelled] == np.take(label_by_motion, truth[is_labelled])) >= 0.9
    assert is_labelled.mean() > 0.6


def test_static_kitti_street_has_no_moving_region(perception, data):
    frames = itertools.islice(read_kitti_sequence(data / "kitti_odometry/sequences/06").frames, 4)
    for (first, _), (second, _) in itertools.pairwise(frames):
        labels = perception.motions(first, second).labels
        assert (labels > 0).mean() < 0.02 < 0.5 < (labels == 0).mean()


def test_scene_cut_leaves_all_pixels_unlabelled(perception):
    assert (perception.motions(render_wall()[0], render_wall(seed=5)[0]).labels == -1).all()


def test_bag_writes_a_moving_mask_for_a_monocular_recording(tmp_path):
    for index, left in enumerate((150, 170)):
        write_image(tmp_path / f"in/{index}.png", add_box(render_wall(), (200, left, 160, 140), 0)[0])
    flags = ["--topics", "moving_mask", "--format", "files", "--preset", "fast", "--backend", "cpu"]
    main(["bag", str(tmp_path / "in"), "--output", str(tmp_path / "out"), *flags])
    (mask,) = map(read_image, (tmp_path / "out/moving_mask").iterdir())
    assert mask[215:345, 185:295].mean() > 0.9 * 255 > 100 * mask[:, 360:].mean()
