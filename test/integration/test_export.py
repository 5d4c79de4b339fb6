"""The export of weights to ONNX graphs."""

import onnx
import pytest
import torch

from dense_perception.inference.export import onnx_export
from dense_perception.inference.export.weights import SHIPPED_WEIGHTS_DIRECTORY, resolve_weights_file
from dense_perception.network.network import Network
from dense_perception.network.presets import PRESETS
from dense_perception.network.storage import load_network, save_network


def test_reusing_a_shipped_graph_equals_tracing_the_weights(tmp_path, monkeypatch):
    torch.manual_seed(0)
    network, history = load_network(resolve_weights_file(None))
    for tensor in network.state_dict().values():
        tensor += 0.01 * torch.randn_like(tensor)
    save_network(tmp_path / "perturbed", network, history)
    expected = onnx_export.trace_subgraph("stereo", network, PRESETS["fast"]).graph

    monkeypatch.delattr(onnx_export, "trace_subgraph")
    onnx_export.export_model_directory(tmp_path / "perturbed", tmp_path / "export")
    actual = onnx.load(tmp_path / "export/fast_stereo.onnx").graph
    assert [tensor.raw_data for tensor in actual.initializer] == [tensor.raw_data for tensor in expected.initializer]
    assert [node.attribute for node in actual.node] == [node.attribute for node in expected.node]


@pytest.mark.parametrize("has_other_widths", [False, True], ids=["shipped directory", "other widths"])
def test_the_shipped_directory_and_other_widths_are_traced(tmp_path, monkeypatch, has_other_widths):
    network, history = load_network(resolve_weights_file(None))
    if has_other_widths:
        network = Network(network.widths.model_copy(update={"interval": 0}))
    save_network(tmp_path / "weights", network, history)
    written_files = {}
    monkeypatch.setattr(
        onnx_export, "write_atomically", lambda path, content: written_files.update({path.name: content})
    )
    monkeypatch.setattr(onnx_export, "measure_activation_ranges", lambda _: {})
    monkeypatch.setattr(onnx_export, "trace_subgraph", lambda name, *_: onnx.ModelProto(doc_string=name))
    onnx_export.export_graphs(tmp_path / "weights", tmp_path if has_other_widths else SHIPPED_WEIGHTS_DIRECTORY)
    assert onnx.load_from_string(written_files["fast_flow.onnx"]).doc_string == "flow"
