"""One CUDA device, with a stream and its memory. The only module that calls CUDA."""

import weakref
from collections.abc import Callable
from typing import Any

from ....core.errors import BackendError
from ....core.extras import require_extra
from .memory import MemoryBlock, MemoryCopy

Enqueue = Callable[[int], None]
"""Enqueues one run on the CUDA stream whose handle is the argument."""


class CudaDevice:
    def __init__(self, index: int = 0) -> None:
        require_extra("cuda", "a GPU backend")
        try:
            from cuda.bindings import runtime
        except ImportError as error:  # for example if another package is named `cuda`
            raise BackendError(f"CUDA's bindings cannot be loaded ({error}): run pip install cuda-bindings") from None

        self._cuda, self._index = runtime, index
        try:
            device_count = self._call_cuda("cudaGetDeviceCount")
        except RuntimeError as error:
            remedy = "install NVIDIA's driver, and cuda-bindings of the major version of its CUDA"
            raise BackendError(f"no NVIDIA GPU can be used ({error}): {remedy}") from None
        if index >= device_count:
            raise BackendError(f"there is no GPU {index}: this machine has {device_count}, numbered from 0")
        self.select()
        properties = self._call_cuda("cudaGetDeviceProperties", index)
        name = bytes(properties.name).split(b"\0")[0].decode()
        self.capability = f"{properties.major}{properties.minor}"
        self.description = f"{name} sm{self.capability}"
        # Graphs are captured on a separate stream, so that inference continues while another thread compiles.
        self._stream, self._capture_stream = self._create_stream(), self._create_stream()

    def select(self) -> None:
        """Make this the calling thread's current device."""
        self._call_cuda("cudaSetDevice", self._index)

    def allocate(self, size: int) -> MemoryBlock:
        """Allocate `size` bytes, zeroed so that indices computed from them stay in bounds."""
        block = MemoryBlock(int(self._call_cuda("cudaMalloc", size)), size, self._cuda.cudaFree)
        self._call_cuda("cudaMemsetAsync", block.address, 0, size, self._stream)
        return block

    def allocate_pinned(self, size: int) -> MemoryBlock:
        return MemoryBlock(int(self._call_cuda("cudaMallocHost", size)), size, self._cuda.cudaFreeHost)

    def copy(self, copy: MemoryCopy) -> None:
        direction = self._cuda.cudaMemcpyKind.cudaMemcpyDefault
        self._call_cuda("cudaMemcpyAsync", copy.target, copy.source, copy.size, direction, self._stream)

    def record_event(self) -> Callable[[], None]:
        """Return a function that blocks until all currently enqueued work has finished."""
        flags = self._cuda.cudaEventDisableTiming | self._cuda.cudaEventBlockingSync
        event = self._call_cuda("cudaEventCreateWithFlags", flags)
        self._call_cuda("cudaEventRecord", event, self._stream)

        def wait_for_event() -> None:
            self._call_cuda("cudaEventSynchronize", event)

        weakref.finalize(wait_for_event, self._cuda.cudaEventDestroy, event).atexit = False
        return wait_for_event

    def capture_graph(self, enqueue: Enqueue) -> Callable[[], None]:
        """Capture the work of `enqueue` as a CUDA graph, and return a function that launches it."""
        stream = self._capture_stream
        self.record_event()()
        enqueue(int(stream))  # the first run allocates memory and loads kernels, which cannot be captured
        self._call_cuda("cudaStreamSynchronize", stream)
        self._call_cuda("cudaStreamBeginCapture", stream, self._cuda.cudaStreamCaptureMode.cudaStreamCaptureModeRelaxed)
        try:
            enqueue(int(stream))
        finally:
            graph = self._call_cuda("cudaStreamEndCapture", stream)
        executable = self._call_cuda("cudaGraphInstantiate", graph, 0)
        self._call_cuda("cudaGraphDestroy", graph)

        def replay_graph() -> None:
            self._call_cuda("cudaGraphLaunch", executable, self._stream)

        weakref.finalize(replay_graph, self._cuda.cudaGraphExecDestroy, executable).atexit = False
        return replay_graph

    def _create_stream(self) -> Any:
        stream = self._call_cuda("cudaStreamCreateWithFlags", self._cuda.cudaStreamNonBlocking)
        weakref.finalize(self, self._cuda.cudaStreamDestroy, stream).atexit = False
        return stream

    def _call_cuda(self, function: str, *arguments: object) -> Any:
        status, *results = getattr(self._cuda, function)(*arguments)
        if status != self._cuda.cudaError_t.cudaSuccess:
            raise BackendError(f"{function} returned {status.name}")
        return results[0] if results else None
