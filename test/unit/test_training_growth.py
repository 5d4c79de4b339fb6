"""Growth of the network, and the widths in its files."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
from support.scenes import add_box, render_wall

from dense_perception import InputError
from dense_perception.inference.export.weights import WEIGHTS_FILE, resolve_weights_file
from dense_perception.network.growth import grow_network
from dense_perception.network.network import Network
from dense_perception.network.presets import PRESETS
from dense_perception.network.storage import load_network, save_network
from dense_perception.network.widths import NetworkWidths
from dense_perception.training.loop import train
from dense_perception.training.losses import match_views
from dense_perception.training.recipe import Recipe, load_recipe

SHIPPED_WEIGHTS = resolve_weights_file(None)
# Every width grows by a different amount, which exposes a channel offset that uses the wrong one.
WIDTH_INCREMENTS = dict(zip(NetworkWidths.model_fields, (5, 6, 3, 4, 12, 13, 7, 9, 8, 10, 11), strict=True))


@pytest.fixture(scope="module")
def shipped():
    return load_network(SHIPPED_WEIGHTS)[0]


@pytest.fixture(scope="module")
def wider(shipped):
    return NetworkWidths(**{name: width + WIDTH_INCREMENTS[name] for name, width in shipped.widths})


@torch.no_grad()
def compute_outputs(network):
    pair = add_box(render_wall(6, (96, 160)), (30, 60, 40, 40), 14)
    images = torch.tensor(np.stack([*pair, render_wall(6, (96, 160), (5, -3))[0]])).permute(0, 3, 1, 2).float()
    stereo, flow = match_views(network, images[None] / 255, (1, 2, 2, 2))[1]
    association = network.compute_association(images[:1], PRESETS["accurate"], (8, 12), 4)
    outputs = [
        stereo.field,
        stereo.confidence_logit.sigmoid(),
        flow.field,
        flow.confidence_logit.sigmoid(),
        association,
    ]
    return outputs + ([] if stereo.margins is None else [stereo.margins.log()])


@pytest.mark.parametrize("target", ["large", "wider"])
def test_grown_weights_give_the_same_output(shipped, wider, target):
    torch.manual_seed(0)
    grown = grow_network(shipped, wider if target == "wider" else load_recipe(target).widths)
    for expected, actual in zip(compute_outputs(shipped), compute_outputs(grown), strict=False):
        assert (actual - expected).abs().max() < 0.01


def test_growth_preserves_the_optional_layers(shipped, wider):
    torch.manual_seed(0)
    source = grow_network(shipped, wider).requires_grad_(False)
    for parameter in source.parameters():
        parameter += 0.003 * torch.randn_like(parameter)
    grown = grow_network(source, NetworkWidths(**{name: width + WIDTH_INCREMENTS[name] for name, width in wider}))
    for expected, actual in zip(compute_outputs(source), compute_outputs(grown), strict=True):
        assert (actual - expected).abs().max() < 0.01


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"hidden": 8}, "widths.hidden is 8, and must be at least"), ({"detail": 9}, "head must grow")],
)
def test_shrinking_is_rejected(shipped, change, cause):
    with pytest.raises(InputError, match=cause):
        grow_network(shipped, shipped.widths.model_copy(update=change))


def test_a_grown_run_trains_its_new_channels_and_resumes_exactly(shipped, wider, tmp_path):
    stage = {"task": "matching", "steps": 4, "batch": 1, "size": [64, 96], "passes": [1, 1, 1, 1], "weight_decay": 0}
    recipe = Recipe(textures=3, widths=wider, stages=[stage])
    assert train(recipe, tmp_path / "uninterrupted", weights=SHIPPED_WEIGHTS)
    assert not train(recipe, tmp_path / "resumed", minutes=0, weights=SHIPPED_WEIGHTS)
    assert train(recipe, tmp_path / "resumed", weights=SHIPPED_WEIGHTS)
    for name in (WEIGHTS_FILE, "checkpoint.safetensors"):
        expected, actual = (safetensors.torch.load_file(tmp_path / run / name) for run in ("uninterrupted", "resumed"))
        assert all(torch.equal(actual[key], value) for key, value in expected.items())

    # A momentum is zero only if every gradient was. The matching stage does not train the superpixel head.
    initial_state, grown_state = shipped.state_dict(), Network(wider).state_dict()
    for name in (name for name in grown_state if not name.startswith("superpixels")):
        momentum = actual.get(f"{name}:momentum", actual.get(f"{name}:exp_avg"))
        initial_shape = initial_state[name].shape if name in initial_state else (0, 0)
        for axis, initial_count in enumerate(initial_shape[: min(momentum.dim(), 2)]):
            has_gradient = momentum.movedim(axis, 0).reshape(momentum.shape[axis], -1).any(1)
            # Some random ReLU channels are inactive on so few samples.
            assert has_gradient[initial_count:].sum() >= len(has_gradient[initial_count:]) / 2, (name, axis)


def test_a_weights_file_states_its_widths(wider, tmp_path):
    save_network(tmp_path / WEIGHTS_FILE, Network(wider), [])
    assert load_network(tmp_path / WEIGHTS_FILE)[0].widths == wider


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"widths": None}, "widths: the top level"),
        ({"widths": {"stem": 16}}, "widths lacks branch"),
        ({"widths": {"stem": 10**9}}, "stem: Input should be less than"),
        ({"widths": {"depth": 3}}, "depth: Extra"),
        ({"widths": {"head": 8}}, "head is 8"),
        ({"widths": NetworkWidths(stem=99).model_dump()}, "another architecture"),
        ({"format": "3"}, "positive integer"),
        ({"history": None}, "no history"),
        ("{", "not valid JSON"),
        ("[]", "not a dense_perception weights file"),
    ],
)
def test_an_invalid_header_is_rejected_with_the_cause(shipped, tmp_path, change, cause):
    header = {"kind": "weights", "format": 3, "widths": shipped.widths.model_dump(), "history": []}
    text = change if isinstance(change, str) else json.dumps(header | change)
    tensors = {name: tensor.contiguous() for name, tensor in shipped.state_dict().items()}
    safetensors.torch.save_file(tensors, tmp_path / WEIGHTS_FILE, {"dense_perception": text})
    with pytest.raises(InputError, match=cause):
        load_network(tmp_path / WEIGHTS_FILE)
