"""Export of torch modules to ONNX graphs with dynamic image sizes."""

import io
import json
import warnings
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from ...core.files import write_atomically
from ...network.network import Network
from ...network.presets import PRESETS, Preset
from ...network.stages.modules import STAGES, StageModule
from ...network.storage import load_network
from ...network.subgraphs import Tensors, build_subgraph, make_example_inputs
from ..backends.engine_cache import compute_digest
from .activation_ranges import measure_activation_ranges
from .manifest import MANIFEST_FILE, RANGES_FILE, Manifest, get_graph_filename, read_manifest
from .weights import SHIPPED_WEIGHTS_DIRECTORY, WEIGHTS_FILE, Weights

OPSET = 17  # TensorRT 10.1 to 10.13 runs the bilinear GridSample of opset 20 as nearest


class _PositionalAdapter(nn.Module):
    def __init__(self, module: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.part, self.names = module, names  # `part` prefixes the initializer names in the exported graphs

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.part(dict(zip(self.names, tensors, strict=True))).values())


def export_model_directory(source: Path, directory: Path) -> Path:
    """Write the weights `source` and their graphs to `directory`, which then loads without torch."""
    load_network(source)
    write_atomically(directory / WEIGHTS_FILE, source.read_bytes())
    export_graphs(directory / WEIGHTS_FILE, directory)
    return directory


@torch.no_grad()
def export_graphs(weights: Path, directory: Path) -> Manifest:
    network, _ = load_network(weights)
    files = {RANGES_FILE: json.dumps(measure_activation_ranges(network)).encode()}
    is_shipped_directory = directory.resolve() == SHIPPED_WEIGHTS_DIRECTORY.resolve()
    reused_graphs = {} if is_shipped_directory else _reuse_shipped_graphs(network)
    for preset in PRESETS.values():
        for name in preset.subgraph_names:
            filename = get_graph_filename(preset.name, name)
            files[filename] = (reused_graphs.get(filename) or trace_subgraph(name, network, preset)).SerializeToString()
    digests = {name: compute_digest(content) for name, content in files.items()}
    manifest = Manifest(weights=compute_digest(weights.read_bytes()), files=digests, presets=PRESETS)
    for name, content in files.items():
        write_atomically(directory / name, content)
    write_atomically(directory / MANIFEST_FILE, f"{manifest.model_dump_json(indent=1)}\n".encode())
    return manifest


def _reuse_shipped_graphs(network: Network) -> dict[str, onnx.ModelProto]:
    """Return the shipped graphs with `network`'s tensors, or none if they do not fit. Tracing takes half a minute."""
    file, manifest = SHIPPED_WEIGHTS_DIRECTORY / WEIGHTS_FILE, read_manifest(SHIPPED_WEIGHTS_DIRECTORY)
    if not manifest or manifest.weights != compute_digest(file.read_bytes()) or manifest.presets != PRESETS:
        return {}
    shipped_network, state = load_network(file)[0], network.state_dict()
    if shipped_network.widths != network.widths:
        return {}
    # The key is the content, because the exporter renames the biases that it reshapes.
    replacements = {old.numpy().tobytes(): state[name] for name, old in shipped_network.state_dict().items()}
    if len(replacements) < len(state):
        return {}
    shipped = Weights(file, SHIPPED_WEIGHTS_DIRECTORY, manifest)
    graphs = {name: onnx.load(shipped.get_verified_path(name)) for name in manifest.files if name != RANGES_FILE}
    for initializer in (tensor for model in graphs.values() for tensor in model.graph.initializer):
        initializer.raw_data = replacements[initializer.raw_data].numpy().tobytes()
    return graphs


@torch.no_grad()
def trace_subgraph(name: str, network: Network, preset: Preset) -> onnx.ModelProto:
    return _export_module(build_subgraph(name, network, preset), make_example_inputs(name, network, preset))


@torch.no_grad()
def export_stages(directory: Path) -> None:
    """Write the graph of each per-pixel stage to `directory`."""
    for name in STAGES:
        module = StageModule(name)
        write_atomically(directory / f"{name}.onnx", _export_module(module, module.example_inputs).SerializeToString())


def _export_module(module: nn.Module, inputs: Tensors) -> onnx.ModelProto:
    outputs, buffer = module(inputs), io.BytesIO()
    image_axes = {name: _get_image_axes(tensor) for name, tensor in (inputs | outputs).items() if tensor.dim() > 1}
    with warnings.catch_warnings():
        # The tracer warns about each constant channel count; the tests check that no image size becomes constant.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            _PositionalAdapter(module, list(inputs)).eval(),
            tuple(inputs.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: {h: f"{name}_height", w: f"{name}_width"} for name, (h, w) in image_axes.items()},
            opset_version=OPSET,
            dynamo=False,
        )
    return _compact_graph(onnx.load_from_string(buffer.getvalue()))


def _get_image_axes(tensor: Tensor) -> tuple[int, int]:
    """Return the axes of the height and the width. Channels come last only where they are the shortest axis."""
    has_channels_last = tensor.dim() == 3 and tensor.shape[2] < tensor.shape[0]
    return (0, 1) if has_channels_last else (tensor.dim() - 2, tensor.dim() - 1)


def _compact_graph(model: onnx.ModelProto) -> onnx.ModelProto:
    """Merge duplicate nodes and shorten tensor names: tracing repeats its shape arithmetic thousands of times."""
    graph, outputs = model.graph, {output.name for output in model.graph.output}
    outputs_by_key: dict[tuple[object, ...], list[str]] = {}
    new_names: dict[str, str] = {}
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        node.input[:] = [new_names.get(name, name) for name in node.input]
        key = (
            node.op_type,
            len(node.output),
            *node.input,
            *(attribute.SerializeToString() for attribute in node.attribute),
        )
        if key not in outputs_by_key or outputs.intersection(node.output):
            outputs_by_key[key] = [
                name if name in outputs else f"t{len(nodes)}_{index}" for index, name in enumerate(node.output)
            ]
            nodes.append(node)
        new_names.update(zip(node.output, outputs_by_key[key], strict=True))
        node.output[:], node.name = outputs_by_key[key], f"{node.op_type}{len(nodes)}"
    model.graph.CopyFrom(
        onnx.helper.make_graph(nodes, "dense_perception", graph.input, graph.output, graph.initializer)
    )
    return model
