"""Execution of one graph on the GPU, with static buffers shared between models, pinned staging and a CUDA graph."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from ..base import CompiledModel, TensorMap, TensorSpec
from .device import CudaDevice, Enqueue
from .memory import Buffer, BufferLayout, MemoryPool, coalesce_copies, find_pinned_buffer

MAX_PINNED_RESULTS = 8  # per model; a caller that holds more results receives copies in pageable memory


class GpuKernel(Protocol):
    """A TensorRT engine or a torch module."""

    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]

    def bind(self, buffers: Mapping[str, Buffer]) -> Enqueue:
        """Return a function that enqueues one run, which reads and writes `buffers`."""


class GpuModel(CompiledModel):
    def __init__(
        self, device: CudaDevice, kernel: GpuKernel, outputs_on_device: bool = False, shared: TensorMap | None = None
    ) -> None:
        """If `outputs_on_device`, a run returns device buffers. Inputs named in `shared` are read from there."""
        self._device, self._kernel, self._outputs_on_device = device, kernel, outputs_on_device
        self.output_shapes = {name: spec.shape for name, spec in kernel.outputs.items()}
        self._shared = {name: buffer for name, buffer in (shared or {}).items() if name in kernel.inputs}
        input_layout = BufferLayout({name: spec for name, spec in kernel.inputs.items() if name not in self._shared})
        self._inputs = input_layout.create_buffers(device.allocate(input_layout.size))
        self._layout = BufferLayout(kernel.outputs)
        self._outputs = self._layout.create_buffers(device.allocate(self._layout.size))
        self._result_pool = MemoryPool(
            device.allocate if outputs_on_device else device.allocate_pinned, self._layout.size
        )
        self._staging: dict[str, Buffer] = {}
        self._enqueue = kernel.bind(self.buffers)  # keeps alive the objects that the captured graph references
        self._replay = device.capture_graph(self._enqueue)
        self._wait_for_last_run = device.record_event()

    @property
    def buffers(self) -> TensorMap:
        return self._shared | self._inputs | self._outputs

    def clone(self) -> CompiledModel:
        self._device.select()
        return GpuModel(self._device, self._kernel, self._outputs_on_device, self._shared)

    def start(self, inputs: TensorMap) -> Callable[[], TensorMap]:
        self._device.select()
        self._wait_for_last_run()  # it reads the staging memory, and is still active only if it was abandoned
        sources = {name: self._stage_input(name, inputs[name]) for name in self._inputs if name in inputs}
        self._copy_buffers(self._inputs, sources)
        self._replay()
        if self._outputs_on_device:
            self._wait_for_last_run = self._device.record_event()
            return lambda: self._outputs  # consumers are enqueued later on the same stream
        results = self.retain_outputs(self._outputs)
        wait_for_run = self._wait_for_last_run = self._device.record_event()

        def finish_run() -> TensorMap:
            wait_for_run()
            # The arrays are views of pinned memory, which returns to the pool when the last of them is freed.
            arrays = {name: buffer.as_array() for name, buffer in results.items()}
            return (
                arrays
                if self._result_pool.in_use_count <= MAX_PINNED_RESULTS
                else {name: array.copy() for name, array in arrays.items()}
            )

        return finish_run

    def retain_outputs(self, outputs: TensorMap) -> TensorMap:
        retained = self._layout.create_buffers(self._result_pool.acquire_block())
        self._copy_buffers(retained, outputs)
        return retained

    def synchronize(self) -> None:
        self._wait_for_last_run()

    def copy_to_host(self, output: Any) -> np.ndarray:
        if not isinstance(output, Buffer):
            return output
        staging = self._allocate_pinned_buffer(output.spec)
        self._copy_buffers({"output": staging}, {"output": output})
        self._device.record_event()()
        return staging.as_array().copy()

    def _stage_input(self, name: str, value: np.ndarray | Buffer) -> Buffer:
        if isinstance(value, Buffer):
            return value
        if value.dtype == self._kernel.inputs[name].dtype and (pinned := find_pinned_buffer(value)):
            return pinned  # another model's output, which needs no staging
        if name not in self._staging:
            self._staging[name] = self._allocate_pinned_buffer(self._kernel.inputs[name])
        np.copyto(self._staging[name].as_array(), value)
        return self._staging[name]

    def _allocate_pinned_buffer(self, spec: TensorSpec) -> Buffer:
        layout = BufferLayout({"tensor": spec})
        return layout.create_buffers(self._device.allocate_pinned(layout.size))["tensor"]

    def _copy_buffers(self, targets: TensorMap, sources: TensorMap) -> None:
        for copy in coalesce_copies((targets[name], source) for name, source in sources.items()):
            self._device.copy(copy)
