"""An external model compiled for one size, and its input and output conventions."""

from dataclasses import dataclass

import numpy as np

from ...core.images import Size
from ..backends.base import CompiledModel, wrap_backend_errors
from .inputs import InputAdapter
from .outputs import OutputConvention, convert_to_planes
from .source import ValueRange


@dataclass(frozen=True)
class InputConvention:
    value_range: ValueRange
    swapped: bool  # whether the model takes the second image first


@dataclass(frozen=True)
class ModelConvention:
    input: InputConvention
    output: OutputConvention
    confidence_output: str | None = None  # the name of the model's confidence output

    def extract_confidence(self, outputs: dict[str, np.ndarray]) -> np.ndarray | None:
        planes = convert_to_planes(outputs[self.confidence_output]) if self.confidence_output else None
        return None if planes is None else np.ascontiguousarray(planes[..., 0])


@dataclass(frozen=True)
class ExternalModel:
    name: str
    compiled: CompiledModel
    inputs: InputAdapter
    size: Size

    def run(self, pair: list[np.ndarray], convention: InputConvention) -> dict[str, np.ndarray]:
        """Run the model on `pair`, two uint8 RGB images of `self.size`."""
        tensors = self.inputs.build_tensors(pair[::-1] if convention.swapped else pair, convention.value_range)
        with wrap_backend_errors(f"{self.name} does not run at {self.size[1]}x{self.size[0]}"):
            return dict(self.compiled.start(tensors)())

    def estimate_field(self, pair: list[np.ndarray], convention: ModelConvention) -> np.ndarray:
        return convention.output.decode_field(self.run(pair, convention.input), self.size)
