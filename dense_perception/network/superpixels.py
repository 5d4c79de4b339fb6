"""The superpixel head: each pixel is embedded, and assigned to the nearest of its nine surrounding cell centres."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .association import NEIGHBOUR_OFFSETS, pool
from .layers import make_conv_relu
from .sampling import get_extent, make_pixel_grid, resize, slice_neighbours

EMBEDDING_CHANNELS = 8
POOLING_CELL_PX = 4
CENTRE_UPDATE_COUNT = 2
COMPACTNESS = 2.0
MERGING_COMPACTNESS = 0.12  # the factor on the position channels when cells are merged


class SuperpixelHead(nn.Module):
    def __init__(self, context_channels: int) -> None:
        super().__init__()
        self.coarse = make_conv_relu(context_channels, 16)
        self.fine = nn.Conv2d(context_channels, 16, 1)
        self.regions = nn.Sequential(make_conv_relu(16, 16), nn.Conv2d(16, EMBEDDING_CHANNELS, 1))
        self.colour = nn.Conv2d(3, EMBEDDING_CHANNELS, 3, padding=1)
        self.embed = nn.Conv2d(EMBEDDING_CHANNELS, EMBEDDING_CHANNELS, 3, padding=1)

    def forward(self, image: Tensor, context: Sequence[Tensor], grid: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Return `(B, rows, columns, 9, S·S)` association scores, and cell embeddings for merging.

        `image` is normalised, and has been resized to S×S pixels for each cell of `grid`.
        """
        regions = self.fine(context[0]) + resize(self.coarse(context[1]), context[0].shape[-2:], "nearest")
        state = F.relu(self.colour(image) + resize(self.regions(F.relu(regions)), image.shape[-2:]))
        # Two channels hold the pixel's position, in cells from the image centre, plus a learned offset.
        position = (make_pixel_grid(image) + 0.5 - get_extent(image) / 2) * (
            COMPACTNESS * grid[1] / get_extent(image, 1)
        )
        embedding = self.embed(state).float() + F.pad(position, (0, 0, 0, 0, 0, EMBEDDING_CHANNELS - 2))

        subsampled = resize(embedding, [POOLING_CELL_PX * side for side in grid])
        centres = F.avg_pool2d(subsampled, POOLING_CELL_PX)
        for _ in range(CENTRE_UPDATE_COUNT):
            centres = pool(subsampled, convert_scores_to_association(_score_centres(subsampled, centres)))
        return _score_centres(embedding, centres), torch.cat([MERGING_COMPACTNESS * centres[:, :2], centres[:, 2:]], 1)


def convert_scores_to_association(scores: Tensor) -> Tensor:
    return scores.softmax(3).permute(0, 3, 4, 1, 2)


def _score_centres(pixels: Tensor, centres: Tensor) -> Tensor:
    """Return the negative squared distance to each of the nine centres, up to a term that is common to all nine."""
    batch, channels, rows, columns = centres.shape
    cell_size = pixels.shape[-1] // columns
    blocks = pixels.permute(0, 2, 3, 1).reshape(batch, rows, cell_size, columns, cell_size * channels).transpose(2, 3)
    blocks = blocks.reshape(batch, rows, columns, cell_size * cell_size, channels)
    neighbour_centres = torch.stack(slice_neighbours(centres, NEIGHBOUR_OFFSETS, "constant"), 1).permute(0, 3, 4, 1, 2)
    in_bounds = torch.stack(
        slice_neighbours(torch.ones_like(centres[:, :1]), NEIGHBOUR_OFFSETS, "constant"), 1
    ).permute(0, 3, 4, 1, 2)
    return (2 * neighbour_centres) @ blocks.transpose(3, 4) + (
        1e7 * (in_bounds - 1) - (neighbour_centres * neighbour_centres).sum(4, keepdim=True)
    )
