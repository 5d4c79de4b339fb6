"""Gathering many neighbours of each pixel in one operation, where slicing needs two operations per neighbour."""

import torch
from torch import Tensor, nn

from .sampling import Offsets


class NeighbourGather(nn.Module):
    """Gathers K fixed (x, y) offsets. The indices depend only on the shape, so a runtime computes them once."""

    def __init__(self, offsets: Offsets) -> None:
        super().__init__()
        self.offsets: Tensor
        self.register_buffer("offsets", torch.tensor(offsets).T[:, :, None], persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        """Map `(B, C, h, w)` to `(B, C, K, h, w)`, with replicated borders."""
        batch, channels, height, width = values.shape
        offset_x, offset_y = self.offsets
        x = (torch.arange(width, device=values.device) + offset_x).clamp(min=0).clamp(max=width - 1)
        y = (torch.arange(height, device=values.device) + offset_y).clamp(min=0).clamp(max=height - 1)
        index = (y * width)[:, :, None] + x[:, None]
        return values.flatten(2).index_select(2, index.flatten()).view(batch, channels, -1, height, width)
