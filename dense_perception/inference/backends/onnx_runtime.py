"""ONNX Runtime: the CPU backend if OpenVINO is absent, and the runtime of external models on the torch backend."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

from .base import DYNAMIC_DIM, Backend, CompiledModel, GraphSpec, TensorMap, TensorSpec

CUDA_PROVIDER = "CUDAExecutionProvider"
LOG_SEVERITY_ERROR = 3


def _get_input_specs(session: onnxruntime.InferenceSession) -> dict[str, TensorSpec]:
    def parse_spec(shape: list[int | str | None], type_name: str) -> TensorSpec:
        element_type = type_name.removeprefix("tensor(").removesuffix(")")
        dimensions = tuple(dimension if isinstance(dimension, int) else DYNAMIC_DIM for dimension in shape)
        return TensorSpec(dimensions, np.dtype("float32" if element_type == "float" else element_type))

    return {argument.name: parse_spec(argument.shape, argument.type) for argument in session.get_inputs()}


class OnnxRuntimeModel(CompiledModel):
    def __init__(self, session: onnxruntime.InferenceSession, graph: GraphSpec) -> None:
        self._session, self._outputs = session, [output.name for output in session.get_outputs()]
        self._zeros = {
            name: np.zeros(graph.shapes[name], spec.dtype) for name, spec in _get_input_specs(session).items()
        }
        self.output_shapes = {name: value.shape for name, value in self.start({})().items()}

    def start(self, inputs: TensorMap) -> Callable[[], TensorMap]:
        feed = {name: inputs.get(name, zeros) for name, zeros in self._zeros.items()}
        outputs = dict(zip(self._outputs, self._session.run(None, feed), strict=True))
        return lambda: outputs


class OnnxRuntimeBackend(Backend):
    name = "cpu"
    description = f"ONNX Runtime {onnxruntime.__version__}"

    def __init__(self, threads: int = 0, gpu: int | None = None) -> None:
        """`gpu` is the index of a CUDA device, which is used if this build of ONNX Runtime supports CUDA."""
        super().__init__()
        self._options = onnxruntime.SessionOptions()
        self._options.intra_op_num_threads, self._options.log_severity_level = threads, LOG_SEVERITY_ERROR
        # Each session has its own thread pool, which would spin while the next session runs.
        self._options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.uses_gpu = gpu is not None and CUDA_PROVIDER in onnxruntime.get_available_providers()
        cuda = [(CUDA_PROVIDER, {"device_id": gpu, "use_tf32": 0})] if self.uses_gpu else []
        self._providers = [*cuda, "CPUExecutionProvider"]

    def read_input_specs(self, file: Path) -> dict[str, TensorSpec]:
        return _get_input_specs(self._create_session(file))

    def _compile(self, graph: GraphSpec, shared: TensorMap) -> CompiledModel:
        return OnnxRuntimeModel(self._create_session(graph.file), graph)

    def _create_session(self, file: Path) -> onnxruntime.InferenceSession:
        return onnxruntime.InferenceSession(file, self._options, self._providers)
