"""External ONNX models that replace the built-in network."""

import sys
from importlib.util import find_spec

import numpy as np
import onnx
import pytest
import torch
from support.external_models import TO_UNIT_RANGE, estimate_disparity, estimate_flow, export_model
from support.scenes import add_box, make_texture, render_wall
from torch.nn import functional as F

from dense_perception import InputError, Perception
from dense_perception.cli.main import main
from dense_perception.inference.backends.base import GraphSpec
from dense_perception.inference.backends.gpu.builder import TENSORRT_PACKAGES, build_engine
from dense_perception.inference.external.source import read_model_source

SHAPE, SIZE = (1, 3, 96, 128), (192, 256)  # the models' input is half the image size
PAIR_SHAPES = {"left": SHAPE, "right": SHAPE}
BOX = 60, 110, 70, 70


def wrap_input_range(value_range, match=estimate_disparity):
    return lambda first, second: match(*map(TO_UNIT_RANGE[value_range], (first, second)))


def to_channels_first(image):
    return image.permute(0, 3, 1, 2)


def add_coarse_output(field):
    return F.avg_pool2d(field, 8) / 8, field


STEREO_CONVENTIONS = {
    "RAFT-Stereo": (lambda *pair: add_coarse_output(-wrap_input_range("0..255")(*pair)), PAIR_SHAPES, ("low", "up")),
    "FoundationStereo": (wrap_input_range("0..255"), PAIR_SHAPES, ("disp",), (0,)),
    "Fast-ACVNet": (lambda *pair: wrap_input_range("imagenet")(*pair)[:, 0], PAIR_SHAPES),
    "HITNet": (
        lambda pair: estimate_disparity(*to_channels_first(pair).split(1, 1)).permute(0, 2, 3, 1),
        {"input": (1, 96, 128, 2)},
    ),
    "CREStereo": (
        lambda a, b, *pair: F.pad(wrap_input_range("0..255")(*pair) + 0 * (a + b).mean(), (0, 0, 0, 0, 0, 1)),
        {"init_left": (1, 3, 48, 64), "init_right": (1, 3, 48, 64), "next_left": SHAPE, "next_right": SHAPE},
    ),
    "right first": (lambda right, left: wrap_input_range("-1..1")(left, right), {"right": SHAPE, "left": SHAPE}),
    "uint8": (
        lambda *pair: estimate_disparity(*(to_channels_first(image.float()) / 255 for image in pair)) / 128,
        dict.fromkeys("ab", torch.zeros(1, 96, 128, 3, dtype=torch.uint8)),
    ),
    "one batch": (lambda pair: F.avg_pool2d(estimate_disparity(*pair.split(1)), 2) / 2, {"pair": (2, 3, 96, 128)}),
    "dynamic shapes": (wrap_input_range("0..1"), PAIR_SHAPES, ("disparity",), (0, 2, 3)),
}
FLOW_CONVENTIONS = {
    "RAFT": (
        lambda *pair: add_coarse_output(wrap_input_range("0..255", estimate_flow)(*pair)),
        {"image1": SHAPE, "image2": SHAPE},
        ("low", "up"),
    ),
    "NeuFlow": (estimate_flow, {"input1": SHAPE, "input2": SHAPE}),
    "backwards, y first": (
        lambda a, b: wrap_input_range("-1..1", estimate_flow)(b, a).flip(1).permute(0, 2, 3, 1),
        PAIR_SHAPES,
    ),
}


@pytest.fixture(scope="module")
def stereo_file(tmp_path_factory):
    return export_model(tmp_path_factory.mktemp("models") / "stereo.onnx", wrap_input_range("0..255"), PAIR_SHAPES)


@pytest.fixture(scope="module")
def external(stereo_file):
    return Perception("fast", "cpu", stereo_model=stereo_file)


def assert_box_disparity(perception, size=SIZE):
    result = perception.disparity(*add_box(render_wall(8, size), BOX, 20))
    assert result.disparity.shape == result.confidence.shape == size
    assert result.disparity.dtype == result.confidence.dtype == np.float32
    for region, expected in ((np.s_[70:120, 120:170], 20), (np.s_[150:180, 60:240], 8)):
        assert np.percentile(np.abs(result.disparity[region] - expected), 95) < 0.5
        assert np.median(result.confidence[region]) > 0.8


