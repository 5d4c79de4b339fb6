"""The built-in network in eager torch on the CPU: a slow fp32 reference for other backends."""

from collections.abc import Callable
from pathlib import Path

import torch

from ...core.errors import BackendError
from .base import Backend, CompiledModel, GraphSpec, TensorMap, TensorSpec


class EagerModel(CompiledModel):
    def __init__(self, graph: GraphSpec) -> None:
        assert graph.load_module
        self._module, examples = graph.load_module()
        self._zeros = {name: torch.zeros(graph.shapes[name], dtype=value.dtype) for name, value in examples.items()}
        self.output_shapes = {name: value.shape for name, value in self.start({})().items()}

    def start(self, inputs: TensorMap) -> Callable[[], TensorMap]:
        tensors = self._zeros | {name: torch.as_tensor(inputs[name]) for name in self._zeros if name in inputs}
        outputs = {name: value.contiguous().numpy() for name, value in self._module(tensors).items()}
        return lambda: outputs


class EagerBackend(Backend):
    name = "eager"
    description = f"torch {torch.__version__} on the CPU"
    resizes_on_host = False

    def read_input_specs(self, file: Path) -> dict[str, TensorSpec]:
        raise BackendError(f"torch cannot run {file.name}, which needs OpenVINO or ONNX Runtime")

    def _compile(self, graph: GraphSpec, shared: TensorMap) -> CompiledModel:
        return EagerModel(graph)
