"""One refinement of a field at one pyramid level. All levels share the weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .layers import ResidualBlock, disable_autocast, make_conv_relu, make_optional_block, make_output_head
from .neighbourhood import NeighbourGather
from .sampling import (
    Offsets,
    clip_softly,
    compute_channel_dot,
    compute_local_mean,
    compute_weighted_sum,
    make_ring_offsets,
    resize,
    slice_neighbours,
    unflatten_cells,
    warp,
)
from .widths import NetworkWidths

CANDIDATE_GAIN = 7
PROPAGATION_OFFSETS = [(0, 0), *make_ring_offsets(1), *make_ring_offsets(3)]


class Refiner(nn.Module):
    """Mixes each pixel's estimate with its neighbours' estimates and a search candidate, then adds a correction."""

    def __init__(self, widths: NetworkWidths, axis_count: int, window: Offsets) -> None:
        super().__init__()
        self.axis_count, self.window, self.centre_index = axis_count, window, window.index((0, 0))
        self.gather = make_conv_relu(
            len(window) + 3 * axis_count + 1 + widths.context + widths.hidden, widths.hidden, kernel_size=1
        )
        self.near = make_conv_relu(widths.hidden, widths.hidden)
        self.far = nn.Sequential(
            make_conv_relu(widths.hidden, widths.branch, stride=2),
            make_conv_relu(widths.branch, widths.branch),
            ResidualBlock(widths.branch, dilation=2),
            nn.Conv2d(widths.branch, widths.hidden, 1),
        )
        self.merge = make_conv_relu(widths.hidden, widths.hidden)
        self.donors = NeighbourGather(PROPAGATION_OFFSETS)
        self.choose = make_output_head(widths.hidden, len(PROPAGATION_OFFSETS) + 1)
        self.correct = make_output_head(widths.hidden, axis_count + 1)
        self.coarse_block = make_optional_block(widths.hidden, widths.coarse_block, dilations=[2])
        self.window_offsets: Tensor
        self.prior_logits: Tensor
        self.register_buffer("window_offsets", torch.tensor(window).float().T[:axis_count], persistent=False)
        self.register_buffer(
            "prior_logits", torch.tensor([3.0] + [0.0] * len(PROPAGATION_OFFSETS)).view(-1, 1, 1), persistent=False
        )

    def forward(
        self,
        field: Tensor,
        candidate: Tensor,
        match_score: Tensor,
        neighbour_support: Tensor | None,
        first: Tensor,
        second: Tensor,
        context: Tensor,
        hidden: Tensor,
        is_coarse: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the refined field in this level's cells, the new hidden state, and the mixing logits.

        `first` and `second` are descriptors. `match_score` is the search's score, in −1..1. `neighbour_support` is the
        fraction of each pixel's neighbours whose `candidate` agrees with the pixel's.
        """
        window_descriptors = slice_neighbours(warp(second, field), self.window, "constant")
        correlation = torch.cat([compute_channel_dot(first, descriptors) for descriptors in window_descriptors], 1)
        with disable_autocast(field):
            step = unflatten_cells(self.window_offsets @ (12 * correlation).softmax(1).flatten(2), field)
        relative_fields = clip_softly(
            torch.cat([4 * (field - compute_local_mean(field)), candidate - field], 1)
        ).detach()

        gathered = self.gather(torch.cat([2 * correlation - 1, step, relative_fields, match_score, context, hidden], 1))
        state = self.near(gathered)
        state = self.merge(state + resize(self.far(state), state.shape[-2:], "nearest")) + gathered
        if is_coarse:
            state = self.coarse_block(state)

        logits = self.choose(state).float() + self.prior_logits
        if neighbour_support is not None:
            # A supported candidate with a higher score must dominate, since a mixture of two matches is wrong.
            score_margin = (match_score - (2 * correlation[:, self.centre_index, None] - 1)).relu()
            logits = logits + F.pad(
                CANDIDATE_GAIN * neighbour_support * score_margin.detach(), (0, 0, 0, 0, len(PROPAGATION_OFFSETS), 0)
            )
        weights = logits.softmax(1)
        mixed = compute_weighted_sum(torch.cat([self.donors(field), candidate[:, :, None]], 2), weights)
        gain, correction = self.correct(state).float().split([1, self.axis_count], 1)
        return mixed + gain.sigmoid() * step + 0.5 * correction, (0.5 * state).clamp(-2, 2), logits
