"""The Python API: `Calibration`, `Rig` and `Scene`."""

import numpy as np
import pytest
from support.scenes import CALIBRATION, INTERIOR, SIZE, add_box, process_pair, process_pairs, render_wall

from dense_perception import BackendError, Calibration, CalibrationError, InputError, Rig, Validity
from dense_perception.camera.rectified_pair import rectify_pair
from dense_perception.core.image_files import read_image
from dense_perception.inference.builtin.pipeline import NetworkPipeline


def test_a_rig_computes_metric_outputs_from_arrays():
    rig = Rig(Calibration.rectified(focal=400, baseline=0.1), preset="fast", backend="cpu", max_range=8)
    first, second = (rig.step(*render_wall(offset=(3 * index, 0)), stamp=12.3 + index / 10) for index in (0, 1))
    assert (first.flow, first.faults) == (None, [])
    assert (second.depth.shape, second.depth.dtype) == (SIZE, np.float32)
    assert np.nanmedian(second.depth) == pytest.approx(2, rel=0.02)
    assert np.nanmedian(second.scan.ranges * np.cos(second.scan.angles)) == pytest.approx(2, rel=0.05)
    assert np.median(second.flow[INTERIOR], (0, 1)) == pytest.approx((3, 0), abs=0.3)
    assert (second.scan.range_max, second.interval) == (8, pytest.approx(0.1))


def test_all_outputs_are_consistent_with_the_validity_map(perception):
    left, right = add_box(render_wall(), (140, 250, 200, 180), 40)
    left[20:120, 480:620] = right[20:120, 460:600] = 255
    scene = process_pair(perception, (left, right))
    unknown_mask = scene.validity != Validity.KNOWN
    for values in (scene.disparity, scene.depth, scene.points[..., 0]):
        assert np.array_equal(np.isnan(values), unknown_mask)
    x, y = scene.camera.left.project_points(scene.obstacles).round().astype(int).T
    assert not unknown_mask[y, x].any()
    assert np.median(scene.validity[:, :10]) == Validity.OUT_OF_VIEW
    assert (scene.validity[130:150, 270:410] == Validity.EDGE).any()


def test_unrequested_outputs_are_not_computed(fast):
    scene = process_pairs(fast, [render_wall(), render_wall()], outputs=["depth"])[1]
    assert (scene.estimate.flow, scene.estimate.superpixels, scene.scan, scene.obstacles) == (None,) * 4
    scene = process_pairs(fast, [render_wall(), render_wall()], outputs=["flow"])[1]
    assert (scene.estimate.disparity, scene.depth, scene.flow.shape) == (None, None, (*SIZE, 2))


def test_flow_starts_in_the_first_frame_that_requests_it(fast):
    rig = Rig(CALIBRATION, fast)
    rig.step(*render_wall(), 0, ["depth"])
    flow = rig.step(*render_wall(offset=(3, 0)), 0.1, ["depth", "flow"]).flow
    assert np.median(flow[INTERIOR], (0, 1)) == pytest.approx((3, 0), abs=0.3)


def test_no_flow_is_computed_from_a_frame_whose_stereo_failed(fast, monkeypatch):
    def raise_backend_error(*_):
        raise BackendError("out of memory")

    rig = Rig(CALIBRATION, fast)
    rig.step(*render_wall(), 0)
    with monkeypatch.context() as patch:
        patch.setattr(NetworkPipeline, "start_disparity", raise_backend_error)
        with pytest.raises(BackendError):
            rig.step(*render_wall(offset=(3, 0)), 0.1)
    assert rig.step(*render_wall(offset=(6, 0)), 0.2).flow is None


