"""The photometric test for structures too thin for an estimator: does a nearer disparity fit a strip clearly better?

Every strip is scored by its residual. A fixed number of the worst are then searched at the full resolution.
`axis` is the image axis along which the strips run: 1 for rails and cables, and 0 for poles.
"""

from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ...config import StripConfig, VerificationConfig
from .matching_cost import (
    LINE_LENGTH,
    NO_MATCH,
    MatchingImages,
    compute_column_costs,
    compute_row_costs,
    compute_warped_cost,
    find_minimum,
)
from .operators import (
    compute_centres,
    compute_local_variance,
    get_neighbours,
    make_range,
    read_pixels,
    reduce_neighbours,
)
from .photometric import PhotometricResidual

SEGMENT_LENGTH = 8  # cells of the residual between the starts of two strips; a strip covers three segments
LINE_COUNT = 4  # adjacent rows or columns that are searched for each strip, since the worst cell may lie on an edge
SUPPORT_RADIUS_SEGMENTS = 6  # segments to each side, within which other strips confirm a match
SUPPORT_WIDTH_PX = 4  # pixels across the strips, within which they do so
HALF_WIDTH_PX = 1.5  # pixels to each side of the matched line that take its disparity


class StripCandidates(NamedTuple):
    """`(K,)` strips. Positions are in pixels."""

    is_candidate: Tensor
    position: tuple[Tensor, Tensor]  # its row and column among all strips
    along: Tensor  # its first pixel on `axis`
    across: Tensor  # its first line on the other axis
    estimate: Tensor  # the raw disparity at its centre


class StripMatches(NamedTuple):
    """`(K,)` results of the search."""

    across: Tensor  # the best line, in pixels
    raw_disparity: Tensor  # its best disparity that is nearer than the estimate
    cost: Tensor  # of that disparity, including the noise variance
    estimate_cost: Tensor
    farther_cost: Tensor  # of the line's best disparity that is not nearer


class StripCorrections(NamedTuple):
    """Maps with the estimator's resolution across the strips, and two elements for each segment along them."""

    raw_disparity: Tensor  # zero where there is no nearer match
    is_resolved: Tensor  # one where enough strips agree on it, and zero where it only makes the pixels unknown


def find_nearer_strips(
    pair: MatchingImages, residual: PhotometricResidual, raw_disparity: Tensor, axis: int, config: VerificationConfig
) -> StripCorrections:
    """Across the strips, the result has the resolution of `raw_disparity`."""
    strip_config = (config.vertical_strips, config.horizontal_strips)[axis]
    cell_count = raw_disparity.shape[1 - axis]
    variance = compute_local_variance(residual.difference, [axis], SEGMENT_LENGTH)
    candidates = _select_candidates(variance, residual, pair.left, axis, strip_config, config)
    matches = _search_candidates(pair, candidates, axis, config)

    # The match must also fit better than the strip that the estimate maps to the same pixels of the right image.
    row, column = candidates.position
    column = column + 0.5 - (matches.raw_disparity - candidates.estimate) * variance.shape[1] / pair.left.shape[1]
    competing_cost = read_pixels(reduce_neighbours(variance, torch.maximum, [1]), row, column)
    # On a line that crosses a depth edge, no single disparity represents the estimate.
    line = [matches.across[:, None]] * 2
    line[axis] = candidates.along[:, None] + make_range(LINE_LENGTH, variance)
    estimate_cost = torch.minimum(matches.estimate_cost, compute_warped_cost(pair, raw_disparity, *line))
    is_better = matches.cost < strip_config.max_cost_ratio * torch.minimum(estimate_cost, competing_cost)
    is_better = is_better & (matches.estimate_cost < NO_MATCH / 2)

    is_nearer = is_better & candidates.is_candidate
    spans = _join_matches(matches, is_nearer, candidates.position[axis], variance.shape[axis], strip_config, config)
    # A line covers the cells within `HALF_WIDTH`, and at least those on both its sides.
    cell_size = torch.ones_like(matches.across) * pair.left.shape[1 - axis] / cell_count
    centres = compute_centres(pair.left.shape[1 - axis], cell_count, variance)[:, None]
    coverage = ((centres - matches.across).abs() <= cell_size.clamp(min=HALF_WIDTH_PX)).float()
    count = coverage @ (spans.raw_disparity > 0).float()
    maps = (coverage @ spans.raw_disparity) / count.clamp(min=1), (coverage @ spans.is_resolved).clamp(max=1)
    return StripCorrections(*(values if axis else values.T for values in maps))


