"""The CPU runtime: OpenVINO."""

import logging
import platform
import weakref
from collections.abc import Callable
from pathlib import Path

import numpy as np

from .base import DYNAMIC_DIM, Backend, CompiledModel, GraphSpec, TensorMap, TensorSpec
from .cpu_graph import quantise_convolutions, remove_identity_resizes
from .engine_cache import get_cache_directory, get_engine_filename, load_or_build
from .openvino_import import ov


def _get_port_name(port: ov.ConstOutput) -> str:
    """Return the port's name in the ONNX file. A port also inherits the names of no-op nodes that OpenVINO removes."""
    node_name = port.node.friendly_name.removesuffix("/sink_port_0")
    return node_name if node_name in port.get_names() else port.any_name


class OpenVinoModel(CompiledModel):
    def __init__(self, model: ov.CompiledModel, is_async: bool) -> None:
        """Unless `is_async` is set, `start` blocks until the run has finished."""
        self._model, self._is_async, self._idle_requests = model, is_async, [model.create_infer_request()]
        self._inputs = {_get_port_name(port): port for port in model.inputs}
        self._outputs = {_get_port_name(port): port for port in model.outputs}
        # An external model's output shape may be dynamic until it has run.
        static_outputs = {name: port for name, port in self._outputs.items() if port.partial_shape.is_static}
        self.output_shapes = {name: tuple(port.shape) for name, port in static_outputs.items()}
        self._output_dtypes = {name: port.element_type.to_dtype() for name, port in static_outputs.items()}

    def start(self, inputs: TensorMap) -> Callable[[], TensorMap]:
        request = self._idle_requests.pop() if self._idle_requests else self._model.create_infer_request()
        outputs = {name: np.empty(shape, self._output_dtypes[name]) for name, shape in self.output_shapes.items()}
        for ports, arrays in ((self._inputs, inputs), (self._outputs, outputs)):
            for name in ports.keys() & arrays.keys():
                request.set_tensor(ports[name], ov.Tensor(arrays[name], shared_memory=True))
        request.start_async()

        # The finalizer also waits for a run that an exception abandons, before its arrays are freed.
        def finish_run() -> TensorMap:
            complete_request()
            return outputs

        complete_request: Callable[[], object] = weakref.finalize(
            finish_run, self._complete_request, request, outputs, inputs
        )
        if not self._is_async:
            complete_request()
        return finish_run

    def _complete_request(
        self, request: ov.InferRequest, outputs: dict[str, np.ndarray], _retained_inputs: TensorMap
    ) -> None:
        request.wait()
        for name in self._outputs.keys() - outputs.keys():
            outputs[name] = request.get_tensor(self._outputs[name]).data.copy()
        self._idle_requests.append(request)


class CpuBackend(Backend):
    name = "cpu"
    description = f"OpenVINO {ov.get_version().partition('-')[0]}"

    def __init__(self, threads: int = 0, exact: bool = False) -> None:
        """Use only fp32 if `exact` is set, or on an architecture where int8 has not been benchmarked."""
        super().__init__()
        self._core = ov.Core()
        self._allows_int8 = not exact and platform.machine() in ("x86_64", "AMD64")
        self._core_count: int = self._core.get_property("CPU", "RANGE_FOR_STREAMS")[1]
        self._thread_limit = threads if threads < self._core_count else 0

    def read_input_specs(self, file: Path) -> dict[str, TensorSpec]:
        return {
            _get_port_name(port): TensorSpec(
                tuple(
                    dimension.get_length() if dimension.is_static else DYNAMIC_DIM for dimension in port.partial_shape
                ),
                port.element_type.to_dtype(),
            )
            for port in self._core.read_model(file).inputs
        }

    def _compile(self, graph: GraphSpec, shared: TensorMap) -> CompiledModel:
        ranges, properties = graph.activation_ranges if self._allows_int8 else {}, self._build_properties(graph)
        built_models: list[ov.CompiledModel] = []  # importing a new engine would add a quarter to its build time

        def build_engine() -> bytes:
            model = self._core.read_model(graph.file)
            model.reshape({_get_port_name(port): graph.shapes[_get_port_name(port)] for port in model.inputs})
            remove_identity_resizes(model)
            quantise_convolutions(model, ranges)
            built_models.append(self._core.compile_model(model, "CPU", properties))
            return built_models[0].export_model().getvalue()

        def load_engine(engine: bytes) -> CompiledModel:
            model = built_models.pop() if built_models else self._core.import_model(engine, "CPU", properties)
            # Each model has its own thread pool, so under a thread limit the models run sequentially.
            return OpenVinoModel(model, is_async=not self._thread_limit)

        processor = self._core.get_property("CPU", "FULL_DEVICE_NAME")
        filename = get_engine_filename(graph, ranges, properties, processor, ov.get_version())
        return load_or_build(get_cache_directory() / "cpu" / filename, [build_engine], load_engine, logging.DEBUG)

    def _build_properties(self, graph: GraphSpec) -> dict[str, object]:
        # Pinned threads would contend with the robot's other processes for their cores.
        properties: dict[str, object] = {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
        if self._thread_limit:
            properties["INFERENCE_NUM_THREADS"] = self._thread_limit
        elif graph.uses_half_of_cores:
            properties["INFERENCE_NUM_THREADS"] = max(self._core_count // 2, 1)
        if not graph.is_small:
            # Fused element-wise kernels gain about 5%, but cost a fifth more memory and half of the start-up time.
            properties["SNIPPETS_MODE"] = "DISABLE"
        return properties
