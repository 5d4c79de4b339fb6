"""The supervised losses and the training loop."""

import functools
import json
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from support.scenes import render_wall

from dense_perception import InputError, Perception
from dense_perception.cli.main import main
from dense_perception.inference.export.weights import resolve_weights_file
from dense_perception.network.association import convert_logits_to_association, unpool
from dense_perception.network.sampling import resize, warp
from dense_perception.network.storage import load_network
from dense_perception.network.widths import NetworkWidths
from dense_perception.training import loop
from dense_perception.training.hinge import compute_gap_loss, compute_hinge_loss
from dense_perception.training.loop import train
from dense_perception.training.losses import compute_interval_loss, compute_matching_losses, match_views
from dense_perception.training.progress import StageProgressBar
from dense_perception.training.recipe import RECIPE_DIRECTORY, Recipe, TrainingStage, load_recipe
from dense_perception.training.sample import collate_samples
from dense_perception.training.scenes.generate import generate_scenes
from dense_perception.training.scenes.renderer import PlaneRenderer
from dense_perception.training.state import StageProgress
from dense_perception.training.superpixel_loss import compute_segment_losses
from dense_perception.training.tasks import make_task

MINIMAL_STAGE = {"batch": 2, "size": [64, 64], "passes": [1, 1]}


def make_recipe(*stages):
    return Recipe(textures=3, stages=[MINIMAL_STAGE | stage for stage in stages])


def load_state_dict(directory):
    return load_network(resolve_weights_file(directory))[0].state_dict()


def find_changed_modules(before, after):
    return {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}


@pytest.fixture(scope="module")
def scenes():
    renderer = PlaneRenderer(7, 12, 30, torch.device("cpu"))
    return collate_samples(generate_scenes([np.random.default_rng(seed) for seed in range(12)], renderer, 96, 160))


@pytest.mark.parametrize("view", [1, 2], ids=["disparity", "flow"])
def test_generated_ground_truth_minimises_the_photometric_error(scenes, view):
    ground_truth = (scenes.stereo_flow, scenes.flow)[view - 1].nan_to_num()
    warped_images = [warp(scenes.images[:, view], ground_truth + offset) for offset in (0, -0.5, 0.5)]
    error, *offset_errors = ((warped - scenes.images[:, 0]).abs().mean(1) for warped in warped_images)
    visible = scenes.visible[:, view - 1]
    assert error[visible].mean() < min(offset_error[visible].mean() for offset_error in offset_errors)
    assert error[~visible].mean() > 4 * error[visible].mean()


def test_renderers_with_one_seed_are_identical():
    """The other tests' training runs share a renderer, and a resumed run depends on this."""
    first, second = (vars(PlaneRenderer(7, 12, 30, torch.device("cpu"))) for _ in range(2))
    assert all(torch.equal(first[name], second[name]) for name in ("atlas", "outlines", "light_patterns"))


def test_the_hinge_follows_its_formula_and_skips_solved_samples():
    positive, negative = torch.tensor([0.1, 0.5]), torch.tensor([0.9, 1.4])
    assert compute_hinge_loss(positive, negative, 0.3).item() == pytest.approx((0.2 + 0.4) / 2)
    assert compute_hinge_loss(positive, negative, 0).item() == pytest.approx((0.1 + 0.5 + 0.1) / 3)
    assert compute_gap_loss(positive, torch.tensor([0.9, 0.6])).item() == pytest.approx(0.5 - 0.6 + 0.4)


def test_an_interval_stage_trains_only_that_head_and_resumes_exactly(tmp_path):
    recipe, weights = make_recipe({"task": "interval", "steps": 3, "reuse": 2}), resolve_weights_file(None)
    recipe = recipe.model_copy(update={"widths": NetworkWidths()})
    assert train(recipe, tmp_path / "whole", weights=weights)
    assert not train(recipe, tmp_path / "resumed", minutes=0, weights=weights)
    assert train(recipe, tmp_path / "resumed")
    before, whole, resumed = map(load_state_dict, (weights, tmp_path / "whole", tmp_path / "resumed"))
    changed = {name for name in whole if name not in before or not torch.equal(before[name], whole[name])}
    assert changed == {name for name in whole if name.startswith("stereo.detail.interval.")} != set()
    assert not find_changed_modules(whole, resumed)


def test_an_interval_stage_requires_that_head(tmp_path):
    recipe = make_recipe({"task": "interval", "steps": 1}).model_copy(update={"widths": NetworkWidths(interval=0)})
    with pytest.raises(InputError, match=r"widths\.interval"):
        train(recipe, tmp_path)


