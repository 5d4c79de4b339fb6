"""Losses that are small for the flow of a rigid scene. Each covers every pixel, through the 9×9 matrix `G = HHᵀ`.

The data matrix `H` is `(B, 9, N)` in float64. Its columns are `vec(x′xᵀ)`, for the homogeneous points `x` and
`x′ = x + flow`.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from ...network.sampling import make_pixel_grid

REFERENCE_POINT_COUNT = 2000  # the paper's sample count
LAMBDA = 100.0


def build_data_matrix(flow: Tensor) -> Tensor:
    """Return `H` of a `(B, 2, h, w)` flow, scaled as if it had `REFERENCE_POINT_COUNT` columns."""
    grid = make_pixel_grid(flow).double().expand(flow.shape)
    first, second = (_normalise_points(points.flatten(2)) for points in (grid, grid + flow))
    return (second[:, :, None] * first[:, None]).flatten(1, 2) * (REFERENCE_POINT_COUNT / first.shape[2]) ** 0.5


def _normalise_points(points: Tensor) -> Tensor:
    """Apply Hartley normalisation, which also prevents lowering a loss by shrinking the point set."""
    centred = points - points.mean(2, keepdim=True)
    sigma = (centred.square().mean((1, 2), keepdim=True) + 1e-9).sqrt()
    return F.pad(centred / sigma, (0, 0, 0, 1), value=1)


def compute_sampson_loss(data_matrix: Tensor) -> Tensor:
    """Return the Sampson distance to the eight-point method's fundamental matrix, summed over the points."""
    with torch.no_grad():
        u, singular_values, v = torch.linalg.svd(
            torch.linalg.eigh(data_matrix @ data_matrix.mT).eigenvectors[..., 0].view(-1, 3, 3)
        )
        fundamental = u[..., :2] @ (singular_values[:, :2, None] * v[:, :2])
    products = data_matrix.unflatten(1, (3, 3))
    first, second = products[:, 2] / data_matrix[:, 8:], products[:, :, 2] / data_matrix[:, 8:]
    gradients = torch.cat([(fundamental @ first)[:, :2], (fundamental.mT @ second)[:, :2]], 1)
    # The gradients vanish at the epipoles.
    residuals = (fundamental.flatten(1)[:, None] @ data_matrix)[:, 0]
    return (residuals.square() / (gradients.square().sum(1) + 1e-6)).sum(1).mean()


def compute_low_rank_loss(data_matrix: Tensor) -> Tensor:
    """Return the nuclear norm of `H`. The epsilon keeps the gradient finite where a singular value is zero."""
    return (torch.linalg.eigvalsh(data_matrix @ data_matrix.mT) + 1e-6).sqrt().sum(1).mean()


def compute_subspace_loss(data_matrix: Tensor, fidelity: float = LAMBDA) -> Tensor:
    """Return `½‖C‖² + (λ/2)‖HC − H‖²` at the optimal `C`, which is `½(9 − trace((I + λG)⁻¹))`."""
    inverse = torch.linalg.inv(torch.eye(9).to(data_matrix) + fidelity * data_matrix @ data_matrix.mT)
    return (9 - inverse.diagonal(0, 1, 2).sum(1)).mean() / 2


# With these weights, the three losses have about equal gradients per pixel.
LOSSES: dict[str, tuple[float, Callable[[Tensor], Tensor]]] = {
    "sampson": (0.15, compute_sampson_loss),
    "low_rank": (0.02, compute_low_rank_loss),
    "subspaces": (0.07, compute_subspace_loss),
}


def compute_epipolar_loss(flow: Tensor, loss_name: str, excluded: Tensor | None = None) -> Tensor:
    """Return the weighted loss `loss_name` of a `(B, 2, h, w)` flow, without the `(B, 1, h, w)` `excluded` pixels."""
    (weight, loss), data_matrix = LOSSES[loss_name], build_data_matrix(flow)
    if excluded is None:
        return weight * loss(data_matrix).float()
    losses = [loss(matrix[None, :, ~mask.flatten()]) for matrix, mask in zip(data_matrix, excluded, strict=True)]
    return weight * torch.stack(losses).mean().float()
