import functools
import gc
import os
import sys
import threading
from importlib.util import find_spec

import pytest
from cachetools import LRUCache, cached
from hypothesis import settings
from support.paths import DATA_DIRECTORY

from dense_perception import Perception
from dense_perception.inference.backends.engine_cache import compute_digest, get_cache_directory

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

MAX_IMPORTED_ENGINES = 32  # per worker; each retains its working memory

# launch_testing's plugin imports every file while collecting, where `importorskip` would skip the whole directory.
REQUIRED_MODULES = {
    "ros/test_launch_*.py": ["launch_testing"],
    "ros/test_cv_bridge.py": ["cv_bridge"],
    "ros/test_*.py": ["rclpy"],
    "gpu/test_*.py": ["torch", "onnx"],
    "integration/test_adaptation.py": ["torch", "onnx"],
    "integration/test_backends.py": ["torch", "onnx"],
    "integration/test_export.py": ["torch", "onnx"],
    "integration/test_external_model*.py": ["torch", "onnx"],
    "integration/test_pooling.py": ["torch"],
    "integration/test_stages.py": ["torch", "onnx"],
    "integration/test_stored_weights.py": ["torch", "onnx"],
    "unit/test_matcher_operators.py": ["torch"],
    "unit/test_model.py": ["torch"],
    "unit/test_recordings.py": ["torch"],
    "*/test_training*.py": ["torch"],
}
MISSING_MODULES = {
    pattern: module for pattern, modules in REQUIRED_MODULES.items() for module in modules if not find_spec(module)
}
collect_ignore_glob = list(MISSING_MODULES)


def pytest_collection_finish():
    gc.freeze()  # otherwise every full collection scans all of torch


def pytest_terminal_summary(terminalreporter):
    for pattern, module in MISSING_MODULES.items():
        terminalreporter.write_line(f"skipped {pattern}: {module} is not installed")


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    worker_index = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    base_directory = tmp_path_factory.getbasetemp()
    run_directory = (
        base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory
    )  # so each size is compiled once
    os.environ["DENSE_PERCEPTION_CACHE"] = str(run_directory / "cache")
    os.environ["ROS_LOG_DIR"] = str(tmp_path_factory.mktemp("log"))
    os.environ["ROS_DOMAIN_ID"] = str(87 + worker_index)


@pytest.fixture(scope="session", autouse=True)
def _share_imported_engines():
    """Import each OpenVINO engine once, because it takes over a second. Only its inference requests have state."""
    if not find_spec("openvino"):
        return
    from dense_perception.inference.backends.openvino_import import ov

    def compute_key(_core, engine, device, properties):
        return compute_digest(engine), device, *properties.items()

    ov.Core.import_model = cached(LRUCache(MAX_IMPORTED_ENGINES), compute_key, threading.Lock())(ov.Core.import_model)


@pytest.fixture(scope="session", autouse=True)
def _share_training_renderer():
    """Every training run would spend over a second on drawing the same textures and outlines."""
    if loop := sys.modules.get("dense_perception.training.loop"):
        loop.PlaneRenderer = functools.lru_cache(2)(loop.PlaneRenderer)


@pytest.fixture(scope="session")
def data():
    if not DATA_DIRECTORY.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return DATA_DIRECTORY


@pytest.fixture(scope="session")
def accurate():
    return Perception("accurate", "cpu")


@pytest.fixture(scope="session")
def fast():
    return Perception("fast", "cpu")


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """Fakes of CUDA and TensorRT, with an engine cache that is empty except for the CPU's engines."""
    pytest.importorskip("cuda.bindings")
    pytest.importorskip("onnxruntime")
    from support.fake_gpu import FakeGpu

    cpu_engine_directory = get_cache_directory() / "cpu"
    cpu_engine_directory.mkdir(parents=True, exist_ok=True)
    (tmp_path / "cpu").symlink_to(cpu_engine_directory)
    monkeypatch.setenv("DENSE_PERCEPTION_CACHE", str(tmp_path))
    return FakeGpu(monkeypatch)


@pytest.fixture(params=["accurate", "fast"])
def perception(request):
    return request.getfixturevalue(request.param)
