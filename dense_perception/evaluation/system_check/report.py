"""The system check's report, with all data that a bug report needs."""

import contextlib
import os
import platform
import re
from collections.abc import Mapping
from concurrent.futures.process import BrokenProcessPool
from importlib import metadata
from typing import Any

from ...core.errors import BackendError
from ...core.images import Size
from ...core.machine import describe_processor
from ...core.processes import run_in_subprocess
from ...inference.export.resolution import find_weights
from ...settings import ModelSettings
from .backends import BackendTestResult, measure_host_times, run_backend_test
from .environment import check_environment

PACKAGE_PATTERN = re.compile(
    r"dense.perception|numpy|numba|opencv.*|openvino|onnx.*|torch|tensorrt.*|cuda.*|rclpy|setuptools"
)
# An allowlist, because the report is meant to be published and the environment may contain secrets.
REPORTED_VARIABLES = (
    "ROS_DISTRO",
    "RMW_IMPLEMENTATION",
    "ROS_AUTOMATIC_DISCOVERY_RANGE",
    "ROS_LOCALHOST_ONLY",
    "FASTRTPS_DEFAULT_PROFILES_FILE",
    "FASTDDS_DEFAULT_PROFILES_FILE",
    "CUDA_VISIBLE_DEVICES",
    "DENSE_PERCEPTION_CACHE",
)


def build_machine_report(settings: ModelSettings, size: Size) -> dict[str, Any]:
    """Run all checks. `ready` is true if the backend of `settings` works and no finding is a fault."""
    weights, findings = find_weights(settings.weights), check_environment()
    cpu_result = _run_isolated_backend_test("cpu", settings, size, None)
    results = {name: _run_isolated_backend_test(name, settings, size, cpu_result) for name in ("tensorrt", "torch")} | {
        "cpu": cpu_result
    }
    working_backends = [name for name, result in results.items() if result.works]
    selected_backend = (
        settings.backend if settings.backend != "auto" else "tensorrt" if "tensorrt" in working_backends else "cpu"
    )
    return {
        "ready": selected_backend in working_backends and all(finding.level != "fault" for finding in findings),
        "backend": selected_backend,
        "preset": settings.preset,
        "size": f"{size[1]}x{size[0]}",
        **_measure_isolated_host_times(working_backends, settings, size),
        "backends": {
            name: {key: value for key, value in vars(result).items() if key != "frame"}
            for name, result in results.items()
        },
        "findings": [finding._asdict() for finding in findings],
        "weights": weights.manifest.weights,
        "machine": describe_processor(),
        "system": platform.platform(),
        "python": platform.python_version(),
        "packages": _get_package_versions(),
        "environment": {name: os.environ[name] for name in REPORTED_VARIABLES if name in os.environ},
    }


def _run_isolated_backend_test(
    name: str, settings: ModelSettings, size: Size, cpu_result: BackendTestResult | None
) -> BackendTestResult:
    """Test a backend in a subprocess, because a library that is incompatible with the driver can crash."""
    try:
        return run_in_subprocess(
            run_backend_test, name, settings, size, cpu_result.frame if cpu_result and cpu_result.works else None
        )
    except BrokenProcessPool:
        return BackendTestResult(False, "the test process crashed or ran out of memory; see its output above")


def _measure_isolated_host_times(
    working_backends: list[str], settings: ModelSettings, size: Size
) -> Mapping[str, object]:
    """Measure in a subprocess on the first backend that succeeds, which is a GPU backend if one works."""
    for name in working_backends:
        with contextlib.suppress(BackendError, BrokenProcessPool):
            return run_in_subprocess(measure_host_times, name, settings, size)
    return {"host_ms": None}


def _get_package_versions() -> dict[str, str]:
    """Return versions by package name. For a package that is installed twice, use the one that Python imports."""
    names = {
        name
        for distribution in metadata.distributions()
        if PACKAGE_PATTERN.fullmatch(name := distribution.metadata["Name"] or "")
    }
    return {name: metadata.version(name) for name in sorted(names)}
