"""The CPU backends, export directories and the engine cache."""

import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from support.backends import WEIGHTS, create_exact_backend, create_stream, get_subgraphs
from support.scenes import add_box, render_wall

from dense_perception import BackendError, InputError, Perception
from dense_perception.inference.backends import engine_cache
from dense_perception.inference.backends.cpu import CpuBackend
from dense_perception.inference.backends.eager import EagerBackend
from dense_perception.inference.backends.engine_cache import compute_digest, get_engine_filename, load_or_build
from dense_perception.inference.export.resolution import find_weights
from dense_perception.inference.export.weights import SHIPPED_WEIGHTS_DIRECTORY
from dense_perception.network.presets import PRESETS
from dense_perception.network.storage import load_network, save_tensors

SIZE = 187, 301  # differs from the size at which the graphs were traced


@pytest.fixture
def export_directory(tmp_path, monkeypatch):
    """A copy of the shipped export, with torch made unimportable."""
    monkeypatch.setitem(sys.modules, "torch", None)
    return shutil.copytree(SHIPPED_WEIGHTS_DIRECTORY, tmp_path / "weights")


def compute_all_outputs(backend, preset):
    stream, (first, second) = create_stream(backend, preset, 90), add_box(render_wall(9, SIZE), (50, 120, 80, 70), 24)
    stream.push(second)
    frame = stream.push(first, second)
    return (*vars(frame.flow).values(), *vars(frame.disparity).values(), frame.superpixels.labels)


def find_borders(labels):
    return labels[:, 1:] != labels[:, :-1]


@pytest.mark.parametrize("preset", PRESETS)
def test_the_shipped_graphs_match_torch(preset):
    *expected, expected_labels = compute_all_outputs(EagerBackend(), preset)
    *fp32_outputs, labels = compute_all_outputs(create_exact_backend(), preset)
    for actual, reference in zip(fp32_outputs, expected, strict=True):
        assert np.percentile(np.abs(actual - reference), 99) < 0.01
    assert (find_borders(labels) == find_borders(expected_labels)).mean() > 0.995

    *int8_outputs, labels = compute_all_outputs(CpuBackend(), preset)
    for actual, reference in zip(int8_outputs, expected, strict=True):
        assert np.median(np.abs(actual - reference)) < 0.05
    assert (find_borders(labels) == find_borders(expected_labels)).mean() > 0.97


def test_the_shipped_weights_include_their_recipe_and_graphs():
    assert (WEIGHTS.graph_directory, WEIGHTS.manifest.presets) == (SHIPPED_WEIGHTS_DIRECTORY, PRESETS)
    stages = [stage for run in load_network(WEIGHTS.file)[1] for stage in run["recipe"]["stages"]]
    # BSDS500 trained only a superpixel head that was later reinitialised.
    last_reset = max(index for index, stage in enumerate(stages) if stage.get("afresh"))
    retained = [stage for index, stage in enumerate(stages) if stage["task"] != "superpixels" or index >= last_reset]
    assert {(stage["task"], *stage["data"]) for stage in retained} == {
        (task, "generated") for task in ("matching", "interval", "superpixels")
    }


