"""The processes of one run: a single one, or those that `torchrun` started."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, distributed

from .upload import upload_array


class WorkerGroup(NamedTuple):
    rank: int
    world_size: int
    device: torch.device

    def average_tensors(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its mean over the processes."""
        if self.world_size > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            distributed.all_reduce(flat)
            for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(total.view_as(tensor) / self.world_size)

    def average_scalars(self, values: list[float]) -> list[float]:
        """Return each value's mean over the processes. With several processes, this synchronises with the device."""
        if self.world_size == 1:
            return values
        tensor = upload_array(values, self.device)
        self.average_tensors([tensor])
        return tensor.tolist()


@contextmanager
def join_workers() -> Iterator[WorkerGroup]:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True  # a stage's shapes never change
    if not distributed.is_torchelastic_launched():
        yield WorkerGroup(0, 1, device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield WorkerGroup(distributed.get_rank(), distributed.get_world_size(), device)
    finally:
        distributed.destroy_process_group()