def test_the_interval_loss_is_minimal_at_the_1_and_99_percent_quantiles():
    errors = np.random.default_rng(0).lognormal(0, 1, 5000) - 2  # skewed, so that swapped margins fail
    candidates = torch.arange(0.05, 15, 0.05)
    for side, expected in enumerate(np.quantile(errors, [0.01, 0.99]) * [-1, 1]):
        margins = torch.ones(len(candidates), 2, 1, 1)
        margins[:, side, 0, 0] = candidates
        losses = compute_interval_loss(margins, torch.tensor(errors).view(1, 1, 1, -1)).mean((1, 2, 3))
        assert candidates[losses.argmin()].item() == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize(
    ("steps", "stage_minutes", "run_minutes", "expected"),
    [(100, None, np.inf, "06:00"), (10**5, 2, np.inf, "01:20"), (10**5, 12, 3, "03:00")],
)
def test_the_progress_bar_shows_the_time_to_the_first_limit(monkeypatch, steps, stage_minutes, run_minutes, expected):
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    stage = TrainingStage(task="matching", steps=steps, minutes=stage_minutes)
    bar = StageProgressBar(stage, StageProgress(steps=10, seconds=40), 60 * run_minutes, is_hidden=False)
    with bar.display:
        bar.add_step(4)
        assert f"step 10, {expected} left" in str(bar.display)


def test_bilinear_upsampling_stays_bilinear_through_training(tmp_path):
    recipe = make_recipe({"task": "matching", "steps": 2, "upsampling": "bilinear", "descriptor_loss": "gap"})
    train(recipe, tmp_path)
    layer, cells = load_network(resolve_weights_file(tmp_path))[0].flow.detail.fine_association, torch.rand(1, 2, 3, 4)
    association = convert_logits_to_association(layer(torch.rand(1, 16, 3, 4)))
    assert torch.allclose(unpool(cells, association), resize(cells, (6, 8)), atol=1e-4)


def test_the_segment_loss_is_zero_only_on_superpixel_borders():
    association = torch.zeros(1, 9, 16, 2, 2)
    association[:, 4] = 1
    masks = [(torch.arange(8) < edge).float().expand(1, 1, 8, 8) for edge in (4, 2)]
    segmentations = [torch.cat([mask, 1 - mask], 1) for mask in masks]
    on_border, across = (compute_segment_losses(association, segments)["segments"] for segments in segmentations)
    assert (on_border.item(), across.item()) == pytest.approx((0, np.log(2) / 2), abs=0.01)


def test_a_batch_without_ground_truth_has_finite_gradients(scenes):
    network, batch = load_network(resolve_weights_file(None))[0], type(scenes)(*(tensor[:1] for tensor in scenes))
    batch = batch._replace(flow=batch.flow * torch.nan, stereo_flow=batch.stereo_flow * torch.nan)
    batch = batch._replace(images=batch.images * 0)
    losses = compute_matching_losses(batch, *match_views(network, batch.images, (1, 1)), compute_gap_loss)
    sum(losses.values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.encoder.parameters())


def test_a_confident_depth_overestimate_costs_more_than_an_underestimate(scenes):
    network, batch = load_network(resolve_weights_file(None))[0], type(scenes)(*(tensor[:1] for tensor in scenes))
    batch = batch._replace(stereo_flow=torch.full_like(batch.stereo_flow, -20))
    views, (stereo, flow) = match_views(network, batch.images, (1, 1))
    confident = stereo._replace(confidence_logit=torch.full_like(stereo.confidence_logit, 3))
    estimates = [[confident._replace(field=batch.stereo_flow + error), flow] for error in (10, -10)]
    too_far, too_near = (compute_matching_losses(batch, views, estimate, compute_gap_loss) for estimate in estimates)
    assert too_far["stereo confidence"] / too_near["stereo confidence"] == pytest.approx(4)


def test_training_lowers_the_loss_and_resumes_after_a_kill(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_STEPS", 20)
    script = (
        f"import {loop.__name__} as loop, {main.__module__} as cli; loop.CHECKPOINT_INTERVAL_STEPS = 20; cli.main()"
    )
    (tmp_path / "r.yaml").write_text(make_recipe({"task": "matching", "steps": 40}).model_dump_json())
    command = [sys.executable, "-c", script, "train", tmp_path / "r.yaml", "--output", tmp_path]
    with subprocess.Popen(command) as process:
        while not (tmp_path / "log.jsonl").exists() and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    assert len((tmp_path / "log.jsonl").read_text().splitlines()) < 2, "the process was killed before it finished"
    assert train(load_recipe(str(tmp_path / "r.yaml")), tmp_path)
    first, second = map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines())
    assert (first["step"], second["step"]) == (20, 40)
    assert second["stereo search"] < first["stereo search"]


def test_a_resumed_run_equals_an_uninterrupted_run(tmp_path):
    recipe = make_recipe({"task": "matching", "steps": 2}, {"task": "superpixels", "steps": 2})
    assert train(recipe, tmp_path / "uninterrupted")
    assert [train(recipe, tmp_path / "resumed", minutes=0) for _ in range(4)] == [False, False, False, True]
    assert not find_changed_modules(load_state_dict(tmp_path / "uninterrupted"), load_state_dict(tmp_path / "resumed"))
    with pytest.raises(InputError, match="another recipe"):
        train(make_recipe({"task": "superpixels", "steps": 2}), tmp_path / "uninterrupted")


def test_a_new_run_never_overwrites_weights(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"existing")
    with pytest.raises(InputError, match="would overwrite"):
        train(make_recipe({"task": "matching", "steps": 1}), tmp_path)


