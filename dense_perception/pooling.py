"""Superpixel pooling of arbitrary torch features: pool pixels into cells, and unpool with edges preserved."""

from .core.extras import require_extra

require_extra("train", "pooling")

# ruff: noqa: E402
import os

import numpy as np
import torch
from torch import Tensor

from .core.errors import InputError
from .core.images import convert_to_rgb
from .inference.export.weights import resolve_weights_file
from .network.association import pool, unpool
from .network.presets import PRESETS
from .network.storage import load_network

__all__ = ["Associator", "pool", "unpool"]


class Associator:
    """Computes an image's association `Q`, the input of `pool` and `unpool`, with the superpixel head."""

    def __init__(self, weights: str | os.PathLike[str] | None = None) -> None:
        self._network = load_network(resolve_weights_file(weights))[0]

    @torch.no_grad()
    def __call__(self, image: np.ndarray, cell: int = 16) -> Tensor:
        """Return a `(1, 9, cell², H/cell, W/cell)` CPU tensor. The image's sides must be multiples of `cell`."""
        (rgb,), _ = convert_to_rgb([("the image", image)])
        height, width = rgb.shape[:2]
        if cell < 2 or height % cell or width % cell:
            raise InputError(f"the cell is {cell} px, and must be at least 2 and divide both sides of {width}x{height}")
        batch = torch.tensor(rgb).permute(2, 0, 1)[None].float()
        return self._network.compute_association(batch, PRESETS["accurate"], (height // cell, width // cell), cell)
