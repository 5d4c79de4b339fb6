"""Unsupervised losses of a field between two images. Images are `(B, 1, h, w)` grey, in 0..1."""

import torch
from torch import Tensor

from ...network.sampling import make_ring_offsets, slice_neighbours
from ..losses import compute_weighted_mean

CENSUS_OFFSETS = [*make_ring_offsets(1), *make_ring_offsets(2)]
CENSUS_SOFTNESS = 0.01  # the intensity difference at which the soft sign is 0.5


def apply_charbonnier(values: Tensor) -> Tensor:
    return (values.square() + 0.001**2).sqrt()


def compute_census_distance(first: Tensor, second: Tensor) -> Tensor:
    """Return the soft, differentiable fraction of each pixel's census comparisons that differ between the images."""
    differences = [torch.cat(slice_neighbours(image, CENSUS_OFFSETS), 1) - image for image in (first, second)]
    signs = [difference * (difference.square() + 3 * CENSUS_SOFTNESS**2).rsqrt() for difference in differences]
    mismatch = (signs[0] - signs[1]).square()
    return (mismatch / (mismatch + 0.1)).mean(1, keepdim=True)


def compute_photometric_losses(first: Tensor, warped: Tensor, visible: Tensor) -> dict[str, Tensor]:
    """Return the loss terms over the `visible` pixels. `warped` is the second image sampled at each pixel's match."""
    gradient_residuals = torch.cat(slice_neighbours(first - warped, [(1, 0), (0, 1)]), 1) - (first - warped)
    return {
        "intensity": 0.5 * compute_weighted_mean(apply_charbonnier(first - warped), visible),
        "census": compute_weighted_mean(apply_charbonnier(compute_census_distance(first, warped)), visible),
        "gradient": compute_weighted_mean(apply_charbonnier(gradient_residuals).sum(1, keepdim=True), visible),
    }


def compute_smoothness_loss(field: Tensor, image: Tensor) -> Tensor:
    """Penalise the first and second derivatives of `field`, with less weight where those of `image` are large."""
    terms = [
        (field.diff(order, axis).abs() * (-0.5 * 255 * image.diff(order, axis).abs()).exp()).mean()
        for order in (1, 2)
        for axis in (2, 3)
    ]
    return 0.02 * torch.stack(terms).sum()
