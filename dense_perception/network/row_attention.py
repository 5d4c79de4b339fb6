"""Attention along the rows of a cost volume. A textureless horizontal object can be matched only at its ends."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .layers import disable_autocast, make_conv_relu, make_zero_init_conv

KEY_CHANNELS = 8
# Every cell is a query, and one in this many is a key. The volume is already smoothed over a longer distance.
KEY_STRIDE = 4
EDGE_BIAS = -3  # initially, attention decays by a factor of e over about twenty cells
GATE_GAIN = 20  # scales similarities in -1..1 to the range of the search logits


class RowAttention(nn.Module):
    """Aggregates the similarities of the cells in the same row that have similar features and no edge in between."""

    def __init__(self, in_channels: int, state_channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            make_conv_relu(in_channels, state_channels, kernel_size=1), make_conv_relu(state_channels, state_channels)
        )
        self.describe = nn.Conv2d(state_channels, 2 * KEY_CHANNELS + 1, 1)
        self.gate = make_zero_init_conv(state_channels, 1)

    def forward(self, volume: Tensor, features: Tensor) -> Tensor:
        """Return a term to add to the logits of the `(B, h, w, D)` volume. `features` is `(B, C, h, w)`."""
        state = self.body(features)
        gate = self.gate(state).float().permute(0, 2, 3, 1)
        query, key, edge = self.describe(state).float().permute(0, 2, 3, 1).split([KEY_CHANNELS, KEY_CHANNELS, 1], 3)
        with disable_autocast(volume):
            columns = torch.arange(volume.shape[2], device=volume.device)
            # A cumulative sum, as a product with a triangular matrix of ones.
            cumulative_edges = F.softplus(edge[..., 0] + EDGE_BIAS) @ (columns[:, None] <= columns).float()
            edges_between = (cumulative_edges[..., None] - cumulative_edges[:, :, None, ::KEY_STRIDE]).abs()
            affinity = query @ key[:, :, ::KEY_STRIDE].transpose(2, 3)
            attention = (GATE_GAIN * gate) * (affinity - edges_between).softmax(3)
            return attention @ volume[:, :, ::KEY_STRIDE]
