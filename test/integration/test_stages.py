"""The per-pixel stages after the estimator: their graphs, their geometry, and how a rig schedules them."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.rooms import make_ground, make_wall, process_frame, render_pair
from support.scenes import CALIBRATION, add_box, process_pairs, render_wall
from support.stage_calls import SIZE, record_stage_calls, render_pairs
from support.stub_estimator import get_stage_runner

from dense_perception import Rig, Validity
from dense_perception.config import VerificationConfig
from dense_perception.inference.backends.cpu import CpuBackend, OpenVinoModel
from dense_perception.inference.backends.eager import EagerBackend
from dense_perception.inference.backends.gpu.simulation import SimulatedBackend
from dense_perception.inference.stage_runner import STAGE_NAMES, StageRunner
from dense_perception.network.stages.modules import STAGES
from dense_perception.network.stages.upsampling import upsample_disparity
from dense_perception.pipeline.request import OUTPUTS


def test_a_rig_runs_every_stage():
    assert set(record_stage_calls()) == set(STAGE_NAMES) == set(STAGES)


@pytest.mark.parametrize("name", STAGE_NAMES)
def test_the_shipped_graph_computes_what_torch_does(name):
    expected = StageRunner(EagerBackend()).run_stage(name, *record_stage_calls()[name])
    for compiles in (True, False):
        actual = get_stage_runner(compiles).run_stage(name, *record_stage_calls()[name])
        for key, values in expected.items():
            assert np.isclose(actual[key], values, rtol=1e-3, atol=1e-3, equal_nan=True).mean() > 0.999, key


def verify_wall_estimate(box, disparity):
    """Verify a confident estimate of a wall at 10 px, in front of which the images show `box` at `disparity`."""
    left, right = (image[..., 1] for image in add_box(render_wall(10, SIZE), box, disparity))
    inputs = {
        "left": left,
        "right": right,
        "raw_disparity": np.full(SIZE, 10, np.float32),
        "disparity_min": np.full(SIZE, 9.5, np.float32),
        "disparity_max": np.full(SIZE, 10.5, np.float32),
        "confidence": np.ones(SIZE, np.float32),
        "excluded": np.zeros(SIZE, np.uint8),
        "parameters": np.float32([0.6, 0]),
    }
    sizes = {"residual_size": (120, 160), "search_size": (1, 107)}
    return get_stage_runner(False).run_stage("verification", inputs, sizes)


@pytest.mark.parametrize(("box", "disparity"), [((100, 80, 3, 220), 34), ((20, 200, 200, 5), 28)], ids=["rail", "pole"])
def test_a_thin_structure_that_the_estimate_lacks_gets_its_disparity(box, disparity):
    outputs, (top, left, height, width) = verify_wall_estimate(box, disparity), box
    structure = outputs["disparity"][top : top + height, left : left + width]
    assert np.nanmedian(structure) == pytest.approx(disparity, abs=1)
    lower, upper = (outputs[f"disparity_{end}"][top : top + height, left : left + width] for end in ("min", "max"))
    assert np.median(lower) < 10 < disparity < np.median(upper) < np.inf, "the interval covers both hypotheses"
    outputs["dense_disparity"][top - 8 : top + height + 8, left - 8 : left + width + 8] = 10
    assert np.mean(outputs["dense_disparity"] != 10) < 0.002


def test_a_short_pole_that_the_estimate_lacks_is_unknown():
    validity = verify_wall_estimate((80, 200, 70, 3), 28)["validity"]
    assert np.mean(validity[90:140, 200:203] == Validity.UNPLACED) > 0.5


def test_the_tilted_edge_of_a_box_does_not_invalidate_the_floor_beside_it():
    pair, disparity = render_pair(
        [make_ground(), make_wall(5), make_wall(2, 0, 0.16, right=0, left=1)], 0.5625, roll=0.0625
    )
    assert not (process_frame(pair, disparity, compiles=False).validity == Validity.UNPLACED)[:, 205:].any()


def upsample_map(disparity, size):
    inputs = {"dense_disparity": disparity, "validity": torch.zeros_like(disparity), "image_size": torch.empty(size)}
    return upsample_disparity(inputs, VerificationConfig())["disparity"]


@given(st.integers(8, 40), st.integers(8, 40), st.floats(1, 3), st.floats(-0.9, 0.9), st.floats(-0.9, 0.9))
def test_upsampling_keeps_a_plane(height, width, scale, slope_x, slope_y):
    def evaluate_plane(row_count, column_count):
        y, x = ((torch.arange(count) + 0.5) / count for count in (row_count, column_count))
        return 80 + slope_x * width * x + slope_y * height * y[:, None]

    size = round(scale * height), round(scale * width)
    error = upsample_map(evaluate_plane(height, width), size) - evaluate_plane(*size)
    assert error[2:-2, 2:-2].abs().max() < 1e-3


@given(st.integers(0, 2**16), st.floats(1, 3))
def test_upsampling_puts_no_pixel_between_two_surfaces(seed, scale):
    disparity = torch.from_numpy(np.random.default_rng(seed).choice(np.float32([10, 30]), (12, 16)))
    assert set(upsample_map(disparity, (round(12 * scale), round(16 * scale))).unique().tolist()) == {10, 30}


def test_on_a_gpu_a_stage_reads_the_result_of_another_without_a_host_copy():
    backend, (inputs, sizes) = SimulatedBackend(CpuBackend()), record_stage_calls()["verification"]
    runner = StageRunner(backend)
    verified = runner.run_stage("verification", inputs, sizes)
    pinned = {key: verified[key] for key in ("dense_disparity", "validity")}
    results, allocation_counts = [], []
    for arrays in (pinned, pinned, {key: values.copy() for key, values in pinned.items()}):
        results.append(runner.run_stage("upsampling", arrays, {"image_size": SIZE})["validity"].copy())
        allocation_counts.append(backend.device.allocation_count)
    assert np.diff(allocation_counts).tolist() == [0, 2], "only arrays in ordinary memory need staging buffers"
    assert np.array_equal(results[0], results[2])
    assert np.mean(results[0] == Validity.KNOWN) > 0.7


def test_overlapping_the_host_with_inference_changes_no_result(fast, monkeypatch):
    overlapped = process_pairs(fast, render_pairs(), outputs=OUTPUTS)[1]
    monkeypatch.setattr(fast, "threads", 1)
    sequential = process_pairs(fast, render_pairs(), outputs=OUTPUTS)[1]
    for name in ("depth", "flow", "superpixels", "obstacles", "moving_mask"):
        assert np.array_equal(getattr(overlapped, name), getattr(sequential, name), equal_nan=True), name


def test_a_rig_encodes_each_image_once(fast, monkeypatch):
    rig, pairs, started_models = Rig(CALIBRATION, fast), render_pairs(), []
    rig.step(*pairs[0], 0)
    start = OpenVinoModel.start
    monkeypatch.setattr(
        OpenVinoModel, "start", lambda *arguments: started_models.append(arguments[0]) or start(*arguments)
    )
    assert rig.step(*pairs[1], 0.1).flow is not None
    assert sum("descriptors0" in model.output_shapes for model in started_models) == 2
