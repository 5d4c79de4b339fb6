"""Weights and checkpoints of earlier formats. Release 0.3 wrote `format_1`, and release 0.4 `format_2`."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.paths import TEST_DIRECTORY
from support.scenes import render_wall

from dense_perception import InputError, Perception
from dense_perception.network import storage
from dense_perception.network.network import Network
from dense_perception.network.presets import PRESETS
from dense_perception.network.storage import load_network, load_tensors, save_network
from dense_perception.network.widths import NetworkWidths
from dense_perception.training.loop import train
from dense_perception.training.losses import match_views
from dense_perception.training.recipe import Recipe
from dense_perception.training.state import CHECKPOINT_FILE

FORMAT_1_DIRECTORY = TEST_DIRECTORY / "support/format_1"
FORMAT_2_DIRECTORY = TEST_DIRECTORY / "support/format_2"


@pytest.mark.parametrize("directory", [FORMAT_1_DIRECTORY, FORMAT_2_DIRECTORY], ids=lambda path: path.name)
@torch.no_grad()
def test_earlier_weights_reproduce_the_outputs_of_their_release(directory):
    network, history = load_network(directory / "model.safetensors")
    expected = np.load(directory / "results.npz")
    images = torch.from_numpy(expected["images"]).float()
    stereo, flow = match_views(network, images[None] / 255, (1, 2, 2))[1]
    actual = {
        "shift": stereo.field,
        "shift_trust": stereo.confidence_logit,
        "flow": flow.field,
        "flow_trust": flow.confidence_logit,
        "association": network.compute_association(images[:1], PRESETS["accurate"], (8, 12), 4),
    }
    for name, values in actual.items():
        assert values.numpy() == pytest.approx(expected[name], abs=0.01), name
    assert len(history) > 0


def test_weights_of_format_1_run_on_the_cpu_backend():
    perception = Perception("fast", "cpu", FORMAT_1_DIRECTORY / "model.safetensors")
    assert np.median(perception.disparity(*render_wall()).disparity) == pytest.approx(20, abs=0.5)


def test_a_checkpoint_of_format_1_migrates_losslessly_and_resumes(tmp_path):
    shutil.copy(FORMAT_1_DIRECTORY / CHECKPOINT_FILE, tmp_path)
    migrated, metadata = load_tensors(tmp_path / CHECKPOINT_FILE, "checkpoint")
    migrated_bytes = {tensor.numpy().tobytes() for tensor in migrated.values()}
    assert all(tensor.numpy().tobytes() in migrated_bytes for tensor in load_file(tmp_path / CHECKPOINT_FILE).values())

    assert train(Recipe.model_validate(metadata["recipe"]), tmp_path)
    trained, resumed_metadata = load_tensors(tmp_path / CHECKPOINT_FILE, "checkpoint")
    assert [header["spent"][0]["steps"] for header in (metadata, resumed_metadata)] == [1, 3]
    assert resumed_metadata["history"] == metadata["history"]
    assert trained["encoder.stem.0.bias:step"] == 3
    gate = "stereo.rows.gate.weight:value"
    assert not migrated[gate].any()
    assert trained[gate].any()


def test_a_checkpoint_of_format_2_resumes_with_its_own_widths(tmp_path):
    weights = load_file(FORMAT_2_DIRECTORY / "model.safetensors")
    recipe = {"textures": 3, "stages": [{"task": "matching", "steps": 2, "batch": 1, "size": [64, 64]}]}
    spent = [{"steps": 1, "seconds": 1.0, "finished": False}]
    header = {"kind": "checkpoint", "format": 2, "history": [], "recipe": recipe, "spent": spent}
    tensors = {f"{name}:{key}": value.clone() for name, value in weights.items() for key in ("value", "average")}
    save_file(tensors, tmp_path / CHECKPOINT_FILE, {"dense_perception": json.dumps(header)})
    assert train(Recipe.model_validate(recipe), tmp_path)
    trained = load_network(tmp_path / "model.safetensors")[0].state_dict()
    assert trained.keys() == weights.keys()
    assert 0 < max((trained[name] - value).abs().max() for name, value in weights.items()) < 0.01


def test_weights_of_a_later_format_require_an_upgrade(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", storage.FORMAT_VERSION + 1)
        save_network(tmp_path / "later.safetensors", Network(NetworkWidths()), [])
    with pytest.raises(InputError, match="upgrade"):
        load_network(tmp_path / "later.safetensors")