@pytest.mark.parametrize("convention", STEREO_CONVENTIONS)
def test_the_convention_of_a_stereo_model_is_detected(tmp_path, convention):
    path = export_model(tmp_path / "m.onnx", *STEREO_CONVENTIONS[convention])
    assert_box_disparity(Perception("fast", "cpu", stereo_model=path))


@pytest.mark.parametrize("convention", FLOW_CONVENTIONS)
def test_the_convention_of_a_flow_model_is_detected(tmp_path, convention):
    path = export_model(tmp_path / "m.onnx", *FLOW_CONVENTIONS[convention])
    perception = Perception("fast", "cpu", flow_model=path)
    first, second = (
        add_box(render_wall(size=SIZE, offset=(0, -y)), (60, 110 + x, 70, 70), 0)[0] for x, y in ((0, 0), (8, 4))
    )
    result = perception.flow(first, second)
    assert np.median(result.flow[70:120, 112:118], (0, 1)) == pytest.approx((8, 0), abs=1), "the first image's grid"
    assert np.median(result.flow[150:180], (0, 1)) == pytest.approx((0, -4), abs=0.3)
    assert np.median(result.confidence[150:180]) > 0.8
    stream = perception.stream(["flow"])
    assert stream.push(first).flow is None
    assert np.median(stream.push(second).flow.flow[70:120, 180:186], (0, 1)) == pytest.approx((8, 0), abs=1)


def test_a_model_reports_its_size_and_range_and_the_builtin_network_provides_the_remaining_outputs(external):
    assert external.estimator.get_working_size("disparity", SIZE) == SHAPE[2:]
    assert external.estimator.max_disparity(SIZE) == pytest.approx(2 * 23, abs=2)
    stream = external.stream(count=50)
    frame = [stream.push(*render_wall(12, SIZE, (3 * index, 0))) for index in range(2)][-1]
    assert (np.median(frame.disparity.disparity), np.median(frame.flow.flow[..., 0])) == pytest.approx((12, 3), abs=0.5)
    assert frame.superpixels.labels.max() == 49


@pytest.mark.parametrize(
    "pair",
    [
        render_wall(70, SIZE),
        render_wall(8, SIZE)[::-1],
        (make_texture(*SIZE), make_texture(*SIZE, seed=1)),
        np.zeros((2, *SIZE), np.uint8),
    ],
    ids=["out of range", "swapped", "unrelated", "black"],
)
def test_an_unmatchable_pair_has_low_confidence(external, pair):
    assert (external.disparity(*pair).confidence >= 0.6).mean() < 0.1


def test_occluded_pixels_have_low_confidence(external):
    confidence = external.disparity(*add_box(render_wall(8, SIZE), BOX, 36)).confidence
    assert (confidence[70:120, 88:104] >= 0.6).mean() < 0.1


def test_a_confidence_output_is_used_and_nan_has_zero_confidence(tmp_path):
    def forward(left, right):
        field, hole = estimate_disparity(left, right), torch.arange(96).view(-1, 1) < 8
        return field.masked_fill(hole, torch.nan), 0.7 + 0 * field

    path = export_model(tmp_path / "m.onnx", forward, PAIR_SHAPES, ("d", "confidence"))
    result = Perception("fast", "cpu", stereo_model=path).disparity(*render_wall(8, SIZE))
    assert np.median(result.confidence) == pytest.approx(0.7)
    assert np.isfinite(result.disparity).all()
    assert not result.confidence[:14].any()


@pytest.mark.parametrize(
    ("forward", "inputs", "cause"),
    [
        (lambda *pair: 40 / estimate_disparity(*pair), PAIR_SHAPES, "is .* px off for a shift of .* px"),
        (lambda *pair: 1.4 * estimate_disparity(*pair), PAIR_SHAPES, "px off for a shift"),
        (lambda left, right: 4 + 0 * (left + right), PAIR_SHAPES, "is 4.0 px off"),
        (lambda left, right: (left - right).mean((2, 3)), PAIR_SHAPES, "none of its outputs"),
        (lambda image: image.mean(1), {"image": SHAPE}, r"takes image \(1, 3, 96, 128\), and must take two images"),
        (lambda a, b, steps: estimate_disparity(a, b) * steps, {**PAIR_SHAPES, "steps": (1,)}, "steps .* nothing else"),
    ],
)
def test_a_model_without_a_disparity_output_is_rejected_with_the_cause(tmp_path, forward, inputs, cause):
    with pytest.raises(InputError, match=cause):
        Perception("fast", "cpu", stereo_model=export_model(tmp_path / "m.onnx", forward, inputs))


