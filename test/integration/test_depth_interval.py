"""The depth interval: it is defined on every pixel, contains the estimate, and widens where the evidence is weak."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.rooms import SIZE, make_ground, make_wall, process_frame, process_frames, render_pair
from support.scenes import BASELINE, FOCAL, process_pairs, render_wall
from support.stage_calls import render_pairs

from dense_perception import Disparity, Validity
from dense_perception.depth.corrections import apply_corrections
from dense_perception.depth.interval import DisparityInterval
from dense_perception.network.interval import INITIAL_MARGIN_PX
from dense_perception.network.network import Network
from dense_perception.network.presets import PRESETS
from dense_perception.network.subgraphs import build_subgraph, make_example_inputs
from dense_perception.network.widths import NetworkWidths


def test_the_interval_contains_the_depth_and_is_never_nan(fast):
    for scene in process_pairs(fast, render_pairs()):
        is_known = scene.validity == Validity.KNOWN
        assert scene.depth_min.dtype == scene.depth_max.dtype == np.float32
        assert ((scene.depth_min >= 0) & (scene.depth_min < scene.depth_max)).all()
        assert ((scene.depth_min <= scene.depth) & (scene.depth <= scene.depth_max))[is_known].all()
        wall_depth = FOCAL * BASELINE / 10
        assert np.mean(((scene.depth_min < wall_depth) & (wall_depth < scene.depth_max))[:50]) > 0.98
        assert np.isfinite(scene.depth_max[is_known]).mean() > 0.5
        is_out_of_view = scene.validity == Validity.OUT_OF_VIEW
        assert set(scene.depth_min[is_out_of_view]) == {0}
        assert set(scene.depth_max[is_out_of_view]) == {np.inf}


def test_a_pair_and_a_stream_have_an_interval_at_the_size_of_the_image(fast):
    pair = render_pairs()[0]
    for estimate in (fast.disparity(*pair), fast.stream(["disparity"]).push(*pair).disparity):
        assert estimate.disparity_min.shape == estimate.disparity_max.shape == pair[0].shape[:2]
        assert ((estimate.disparity_min < estimate.disparity) & (estimate.disparity < estimate.disparity_max)).all()


def test_an_estimator_without_an_interval_gets_a_wide_one_only_where_its_confidence_is_low():
    pair, disparity = render_pair([make_ground(), make_wall(3)])
    signed_disparity = disparity.copy()
    signed_disparity[40:80, 200:260] *= -1
    scene = process_frame(pair, signed_disparity, compiles=False)
    assert ((scene.disparity_min <= disparity) & (disparity <= scene.disparity_max)).all()
    width = scene.disparity_max - scene.disparity_min
    assert width[scene.validity == Validity.KNOWN].max() < 1
    assert width[40:80, 200:260].min() > 10


def test_a_confident_estimate_that_the_images_contradict_does_not_bound_the_depth():
    left, right = render_wall(10, SIZE)
    right[100:260, 120:300] = right[100:260, 120:300][::-1, ::-1].copy()
    scene = process_frame((left, right), np.full(SIZE, 10), compiles=False)
    assert not scene.faults
    assert np.mean(scene.depth_min[140:220, 170:270] == 0) > 0.9
    assert np.mean(scene.depth_min[:60, 40:] > 0) > 0.9


def test_a_rig_with_a_fault_bounds_no_depth():
    black = np.zeros((*SIZE, 3), np.uint8)
    scene = process_frames([((render_wall(10, SIZE)[0], black), np.full(SIZE, -10))] * 3, compiles=False)[-1]
    assert scene.faults
    assert scene.depth_min == pytest.approx(np.zeros(SIZE))
    assert np.isposinf(scene.depth_max).all()


@torch.no_grad()
def test_the_stereo_subgraph_scales_the_predicted_margins_to_image_pixels():
    network, preset = Network(NetworkWidths(interval=8)), PRESETS["fast"]
    network.stereo.detail.interval.fine.weight.zero_()
    network.stereo.detail.interval.fine.bias[4:] += np.log(3)
    inputs = make_example_inputs("stereo", network, preset)
    outputs = build_subgraph("stereo", network, preset)(inputs | {"image_size": torch.zeros(272, 400)})
    disparity, margin = outputs["field"][..., 0], 2 * INITIAL_MARGIN_PX  # the working size is half the image's
    assert (disparity - outputs["disparity_min"]).numpy() == pytest.approx(margin, abs=1e-3)
    assert (outputs["disparity_max"] - disparity).numpy() == pytest.approx(3 * margin, abs=1e-3)


@pytest.mark.parametrize("is_resolved", [False, True])
def test_a_textureless_bar_extends_the_interval_to_its_disparity(is_resolved):
    ones = np.ones((8, 8), np.float32)
    estimate, bar = Disparity(10 * ones, ones, 9 * ones, 11 * ones), (2, 2, 0, 7, 30.0, 30.0, is_resolved)
    corrected, _ = apply_corrections([bar], estimate, np.zeros((8, 8), np.uint8), (8, 8))
    assert (corrected.disparity_min == 9).all()
    assert (corrected.disparity_max > 30).all(1).tolist() == [row == 2 for row in range(8)]
    assert (estimate.disparity_max == 11).all()


@given(st.integers(0, 2**16), st.integers(6, 30), st.integers(8, 30))
def test_an_upsampled_interval_contains_the_disparity_and_stays_unbounded(seed, height, width):
    rng = np.random.default_rng(seed)
    grid, margin = rng.uniform(0, 40, (2, 6, 8)).astype(np.float32)
    margin[0, 0] = np.inf
    dense = rng.uniform(0, 40, (height, width)).astype(np.float32)
    interval = DisparityInterval((grid - margin).clip(min=0), grid + margin, grid, dense)
    lower, upper = interval.upsample_min(), interval.upsample_max()
    assert ((lower >= 0) & (lower <= dense) & (dense <= upper)).all()
    assert (lower[0, 0], upper[0, 0]) == (0, np.inf)
