"""The GPU backends, on a simulated or fake GPU, and on a real GPU if there is one."""

import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from support.backends import UNALIGNED_SIZE, create_estimator, create_exact_backend, create_stream, get_subgraphs
from support.scenes import INTERIOR, render_wall

from dense_perception import BackendError, Perception, Stream
from dense_perception.inference.backends.gpu.builder import TENSORRT_PACKAGES, build_engine
from dense_perception.inference.backends.gpu.engine_check import check_compiled_model
from dense_perception.inference.backends.gpu.half_precision import convert_convolutions_to_fp16
from dense_perception.inference.backends.gpu.matmul_rewrite import decompose_matmuls
from dense_perception.inference.backends.gpu.runner import MAX_PINNED_RESULTS
from dense_perception.inference.backends.gpu.simulation import SimulatedBackend
from dense_perception.network.presets import PRESETS

SIZE = 240, 320


def measure_wall_disparity(perception):
    return np.median(perception.disparity(*render_wall(12, SIZE)).disparity)


@pytest.mark.skipif(not any(map(find_spec, TENSORRT_PACKAGES)), reason="TensorRT is not installed")
@pytest.mark.parametrize(
    ("preset", "subgraph"), [(name, subgraph) for name, preset in PRESETS.items() for subgraph in preset.subgraph_names]
)
def test_tensorrt_compiles_the_shipped_graph(preset, subgraph):
    capability = "75" if preset == "fast" else "86"  # Turing's graphs are rewritten
    assert len(build_engine(get_subgraphs(preset)[subgraph], half=True, capability=capability)) > 10_000


@pytest.mark.parametrize("subgraph", ["encoder", "flow", "stereo", "superpixels"])
def test_fp16_convolutions_and_decomposed_matmuls_pass_the_engine_check(subgraph):
    onnxruntime = pytest.importorskip("onnxruntime")
    graph = get_subgraphs("accurate", UNALIGNED_SIZE)[subgraph]
    model = decompose_matmuls(convert_convolutions_to_fp16(onnx.load(graph.file)))
    onnx.checker.check_model(model)
    fp16_op_types = {node.op_type for node in model.graph.node if node.output[0].endswith("_half")}
    assert "Conv" in fp16_op_types
    assert fp16_op_types <= {"Cast", "Conv", "Relu", "Add"}
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def start(inputs):
        zeros = {spec.name: np.zeros(graph.shapes[spec.name], np.float32) for spec in session.get_inputs()}
        feed = {name: inputs.get(name, default) for name, default in zeros.items()}
        output_names = [spec.name for spec in session.get_outputs()]
        return lambda: dict(zip(output_names, session.run(None, feed), strict=True))

    check_compiled_model(SimpleNamespace(start=start, copy_to_host=np.asarray), create_exact_backend(), graph)


