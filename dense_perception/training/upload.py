"""Copying host arrays to the training device."""

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike
from torch import Tensor


def upload_array(values: ArrayLike, device: torch.device, dtype: DTypeLike = np.float32) -> Tensor:
    """Enqueue an asynchronous copy. `torch.tensor(values, device=…)` would wait for all queued work."""
    host = torch.from_numpy(np.array(values, dtype, order="C"))
    return (host.pin_memory() if device.type == "cuda" else host).to(device, non_blocking=True)