def test_a_graph_with_a_hash_mismatch_is_rejected(export_directory):
    perception = Perception("fast", "cpu", export_directory)
    shutil.copy(export_directory / "accurate_flow.onnx", export_directory / "fast_flow.onnx")
    for load_graph in (lambda: Perception(weights=export_directory), lambda: perception.flow(*render_wall(size=SIZE))):
        with pytest.raises(InputError, match=r"fast_flow\.onnx does not match its hash"):
            load_graph()


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "not a manifest"), ("[]", "not a manifest"), ('{"version": 99}', "upgrade it")]
)
def test_an_invalid_manifest_is_rejected_with_the_cause(export_directory, text, cause):
    (export_directory / "graphs.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        find_weights(export_directory)


def test_the_manifest_determines_the_working_sizes(export_directory):
    manifest = json.loads((export_directory / "graphs.json").read_bytes())
    manifest["presets"]["fast"]["scale"], manifest["presets"]["fast"]["stereo"][0]["scale"] = 0.25, 0.5
    (export_directory / "graphs.json").write_text(json.dumps(manifest, indent=1), "utf-8-sig", newline="\r\n")
    perception = Perception("fast", "cpu", export_directory)
    assert [perception.estimator.get_downscale_factor(output, (240, 320)) for output in ("flow", "disparity")] == [4, 2]


@pytest.mark.parametrize(("version", "has_large_stereo"), [(1, False), (1, True), (2, True)], ids=["0.1", "0.2", "0.3"])
def test_an_older_export_loads_without_torch(export_directory, version, has_large_stereo):
    if not has_large_stereo:
        (export_directory / "accurate_large_stereo.onnx").unlink()
    if version == 1:
        graph = onnx.load(export_directory / "accurate_superpixels.onnx")
        graph.graph.output.remove(next(output for output in graph.graph.output if output.name == "traits"))
        onnx.save(graph, export_directory / "accurate_superpixels.onnx")
    files = export_directory / "ranges.json", *export_directory.glob("*.onnx")
    hashes = {file.name: compute_digest(file.read_bytes()) for file in files}
    manifest = {"version": version, "weights": WEIGHTS.manifest.weights, **hashes}
    (export_directory / "graphs.json").write_text(json.dumps(manifest))
    perception = Perception(backend="cpu", weights=export_directory)
    assert perception.estimator.get_downscale_factor("disparity", (2056, 2464)) == (1 if has_large_stereo else 3)
    superpixels = perception.superpixels(render_wall(size=SIZE)[0], 50)
    assert (superpixels.labels.max(), superpixels.fine is None) == (49, version == 1)


def test_without_openvino_the_cpu_backend_uses_onnx_runtime(monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert np.median(Perception("fast", "cpu").disparity(*render_wall(9, SIZE)).disparity) == pytest.approx(9, abs=0.5)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(BackendError, match="pip install openvino"):
        Perception("fast", "cpu")


def test_invalid_weights_are_rejected_with_the_cause(tmp_path):
    path, network = tmp_path / "model.safetensors", load_network(WEIGHTS.file)[0]
    tensors, header = network.state_dict(), {"widths": network.widths.model_dump()}
    nan_tensors = {name: tensor * torch.nan for name, tensor in tensors.items()}
    for write, cause in (
        (lambda: torch.save(tensors, path), "cannot be read as safetensors"),
        (lambda: path.write_bytes(WEIGHTS.file.read_bytes()[:9999]), "cannot be read as safetensors"),
        (lambda: save_tensors(path, "checkpoint", tensors, {}), "not a dense_perception weights file"),
        (lambda: save_tensors(path, "weights", tensors, {"format": 99}), "upgrade"),
        (lambda: save_tensors(path, "weights", {"unknown": torch.ones(1)}, header), "another architecture"),
        (lambda: save_tensors(path, "weights", nan_tensors, header), "not finite"),
    ):
        write()
        with pytest.raises(InputError, match=cause):
            Perception(backend="cpu", weights=path)


def test_an_engine_is_keyed_by_graph_shapes_device_and_version():
    flow, stereo = (get_subgraphs("fast")[name] for name in ("flow", "stereo"))
    cases = [(flow, "Orin", "10.3"), (flow, "H100", "10.3"), (flow, "Orin", "11.0"), (stereo, "Orin", "10.3")]
    cases.append((replace(flow, shapes={}), "Orin", "10.3"))
    assert len({get_engine_filename(*case).split("_")[-1] for case in cases}) == len(cases)


def check_engine(engine):
    if b"nan" in engine:
        raise BackendError("engine output is not finite")
    return engine


def test_a_cached_engine_is_reused_unless_it_is_truncated(tmp_path, caplog):
    path = tmp_path / "a.engine"
    assert load_or_build(path, [lambda: b"first"], check_engine) == b"first"
    assert load_or_build(path, [lambda: b"second"], check_engine) == b"first"
    path.write_bytes(path.read_bytes()[:-1])
    assert load_or_build(path, [lambda: b"third"], check_engine) == b"third"
    assert "because the cached engine is damaged" in caplog.text


def test_the_least_recently_used_engine_is_evicted(tmp_path, monkeypatch):
    monkeypatch.setattr(engine_cache, "MAX_CACHED_ENGINES", 2)
    for index, name in enumerate("ab"):
        load_or_build(tmp_path / f"{name}.engine", [lambda: b"engine"], check_engine)
        os.utime(tmp_path / f"{name}.engine", (index, index))
    for name in "ac":
        load_or_build(tmp_path / f"{name}.engine", [lambda: b"engine"], check_engine)
    assert {path.stem for path in tmp_path.iterdir()} == {"a", "c"}


def test_an_engine_that_fails_its_check_is_not_cached(tmp_path, caplog):
    path = tmp_path / "a.engine"
    with pytest.raises(BackendError, match="not finite"):
        load_or_build(path, [lambda: b"nan"], check_engine)
    assert not path.exists()
    assert load_or_build(path, [lambda: b"nan", lambda: b"fp32"], check_engine) == b"fp32"
    assert "because engine output is not finite" in caplog.text


def test_concurrent_builds_share_a_cache_entry(tmp_path):
    path, engines = tmp_path / "a.engine", [bytes([index]) * 2**20 for index in range(4)]
    with ThreadPoolExecutor(4) as pool:
        loaded = set(pool.map(lambda engine: load_or_build(path, [lambda: engine], check_engine), engines * 4))
    assert loaded <= set(engines)
    assert load_or_build(path, [], check_engine) in engines
    assert list(tmp_path.iterdir()) == [path]


def test_an_unwritable_engine_cache_only_warns(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert load_or_build(tmp_path / "file" / "a.engine", [lambda: b"engine"], check_engine) == b"engine"
    assert "DENSE_PERCEPTION_CACHE" in caplog.text


def test_an_export_to_an_unwritable_cache_raises_with_the_cause(tmp_path, monkeypatch):
    monkeypatch.setenv("DENSE_PERCEPTION_CACHE", str(weights_file := shutil.copy(WEIGHTS.file, tmp_path)))
    with pytest.raises(InputError, match=r"Not a directory.*DENSE_PERCEPTION_CACHE"):
        find_weights(weights_file)