def test_rigs_that_share_an_estimator_have_independent_state(fast):
    front_pairs = [render_wall(offset=(3 * index, 0)) for index in (0, 1)]
    rigs = Rig(CALIBRATION, fast), Rig(CALIBRATION, fast)
    for index, pair in enumerate(front_pairs):
        front_scene = rigs[0].step(*pair, 1 + index / 10)
        rear_scene = rigs[1].step(*render_wall(10, offset=(0, 5 * index), seed=3), 1 + index / 10)
    assert np.array_equal(front_scene.flow, process_pairs(fast, front_pairs)[1].flow)
    assert np.median(rear_scene.flow[INTERIOR], (0, 1)) == pytest.approx((0, 5), abs=0.3)
    assert np.nanmedian(rear_scene.depth) == pytest.approx(4, rel=0.03)


def test_a_driver_may_reuse_its_buffers(fast):
    pairs = [render_wall(offset=(4 * index, 0)) for index in (0, 1)]
    rig, buffers = Rig(CALIBRATION, fast), np.array(pairs[0])
    rig.step(*buffers, 1).disparity[:] = 0
    buffers[:] = pairs[1]
    assert np.array_equal(rig.step(*buffers, 1.1).camera_motion.step, process_pairs(fast, pairs)[1].camera_motion.step)


def test_one_calibration_serves_raw_and_rectified_images(fast, data):
    directory = data / "euroc/V1_01_easy/mav0"
    calibration = Calibration.load(*(directory / f"cam{side}/sensor.yaml" for side in (0, 1)))
    raw = [read_image(min((directory / f"cam{side}/data").iterdir())) for side in (0, 1)]
    rectified = rectify_pair(*raw, calibration, raw=True).images
    with pytest.raises(CalibrationError, match="does not say how these images were rectified"):
        process_pair(fast, rectified, calibration=calibration)
    first = process_pair(fast, raw, calibration=calibration)
    second = process_pair(fast, rectified, calibration=calibration, rectify=False)
    assert first.faults == second.faults == []
    assert np.array_equal(first.image, second.image)
    assert "px apart" in process_pair(fast, raw, calibration=calibration, rectify=False).faults[0]


@pytest.mark.parametrize(("rate", "max_rate", "expected"), [(30, 10, 30), (30, 20, 60), (10, 10, 30), (5, 10, 15)])
def test_max_rate_holds_on_average_despite_stamp_jitter(fast, rate, max_rate, expected):
    rig = Rig(None, fast, max_rate=max_rate)
    stamps = np.arange(3 * rate) / rate + np.random.default_rng(0).uniform(0, 0.003, 3 * rate)
    assert sum(map(rig.due, stamps)) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: Calibration.rectified(400, 100), "baseline is 100 m"),
        (lambda _: Calibration.rectified("wide", 0.1), "must be numbers"),
        (lambda _: Calibration.rectified(float("nan"), 0.1), "not calibrated"),
        (lambda fast: Rig("left.yaml", fast), "see Calibration.load"),
        (lambda fast: Rig(CALIBRATION, fast, max_rnage=8), "max_rnage"),
        (lambda fast: Rig(CALIBRATION, fast, preset="fast"), "belongs to the Perception"),
        (lambda fast: Rig(CALIBRATION, fast).step(*render_wall(), "now"), "number of seconds"),
        (lambda fast: Rig(CALIBRATION, fast).step(*render_wall(), 0, ["scans"]), "must be a list of some of"),
        (lambda fast: Rig(CALIBRATION, fast).step(render_wall()[0], render_wall(size=(64, 64))[1], 0), "one size"),
    ],
)
def test_invalid_input_is_rejected_with_the_cause(fast, call, message):
    with pytest.raises(InputError, match=message):
        call(fast)


def test_a_rig_remains_usable_after_an_error(fast):
    rig = Rig(Calibration(CALIBRATION.left), fast)
    with pytest.raises(CalibrationError, match="of one camera"):
        rig.step(*render_wall(), 0)
    rig.calibration = CALIBRATION
    assert np.nanmedian(rig.step(*render_wall(), 0.1).depth) == pytest.approx(2, rel=0.02)
