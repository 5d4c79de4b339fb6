"""The torch backend, for a GPU without TensorRT. It runs the modules from which the ONNX graphs were exported."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import Tensor, nn

from ....core.errors import BackendError
from ....core.extras import require_extra
from ..base import Backend, CompiledModel, GraphSpec, TensorMap, TensorSpec, log
from .device import CudaDevice, Enqueue
from .memory import Buffer
from .runner import GpuModel


class TorchKernel:
    def __init__(self, module: nn.Module, inputs: dict[str, Tensor], torch_device: torch.device) -> None:
        self._module, self._torch_device = module, torch_device
        self.inputs, self.outputs = _get_tensor_specs(inputs), _get_tensor_specs(module(inputs))

    def bind(self, buffers: Mapping[str, Buffer]) -> Enqueue:
        tensors = {name: self._wrap_buffer(buffer) for name, buffer in buffers.items()}
        inputs = {name: tensors[name] for name in self.inputs}
        # A private pool prevents torch from reusing memory that the captured graph still writes to.
        pool = torch.cuda.MemPool()

        def enqueue(stream: int) -> None:
            with (
                torch.cuda.stream(torch.cuda.ExternalStream(stream, self._torch_device)),
                torch.cuda.use_mem_pool(pool, self._torch_device),
                torch.backends.cudnn.flags(enabled=True, allow_tf32=False),  # TF32 would round pixel coordinates
            ):
                for name, value in self._module(inputs).items():
                    tensors[name].copy_(value)

        return enqueue

    def _wrap_buffer(self, buffer: Buffer) -> Tensor:
        return torch.as_tensor(
            SimpleNamespace(__cuda_array_interface__=buffer.array_interface), device=self._torch_device
        )


def _get_tensor_specs(tensors: dict[str, Tensor]) -> dict[str, TensorSpec]:
    return {name: TensorSpec(tuple(value.shape), value[:0].cpu().numpy().dtype) for name, value in tensors.items()}


class TorchBackend(Backend):
    name = "torch"
    resizes_on_host = False

    def __init__(self, gpu: int, threads: int) -> None:
        super().__init__()
        if not torch.cuda.is_available():
            remedy = "install NVIDIA's driver and a CUDA build of torch"
            raise BackendError(f"no NVIDIA GPU can be used by torch {torch.__version__}: {remedy}")
        self._device, self._torch_device, self._threads = CudaDevice(gpu), torch.device("cuda", gpu), threads
        self.description = f"torch {torch.__version__} on {self._device.description}"

    def read_input_specs(self, file: Path) -> dict[str, TensorSpec]:
        return self._onnx_backend.read_input_specs(file)

    def _compile(self, graph: GraphSpec, shared: TensorMap) -> CompiledModel:
        if not graph.load_module:
            return self._onnx_backend.compile(graph)
        self._device.select()
        module, examples = graph.load_module()
        inputs = {
            name: torch.zeros(graph.shapes[name], dtype=value.dtype, device=self._torch_device)
            for name, value in examples.items()
        }
        kernel = TorchKernel(module.to(self._torch_device), inputs, self._torch_device)
        return GpuModel(self._device, kernel, graph.outputs_on_device, shared)

    @cached_property
    def _onnx_backend(self) -> Backend:
        """The ONNX Runtime backend for external models, because torch cannot run an ONNX file."""
        require_extra("onnxruntime", "an ONNX model on the torch backend")
        from ..onnx_runtime import OnnxRuntimeBackend

        backend = OnnxRuntimeBackend(self._threads, self._torch_device.index)
        if not backend.uses_gpu:
            log.warning("the ONNX model runs on the CPU: install onnxruntime-gpu instead of onnxruntime")
        return backend
