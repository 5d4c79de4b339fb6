"""The thresholded hinge loss on descriptors, and the gap loss as its alternative (Bailer et al.)."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from ..network.sampling import get_extent, make_pixel_grid

Criterion = Callable[[Tensor, Tensor], Tensor]
"""Maps the descriptor distances of positive and of negative matches to a loss."""

MARGIN = 1.0
GAP = 0.4
SAMPLE_COUNT = 192


def compute_hinge_loss(positive: Tensor, negative: Tensor, threshold: float) -> Tensor:
    return _average_nonzero(torch.cat([F.relu(positive - threshold), F.relu(MARGIN - (negative - threshold))]))


def compute_gap_loss(positive: Tensor, negative: Tensor) -> Tensor:
    return _average_nonzero(F.relu(positive - negative + GAP))


def _average_nonzero(losses: Tensor) -> Tensor:
    return losses.sum() / (losses > 0).sum().clamp(min=1)


def compute_descriptor_loss(
    first: Tensor, second: Tensor, field: Tensor, visible: Tensor, criterion: Criterion
) -> Tensor:
    """Apply `criterion` to random visible cells, each with its true match and a negative that is usually nearby.

    `field` is in cells.
    """
    batch = first.shape[0]
    cell_indices = torch.multinomial(visible.flatten(1) + 1e-9, SAMPLE_COUNT, replacement=True)[:, None]

    def gather_cells(values: Tensor) -> Tensor:
        return values.flatten(2).gather(2, cell_indices.expand(-1, values.shape[1], -1))

    positive = gather_cells(make_pixel_grid(first) + F.pad(field, (0, 0, 0, 0, 0, 2 - field.shape[1])))
    offset_length = 1.25 * 10 ** (torch.rand(batch, 1, SAMPLE_COUNT, device=first.device) ** 2)
    negative = positive + offset_length * F.normalize(torch.randn_like(positive), dim=1)
    grid = (torch.stack([positive, negative], 2) + 0.5) * (2 / get_extent(second)) - 1
    sampled = F.grid_sample(second, grid.permute(0, 2, 3, 1), padding_mode="reflection", align_corners=False)
    distances = ((F.normalize(sampled, dim=1) - gather_cells(first)[:, :, None]).square().sum(1) + 1e-6).sqrt()
    valid = gather_cells(visible)[:, 0] > 0
    # An invalid sample gets distances for which the loss is zero.
    return criterion(distances[:, 0] * valid, distances[:, 1] + 2 * ~valid)
