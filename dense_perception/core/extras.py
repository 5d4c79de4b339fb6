"""Optional dependencies."""

from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from .errors import BackendError


class Extra(NamedTuple):
    modules: tuple[str, ...]
    pip_arguments: str


# A default pip install includes the last two, but a colcon build does not.
EXTRAS = {
    "train": Extra(("torch", "safetensors", "onnx", "skimage", "scipy", "tqdm"), '".[train]"'),
    "torch": Extra(("torch", "safetensors"), "torch safetensors"),
    "cuda": Extra(("cuda",), "cuda-bindings"),
    "onnx": Extra(("onnx",), "onnx"),
    "onnxruntime": Extra(("onnxruntime",), "onnxruntime-gpu"),
    "fleet": Extra(("distributed", "pyarrow"), '".[fleet]"'),
    "recordings": Extra(("rosbags", "mcap", "lz4", "zstandard", "av", "tqdm"), "."),
    "evaluation": Extra(("skimage", "scipy", "matplotlib", "jinja2", "tqdm"), "."),
}


def format_pip_command(packages: str) -> str:
    """Return an install command that pins an installed NumPy 1, because NumPy 2 breaks ROS's OpenCV and cv_bridge."""
    numpy_pin = ' "numpy<2"' if np.__version__.startswith("1.") else ""
    return f"pip install {packages}{numpy_pin}" + (
        " in the source directory" if packages.lstrip('"').startswith(".") else ""
    )


def require_extra(extra: str, purpose: str) -> None:
    if missing := [module for module in EXTRAS[extra].modules if find_spec(module) is None]:
        raise BackendError(
            f"{purpose} needs {', '.join(missing)}: run {format_pip_command(EXTRAS[extra].pip_arguments)}"
        )


def require_ros(purpose: str) -> None:
    if find_spec("rclpy") is None:
        raise BackendError(f"{purpose} needs ROS 2: source its setup.bash, or use the .venv that make creates")
