"""The coarse-to-fine loop that flow and stereo share. They differ only in `search_matches`."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .detail import DetailHead
from .encoder import FeaturePyramid
from .layers import make_zero_init_conv
from .refiner import Refiner
from .sampling import Offsets, resize, resize_field
from .widths import NetworkWidths

QUALITY_CHANNELS = 3
FIRST_COARSE_LEVEL = 2  # stride 16


class MatchSearchResult(NamedTuple):
    """The input of the refinement at one pyramid level."""

    field: Tensor
    candidate: Tensor
    match_score: Tensor
    neighbour_support: Tensor | None
    match_quality: Tensor  # `QUALITY_CHANNELS` channels that describe how distinct the match is
    scores: Tensor  # the logits of all search positions, for training


class CandidateSelection(NamedTuple):
    """A refinement's selection between the search's `candidate` and a coarser level's `field`, for training."""

    field: Tensor
    candidate: Tensor
    logits: Tensor  # the last channel is the candidate's


class MatcherOutput(NamedTuple):
    field: Tensor  # in pixels of the encoded image, from the first image to the second
    confidence_logit: Tensor
    margins: Tensor | None  # see `IntervalHead`; None for flow, and for weights without that head
    intermediate_fields: list[Tensor]  # after each refinement, in cells of its level; the last is at stride 2
    search_scores: list[Tensor]  # for each searched level, from the coarsest
    selections: list[CandidateSelection]


class PyramidMatcher(nn.Module):
    def __init__(self, widths: NetworkWidths, axis_count: int, window: Offsets) -> None:
        super().__init__()
        self.axis_count, self.hidden_channels = axis_count, widths.hidden
        self.note_evidence = make_zero_init_conv(QUALITY_CHANNELS, widths.hidden)
        self.refiner = Refiner(widths, axis_count, window)
        self.detail = DetailHead(widths, axis_count)

    def search_matches(
        self, level_index: int, prior: Tensor, first: Tensor, second: Tensor, context: Tensor, hidden: Tensor
    ) -> MatchSearchResult:
        """Search one level. `level_index` is 0 at the coarsest, and `prior` is the next coarser level's result."""
        raise NotImplementedError

    def upsample_field(self, field: Tensor, hidden: Tensor) -> Tensor:
        """Optionally upsample `field` before it is resized to a level without a search."""
        return field

    def forward(
        self, first: FeaturePyramid, second: FeaturePyramid, passes: Sequence[int], search_level_count: int
    ) -> MatcherOutput:
        """Estimate the field from `first` to `second`.

        `passes` is the refinement count of each level, from the finest. The `search_level_count` coarsest levels are
        searched.
        """
        batch, _, height, width = first.context[-1].shape
        field = first.detail.new_zeros(batch, self.axis_count, height, width)
        hidden = first.detail.new_zeros(batch, self.hidden_channels, height, width)
        intermediate_fields, search_scores, selections = [], [], []
        for level_index, level in enumerate(reversed(range(len(passes)))):
            inputs = first.descriptors[level], second.descriptors[level], first.context[level]
            if level_index:
                field = resize_field(
                    (field if level_index < search_level_count else self.upsample_field(field, hidden)).detach(),
                    inputs[0],
                )
                hidden = resize(hidden, field.shape[-2:], "nearest")
            candidate, match_score, neighbour_support = field, torch.zeros_like(field[:, :1]), None
            if level_index < search_level_count:
                field, candidate, match_score, neighbour_support, match_quality, level_scores = self.search_matches(
                    level_index, field, *inputs, hidden
                )
                hidden = hidden + self.note_evidence(match_quality.detach())
                search_scores.append(level_scores)
            for pass_index in range(passes[level]):
                initial_field = field.detach() if pass_index else field
                field, hidden, logits = self.refiner(
                    initial_field,
                    candidate,
                    match_score,
                    neighbour_support,
                    *inputs,
                    hidden,
                    level >= FIRST_COARSE_LEVEL,
                )
                intermediate_fields.append(field)
                if level_index and neighbour_support is not None:
                    selections.append(CandidateSelection(initial_field, candidate, logits))
        half_field, full_field, confidence_logit, margins = self.detail(field, hidden, first.detail, second.detail)
        return MatcherOutput(
            full_field, confidence_logit, margins, [*intermediate_fields, half_field], search_scores, selections
        )
