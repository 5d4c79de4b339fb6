"""TensorRT builds an engine for each per-pixel stage."""

from importlib.util import find_spec

import pytest
from support.stage_calls import record_stage_calls

from dense_perception.inference.backends.gpu.builder import TENSORRT_PACKAGES, build_engine
from dense_perception.inference.stage_runner import STAGE_NAMES, build_stage_graph


@pytest.mark.skipif(not any(map(find_spec, TENSORRT_PACKAGES)), reason="TensorRT is not installed")
@pytest.mark.parametrize("name", STAGE_NAMES)
def test_tensorrt_compiles_the_stage(name):
    inputs, sizes = record_stage_calls()[name]
    graph = build_stage_graph(name, {key: values.shape for key, values in inputs.items()} | sizes, inputs)
    # Only the verification has matrix products, which are rewritten for Turing.
    for capability in ("86", "75") if name == "verification" else ("86",):
        assert len(build_engine(graph, half=False, capability=capability)) > 1000
