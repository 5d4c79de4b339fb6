"""Each stage as a torch module, with example inputs that give the names, the types and the ranks."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from ...config import RegionConfig, ResidualFlowConfig, TemporalFilterConfig, VerificationConfig
from .region_pooling import pool_regions
from .residual_flow import accumulate_residual_flow
from .temporal_filter import filter_disparity
from .upsampling import upsample_disparity
from .verification import Tensors, verify_disparity

# No two lengths are equal, so that a trace cannot mistake one for another.
IMAGE_SHAPE, GRID_SHAPE = (150, 210), (76, 104)
BOUND_NAMES = "disparity_min", "disparity_max"


def _build_examples(dtype: torch.dtype, shape: tuple[int, ...], *names: str) -> Tensors:
    return {name: torch.ones(shape, dtype=dtype) for name in names}


STAGES: dict[str, tuple[Callable[[Tensors], Tensors], Tensors]] = {
    "verification": (
        partial(verify_disparity, config=VerificationConfig()),
        _build_examples(torch.uint8, IMAGE_SHAPE, "left", "right")
        | _build_examples(torch.float32, GRID_SHAPE, "raw_disparity", "confidence", *BOUND_NAMES)
        | _build_examples(torch.uint8, GRID_SHAPE, "excluded")
        | {"parameters": torch.ones(2), "residual_size": torch.ones(72, 96), "search_size": torch.ones(1, 71)},
    ),
    "temporal_filter": (
        partial(filter_disparity, config=TemporalFilterConfig()),
        _build_examples(
            torch.float32, GRID_SHAPE, "dense_disparity", "confidence", "previous_disparity", "previous_history"
        )
        | _build_examples(torch.float32, GRID_SHAPE, *BOUND_NAMES)
        | _build_examples(torch.uint8, GRID_SHAPE, "validity", "grey")
        | {"parameters": torch.ones(13)},
    ),
    "upsampling": (
        partial(upsample_disparity, config=VerificationConfig()),
        {"dense_disparity": torch.ones(GRID_SHAPE), "image_size": torch.ones(IMAGE_SHAPE)}
        | _build_examples(torch.uint8, GRID_SHAPE, "validity"),
    ),
    "residual_flow": (
        partial(accumulate_residual_flow, config=ResidualFlowConfig()),
        _build_examples(torch.float32, GRID_SHAPE, "disparity", "previous_disparity", "flow_x", "flow_y")
        | _build_examples(torch.uint8, GRID_SHAPE, "is_tracked")
        | {"previous_sums": torch.ones(5, *GRID_SHAPE)}
        | {"camera": torch.ones(5), "pose": torch.ones(12), "parameters": torch.ones(4)},
    ),
    "region_pooling": (
        partial(pool_regions, config=RegionConfig()),
        _build_examples(torch.int32, GRID_SHAPE, "samples")
        | _build_examples(torch.float32, GRID_SHAPE, "columns", "rows")
        | {"flow": torch.ones(*IMAGE_SHAPE, 2), "disparity": torch.ones(IMAGE_SHAPE), "camera": torch.ones(5)},
    ),
}


class StageModule(nn.Module):
    """Output names begin with `output_`, since a graph cannot give an input and an output one name."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.function, self.example_inputs = STAGES[name]

    def forward(self, inputs: Tensors) -> Tensors:
        return {f"output_{name}": values for name, values in self.function(inputs).items()}
