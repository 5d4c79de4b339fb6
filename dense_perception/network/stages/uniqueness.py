"""The photometric test for repetitive texture: does a nearer disparity fit about as well as the estimated one?

A fence, a mesh or a ribbed wall matches once in each period, and an estimator may be confident of a wrong match.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from ...config import UniquenessConfig
from .matching_cost import LINE_LENGTH, MatchingImages, compute_row_costs, find_minimum
from .operators import compute_centres, read_pixels


def find_repetitions(pair: MatchingImages, raw_disparity: Tensor, config: UniquenessConfig) -> Tensor:
    """Return the next nearer match in each tile of `config.tile_counts` whose estimate is ambiguous, or else zero."""
    row_count, column_count = config.tile_counts
    rows, columns = _locate_lines(pair.left, config)
    costs = compute_row_costs(pair, rows, (columns[:, 0] - LINE_LENGTH / 2).floor())
    cost, disparity = costs.cost.mean(1) + config.noise_variance, costs.disparity[:, 0]
    estimate = read_pixels(raw_disparity, *_locate_lines(raw_disparity, config)).amax(1, keepdim=True)

    # Unrelated lines of one texture cost twice its variance. Two matches are distinct if the cost rises between them.
    variance = costs.variance.mean(1)
    chance_cost = torch.minimum(cost.mean(1, keepdim=True), 2 * variance)
    is_match, is_mismatch = cost < config.match_fraction * chance_cost, cost > config.mismatch_fraction * chance_cost
    steps = is_match.float()
    match_count = steps[:, :1] + (steps[:, 1:] - steps[:, :-1]).relu().sum(1, keepdim=True)
    is_nearer = disparity > find_minimum(disparity, is_mismatch & (disparity > estimate))
    is_farther = disparity < -find_minimum(-disparity, is_mismatch & (disparity < estimate))
    estimate_cost, alternative_cost = (
        find_minimum(cost, ~(is_nearer | is_farther)),
        find_minimum(cost, is_nearer | is_farther),
    )
    is_ambiguous = (match_count >= config.min_match_count) & (estimate_cost > config.distinct_ratio * alternative_cost)
    has_alternative = (alternative_cost < config.match_fraction * chance_cost) & (
        variance > config.min_texture_variance
    )

    # Where the nearer matches are out of view, the surface may be as near as the search reaches.
    nearer = find_minimum(disparity, is_match & is_nearer).clamp(max=pair.disparity_count - 1)
    return _keep_blocks((nearer.relu() * (is_ambiguous & has_alternative)).view(row_count, column_count))


def _locate_lines(image: Tensor, config: UniquenessConfig) -> tuple[Tensor, Tensor]:
    """Return the `(tiles, config.line_count)` rows and the `(tiles, 1)` middle columns of the lines in `image`."""
    row_count, column_count = config.tile_counts
    rows = compute_centres(image.shape[0], row_count * config.line_count, image).view(row_count, 1, -1)
    columns = compute_centres(image.shape[1], column_count, image).view(1, -1, 1)
    # These depend on the data, because TensorRT fails to fold the integer arithmetic of a constant index.
    zeros = image.new_zeros(row_count, column_count, 1) * image[0, 0]
    return (rows + zeros).flatten(0, 1), (columns + zeros).flatten(0, 1)


def _keep_blocks(values: Tensor) -> Tensor:
    """Keep the positive values that lie in a 2×2 block of such, which chance rarely gives."""
    padded = F.pad(values, (1, 1, 1, 1))
    blocks = padded[:-1, :-1] * padded[1:, :-1] * padded[:-1, 1:] * padded[1:, 1:]
    return values * (blocks[:-1, :-1] + blocks[1:, :-1] + blocks[:-1, 1:] + blocks[1:, 1:] > 0)
