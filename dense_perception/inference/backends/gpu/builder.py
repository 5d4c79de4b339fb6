"""Compilation of an ONNX graph to a TensorRT engine with static shapes."""

import functools
import importlib
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ....core.errors import BackendError
from ..base import DYNAMIC_DIM, GraphSpec, TensorSpec, wrap_backend_errors

TENSORRT_PACKAGES = ("tensorrt", "tensorrt_rtx")
TURING_CAPABILITY = "75"
CUDA_MISMATCH_MESSAGE = "TensorRT cannot start CUDA; install the build for the driver's CUDA, such as tensorrt-cu12"


@functools.cache
def load_tensorrt() -> tuple[Any, Any]:
    """Return the TensorRT module and the logger that all TensorRT objects must share."""
    name = next(filter(find_spec, TENSORRT_PACKAGES), None)
    if name is None:
        raise BackendError("TensorRT is not installed: JetPack has it, and on a desktop run pip install tensorrt")
    with wrap_backend_errors(f"{name} cannot be loaded"):
        module = importlib.import_module(name)
        return module, module.Logger(module.Logger.ERROR)


def read_onnx_input_specs(file: Path) -> dict[str, TensorSpec]:
    import onnx

    return {
        value_info.name: TensorSpec(
            tuple(
                dimension.dim_value if dimension.dim_value > 0 else DYNAMIC_DIM
                for dimension in value_info.type.tensor_type.shape.dim
            ),
            onnx.helper.tensor_dtype_to_np_dtype(value_info.type.tensor_type.elem_type),
        )
        for value_info in _get_graph_inputs(onnx.load(file, load_external_data=False))
    }


def build_engine(graph: GraphSpec, half: bool, capability: str) -> bytes:
    """Return a serialised engine, in fp16 if `half`. `capability` is the GPU's compute capability, such as "86"."""
    trt, logger = load_tensorrt()
    with wrap_backend_errors(CUDA_MISMATCH_MESSAGE):
        builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    model, is_rtx = _load_static_model(graph, half), hasattr(trt, "ComputeCapability")
    # Only built-in graphs have `load_module`, and only they are known to meet the rewrite's preconditions.
    if is_rtx and capability == TURING_CAPABILITY and graph.load_module:
        from .matmul_rewrite import decompose_matmuls

        model = decompose_matmuls(model)
    # The parser resolves external weight files relative to this path.
    if not parser.parse(model.SerializeToString(), str(graph.file)):
        raise BackendError(f"TensorRT {trt.__version__} cannot read {graph.file.name}: {parser.get_error(0)}")
    config = builder.create_builder_config()
    # Pixel coordinates pass through matrix products, and TF32 would round them to ten bits.
    config.clear_flag(trt.BuilderFlag.TF32)
    if is_rtx:  # tensorrt-rtx excludes Turing by default
        config.num_compute_capabilities = 1
        config.set_compute_capability(
            getattr(trt.ComputeCapability, f"SM{capability}", trt.ComputeCapability.CURRENT), 0
        )
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise BackendError(f"TensorRT {trt.__version__} cannot build {graph.file.name}; see the TensorRT log above")
    return bytes(engine)


def _load_static_model(graph: GraphSpec, half: bool) -> Any:
    """Return the ONNX model with static input shapes and with workarounds for TensorRT's parser."""
    import onnx

    from .half_precision import convert_convolutions_to_fp16

    model = onnx.load(graph.file, load_external_data=False)
    for value_info in _get_graph_inputs(model):
        for dimension, length in zip(value_info.type.tensor_type.shape.dim, graph.shapes[value_info.name], strict=True):
            dimension.dim_value = length
    for value_info in model.graph.output:
        value_info.type.tensor_type.ClearField("shape")
    for node in model.graph.node:
        # TensorRT 10.1 to 10.13 treats opset 20's "linear" as nearest. It is the default, so it can be removed.
        for attribute in [
            candidate for candidate in node.attribute if node.op_type == "GridSample" and candidate.s == b"linear"
        ]:
            node.attribute.remove(attribute)
    return convert_convolutions_to_fp16(model) if half else model


def _get_graph_inputs(model: Any) -> list[Any]:
    """Return the graph's inputs without the initializers, which older exporters list among them."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value_info for value_info in model.graph.input if value_info.name not in weights]