def _select_candidates(
    variance: Tensor,
    residual: PhotometricResidual,
    image: Tensor,
    axis: int,
    strip_config: StripConfig,
    config: VerificationConfig,
) -> StripCandidates:
    """Return the strips whose residual most exceeds that on both their sides."""
    difference, across_axis = residual.difference, 1 - axis
    side_pairs = (get_neighbours(variance, across_axis, distance) for distance in strip_config.side_distances)
    sides = reduce(torch.minimum, (torch.maximum(*pair) for pair in side_pairs))
    contrast = variance / (sides + config.strip_noise_variance)
    is_peak = contrast >= reduce_neighbours(contrast, torch.maximum, [across_axis])
    scores = F.pad((contrast * is_peak).flatten(), (0, strip_config.candidate_count))
    score, index = scores.topk(strip_config.candidate_count)

    row = ((index.float() + 0.5) / variance.shape[1]).floor()
    position = row, index.float() - row * variance.shape[1]
    cell = list(position)
    cell[axis] = (position[axis] + 0.5) * SEGMENT_LENGTH - 0.5
    along, across = (
        (cell[index] + 0.5) * image.shape[index] / difference.shape[index] for index in (axis, across_axis)
    )
    return StripCandidates(
        is_candidate=score > config.min_strip_contrast,
        position=position,
        along=(along - LINE_LENGTH / 2).floor(),
        across=(across - LINE_COUNT / 2 + 0.5).floor(),
        estimate=read_pixels(residual.raw_disparity, *cell),
    )


def _search_candidates(
    pair: MatchingImages, candidates: StripCandidates, axis: int, config: VerificationConfig
) -> StripMatches:
    if axis:
        rows = candidates.across[:, None] + make_range(LINE_COUNT, pair.left)
        cost, disparity, _ = compute_row_costs(pair, rows, candidates.along)
    else:
        cost, disparity, _ = compute_column_costs(pair, candidates.along, candidates.across, LINE_COUNT)
    # With one row for each line, since OpenVINO would pad an axis of `LINE_COUNT` to sixteen.
    per_line = cost.new_zeros(1, LINE_COUNT, 1)
    first_disparity = (disparity[:, :, :1] + per_line).flatten(0, 1)
    estimate, cost = (candidates.estimate[:, None, None] + per_line).flatten(0, 1), cost.flatten(0, 1)
    index = make_range(cost.shape[1], cost)  # a line's disparity is its first one minus this
    min_nearer = torch.maximum(estimate + config.min_nearer_px, estimate / (1 - config.min_nearer_fraction))
    nearer_costs = cost + NO_MATCH * (index >= first_disparity - min_nearer).float()
    nearer_cost = nearer_costs.amin(1, keepdim=True)
    farther_cost = find_minimum(cost, index >= first_disparity - min_nearer)
    estimate_cost = find_minimum(cost, (index - (first_disparity - estimate)).abs() <= config.same_disparity_px)
    # Of equal matches, the farthest is taken.
    best_disparity = first_disparity - (index * (nearer_costs <= nearer_cost)).amax(1, keepdim=True)
    nearer_cost = nearer_cost.relu() + config.strip_noise_variance
    line = (estimate_cost / nearer_cost).view(-1, LINE_COUNT).argmax(1, keepdim=True)
    results = best_disparity, nearer_cost, estimate_cost, farther_cost
    best = (values.view(-1, LINE_COUNT).gather(1, line).flatten() for values in results)
    return StripMatches(candidates.across + line.flatten(), *best)


def _join_matches(
    matches: StripMatches,
    is_nearer: Tensor,
    segment: Tensor,
    segment_count: int,
    strip_config: StripConfig,
    config: VerificationConfig,
) -> StripCorrections:
    """Return `(K, 2 * segment_count)`: for each match that `is_nearer`, the span of the collinear ones that agree."""
    across, disparity = matches.across, matches.raw_disparity * is_nearer

    def is_within(values: Tensor, tolerance: float) -> Tensor:
        return ((values - values[:, None]).abs() <= tolerance).float()

    is_consistent = is_within(across, SUPPORT_WIDTH_PX) * is_within(segment, SUPPORT_RADIUS_SEGMENTS)
    is_consistent = is_consistent * is_within(disparity, config.same_disparity_px) * is_nearer * is_nearer[:, None]
    segments = make_range(segment_count, segment)
    support = ((is_consistent @ (segment[:, None] == segments).float()) > 0).float().sum(1, keepdim=True)
    first, last = (segment + NO_MATCH * (1 - is_consistent)).amin(1, True), (segment * is_consistent).amax(1, True)
    disparity = (is_consistent @ disparity[:, None]) / is_consistent.sum(1, keepdim=True).clamp(min=1)

    centre, halves = segment[:, None], make_range(2 * segment_count, segment) / 2 - 0.25
    is_ambiguous = (support >= strip_config.min_ambiguous_support) & (halves > first - 1) & (halves < last + 1)
    is_resolved = (
        (support >= config.min_resolved_support) & ((halves - centre).abs() < 0.5) & (centre > first) & (centre < last)
    )
    is_resolved = is_resolved & (matches.cost < config.max_resolved_cost_ratio * matches.farther_cost)[:, None]
    return StripCorrections(is_ambiguous * disparity, is_resolved.float())