def test_a_convolution_with_fixed_weights_stays_fp32():
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]>
        graph (float[1,1,4,4] x) => (float[1,1,4,4] learned, float[1,1,4,4] fixed)
        <float[1,1,1,1] w = {1}, float[1,1,1,1] taps = {1}> { learned = Conv(x, w) fixed = Conv(x, taps) }"""
    )
    model.graph.initializer[0].name = model.graph.node[0].input[1] = "network.layer.weight"
    nodes = convert_convolutions_to_fp16(model).graph.node
    assert [node.output[0] for node in nodes if node.op_type == "Conv"] == ["learned_half", "fixed"]


@pytest.mark.parametrize(("factor", "message"), [(np.nan, "not finite"), (1.2, "agrees with OpenVINO .* on only")])
def test_the_engine_check_rejects_incorrect_outputs(factor, message):
    graph, backend = get_subgraphs("fast")["stereo"], create_exact_backend()

    def start(inputs):
        outputs = backend.compile(graph).start(inputs)()
        return lambda: {**outputs, "field": outputs["field"] * factor}

    with pytest.raises(BackendError, match=message):
        check_compiled_model(SimpleNamespace(start=start, copy_to_host=np.asarray), backend, graph)


@pytest.mark.parametrize(("preset", "max_copy_count"), [("accurate", 7), ("fast", 9)])
def test_the_gpu_runner_isolates_frames_and_streams_with_few_copies(preset, max_copy_count):
    backend, size = SimulatedBackend(create_exact_backend()), (96, 128)
    estimators = [create_estimator(backend, preset), create_estimator(create_exact_backend(), preset)]
    stream_pairs = [[Stream(estimator, estimator.outputs, 40) for estimator in estimators] for _ in range(2)]
    device, frames = backend.device, []
    for index in range(MAX_PINNED_RESULTS):
        for seed, streams in enumerate(stream_pairs):
            copy_count, allocation_count = device.copy_count, device.allocation_count
            frames.append([stream.push(*render_wall(5 + index, size, (index * seed, 0), seed)) for stream in streams])
    assert device.copy_count - copy_count <= max_copy_count
    assert device.allocation_count == allocation_count, "pinned memory is bounded even if every frame is retained"
    for actual, expected in frames[2:]:
        assert np.array_equal(actual.flow.flow, expected.flow.flow)
        assert np.array_equal(actual.disparity.disparity, expected.disparity.disparity)
        assert np.array_equal(actual.superpixels.labels, expected.superpixels.labels)
    image = render_wall(size=size)[0]
    assert np.array_equal(*(estimator.get_pipeline(size).compute_descriptors(image)[1] for estimator in estimators))


def test_a_result_outlives_its_backend():
    frame = create_stream(SimulatedBackend(create_exact_backend()), "fast", 40).push(*render_wall(12, SIZE))
    disparity = frame.disparity.disparity
    del frame
    disparity += 1
    assert np.median(disparity) == pytest.approx(13, abs=0.5)


def test_the_tensorrt_backend_runs_on_the_selected_gpu_and_frees_its_memory(gpu):
    perception = Perception("fast", gpu=1)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(measure_wall_disparity, perception).result() == pytest.approx(12, abs=0.5)
    flow = perception.flow(render_wall(size=SIZE)[0], render_wall(size=SIZE, offset=(5, 0))[0]).flow
    assert np.median(flow, (0, 1)) == pytest.approx((5, 0), abs=0.5)
    assert (perception.backend, perception.fallback_reason, gpu.launch_devices) == ("tensorrt", None, {1})
    del perception, flow
    assert not gpu.allocations
    with pytest.raises(BackendError, match="no GPU 2: this machine has 2"):
        Perception(backend="tensorrt", gpu=2)


def raise_factory_error(*_):
    raise TypeError("pybind11::init(): factory function returned nullptr")


def negate_weights(serialised):
    model = onnx.load_from_string(serialised)
    for weight in (tensor for tensor in model.graph.initializer if ".weight" in tensor.name):
        weight.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(weight), weight.name))
    return model.SerializeToString()


FAULTS = {
    "runtime": (lambda gpu: setattr(gpu.tensorrt, "Runtime", raise_factory_error), "cannot start CUDA"),
    "builder": (lambda gpu: setattr(gpu.tensorrt, "Builder", raise_factory_error), "cannot start CUDA"),
    "no engine": (lambda gpu: setattr(gpu, "build", lambda _: None), "cannot build"),
    "incorrect engine": (lambda gpu: setattr(gpu, "build", negate_weights), "agrees with"),
}


@pytest.mark.parametrize(("inject_fault", "message"), FAULTS.values(), ids=FAULTS)
def test_auto_falls_back_once_and_logs_the_reason(gpu, caplog, inject_fault, message):
    caplog.set_level("INFO")
    inject_fault(gpu)
    perception = Perception("fast")
    assert [measure_wall_disparity(perception) for _ in range(2)] == pytest.approx([12, 12], abs=0.5)
    assert perception.backend == "cpu"
    assert message in perception.fallback_reason
    assert caplog.text.count("running on the CPU, because") == 1


def test_a_stream_continues_when_auto_falls_back_between_frames(gpu):
    perception = Perception("fast")
    stream = perception.stream(["flow"])
    stream.push(render_wall(size=SIZE)[0])
    assert perception.backend == "tensorrt"
    gpu.build = lambda _: None
    frames = [stream.push(render_wall(size=SIZE, offset=(4 * index, 0))[0]) for index in (1, 2)]
    assert frames[0].flow is None
    assert np.median(frames[1].flow.flow[..., 0]) == pytest.approx(4, abs=0.5)


def test_an_explicit_tensorrt_backend_raises_and_does_not_retry_the_build(gpu):
    gpu.build = lambda _: None
    perception = Perception("fast", "tensorrt")
    for _ in range(3):
        with pytest.raises(BackendError, match=r"cannot build fast_encoder\.onnx"):
            measure_wall_disparity(perception)
    assert len(gpu.builds) == 2, "one fp16 build and one fp32 build"


def test_a_conflicting_cuda_package_is_reported(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    assert "pip install cuda-bindings" in Perception().fallback_reason


@pytest.mark.parametrize(
    ("missing_modules", "reference"),
    [
        (["openvino"], "ONNX Runtime"),
        (["openvino", "onnxruntime"], "torch"),
        (["openvino", "onnxruntime", "torch"], "Fake"),
    ],
)
def test_engines_are_checked_against_the_first_available_fp32_backend(
    gpu, monkeypatch, caplog, missing_modules, reference
):
    for module in missing_modules:
        monkeypatch.setitem(sys.modules, module, None)
    gpu.build = lambda model: negate_weights(model) if b"_half" in model else model
    assert measure_wall_disparity(Perception("fast", "tensorrt")) == pytest.approx(12, abs=0.5)
    assert any("agrees with" in line and reference in line for line in caplog.messages)


@pytest.mark.parametrize("backend", ["tensorrt", "torch"])
def test_a_gpu_estimates_the_disparity_and_flow_of_a_wall(backend):
    try:
        stream = Perception(backend=backend).stream()
    except BackendError as error:
        pytest.skip(str(error))
    frame = [stream.push(*render_wall(20, offset=(3 * index, 0))) for index in range(3)][-1]
    assert np.median(frame.disparity.disparity[INTERIOR]) == pytest.approx(20, abs=0.2)
    assert np.median(frame.flow.flow[INTERIOR], (0, 1)) == pytest.approx((3, 0), abs=0.2)
    assert frame.superpixels.labels.max() == 599
