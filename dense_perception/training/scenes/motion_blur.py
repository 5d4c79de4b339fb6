"""Motion blur that varies over the image."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ...network.sampling import get_extent, make_pixel_grid, resize

MAX_PATH_PX = 40
TAP_COUNT = 5  # in each of two passes, which together place its square along a path
SMOOTHING_PX = 8  # extends the blur of an object over its outline


def blur_along_paths(images: Tensor, paths: Tensor) -> Tensor:
    """Average `(V, C, H, W)` images along `(V, 2, H, W)` paths in pixels, each centred on its pixel."""
    paths = resize(F.avg_pool2d(paths.clamp(-MAX_PATH_PX, MAX_PATH_PX), SMOOTHING_PX), paths.shape[-2:])
    taps = (torch.arange(TAP_COUNT, device=images.device) - TAP_COUNT // 2).view(-1, 1, 1, 1, 1)
    for spacing in (1 / TAP_COUNT, 1 / TAP_COUNT**2):
        grid = (make_pixel_grid(images) + 0.5 + spacing * taps * paths) * (2 / get_extent(images)) - 1
        samples = F.grid_sample(
            images, grid.permute(1, 0, 3, 4, 2).flatten(1, 2), padding_mode="border", align_corners=False
        )
        images = samples.unflatten(2, (TAP_COUNT, -1)).mean(2)
    return images
