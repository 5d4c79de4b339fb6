"""Host-device synchronizations stall a GPU. The calls that cause them are the same on a CPU, and are counted here."""

import sys
from collections import Counter

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from dense_perception.training.loop import train
from dense_perception.training.recipe import Recipe
from dense_perception.training.tasks import make_task

MAX_SYNCHRONIZATIONS = 10
HOST_READS = {"item", "tolist", "numpy", "cpu", "__array__", "__bool__", "__int__", "__float__", "__index__", "equal"}
DATA_DEPENDENT_SHAPES = {"nonzero", "argwhere", "unique", "bincount", "masked_select", "repeat_interleave"}
CHECKED_ON_HOST = {"inverse", "linalg_inv", "linalg_solve", "linalg_svd", "linalg_eigh", "linalg_cholesky"}
BLOCKING_COPIES = {"tensor", "as_tensor", "new_tensor"}


def is_synchronizing_index(index):
    """A list is copied to the device, and a mask is counted on the host."""
    if isinstance(index, tuple):
        return any(map(is_synchronizing_index, index))
    return isinstance(index, list | np.ndarray) or (isinstance(index, torch.Tensor) and index.dtype == torch.bool)


def is_synchronizing_call(name, arguments, keywords):
    if name in ("__getitem__", "__setitem__"):
        return is_synchronizing_index(arguments[1])
    if name == "to":
        is_transfer = "device" in keywords or any(isinstance(argument, torch.device | str) for argument in arguments)
        return is_transfer and not keywords.get("non_blocking")
    return name in HOST_READS | DATA_DEPENDENT_SHAPES | CHECKED_ON_HOST | BLOCKING_COPIES


class SynchronizationCounter(TorchFunctionMode):
    """Counts synchronizations per step and source line. Calls inside torch, such as Adam's, read only host values."""

    def __init__(self):
        super().__init__()
        self.step_counts = [Counter()]

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        caller, keywords = sys._getframe(1), keywords or {}
        module = caller.f_globals["__name__"]
        if is_synchronizing_call(function.__name__, arguments, keywords) and not module.startswith("torch."):
            self.step_counts[-1][module, caller.f_lineno] += 1
        return function(*arguments, **keywords)

    def make_counted_task(self, data_sampler):
        task = make_task(data_sampler)

        def run_counted_step(*arguments):
            self.step_counts.append(Counter())
            return task(*arguments)

        return run_counted_step


def test_the_counter_detects_every_type_of_synchronization():
    values = torch.rand(4)
    with SynchronizationCounter() as counter:
        assert int(values.sum()) + len(values[values > 2]) + len(values[[0, 1]]) + len(values.new_tensor([1])) > 0
        values[1:].add(1)
    assert counter.step_counts[0].total() == 4


@pytest.mark.parametrize("stage", [{"task": "matching"}, {"task": "superpixels"}], ids=str)
def test_a_training_step_has_few_synchronizations(stage, tmp_path):
    recipe = Recipe(textures=3, stages=[{"steps": 4, "batch": 8, "size": [64, 64], "passes": [1, 1]} | stage])
    with SynchronizationCounter() as counter:
        train(recipe, tmp_path, task_of=counter.make_counted_task)
    # The first entry includes the setup, and the last includes saving the checkpoint.
    max_step_counts = max(counter.step_counts[1:-1], key=Counter.total)
    assert 0 < max_step_counts.total() <= MAX_SYNCHRONIZATIONS, max_step_counts
