"""The `Perception` and `Stream` API."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from skimage.measure import label
from support.scenes import INTERIOR, SIZE, add_box, make_texture, render_wall

from dense_perception import BackendError, InputError, Perception
from dense_perception.inference.backends.cpu import CpuBackend
from dense_perception.perception import OUTPUTS


def test_the_disparity_of_a_wall_is_accurate_and_confident(perception):
    result = perception.disparity(*render_wall(20))
    assert result.disparity.shape == result.confidence.shape == SIZE
    assert result.disparity.dtype == result.confidence.dtype == np.float32
    assert np.percentile(np.abs(result.disparity[INTERIOR] - 20), 95) < 0.6
    assert 0.8 < result.confidence[INTERIOR].mean() <= 1


@pytest.mark.parametrize("motion", [(3, -2), (-45, 30)])
def test_flow_points_from_the_first_image_to_the_second(perception, motion):
    result = perception.flow(render_wall()[0], render_wall(offset=motion)[0])
    assert result.flow.shape == (*SIZE, 2)
    assert np.median(np.linalg.norm(result.flow[INTERIOR] - motion, axis=2)) < 0.5


def test_flow_recovers_a_displacement_of_a_third_of_the_image(accurate):
    texture = make_texture(480, 860)
    flow = accurate.flow(texture[:, 220:], texture[:, :640]).flow
    assert np.median(flow[:, :400], (0, 1)) == pytest.approx((220, 0), abs=0.5)


def test_stream_flow_is_on_the_grid_of_the_newest_frame(perception):
    stream = perception.stream()
    assert stream.push(add_box(render_wall(), (160, 200, 160, 120), 0)[0]).flow is None
    frame = stream.push(add_box(render_wall(), (160, 216, 160, 120), 0)[0])
    assert frame.disparity is None
    assert np.median(frame.flow.flow[180:300, 250:310], (0, 1)) == pytest.approx((16, 0), abs=1)
    assert np.median(frame.flow.flow[180:300, 322:328, 0]) > 8, "the box covers these pixels only in the newest frame"
    assert np.abs(np.median(frame.flow.flow[:100], (0, 1))).max() < 0.2


def test_a_stream_recovers_one_frame_after_a_scene_cut(perception):
    stream, reference = perception.stream(), perception.stream()
    stream.push(*render_wall(35, seed=5))
    assert stream.push(*render_wall()).flow.confidence.mean() < 0.2
    reference.push(*render_wall())
    pair = render_wall(offset=(4, 0))
    actual, expected = stream.push(*pair), reference.push(*pair)
    assert np.array_equal(actual.flow.flow, expected.flow.flow)
    assert np.array_equal(actual.disparity.disparity, expected.disparity.disparity)


def test_a_static_camera_has_zero_flow(accurate):
    noise = np.random.default_rng(0).normal(0, 2, (2, *SIZE, 3))
    first, second = (render_wall()[0] + noise).clip(0, 255).astype(np.uint8)
    assert np.linalg.norm(accurate.flow(first, second).flow, axis=2).mean() < 0.1


def test_a_black_frame_has_finite_flow_and_low_confidence(perception):
    stream, black = perception.stream(), np.zeros(SIZE, np.uint8)
    stream.push(black, black)
    frame = stream.push(black, black)
    assert np.isfinite(frame.flow.flow).all()
    assert frame.disparity.confidence.max() < 0.6


def test_a_thin_pole_has_its_disparity(accurate):
    left, right = render_wall(20)
    left[:, 300:306] = right[:, 260:266] = 30
    disparity = accurate.disparity(left, right).disparity
    assert np.median(disparity[:, 302:304]) == pytest.approx(40, rel=0.1), "the background's disparity is 20"


@pytest.mark.parametrize(("size", "disparity"), [((475, 637), 20), ((64, 96), 8), ((2056, 2464), 300)])
def test_a_stream_accepts_a_change_of_image_size(fast, size, disparity):
    stream = fast.stream(count=50)
    stream.push(*render_wall())
    frame = stream.push(*render_wall(disparity, size))
    assert frame.flow is None
    assert frame.superpixels.labels.shape == frame.disparity.disparity.shape == size
    assert np.median(frame.disparity.disparity) == pytest.approx(disparity, abs=1)


@pytest.mark.parametrize("count", [1, 100, 333, 1200])
def test_superpixels_are_connected_and_have_the_requested_count(perception, count):
    labels = perception.superpixels(render_wall()[0], count).labels
    assert labels.dtype == np.int32
    assert np.array_equal(np.unique(labels), np.arange(count))
    assert label(labels, background=-1, connectivity=1).max() == count


def test_merged_superpixels_are_unions_of_fine_superpixels(accurate):
    result = accurate.superpixels(render_wall()[0], 200)
    assert result.fine.max() + 1 == len(np.unique(result.fine * 200 + result.labels)) == 600


def test_superpixels_follow_an_edge(perception):
    y, x = np.indices(SIZE)
    disc = np.hypot(x - 300, y - 250) < 170
    labels = perception.superpixels(np.where(disc[..., None], (200, 60, 40), (40, 90, 160)).astype(np.uint8)).labels
    inside, areas = np.bincount(labels.ravel(), disc.ravel()), np.bincount(labels.ravel())
    assert np.minimum(inside, areas - inside).sum() / disc.size < 0.005


def test_an_estimator_reports_its_resolution_and_search_range(accurate, fast):
    assert set(fast.estimator.outputs) == {"flow", "disparity", "superpixels"}
    assert accurate.estimator.max_disparity((480, 600)) == 200
    assert accurate.estimator.get_downscale_factor("flow", (475, 637)) == 1
    outputs = "flow", "disparity"
    assert [fast.estimator.get_downscale_factor(output, SIZE) for output in outputs] == [2, 2]
    assert [accurate.estimator.get_downscale_factor(output, (2056, 2464)) for output in outputs] == [3, 1]


def test_a_textureless_horizontal_bar_has_the_disparity_of_its_ends(accurate):
    left, right = (image.copy() for image in render_wall())
    left[200:216, 150:550] = right[200:216, 110:510] = 90
    assert np.mean(np.abs(accurate.disparity(left, right).disparity[200:216, 150:550] - 40) < 3) > 0.7


def test_a_stream_modifies_neither_inputs_nor_earlier_results(fast):
    stream, (left, right) = fast.stream(), render_wall()
    disparity = stream.push(left, right).disparity.disparity
    copy = disparity.copy()
    left[:] = render_wall(30, offset=(5, 0))[0]
    left.flags.writeable = False
    stream.push(left, right)
    assert np.array_equal(disparity, copy)


def test_threads_may_share_an_instance(fast):
    with ThreadPoolExecutor(3) as pool:
        medians = pool.map(lambda disparity: np.median(fast.disparity(*render_wall(disparity)).disparity), (10, 20, 30))
    assert list(medians) == pytest.approx([10, 20, 30], abs=0.5)


def test_only_the_requested_outputs_are_compiled():
    perception = Perception("fast", "cpu")
    frame = perception.stream(["superpixels"]).push(*render_wall())
    assert (frame.flow, frame.disparity) == (None, None)
    prepared = [output for output in OUTPUTS if perception.estimator.is_prepared(output, SIZE, 600)]
    assert prepared == ["superpixels"]


def test_a_stream_continues_while_a_new_superpixel_count_compiles(monkeypatch):
    perception, compile_graph, may_compile = Perception("fast", "cpu"), CpuBackend._compile, threading.Event()
    stream = perception.stream()
    perception.prepare(*SIZE)
    monkeypatch.setattr(CpuBackend, "_compile", lambda *arguments: may_compile.wait(30) and compile_graph(*arguments))
    for _ in range(2):
        assert not perception.prepare(*SIZE, count=100, wait=False)
        assert stream.push(*render_wall()).superpixels.labels.max() == 599
    may_compile.set()
    while not perception.prepare(*SIZE, count=100, wait=False):
        stream.push(*render_wall())
    monkeypatch.setattr(CpuBackend, "_compile", None)
    stream.count = 100
    assert stream.push(*render_wall()).superpixels.labels.max() == 99


def test_concurrent_streams_have_independent_state(fast):
    def measure_flows(speed_px):
        stream = fast.stream(["flow", "disparity"])
        frames = [stream.push(*render_wall(offset=(speed_px * index, 0), seed=abs(speed_px))) for index in range(4)]
        return [np.median(frame.flow.flow[..., 0]) for frame in frames[1:]]

    with ThreadPoolExecutor(2) as pool:
        assert np.allclose(list(pool.map(measure_flows, (3, -7))), [[3], [-7]], atol=0.5)


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image / 255,
        lambda image: image.astype(np.float32),
        lambda image: image.astype(np.uint16) * 16,
        lambda image: (image.astype(np.uint16) * 257).astype(">u2"),
        lambda image: np.dstack([image, image[..., :1] * 0]),
        np.asfortranarray,
    ],
)
def test_all_supported_array_types_give_the_same_disparity(fast, convert):
    expected = fast.disparity(*render_wall()).disparity
    assert np.abs(fast.disparity(*map(convert, render_wall())).disparity - expected)[INTERIOR].mean() < 0.1


def test_neither_a_hot_pixel_nor_a_flash_degrades_a_16_bit_stream(fast):
    stream, (left, right) = fast.stream(["disparity"]), (4 * image.astype(np.uint16) for image in render_wall())
    expected = stream.push(left, right).disparity.disparity
    stream.push(64 * left, 64 * right)
    left[0, 0] = 65535
    assert np.abs(stream.push(left, right).disparity.disparity - expected)[INTERIOR].mean() < 0.01


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        ("left.png", "must be a NumPy array"),
        (np.zeros((3, 48, 64), np.uint8), r"shape \(3, 48, 64\)"),
        (np.zeros((48, 64), np.int64), "type int64"),
        (np.zeros((0, 0), np.uint8), "is 0x0"),
        (np.broadcast_to(np.uint8(0), (9000, 9000)), "at most 40 megapixels"),
        (np.full((48, 64), np.nan), "finite"),
        (np.zeros((50, 64), np.uint8), "the left image is 64x50 and the right image is 64x48"),
    ],
)
def test_an_invalid_image_is_rejected_with_the_cause(fast, image, cause):
    with pytest.raises(InputError, match=cause):
        fast.disparity(image, np.zeros((48, 64), np.uint8))


def test_invalid_arguments_are_rejected_with_the_cause(fast, tmp_path):
    for arguments, cause in (
        ({"preset": "best"}, "accurate or fast"),
        ({"backend": "gpu"}, "one of auto"),
        ({"threads": -1}, "threads is -1"),
        ({"gpu": "0"}, "gpu is '0'"),
        ({"weights": tmp_path}, "no weights at"),
    ):
        with pytest.raises(InputError, match=cause):
            Perception(**arguments)
    for count in (0, 2.5, 10**6):
        with pytest.raises(InputError, match="an integer from 1"):
            fast.superpixels(render_wall()[0], count)


def test_without_a_gpu_auto_selects_the_cpu_and_logs_the_reason(caplog):
    caplog.set_level("INFO")
    if Perception().backend != "cpu":
        pytest.skip("this machine has a GPU")
    assert "running on the CPU, because" in caplog.text
    with pytest.raises(BackendError):
        Perception(backend="tensorrt")


def test_inference_imports_no_torch_ros_or_telemetry():
    script = (
        "import sys, numpy, dense_perception.cli.main as cli, dense_perception as d;"
        "d.Perception('fast').superpixels(numpy.zeros((480, 640), 'u1'));"
        "print([name for name in ('torch', 'rclpy', 'openvino_telemetry') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