def test_mixed_precision_keeps_the_fields_in_fp32(scenes):
    network, batch = load_network(resolve_weights_file(None))[0], type(scenes)(*(tensor[:1] for tensor in scenes))
    views = [*render_wall(8, (96, 160)), render_wall(8, (96, 160), offset=(5, -3))[0]]
    batch = batch._replace(images=torch.tensor(np.stack(views)).permute(0, 3, 1, 2)[None] / 255)
    fp32_estimates = match_views(network, batch.images, (1, 1))[1]
    with torch.autocast("cpu", torch.bfloat16):
        views, estimates = match_views(network, batch.images, (1, 1))
    assert sum(compute_matching_losses(batch, views, estimates, compute_gap_loss).values()).isfinite()
    for mixed, full in zip(estimates, fp32_estimates, strict=True):
        assert mixed.field.dtype == torch.float32
        assert (mixed.field - full.field).abs().median() < 0.1


def test_a_two_process_run_exports_working_weights(tmp_path):
    recipe = make_recipe({"task": "matching", "steps": 2, "learning_rate": 1e-4})
    (tmp_path / "r.yaml").write_text(recipe.model_dump_json())
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "-m"]
    arguments = ["train", tmp_path / "r.yaml", "--output", tmp_path / "run", "--weights", "shipped"]
    subprocess.run([*torchrun, "dense_perception", *arguments], check=True, timeout=240)
    changed_modules = find_changed_modules(load_state_dict(None), load_state_dict(tmp_path / "run"))
    assert changed_modules == {"encoder", "flow", "stereo"}
    main(["export", str(tmp_path / "run"), "--output", str(tmp_path / "out")])
    disparity = Perception("fast", "cpu", tmp_path / "out").disparity(*render_wall()).disparity
    assert np.median(disparity) == pytest.approx(20, abs=0.5)


def test_bsds_trains_only_the_superpixel_head(data, tmp_path):
    recipe = make_recipe({"task": "superpixels", "steps": 2, "data": {"BSDS500": 1}})
    train(recipe, tmp_path, weights=resolve_weights_file(None), data=data)
    assert find_changed_modules(load_state_dict(None), load_state_dict(tmp_path)) == {"superpixels"}


def test_a_reinitialised_head_is_uncorrelated_with_the_shipped_head(tmp_path):
    recipe = make_recipe({"task": "superpixels", "steps": 1, "afresh": True})
    train(recipe, tmp_path, weights=resolve_weights_file(None))
    shipped, trained = (load_state_dict(path)["superpixels.embed.weight"].flatten() for path in (None, tmp_path))
    assert abs(np.corrcoef(shipped, trained)[0, 1]) < 0.5


@pytest.mark.parametrize("name", [path.stem for path in RECIPE_DIRECTORY.glob("*.yaml")])
def test_the_shipped_recipes_train_the_superpixel_head_after_the_encoder(name):
    assert load_recipe(name).stages[-1].task != "matching"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("stages: [", "not valid YAML"),
        ("stages: [{task: matching, step: 5}]", r"stages\.0\.step: Extra"),
    ],
)
def test_an_invalid_recipe_is_rejected_with_the_cause(tmp_path, text, cause):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_recipe(str(tmp_path / "r.yaml"))


def test_a_non_finite_gradient_leaves_the_weights_finite(tmp_path):
    def make_nan_task(_):
        return lambda network, *_: {"nan": sum(tensor.sum() for tensor in network.parameters()) * torch.nan}

    assert train(make_recipe({"task": "matching", "steps": 2}), tmp_path, task_of=make_nan_task)
    assert all(tensor.isfinite().all() for tensor in load_state_dict(tmp_path).values())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_cuda_graph_steps_match_eager_steps(tmp_path):
    def make_eager_task(sampler):
        return functools.partial(make_task(sampler))  # only a MatchingTask is captured in a CUDA graph

    recipe = make_recipe({"task": "matching", "steps": 24, "batch": 4, "size": [96, 128], "learning_rate": 1e-4})
    train(recipe, tmp_path / "cuda_graph", weights=resolve_weights_file(None))
    train(recipe, tmp_path / "eager", weights=resolve_weights_file(None), task_of=make_eager_task)
    initial, *trained = map(load_state_dict, (None, tmp_path / "cuda_graph", tmp_path / "eager"))
    changes = [torch.cat([(state[name] - initial[name]).flatten() for name in initial]) for state in trained]
    assert torch.cosine_similarity(*changes, dim=0) > 0.9
    assert changes[0].norm() / changes[1].norm() == pytest.approx(1, abs=0.05)


def test_a_pyramid_whose_coarsest_level_is_one_cell_trains(tmp_path):
    assert train(make_recipe({"task": "matching", "steps": 1, "passes": [1] * 5}), tmp_path)


def test_training_restores_denormal_arithmetic(tmp_path):
    train(make_recipe({"task": "matching", "steps": 1}), tmp_path)
    assert sys.float_info.min / 2 > 0
