"""The TensorRT backend."""

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from ....core.errors import BackendError
from ....core.extras import require_extra
from ..base import Backend, CompiledModel, GraphSpec, TensorMap, TensorSpec, wrap_backend_errors
from ..engine_cache import CACHE_VARIABLE, get_cache_directory, get_engine_filename, load_or_build
from .builder import CUDA_MISMATCH_MESSAGE, build_engine, load_tensorrt, read_onnx_input_specs
from .device import CudaDevice, Enqueue
from .engine_check import check_compiled_model
from .memory import Buffer
from .runner import GpuModel

REPOSITORY_ENGINE_DIRECTORY = Path(__file__).parents[4] / "trt_engines"


def get_engine_directory() -> Path:
    return (
        REPOSITORY_ENGINE_DIRECTORY
        if REPOSITORY_ENGINE_DIRECTORY.is_dir() and not os.environ.get(CACHE_VARIABLE)
        else get_cache_directory() / "tensorrt"
    )


class EngineKernel:
    def __init__(self, serialised_engine: bytes) -> None:
        trt, logger = load_tensorrt()
        self._runtime = trt.Runtime(logger)
        self._engine = engine = self._runtime.deserialize_cuda_engine(serialised_engine)
        if engine is None:
            raise BackendError("TensorRT cannot deserialise the engine")
        self.inputs: dict[str, TensorSpec] = {}
        self.outputs: dict[str, TensorSpec] = {}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            specs = self.inputs if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT else self.outputs
            shape, dtype = tuple(engine.get_tensor_shape(name)), trt.nptype(engine.get_tensor_dtype(name))
            if min(shape, default=0) < 0:
                raise BackendError(f"the shape of tensor {name!r} depends on the data")
            specs[name] = TensorSpec(shape, np.dtype(dtype))

    def bind(self, buffers: Mapping[str, Buffer]) -> Enqueue:
        context = self._engine.create_execution_context()
        if context is None or not all(
            context.set_tensor_address(name, buffer.address) for name, buffer in buffers.items()
        ):
            raise BackendError(
                "TensorRT cannot create an execution context for the engine; the GPU may be out of memory"
            )

        def enqueue(stream: int) -> None:
            if not context.execute_async_v3(stream):
                raise BackendError("TensorRT cannot run the engine; see the TensorRT log above")

        return enqueue


class TensorRtBackend(Backend):
    name = "tensorrt"
    resizes_on_host = False

    def __init__(self, gpu: int, reference: Callable[[], Backend | None] | None) -> None:
        """Engines are validated against the backend that `reference` returns or, if that is None, fp32 engines.

        If `reference` itself is None, this backend builds those fp32 engines.
        """
        super().__init__()
        self._device = CudaDevice(gpu)
        trt, logger = load_tensorrt()
        require_extra("onnx", "TensorRT")
        with wrap_backend_errors(CUDA_MISMATCH_MESSAGE):
            trt.Runtime(logger)
        self.description = f"{trt.__name__} {trt.__version__} on {self._device.description}"
        self._reference = reference and (reference() or TensorRtBackend(gpu, None))

    def read_input_specs(self, file: Path) -> dict[str, TensorSpec]:
        return read_onnx_input_specs(file)

    def _compile(self, graph: GraphSpec, shared: TensorMap) -> CompiledModel:
        def load_engine(engine: bytes) -> EngineKernel:
            kernel = EngineKernel(engine)
            if self._reference and graph.make_probe_inputs:
                check_compiled_model(GpuModel(self._device, kernel), self._reference, graph)
            return kernel

        self._device.select()
        precisions = (True, False) if graph.allows_fp16 and self._reference else (False,)
        builds = [functools.partial(build_engine, graph, half, self._device.capability) for half in precisions]
        kernel = load_or_build(
            get_engine_directory() / get_engine_filename(graph, self.description, precisions), builds, load_engine
        )
        return GpuModel(self._device, kernel, graph.outputs_on_device, shared)
