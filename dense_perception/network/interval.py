"""The head that predicts each pixel's disparity interval: two quantiles of the true disparity."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .layers import PlanarConv, make_conv_relu, make_output_head, make_zero_init_conv
from .widths import NetworkWidths

TAIL_PROBABILITY = 0.01  # that the true disparity is above the interval, and likewise below it
INITIAL_MARGIN_PX, MAX_MARGIN_PX = 2, 1024
WINDOW_CELLS = 5
FIELD_FEATURE_COUNT = 3


class IntervalHead(nn.Module):
    def __init__(self, widths: NetworkWidths) -> None:
        super().__init__()
        self.coarse = nn.Sequential(
            make_conv_relu(FIELD_FEATURE_COUNT + widths.hidden, widths.interval),
            make_conv_relu(widths.interval, widths.interval, dilation=2),
            make_zero_init_conv(widths.interval, 2 * 4, conv_type=PlanarConv),
        )
        self.fine = make_output_head(widths.head, 2 * 4)
        self.fine.bias = nn.Parameter(torch.full((2 * 4,), math.log(INITIAL_MARGIN_PX)))

    def forward(self, field: Tensor, hidden: Tensor, detail_state: Tensor) -> Tensor:
        """Return `(B, 2, H, W)` positive margins in pixels: how far the interval extends below and above the disparity.

        `field` (the negative disparity, in cells) and `hidden` are at stride 4, and `detail_state` is at stride 2.
        """
        # A mismatched pixel usually belongs to a neighbouring surface, so the local extrema bound its error.
        signed = torch.cat([field, -field], 1).detach()
        distances = F.max_pool2d(signed, WINDOW_CELLS, stride=1, padding=WINDOW_CELLS // 2) - signed
        field_features = 0.5 * (1 + 4 * torch.cat([distances, signed[:, :1].abs()], 1)).log()
        coarse = F.pixel_shuffle(self.coarse(torch.cat([field_features, hidden], 1)).float(), 2)
        fine = self.fine(detail_state).float()
        logarithms = fine.reshape(-1, 2, 4, *fine.shape[2:]) + coarse[:, :, None]
        return F.pixel_shuffle(logarithms.clamp(max=math.log(MAX_MARGIN_PX)).exp().flatten(1, 2), 2)
