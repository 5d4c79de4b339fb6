"""Conversion of an ONNX graph to mixed precision, because TensorRT 11 has no fp16 flag."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FP16_PROPAGATING_OPS = ("Relu", "Add")


def convert_convolutions_to_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Convert learned convolutions, and the Relu and Add nodes between them, to fp16.

    All other nodes stay fp32: fp16 has a resolution of half a pixel above 512, and only convolutions with fixed
    weights process coordinates. A learned weight is identified by torch's name suffix `.weight`.
    """
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    fp16_names: dict[str, str] = {}  # the name of each tensor's fp16 version
    fp16_outputs: set[str] = set()
    nodes, new_weights = [], []

    def convert_tensor(name: str) -> str:
        if name not in fp16_names:
            fp16_names[name] = f"{name}_half"
            if name in weights:
                values = numpy_helper.to_array(weights[name]).astype(np.float16)
                new_weights.append(numpy_helper.from_array(values, fp16_names[name]))
            else:
                nodes.append(helper.make_node("Cast", [name], [fp16_names[name]], to=TensorProto.FLOAT16))
        return fp16_names[name]

    for node in model.graph.node:
        is_learned = node.op_type == "Conv" and node.input[1] in weights and node.input[1].endswith(".weight")
        if not is_learned and not (node.op_type in FP16_PROPAGATING_OPS and fp16_outputs.issuperset(node.input)):
            nodes.append(node)
            continue
        (output,), clone = node.output, onnx.NodeProto()
        clone.CopyFrom(node)
        clone.input[:], clone.output[:] = [convert_tensor(name) for name in node.input], [f"{output}_half"]
        fp16_names[output] = clone.output[0]
        fp16_outputs.add(output)
        nodes += [clone, helper.make_node("Cast", clone.output, [output], to=TensorProto.FLOAT)]

    used_names = {name for node in nodes for name in node.input} | {output.name for output in model.graph.output}
    graph = helper.make_graph(
        [node for node in nodes if used_names.intersection(node.output)],
        model.graph.name,
        model.graph.input,
        model.graph.output,
        [tensor for tensor in (*weights.values(), *new_weights) if tensor.name in used_names],
    )
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
