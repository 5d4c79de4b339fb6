"""Long-range matches, and their interpolation to dense flow."""

import numpy as np
import pytest
from support.scenes import INTERIOR, SIZE, add_box, make_texture, render_wall

from dense_perception import Matches
from dense_perception.evaluation.robustness import measure_robustness
from dense_perception.inference.matching.consistent_matches import filter_by_neighbour_support
from dense_perception.inference.matching.interpolation import interpolate_flow


def test_a_300_px_displacement_is_matched_despite_an_exposure_change(perception):
    texture = make_texture(490, 940)
    matches = perception.matches(texture[:480, 300:], texture[10:, :640] // 2 + 30)
    assert (matches.first.dtype, matches.second.dtype) == (np.float32, np.float32)
    assert len(matches.first) > 500
    assert np.mean(np.linalg.norm(matches.second - matches.first - (300, -10), axis=1) < 1) > 0.9


@pytest.mark.parametrize("first", [make_texture(*SIZE, seed=3), np.zeros(SIZE, np.uint8)], ids=["unrelated", "black"])
def test_unrelated_images_have_few_matches(accurate, first):
    assert len(accurate.matches(first, make_texture(*SIZE)).first) < 40


def test_the_smallest_image_has_only_exact_matches(fast):
    matches = fast.matches(make_texture(16, 16), make_texture(16, 16))
    assert matches.second.shape == matches.first.shape
    assert np.abs(matches.second - matches.first).sum() < 0.1


def test_patchmatch_flow_recovers_a_large_displacement(accurate):
    first, second = (add_box(render_wall(offset=(x // 50, 0)), (150, 100 + x, 160, 160), 0)[0] for x in (0, 250))
    flow = accurate.flow(first, second, "patchmatch").flow
    assert np.median(flow[170:290, 120:240], (0, 1)) == pytest.approx((250, 0), abs=0.3)
    assert np.percentile(np.abs(flow[340:-20, 20:-20] - (5, 0)), 95) < 0.5


def test_interpolation_does_not_cross_an_edge():
    y, x = np.indices((100, 200))
    image, labels = np.where(x < 100, 40, 200).astype(np.uint8)[..., None].repeat(3, 2), y // 10 * 20 + x // 10
    first = np.float32([(column, row) for column in (5, 15, 105, 115) for row in range(5, 100, 10)])
    flow = interpolate_flow(Matches(first, first + np.where(first[:, :1] < 100, (3, 0), (-8, 2))), image, labels).flow
    assert flow[50, 95] == pytest.approx((3, 0), abs=0.1), "the nearest matches are across the edge"
    assert flow[50, 195] == pytest.approx((-8, 2), abs=0.1)


def test_robustness_is_high_for_the_true_flow_and_at_chance_for_an_incorrect_one(accurate):
    images, ground_truth = [render_wall()[0], render_wall(offset=(12, 0))[0]], np.full((*SIZE, 2), np.nan, np.float32)
    ground_truth[INTERIOR] = 12, 0
    metrics = measure_robustness(accurate, images, ground_truth)
    assert min(metrics["robustness % at 8 px"], metrics["robustness % for motion to 16 px"]) > 95
    assert np.isnan(metrics["robustness % for motion to 8 px"])
    assert measure_robustness(accurate, images, -5 * ground_truth)["robustness % at 32 px"] == pytest.approx(50, abs=8)


def test_a_match_without_neighbour_support_is_removed():
    first = np.random.default_rng(0).uniform(0, 400, (200, 2)).astype(np.float32)
    second = 1.1 * first + np.where(first[:, :1] < 200, np.float32(0), np.float32(90))  # a zoom and a moving object
    second[17] += 300
    assert np.array_equal(filter_by_neighbour_support(Matches(first, second)).first, np.delete(first, 17, 0))
