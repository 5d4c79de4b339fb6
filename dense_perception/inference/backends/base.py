"""The interface that a runtime implements to run an ONNX graph."""

import contextlib
import logging
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...core.errors import BackendError, PerceptionError

Shapes = Mapping[str, tuple[int, ...]]
TensorMap = Mapping[str, Any]
"""Named tensors: NumPy arrays or device buffers."""

DYNAMIC_DIM = -1  # a dimension that the ONNX file does not fix

log = logging.getLogger("dense_perception")


class TensorSpec(NamedTuple):
    """The shape and dtype of a graph input or output."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class GraphSpec:
    """An ONNX file with one set of input shapes, and compilation hints."""

    file: Path
    digest: str  # of the file's content; part of the engine cache key
    shapes: Shapes  # of all inputs; may contain additional names
    outputs_on_device: bool = False  # only other models read the outputs, so no copy to the host is needed
    allows_fp16: bool = False  # learned convolutions may run in fp16
    activation_ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)  # of the quantisable convolutions
    is_small: bool = False  # the tensors are so small that per-kernel overhead is significant
    uses_half_of_cores: bool = False  # it is fastest when run concurrently with another graph
    # Takes a reference backend, and returns the inputs on which an engine is validated.
    make_probe_inputs: Callable[["Backend"], TensorMap] | None = None
    load_module: Callable[[], tuple[Any, TensorMap]] | None = None  # returns the torch module and example inputs


class CompiledModel(ABC):
    """A compiled graph. Not thread-safe."""

    output_shapes: Shapes

    @abstractmethod
    def start(self, inputs: TensorMap) -> Callable[[], TensorMap]:
        """Start a run, and return a function that returns its outputs. Only the shape of an omitted input is used.

        The caller owns host outputs. Device outputs are valid until the next run, unless passed to `retain_outputs`.
        """

    @property
    def buffers(self) -> TensorMap:
        """The device buffers of the inputs and outputs, which other models can read in place."""
        return {}

    def clone(self) -> "CompiledModel":
        """Return an equivalent model whose runs do not overwrite this model's outputs."""
        return self

    def retain_outputs(self, outputs: TensorMap) -> TensorMap:
        """Return `outputs` in a form that remains valid after the next run."""
        return outputs

    def synchronize(self) -> None:  # noqa: B027 (a no-op on the host)
        """Block until the last run has finished, even if its outputs stay on the device."""

    def copy_to_host(self, output: Any) -> np.ndarray:
        """Return `output` as a host array, copying it from the device if necessary."""
        return output


class Backend(ABC):
    name: str
    description: str  # library, version and device
    resizes_on_host = True  # whether OpenCV resizes faster than a graph does

    def __init__(self) -> None:
        self._compile_lock = threading.Lock()

    def compile(self, graph: GraphSpec, shared: TensorMap | None = None) -> CompiledModel:
        """Compile `graph`. Inputs named in `shared`, the `buffers` of other models, are always read from there."""
        with self._compile_lock, wrap_backend_errors(f"{self.description} cannot compile {graph.file.name}"):
            return self._compile(graph, shared or {})

    @abstractmethod
    def _compile(self, graph: GraphSpec, shared: TensorMap) -> CompiledModel: ...

    @abstractmethod
    def read_input_specs(self, file: Path) -> dict[str, TensorSpec]:
        """Return the inputs of the ONNX `file`, in declaration order."""


@contextlib.contextmanager
def wrap_backend_errors(message_prefix: str) -> Iterator[None]:
    """Convert any library exception to a single-line BackendError that starts with `message_prefix`."""
    try:
        yield
    except PerceptionError:
        raise
    except Exception as error:
        raise BackendError(f"{message_prefix}: {type(error).__name__}: {' '.join(str(error).split())}") from error
