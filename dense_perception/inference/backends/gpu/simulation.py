"""A GPU simulated on the CPU, so that the host-side code can be tested and timed on any machine."""

import ctypes
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from ..base import Backend, CompiledModel, GraphSpec, TensorMap, TensorSpec
from .device import CudaDevice, Enqueue
from .memory import Buffer, MemoryBlock, MemoryCopy
from .runner import GpuModel


class SimulatedDevice(CudaDevice):
    """Defers all work until an event is waited for, which exposes premature reuse of memory."""

    def __init__(self) -> None:
        self.copy_count = self.allocation_count = 0
        self.device_time_s = 0.0  # thread CPU time spent on simulated device work
        self._queue: list[Callable[[], object]] = []
        self._completed_count = 0

    def select(self) -> None:
        pass

    def allocate(self, size: int) -> MemoryBlock:
        self.allocation_count += 1
        block = np.zeros(size, np.uint8)
        # As in CUDA, memory is freed only after the enqueued work has finished.
        return MemoryBlock(block.ctypes.data, size, lambda _: self._queue.append(lambda: block))

    allocate_pinned = allocate

    def copy(self, copy: MemoryCopy) -> None:
        self.copy_count += 1
        self._queue.append(lambda: ctypes.memmove(*copy))

    def record_event(self) -> Callable[[], None]:
        target_count = self._completed_count + len(self._queue)

        def wait_for_event() -> None:
            start_time = time.thread_time()
            while self._completed_count < target_count:
                self._completed_count += 1
                self._queue.pop(0)()
            self.device_time_s += time.thread_time() - start_time

        return wait_for_event

    def capture_graph(self, enqueue: Enqueue) -> Callable[[], None]:
        return lambda: self._queue.append(lambda: enqueue(0))


class SimulatedKernel:
    def __init__(self, backend: "SimulatedBackend", graph: GraphSpec) -> None:
        self._model = backend.cpu.compile(graph)
        input_specs = backend.read_input_specs(graph.file)
        self.inputs = {name: TensorSpec(graph.shapes[name], spec.dtype) for name, spec in input_specs.items()}
        zeros = {name: np.zeros(*spec) for name, spec in self.inputs.items()}
        self.outputs = {
            name: TensorSpec(value.shape, value.dtype) for name, value in self._model.start(zeros)().items()
        }

    def bind(self, buffers: Mapping[str, Buffer]) -> Enqueue:
        arrays = {name: buffer.as_array() for name, buffer in buffers.items()}

        def enqueue(stream: int) -> None:
            for name, value in self._model.start({name: arrays[name] for name in self.inputs})().items():
                arrays[name][...] = value

        return enqueue


class SimulatedBackend(Backend):
    """Runs the models of a CPU backend through `GpuModel`. Not thread-safe."""

    name = description = "simulated GPU"
    resizes_on_host = False

    def __init__(self, cpu: Backend) -> None:
        super().__init__()
        self.cpu, self.device = cpu, SimulatedDevice()

    def get_host_time(self) -> float:
        """Return the calling thread's CPU time in seconds, excluding simulated device work."""
        return time.thread_time() - self.device.device_time_s

    def read_input_specs(self, file: Path) -> dict[str, TensorSpec]:
        return self.cpu.read_input_specs(file)

    def _compile(self, graph: GraphSpec, shared: TensorMap) -> CompiledModel:
        return GpuModel(self.device, SimulatedKernel(self, graph), graph.outputs_on_device, shared)
