"""Fakes of the CUDA runtime and of TensorRT, for testing the real backend. The engines run on ONNX Runtime."""

import ctypes
import threading
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from cuda.bindings import runtime

from dense_perception.inference.backends.gpu import builder, tensorrt_backend


class FakeGpu:
    """Two devices that execute synchronously. Only names that exist in the real bindings can be patched."""

    def __init__(self, monkeypatch):
        self.allocations, self.builds, self.launch_devices = {}, [], set()
        self.build = lambda model: model  # from an ONNX model's bytes to the engine's
        self._thread, self._captured_calls = threading.local(), None
        properties = SimpleNamespace(name=b"Fake\0", major=7, minor=5)
        calls = {
            "cudaGetDeviceCount": lambda: 2,
            "cudaSetDevice": lambda index: setattr(self._thread, "device", index),
            "cudaGetDeviceProperties": lambda _: properties,
            "cudaStreamCreateWithFlags": lambda _: 1,
            "cudaMemsetAsync": lambda address, value, size, _: ctypes.memset(address, value, size),
            "cudaMemcpyAsync": lambda target, source, size, *_: ctypes.memmove(target, source, size),
            "cudaStreamBeginCapture": lambda *_: setattr(self, "_captured_calls", []),
            "cudaStreamEndCapture": self._end_capture,
            "cudaGraphInstantiate": lambda graph, _: graph,
            "cudaGraphLaunch": self._launch,
        }
        calls |= dict.fromkeys(("cudaMalloc", "cudaMallocHost"), self._allocate)
        calls |= dict.fromkeys(("cudaFree", "cudaFreeHost"), self.allocations.pop)
        no_ops = "EventCreateWithFlags EventRecord EventSynchronize EventDestroy StreamSynchronize StreamDestroy"
        calls |= {f"cuda{name}": lambda *_: None for name in (*no_ops.split(), "GraphDestroy", "GraphExecDestroy")}
        for name, call in calls.items():
            monkeypatch.setattr(runtime, name, lambda *a, call=call: (runtime.cudaError_t.cudaSuccess, call(*a)))
        self.tensorrt = SimpleNamespace(
            __name__="tensorrt",
            __version__="0",
            Builder=self._create_builder,
            OnnxParser=lambda network, _: SimpleNamespace(parse=lambda model, _: network.append(model) or True),
            Runtime=lambda _: SimpleNamespace(deserialize_cuda_engine=self._deserialize_engine),
            NetworkDefinitionCreationFlag=SimpleNamespace(STRONGLY_TYPED=1),
            BuilderFlag=SimpleNamespace(TF32=1),
            TensorIOMode=SimpleNamespace(INPUT=True),
            nptype=np.dtype,
        )
        for module in (builder, tensorrt_backend):
            monkeypatch.setattr(module, "load_tensorrt", lambda: (self.tensorrt, None))

    def _allocate(self, size):
        block = np.full(size, 255, np.uint8)
        self.allocations[block.ctypes.data] = block
        return block.ctypes.data

    def _end_capture(self, _):
        graph, self._captured_calls = self._captured_calls, None
        return graph

    def _launch(self, graph, _):
        self.launch_devices.add(getattr(self._thread, "device", 0))
        for run in graph:
            run()

    def _create_builder(self, _):
        def build(network, _):
            self.builds.append(network[0])
            return self.build(network[0])

        config = SimpleNamespace(clear_flag=lambda _: None)
        return SimpleNamespace(
            create_network=lambda _: [], create_builder_config=lambda: config, build_serialized_network=build
        )

    def _deserialize_engine(self, serialised):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        session = onnxruntime.InferenceSession(serialised, options)
        inputs = {
            tensor.name: np.zeros(
                [length.dim_value for length in tensor.type.tensor_type.shape.dim],
                onnx.helper.tensor_dtype_to_np_dtype(tensor.type.tensor_type.elem_type),
            )
            for tensor in onnx.load_from_string(serialised).graph.input
        }
        outputs = [tensor.name for tensor in session.get_outputs()]
        tensors = inputs | dict(zip(outputs, session.run(None, inputs), strict=True))

        def create_context():
            arrays = {}

            def set_address(name, address):
                memory = (ctypes.c_byte * tensors[name].nbytes).from_address(address)
                arrays[name] = np.frombuffer(memory, tensors[name].dtype).reshape(tensors[name].shape)
                return True

            def run():
                for name, value in zip(outputs, session.run(None, {n: arrays[n] for n in inputs}), strict=True):
                    arrays[name][...] = value

            def execute(_):
                run() if self._captured_calls is None else self._captured_calls.append(run)
                return True

            return SimpleNamespace(set_tensor_address=set_address, execute_async_v3=execute)

        return SimpleNamespace(
            num_io_tensors=len(tensors),
            get_tensor_name=list(tensors).__getitem__,
            get_tensor_mode=inputs.__contains__,
            get_tensor_shape=lambda name: tensors[name].shape,
            get_tensor_dtype=lambda name: tensors[name].dtype,
            create_execution_context=create_context,
        )
