"""Runs the exported per-pixel stages of `network.stages` on a backend."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..core.images import Size
from .backends.base import Backend, CompiledModel, GraphSpec, Shapes, TensorMap
from .backends.engine_cache import compute_digest
from .build_cache import MAX_CACHED_SIZES, BuildCache

STAGE_DIRECTORY = Path(__file__).parents[1] / "stage_graphs"
STAGE_NAMES = ("verification", "temporal_filter", "upsampling", "residual_flow", "region_pooling")

Arrays = Mapping[str, np.ndarray]


class StageRunner:
    """Serialises stage runs with a lock of its own, so a stage can run concurrently with the network."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._lock = backend, threading.Lock()
        self._models = BuildCache[CompiledModel](MAX_CACHED_SIZES * len(STAGE_NAMES))

    def run_stage(self, name: str, inputs: Arrays, sizes: Mapping[str, Size]) -> dict[str, np.ndarray]:
        """Run a stage, and compile it at the first call with these shapes. `sizes` are the inputs named `*_size`."""
        arrays = {key: np.require(values, requirements=["C", "W"]) for key, values in inputs.items()}
        shapes = {key: values.shape for key, values in arrays.items()} | dict(sizes)
        model = self._models.get_or_build(
            (name, *shapes.values()), lambda: self._backend.compile(build_stage_graph(name, shapes, arrays))
        )
        with self._lock:
            outputs = model.start(arrays)()
        return {key.removeprefix("output_"): values for key, values in outputs.items()}


def build_stage_graph(name: str, shapes: Shapes, probe_inputs: TensorMap) -> GraphSpec:
    """Return the graph of stage `name`. GPU engines are validated on `probe_inputs`."""

    def load_module() -> tuple[Any, TensorMap]:
        from ..network.stages.modules import StageModule

        module = StageModule(name)
        return module, module.example_inputs

    file = STAGE_DIRECTORY / f"{name}.onnx"
    return GraphSpec(
        file,
        compute_digest(file.read_bytes()),
        shapes,
        is_small=True,
        make_probe_inputs=lambda _: probe_inputs,
        load_module=load_module,
    )
