"""The unsupervised losses, and the `adapt` command."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from support.bags import generate_stereo_entries, render_moving_wall, write_bag
from support.external_models import estimate_disparity, estimate_flow, export_model
from support.scenes import render_wall

from dense_perception import InputError, Perception
from dense_perception.cli.main import main
from dense_perception.core.files import lock_new_directory
from dense_perception.inference.export.weights import WEIGHTS_FILE, resolve_weights_file
from dense_perception.network.association import NEIGHBOUR_OFFSETS
from dense_perception.network.network import Network
from dense_perception.network.sampling import make_pixel_grid
from dense_perception.network.storage import load_network, save_network
from dense_perception.network.widths import NetworkWidths
from dense_perception.training.adaptation import acceptance, epipolar, run
from dense_perception.training.adaptation.clips import Clip, estimate_camera_noise, split_clips
from dense_perception.training.adaptation.examples import (
    PseudoLabelledExample,
    build_examples,
    mask_occlusions,
    sample_crop,
)
from dense_perception.training.adaptation.photometric import (
    CENSUS_SOFTNESS,
    compute_census_distance,
    compute_photometric_losses,
    compute_smoothness_loss,
)
from dense_perception.training.adaptation.task import make_adaptation_task
from dense_perception.training.adaptation.teachers import open_teachers
from dense_perception.training.data_sampler import DataSampler
from dense_perception.training.recipe import RECIPE_DIRECTORY, TrainingStage, load_recipe
from dense_perception.training.recordings.frames import LabelledFrame
from dense_perception.training.scenes.renderer import PlaneRenderer
from dense_perception.training.superpixel_loss import compute_slic_loss

GRID = make_pixel_grid(torch.zeros(12, 16))
SIZE = 240, 320  # other tests compile the shipped weights for this size


@pytest.fixture(autouse=True)
def _reset_global_state():
    torch.manual_seed(0)
    acceptance._get_generated_scenes.cache_clear()  # tests change the count and size of the scenes


def compute_rigid_flow(yaw=0.0, translation=(0, 0, 0), depth=None):
    """Return the flow of a camera motion, for a `depth` map or, by default, a fronto-parallel plane."""
    rays = torch.cat([(GRID - 7) / 10, torch.ones(1, 1, 12, 16)], 1)
    x, y, z = (rays * (5 if depth is None else depth) - torch.tensor(translation).view(1, 3, 1, 1))[0]
    x, z = np.cos(yaw) * x + np.sin(yaw) * z, np.cos(yaw) * z - np.sin(yaw) * x
    return torch.stack([x / z, y / z])[None] * 10 + 7 - GRID


def compute_sampson_error(flow):
    return epipolar.compute_sampson_loss(epipolar.build_data_matrix(flow))


def test_the_losses_in_gram_matrix_form_equal_the_published_formulas():
    data_matrix = epipolar.build_data_matrix(torch.randn(1, 2, 3, 4))
    h, fidelity = data_matrix[0], epipolar.LAMBDA
    c = torch.linalg.solve(torch.eye(12) + fidelity * h.T @ h, fidelity * h.T @ h)
    expected = (c.square().sum() + fidelity * (h @ c - h).square().sum()) / 2
    assert epipolar.compute_subspace_loss(data_matrix) == pytest.approx(expected)
    assert epipolar.compute_low_rank_loss(data_matrix) == pytest.approx(torch.linalg.matrix_norm(h, "nuc"))


def test_the_sampson_loss_is_half_the_squared_distance_from_the_epipolar_line():
    """Every match occurs 0.01 above and 0.01 below its row, so the estimated epipolar lines are the rows."""
    x, y, x_offset = torch.randn(3, 40, dtype=torch.float64).repeat(1, 2)
    y_offset = 0.01 * torch.tensor([1.0, -1]).repeat_interleave(40)
    first, second = torch.stack([x, y, x * 0 + 1]), torch.stack([x + x_offset, y + y_offset, x * 0 + 1])
    loss = epipolar.compute_sampson_loss((second[:, None] * first).view(1, 9, 80))
    assert loss == pytest.approx(80 * 0.01**2 / 2, rel=0.01)


@pytest.mark.parametrize("loss_name", epipolar.LOSSES)
def test_a_gradient_step_on_an_epipolar_loss_reduces_the_sampson_error(loss_name):
    rigid = compute_rigid_flow(0.02, (0.3, 0.1, 0.4), 3 + 6 * torch.rand(12, 16))
    assert compute_sampson_error(rigid) < 1e-8
    noise = 0.02 * torch.randn_like(rigid)
    flow = (rigid + noise).requires_grad_()
    epipolar.compute_epipolar_loss(flow, loss_name).backward()
    updated = flow.detach() - 0.005 * flow.grad / flow.grad.std()
    assert compute_sampson_error(updated) < compute_sampson_error(flow)


@pytest.mark.parametrize("loss_name", epipolar.LOSSES)
@pytest.mark.parametrize(
    "flow",
    [compute_rigid_flow(), compute_rigid_flow(yaw=0.05), compute_rigid_flow(translation=(0.3, 0, 0.5)), 7 - GRID],
    ids=["static", "rotation", "plane", "one point"],
)
def test_degenerate_motion_has_a_small_gradient(loss_name, flow):
    flow = flow.clone().requires_grad_()
    epipolar.compute_epipolar_loss(flow, loss_name).backward()
    assert flow.grad.abs().max() < 0.01


def test_the_photometric_terms_follow_their_formulas():
    uniform, visible = torch.zeros(1, 1, 8, 8), torch.ones(1, 1, 8, 8)
    losses = compute_photometric_losses(uniform, uniform + 0.2, visible)
    normalised = {name: loss.item() * 65 / 64 for name, loss in losses.items()}
    assert normalised == pytest.approx({"intensity": 0.1, "census": 0.001, "gradient": 0.002}, rel=1e-3)
    ramp = 0.1 * make_pixel_grid(uniform)[:, :1]
    gradient_loss = compute_photometric_losses(uniform, ramp, visible)["gradient"]
    assert gradient_loss * 65 == pytest.approx(56 * 0.1 + 72 * 0.001, rel=1e-3)
    impulse = uniform.clone()
    impulse[..., 4, 4] = CENSUS_SOFTNESS
    assert compute_census_distance(uniform, impulse)[0, 0, 4, 4] == pytest.approx(0.25 / (0.25 + 0.1))


@pytest.mark.parametrize("visible", [0, 1], ids=["all occluded", "no motion"])
def test_the_photometric_gradient_is_zero_for_occluded_or_identical_pixels(visible):
    first = torch.rand(1, 1, 8, 8)
    matched = (first.clone() if visible else torch.rand(1, 1, 8, 8)).requires_grad_()
    sum(compute_photometric_losses(first, matched, torch.full_like(first, visible)).values()).backward()
    assert not matched.grad.any()


def test_a_field_discontinuity_at_an_image_edge_has_no_smoothness_loss():
    field = (GRID[:, :1] > 7).float().requires_grad_()
    assert compute_smoothness_loss(field, 0 * field).item() == pytest.approx(0.02 * (1 / 15 + 2 / 14))
    assert compute_smoothness_loss(field, 0.2 * field).item() < 1e-9
    assert not torch.autograd.grad(compute_smoothness_loss(0 * field, 0 * field), field)[0].any()


def test_the_slic_loss_is_the_colour_distance_plus_30_times_the_distance_in_cells():
    association = torch.zeros(1, 9, 4, 1, 1)
    association[:, NEIGHBOUR_OFFSETS.index((0, 0))] = 1
    stripes, cell_distance = torch.tensor([0.0, 1]).expand(1, 3, 2, 2), np.hypot(0.25, 0.25)
    assert compute_slic_loss(association, stripes).item() == pytest.approx(50 + 30 * cell_distance, rel=1e-3)
    loss = compute_slic_loss(association.requires_grad_(), 0 * stripes)
    assert torch.autograd.grad(loss, association)[0].isfinite().all()


def test_a_pixel_is_occluded_where_the_round_trip_error_exceeds_3_px():
    forward, backward = np.zeros((2, 1, 4, 2), np.float32)
    forward[..., 0], backward[0, :, 0] = 1, (0, -1, 1.9, 2.1)
    assert np.isnan(mask_occlusions(forward, backward)[0, :, 0]).tolist() == [False, False, True, True]


@pytest.mark.parametrize("scale", [1, 0.4])
def test_the_fields_of_a_crop_warp_each_view_onto_the_first(scale):
    (left, right), ones = render_wall(), np.ones((480, 640, 1), np.float32)
    images = [left, right, render_wall(offset=(5, -3))[0]]
    example = PseudoLabelledExample(images, -20 * ones, ones * np.float32([5, -3]))
    crop = sample_crop(np.random.default_rng(1), example, (64, 64), scale, torch.device("cpu"))
    first = crop.warp_view(0, 0 * crop.sample.flow)
    for view, field in ((1, crop.sample.stereo_flow), (2, crop.sample.flow)):
        assert (crop.warp_view(view, field) - first).abs().median() < 0.01
        assert (crop.warp_view(view, 0.9 * field) - first).std() > 0.01


def test_held_out_clips_share_no_frame_and_the_noise_is_measured():
    images = np.random.default_rng(0).normal(128, 5, (11, 64, 64, 3)).round().astype(np.uint8)
    frames = [LabelledFrame([image]) for image in images]
    training, held_out = split_clips([Clip(*frames[index : index + 2]) for index in range(10)])
    assert not {id(frame) for clip in training for frame in clip} & {id(frame) for clip in held_out for frame in clip}
    assert 255 * estimate_camera_noise(held_out) == pytest.approx(5, rel=0.1)


@pytest.mark.parametrize(
    ("flow", "disparity", "generated", "cause"),
    [
        (9, 10.2, 10.5, ""),
        (5, 11, 10, "held-out frames, disparity went from 10 to 11"),
        (5, 5, 12, "generated scenes, Fl went from 10 to 12"),
        (10, 10, 9, "did not improve"),
        (np.nan, 9, 9, "flow went from 10 to nan"),
    ],
)
def test_acceptance_requires_overall_improvement_and_no_large_regression(flow, disparity, generated, cause):
    before = {acceptance.HELD_OUT_SECTION: {"flow": 10, "disparity": 10}, acceptance.GENERATED_SECTION: {"Fl": 10}}
    after = {
        acceptance.HELD_OUT_SECTION: {"flow": flow, "disparity": disparity},
        acceptance.GENERATED_SECTION: {"Fl": generated},
    }
    reasons = "".join(acceptance.list_rejection_reasons(before, after))
    assert cause in reasons
    assert bool(cause) == bool(reasons)


@pytest.mark.parametrize("has_depth", [False, True])
def test_only_true_depth_trains_the_confidence_and_the_interval(has_depth):
    ones = np.ones((64, 96, 1), np.float32)
    images = [*render_wall(8, (64, 96)), render_wall(8, (64, 96))[0]]
    true_disparity = np.where(np.indices((64, 96))[0] % 8, np.nan, 8).astype(np.float32) if has_depth else None
    example = PseudoLabelledExample(images, -8 * ones, ones * np.float32([0, 0]), true_disparity)
    stage = TrainingStage(task="adaptation", steps=1, batch=2, size=(64, 64))
    sampler = DataSampler(stage, (0,), PlaneRenderer(0, 2, 4, torch.device("cpu")), Path())
    network = Network(NetworkWidths(interval=8))
    terms = make_adaptation_task([example], Network(NetworkWidths()), 0, sampler)(network, 0, range(2))
    names = {name for name in terms if name.startswith("recording") and name.endswith(("confidence", "interval"))}
    assert names == ({"recording: true stereo confidence", "recording: true stereo interval"} if has_depth else set())
    assert all(terms[name] > 0 for name in names)


@pytest.mark.parametrize("loss_name", epipolar.LOSSES)
def test_the_robot_is_excluded_from_the_epipolar_loss(loss_name):
    rigid, is_body = compute_rigid_flow(0.02, (0.3, 0.1, 0.4), 3 + 6 * torch.rand(12, 16)), GRID[:, 1:] > 8
    flow = rigid * ~is_body
    masked, unmasked = (epipolar.compute_epipolar_loss(flow, "sampson", mask) for mask in (is_body, None))
    assert masked < 1e-8 < 1e-3 < unmasked
    epipolar.compute_epipolar_loss(flow.requires_grad_(), loss_name, is_body | True).backward()
    assert flow.grad.isfinite().all()


def test_teachers_label_only_consistent_pixels_outside_the_robot(accurate, tmp_path):
    inputs = dict.fromkeys(("first", "second"), (1, 3, *SIZE))
    paths = [export_model(tmp_path / f"{f.__name__}.onnx", f, inputs) for f in (estimate_disparity, estimate_flow)]
    teachers = {output: teacher.perception for output, teacher in open_teachers(paths).items()}
    body_mask, pairs = np.indices(SIZE)[0] >= 160, render_moving_wall(2, SIZE)
    unrelated = render_wall(size=SIZE, seed=1)[0]
    for _, right in pairs:
        right[:60] = unrelated[:60]
    clip = Clip(*(LabelledFrame(list(pair), None, body_mask) for pair in pairs))
    example = build_examples(accurate, teachers, [clip])[0]
    assert np.isfinite(example.stereo_flow[:50]).mean() < 0.1
    assert example.stereo_flow[70:150, 30:-10] == pytest.approx(-20, abs=0.5)
    assert np.allclose(example.flow[10:150, 10:-10], (3, 0), atol=0.5)
    assert np.isnan(np.dstack([example.flow, example.stereo_flow])[body_mask]).all()
    unmatchable = LabelledFrame([pairs[0][0], unrelated])
    with pytest.raises(InputError, match=r"teacher's disparity passes the consistency checks on 1?[0-9]%"):
        build_examples(accurate, teachers, [Clip(unmatchable, unmatchable)])


def test_held_out_disparity_is_scored_against_true_depth(accurate, monkeypatch):
    monkeypatch.setattr(acceptance, "_evaluate_generated_scenes", lambda *_: {})
    true_disparity = np.where(np.indices(SIZE)[1] > 40, np.float32(25), np.nan)
    earlier, later = map(list, render_moving_wall(2, SIZE))
    clip = Clip(LabelledFrame(earlier), LabelledFrame(later, true_disparity))
    metrics = acceptance.compute_metrics(accurate, [clip], 0)[acceptance.HELD_OUT_SECTION]
    disparity_metrics = {name: value for name, value in metrics.items() if name.startswith("disparity")}
    assert disparity_metrics == pytest.approx({"disparity: EPE": 5, "disparity: D1 %": 100}, rel=0.05)


def run_adapt(directory, pairs, *flags, **stage):
    recipe = {"textures": 3, "stages": [{"task": "adaptation", "steps": 3, "batch": 2, "size": [64, 64], **stage}]}
    (directory / "r.yaml").write_text(json.dumps(recipe))
    bag = write_bag(directory / "bag", generate_stereo_entries(pairs))
    main(["adapt", str(bag), "--output", str(directory / "out"), "--recipe", str(directory / "r.yaml"), *flags])


@pytest.fixture
def biased_weights(tmp_path):
    """The shipped weights, with a bias of about 0.3 px in flow and 0.15 px in disparity."""
    network, history = load_network(resolve_weights_file(None))
    for task, offset in (("flow", 0.07), ("stereo", 0.03)):
        network.state_dict()[f"{task}.detail.correct.weight"][1:] += offset  # these channels are added to the field
    save_network(tmp_path / "biased" / WEIGHTS_FILE, network, history)
    return tmp_path / "biased"


def test_adapt_shows_before_and_after_and_writes_weights_that_load(biased_weights, tmp_path, monkeypatch, capsys):
    """Six steps reduce the bias enough to pass the acceptance check."""
    monkeypatch.setattr(run, "INTERPOLATION_FRACTIONS", [0.5])
    monkeypatch.setattr(acceptance, "SCENE_COUNT", 2)
    size, flags = acceptance.SCENE_SIZE, ["--weights", str(biased_weights), "--geometry", "sampson"]
    run_adapt(tmp_path, render_moving_wall(7, size), *flags, steps=6, learning_rate=0.006)
    report, output_directory = capsys.readouterr().out, tmp_path / "out"
    for output in ("flow", "disparity"):
        row = report.split(f"| held-out frames | {output}: photometric error | ")[1]
        before, after = map(float, row.split("|")[:2])
        assert after < 0.95 * before, output
    assert f"wrote the weights and ONNX graphs to {output_directory}" in report

    (initial, _), (adapted, history) = (
        load_network(path / WEIGHTS_FILE) for path in (biased_weights, output_directory)
    )
    assert history[-1]["recipe"]["stages"][0]["geometry"] == "sampson"
    assert history[-1]["share"] == 0.5
    for module in ("encoder", "flow", "stereo", "superpixels"):
        assert not torch.equal(*(next(getattr(network, module).parameters()) for network in (initial, adapted)))
    disparity = Perception(backend="cpu", weights=output_directory).disparity(*render_wall(size=size)).disparity
    assert np.median(disparity) == pytest.approx(20, abs=0.3)


def test_adapt_writes_no_weights_without_an_improvement(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "export_model_directory", lambda *_: resolve_weights_file(None).parent)
    monkeypatch.setattr(acceptance, "SCENE_COUNT", 1)
    monkeypatch.setattr(acceptance, "SCENE_SIZE", SIZE)
    monkeypatch.setattr(run, "INTERPOLATION_FRACTIONS", [1, 0.5])
    with pytest.raises(SystemExit, match="no weights were written, because the held-out frames did not improve"):
        run_adapt(tmp_path, render_moving_wall(7, SIZE), "--left", "/stereo/left/image_rect")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("pairs", "flags", "cause"),
    [
        (render_moving_wall(4), [], "needs 6 pairs of frames, and there are 3"),
        ([pair[::-1] for pair in render_moving_wall(8)], [], "7 frames: .*swapped"),
        (render_moving_wall(2), ["--geometry", "affine"], "geometry: Input should be 'none'"),
        (render_moving_wall(2), ["--minutes", "-1"], "minutes: Input should be greater than 0"),
        (render_moving_wall(2), ["--recipe", "cpu"], "task adaptation"),
        (render_moving_wall(2), ["--frames", "5"], "must be from 6"),
        (render_moving_wall(2), ["--depth", "/lidar/depth"], "no sensor_msgs/Image on /lidar/depth"),
        (render_moving_wall(2), ["--teacher", "missing.onnx"], "no model at"),
        (render_moving_wall(2), ["--body-mask", "missing.png"], "body_mask"),
    ],
)
def test_adapt_rejects_invalid_input_with_the_cause(tmp_path, pairs, flags, cause):
    with pytest.raises(SystemExit, match=cause):
        run_adapt(tmp_path, pairs, *flags)


def test_adapt_rejects_the_output_directory_of_another_run(tmp_path):
    with lock_new_directory(tmp_path / "out"), pytest.raises(SystemExit, match="another run is writing"):
        run_adapt(tmp_path, render_moving_wall(2))


def test_the_ablations_differ_from_their_baseline_in_one_setting():
    recipes = {path.stem: load_recipe(f"ablations/{path.stem}") for path in RECIPE_DIRECTORY.glob("ablations/*.yaml")}
    for name, recipe in recipes.items():
        baseline = recipes["baseline" if recipe.stages[0].task == "matching" else "geometry_none"]
        settings, defaults = ({"seed": config.seed, **config.stages[0].model_dump()} for config in (recipe, baseline))
        assert sum(settings[key] != defaults[key] for key in settings) == (recipe is not baseline), name