def test_an_invalid_model_file_is_rejected_with_the_cause(tmp_path, stereo_file):
    (tmp_path / "truncated.onnx").write_bytes(stereo_file.read_bytes()[:500])
    (tmp_path / "model.pth").write_bytes(b"PK")
    for path, cause in (
        ("none.onnx", "no model at"),
        ("truncated.onnx", "cannot be read as ONNX"),
        ("model.pth", "export the model to ONNX"),
        (stereo_file, "gives no flow"),
    ):
        with pytest.raises(InputError, match=cause):
            Perception("fast", "cpu", flow_model=tmp_path / path)


def test_a_sidecar_sets_the_convention_and_is_validated(tmp_path):
    path = export_model(tmp_path / "m.onnx", lambda *pair: -estimate_disparity(*pair), PAIR_SHAPES, open_axes=(2, 3))
    sidecar = tmp_path / "m.onnx.yaml"
    valid_text = "width: 128\nheight: 96\nvalues: 0..1\nsign: -1\nmax_disparity: 20\n"
    sidecar.write_text(valid_text, "utf-8-sig", newline="\r\n")
    perception = Perception("fast", "cpu", stereo_model=path)
    assert_box_disparity(perception)
    assert perception.estimator.max_disparity(SIZE) == 40
    for text, cause in (
        ("sign: 1", "px off for a shift"),
        ("output: disp", "its outputs are output"),
        ("size: 3", "size: Extra"),
    ):
        sidecar.write_text(text)
        with pytest.raises(InputError, match=cause):
            Perception("fast", "cpu", stereo_model=path)


def test_external_tensor_data_is_loaded_and_included_in_the_digest(tmp_path, stereo_file):
    path = tmp_path / "m.onnx"
    onnx.save(onnx.load(stereo_file), path, save_as_external_data=True, location="m.data", convert_attribute=True)
    assert_box_disparity(Perception("fast", "cpu", stereo_model=path))
    digest = read_model_source(path).digest
    with (tmp_path / "m.data").open("ab") as weights:
        weights.write(b"more")
    assert read_model_source(path).digest != digest


def test_a_model_runs_on_onnx_runtime(stereo_file, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert_box_disparity(Perception("fast", "cpu", stereo_model=stereo_file))


def test_the_torch_backend_runs_a_model_and_warns_without_the_cuda_provider(gpu, stereo_file, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert_box_disparity(Perception("fast", "torch", stereo_model=stereo_file))
    has_cuda_provider = "CUDAExecutionProvider" in sys.modules["onnxruntime"].get_available_providers()
    assert ("onnxruntime-gpu" in caplog.text) != has_cuda_provider


def test_the_tensorrt_backend_runs_a_model_cached_by_build_engine(gpu, tmp_path):
    shapes = dict.fromkeys(PAIR_SHAPES, (1, 3, 120, 160))  # other tests compile the fp32 references for twice this size
    stereo_file = export_model(tmp_path / "stereo.onnx", wrap_input_range("0..255"), shapes)
    main(["build-engine", "--size", "320x240", "--preset", "fast", "--stereo-model", str(stereo_file)])
    gpu.build = None  # every engine must now come from the cache
    assert_box_disparity(Perception("fast", "tensorrt", stereo_model=stereo_file), (240, 320))


@pytest.mark.skipif(not any(map(find_spec, TENSORRT_PACKAGES)), reason="TensorRT is not installed")
def test_tensorrt_compiles_a_model_with_dynamic_shapes(tmp_path):
    path = export_model(tmp_path / "m.onnx", *STEREO_CONVENTIONS["dynamic shapes"])
    assert len(build_engine(GraphSpec(path, "", PAIR_SHAPES), half=False, capability="86")) > 10_000
