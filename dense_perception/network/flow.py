"""Optical flow. All-pairs matching at the coarse levels finds displacements of any magnitude."""

import torch
from torch import Tensor

from .layers import ResidualBlock, make_optional_block, normalise_l2
from .matcher import MatchSearchResult, PyramidMatcher
from .neighbourhood import NeighbourGather
from .sampling import clip_softly, compute_channel_dot, make_pixel_grid, make_ring_offsets
from .widths import NetworkWidths

LOGIT_SCALE = 16
MUTUAL_MATCH_GAIN = 20


class FlowMatcher(PyramidMatcher):
    def __init__(self, widths: NetworkWidths) -> None:
        super().__init__(widths, axis_count=2, window=[(0, 0), *make_ring_offsets(1), (-2, 0), (2, 0), (0, -2), (0, 2)])
        # Global matching needs a larger receptive field than local refinement does.
        self.widen = ResidualBlock(widths.descriptor, dilation=2)
        self.coarse_block = make_optional_block(widths.descriptor, widths.coarse_block, dilations=[1, 2])
        self.around = NeighbourGather(make_ring_offsets(1))

    def search_matches(
        self, level_index: int, prior: Tensor, first: Tensor, second: Tensor, context: Tensor, hidden: Tensor
    ) -> MatchSearchResult:
        first, second = (normalise_l2(self.coarse_block(self.widen(descriptors))) for descriptors in (first, second))
        # Candidates lie along axis 1: CPU runtimes vectorise a maximum only across an outer axis.
        similarity = (second.flatten(2).transpose(1, 2) @ first.flatten(2)).float()
        best_similarity, index = (top[:, 0] for top in similarity.topk(1, dim=1))
        grid = make_pixel_grid(first)
        match = grid.flatten(2)[0].T[index].transpose(1, 2).reshape(prior.shape) - grid
        neighbour_matches = self.around(match)
        neighbour_support = ((neighbour_matches - match[:, :, None]).abs().sum(1) < 1.5).float().mean(1, keepdim=True)
        scores = LOGIT_SCALE * similarity.reshape(-1, similarity.shape[1], *first.shape[-2:])
        # `mutual_match_gap` is positive where the match is more similar to a different cell.
        mutual_match_gap = similarity.amax(2).gather(1, index) - best_similarity
        mean_similarity = compute_channel_dot(second.mean((2, 3), keepdim=True), first)
        best_similarity = best_similarity.view_as(mean_similarity)
        mutual_match_gap = mutual_match_gap.view_as(mean_similarity)
        match_quality = torch.cat(
            [
                clip_softly(MUTUAL_MATCH_GAIN * mutual_match_gap),
                2 * neighbour_support - 1,
                2 * (best_similarity - mean_similarity) - 1,
            ],
            1,
        )
        return MatchSearchResult(prior, match, 2 * best_similarity - 1, neighbour_support, match_quality, scores)
