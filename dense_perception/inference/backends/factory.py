"""Creation of a backend by name. Each library is imported lazily."""

from importlib.util import find_spec

from ...core.errors import BackendError
from ...core.extras import format_pip_command, require_extra
from .base import Backend, wrap_backend_errors

BACKENDS = ("tensorrt", "torch", "cpu")


def open_backend(name: str, threads: int = 0, gpu: int = 0) -> Backend:
    """Open backend `name` or raise BackendError. `threads` is the CPU thread limit (0: none), `gpu` a device index."""
    with wrap_backend_errors(f"the {name} backend cannot be opened"):
        if name == "cpu":
            return _open_cpu(threads, exact=False)
        if name == "torch":
            require_extra("torch", "the torch backend")
            from .gpu.torch_backend import TorchBackend

            return TorchBackend(gpu, threads)
        from .gpu.tensorrt_backend import TensorRtBackend

        return TensorRtBackend(gpu, lambda: open_reference_backend(threads))


def open_reference_backend(threads: int = 0) -> Backend | None:
    """Return an fp32 CPU backend against which others are validated, or None if none is installed."""
    try:
        return _open_cpu(threads, exact=True)
    except BackendError:
        if not (find_spec("torch") and find_spec("safetensors")):
            return None
    from .eager import EagerBackend

    return EagerBackend()


def _open_cpu(threads: int, exact: bool) -> Backend:
    if find_spec("openvino"):
        with wrap_backend_errors("OpenVINO cannot be loaded"):
            from .cpu import CpuBackend

            return CpuBackend(threads, exact)
    if find_spec("onnxruntime"):
        with wrap_backend_errors("ONNX Runtime cannot be loaded"):
            from .onnx_runtime import OnnxRuntimeBackend

            return OnnxRuntimeBackend(threads)
    raise BackendError(f"the cpu backend needs OpenVINO: run {format_pip_command('openvino')}")
