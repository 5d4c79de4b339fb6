"""The matchers' operators, compared with reference implementations."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from dense_perception.network.layers import PlanarConv
from dense_perception.network.neighbourhood import NeighbourGather
from dense_perception.network.row_attention import GATE_GAIN, RowAttention
from dense_perception.network.sampling import make_ring_offsets, slice_neighbours
from dense_perception.network.smoothing import TAP_COUNT, smooth_cost_volume

DIMENSIONS = st.integers(1, 9)


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@given(DIMENSIONS, DIMENSIONS, st.integers(1, 4))
def test_neighbour_gather_equals_stacked_slices(height, width, radius):
    values, offsets = torch.rand(2, 3, height, width), make_ring_offsets(radius)
    assert torch.equal(NeighbourGather(offsets)(values), torch.stack(slice_neighbours(values, offsets), 2))


@given(DIMENSIONS, DIMENSIONS)
def test_smoothing_is_a_zero_padded_weighted_sum_of_neighbours(height, width):
    volume, logits = torch.rand(2, 5, height, width), torch.randn(2, TAP_COUNT, height, width)
    expected = volume
    for (x, y), tap_logits in zip([(1, 0), (0, 1), (2, 0), (0, 2), (4, 0), (0, 4)], logits.split(3, 1), strict=True):
        taps = slice_neighbours(expected, [(0, 0), (-x, -y), (x, y)], "constant")
        expected = sum(weight * tap for weight, tap in zip(tap_logits.softmax(1).split(1, 1), taps, strict=True))
    smoothed = smooth_cost_volume(volume.permute(0, 2, 3, 1), logits).permute(0, 3, 1, 2)
    assert torch.allclose(smoothed, expected, atol=1e-5)


def test_planar_conv_equals_conv2d():
    layer, values = PlanarConv(4, 3, 1), torch.rand(2, 4, 5, 6)
    assert torch.allclose(layer(values), F.conv2d(values, layer.weight, layer.bias), atol=1e-5)


def test_row_attention_is_initially_zero_and_propagates_only_within_a_row():
    attention, features = RowAttention(2, 16), torch.zeros(1, 2, 3, 64)
    volume = torch.zeros(1, 3, 64, 5)
    volume[0, 1, 0, 2] = 1
    assert not attention(volume, features).any()

    torch.nn.init.constant_(attention.gate.bias, 1 / GATE_GAIN)
    aggregated = attention(volume, features)[0]
    assert (aggregated[1, :, 2] > 0).all()
    assert aggregated.count_nonzero() == 64
