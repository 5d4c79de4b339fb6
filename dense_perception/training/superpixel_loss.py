"""The superpixel losses (Yang et al.): the error of segments or colours, and positions, after pooling and unpooling."""

import cv2
import numpy as np
import torch
from torch import Tensor

from ..network.association import get_cell_size, pool, unpool
from ..network.network import Network
from ..network.presets import Preset
from ..network.sampling import make_pixel_grid, resize

CELL_PX, SPLIT_CELL_PX = 16, 8
CLASS_COUNT = 8
MAX_SEGMENT_COUNT = 4096  # distinct segments per image
COMPACTNESS = 0.003
SLIC_COMPACTNESS = 30


def associate_pixels(network: Network, images: Tensor, preset: Preset) -> Tensor:
    """Return the association `Q` of `(B, 3, H, W)` images in 0..1."""
    size, cell_size = (images.shape[2], images.shape[3]), SPLIT_CELL_PX if preset.split > 1 else CELL_PX
    grid = size[0] // cell_size, size[1] // cell_size
    return network.compute_association(255 * images, preset, grid, preset.compute_cell_size(size, grid))


def compute_superpixel_losses(network: Network, images: Tensor, segments: Tensor, preset: Preset) -> dict[str, Tensor]:
    return compute_segment_losses(
        associate_pixels(network, images, preset), torch.stack([*map(_encode_one_hot, segments)])
    )


def compute_segment_losses(association: Tensor, segments: Tensor) -> dict[str, Tensor]:
    """Return the cross-entropy and compactness terms. `segments` is one-hot, `(B, C, H, W)`."""
    segments, reconstructed, position_error = _reconstruct_values(association, segments)
    return {
        "segments": -((reconstructed + 1e-3).log() * segments).sum(1).mean(),
        "compactness": COMPACTNESS * position_error,
    }


def compute_slic_loss(association: Tensor, images: Tensor) -> Tensor:
    """Return the SLIC loss, which needs no labels. `images` is `(B, 3, H, W)` RGB in 0..1."""
    lab = np.stack([cv2.cvtColor(image, cv2.COLOR_RGB2Lab) for image in images.permute(0, 2, 3, 1).cpu().numpy()])
    colours, reconstructed, position_error = _reconstruct_values(
        association, images.new_tensor(lab).permute(0, 3, 1, 2)
    )
    return _compute_mean_distance(reconstructed, colours) + SLIC_COMPACTNESS * position_error


def _reconstruct_values(association: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return `values` at the association's size, their reconstruction, and the mean position error in cells."""
    cell_size = get_cell_size(association)
    values = resize(values, [cell_size * side for side in association.shape[-2:]])
    position = make_pixel_grid(values).expand(len(values), -1, -1, -1) / cell_size
    reconstructed = unpool(pool(torch.cat([position, values], 1), association), association)
    return values, reconstructed[:, 2:], _compute_mean_distance(reconstructed[:, :2], position)


def _compute_mean_distance(first: Tensor, second: Tensor) -> Tensor:
    return ((first - second).square().sum(1) + 1e-6).sqrt().mean()


def _encode_one_hot(labels: Tensor) -> Tensor:
    """Assign segments to `CLASS_COUNT` channels cyclically by size, so that the largest never share a channel."""
    # `bincount` and `one_hot` would each synchronise with the GPU to read the largest label.
    labels = labels % MAX_SEGMENT_COUNT
    sizes = labels.new_zeros(MAX_SEGMENT_COUNT).scatter_add(0, labels.flatten(), torch.ones_like(labels).flatten())
    channel = sizes.argsort(descending=True).argsort()[labels] % CLASS_COUNT
    return (channel == torch.arange(CLASS_COUNT, device=labels.device).view(-1, 1, 1)).float()
