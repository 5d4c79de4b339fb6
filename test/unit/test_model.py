import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dense_perception.network.association import convert_logits_to_association, group_by_cell, pool, unpool
from dense_perception.network.detail import compute_lucas_kanade_step
from dense_perception.network.layers import normalise_l2
from dense_perception.network.presets import compute_superpixel_grid
from dense_perception.network.sampling import make_pixel_grid, warp
from dense_perception.network.stereo import build_cost_volume, interpolate_peak


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


def make_one_hot_association(neighbour, cell_size, size):
    association = torch.zeros(1, 9, cell_size * cell_size, *size)
    association[:, neighbour] = 1
    return association


def test_association_with_the_centre_cell_pools_to_the_cell_mean():
    pixels, association = torch.rand(1, 2, 6, 8), make_one_hot_association(4, 2, (3, 4))
    assert torch.allclose(pool(pixels, association), group_by_cell(pixels, 2).mean(2), atol=1e-5)


def test_association_with_the_right_neighbour_pools_and_unpools_through_it():
    association, x = make_one_hot_association(5, 2, (3, 4)), make_pixel_grid(torch.zeros(6, 8))[:, :1]
    cells = pool(x, association)
    assert cells[0, 0, 0].tolist() == pytest.approx([0, 0.5, 2.5, 4.5], abs=1e-4)
    assert unpool(cells, association)[0, 0, 0, :6].tolist() == pytest.approx([0.5, 0.5, 2.5, 2.5, 4.5, 4.5], abs=1e-4)


def test_unpooling_preserves_a_constant():
    association = convert_logits_to_association(torch.randn(1, 81, 3, 5))
    assert torch.allclose(unpool(torch.full((1, 1, 3, 5), 7.0), association), torch.tensor(7.0))


@given(st.integers(-1, 10))
def test_the_cost_volume_peaks_at_the_disparity(disparity):
    left = normalise_l2(torch.randn(1, 24, 2, 30))
    volume = build_cost_volume(left, left.roll(-disparity, 3)).permute(0, 3, 1, 2)
    plane, mass = interpolate_peak((40 * volume).softmax(1), volume.argmax(1, keepdim=True))
    assert torch.allclose(plane[..., 10:-1] + 2 - volume.shape[1], torch.tensor(-float(disparity)), atol=0.01)
    assert mass[..., 10:-1].min() > 0.99


def test_a_lucas_kanade_step_recovers_a_sub_pixel_displacement():
    x, y = make_pixel_grid(torch.zeros(16, 16)).split(1, 1)
    second = 3 * torch.cat([(0.5 * x).sin(), (0.5 * x).cos(), (0.5 * y).sin(), (0.5 * y).cos()], 1)
    displacement = torch.tensor([0.2, -0.1]).view(1, 2, 1, 1)
    step, _ = compute_lucas_kanade_step(warp(second, displacement), second, torch.zeros(1, 2, 16, 16))
    assert torch.allclose(step[..., 4:-4, 4:-4], displacement, atol=0.03)


@given(st.integers(16, 4000), st.integers(16, 4000), st.integers(1, 5000))
def test_the_superpixel_grid_exceeds_the_count_by_less_than_its_row_count(height, width, count):
    rows, columns = compute_superpixel_grid((height, width), count)
    assert count <= rows * columns < count + rows
