"""MatMul decomposition for Turing GPUs, on which tensorrt-rtx has no fp32 MatMul."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

AXES = {"last_axis": -1, "inner_axis": -2, "row_axis": -3}


def decompose_matmuls(model: onnx.ModelProto) -> onnx.ModelProto:
    """Replace each MatMul with an fp32 Mul and ReduceSum. Requires opset 13 and operands of rank 2 or more."""
    nodes = []
    for node in model.graph.node:
        if node.op_type != "MatMul":
            nodes.append(node)
            continue
        left, right, terms = (f"{node.output[0]}_{name}" for name in ("left", "right", "terms"))
        nodes += [
            helper.make_node("Unsqueeze", [node.input[0], "last_axis"], [left]),
            helper.make_node("Unsqueeze", [node.input[1], "row_axis"], [right]),
            helper.make_node("Mul", [left, right], [terms]),
            helper.make_node("ReduceSum", [terms, "inner_axis"], node.output, keepdims=0),
        ]
    axes = [numpy_helper.from_array(np.array([axis], np.int64), name) for name, axis in AXES.items()]
    graph = helper.make_graph(
        nodes, model.graph.name, model.graph.input, model.graph.output, [*model.graph.initializer, *axes]
    )
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
