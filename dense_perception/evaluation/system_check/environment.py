"""Checks for environment problems that silently drop frames or break ROS."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

import numpy as np

from ...core.errors import InputError
from ...inference.backends.engine_cache import get_cache_directory, require_cache_directory
from ...ros import transport

SHARED_MEMORY_PATH = Path("/dev/shm")
RECEIVE_BUFFER_PATH = Path("/proc/sys/net/core/rmem_max")
MEGABYTE = 2**20
SEGMENT_BYTES = 64 * MEGABYTE  # shared memory per process with the shipped DDS profile
PROCESS_COUNT = 2  # the camera's driver and the node
MIN_SEGMENT_BYTES = 16 * MEGABYTE  # holds a few 1080p images
MIN_RECEIVE_BUFFER_BYTES = 10 * MEGABYTE  # from ROS 2's tuning guide for Cyclone DDS
SUBPROCESS_TIMEOUT_S = 60

MIDDLEWARE_SCRIPT = "from rclpy.utilities import get_rmw_implementation_identifier as name; print(name())"
# Only a change of encoding loads cv_bridge's extension module.
CV_BRIDGE_SCRIPT = """
import cv_bridge, numpy
bridge = cv_bridge.CvBridge()
bridge.imgmsg_to_cv2(bridge.cv2_to_imgmsg(numpy.zeros((2, 2, 3), "u1"), "rgb8"), "bgr8")
"""


class EnvironmentFinding(NamedTuple):
    subject: str
    level: Literal["ok", "warning", "fault"]  # with a fault, the machine is not ready
    text: str


def check_environment() -> list[EnvironmentFinding]:
    if not find_spec("rclpy"):
        return [
            _check_cache(),
            EnvironmentFinding("ROS", "warning", "not found, so the nodes cannot run: source its setup.bash"),
        ]
    return [_check_cache(), *_check_active_middleware(), _check_cv_bridge(), *_check_mcap_plugin()]


def _run_python(script: str) -> tuple[bool, str]:
    """Run `script` in a subprocess, since it may crash. Return whether it succeeded, and its last output line."""
    try:
        process = subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, timeout=SUBPROCESS_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        return False, f"timed out after {SUBPROCESS_TIMEOUT_S} s"
    lines = (process.stderr if process.returncode else process.stdout).strip().splitlines()
    return not process.returncode, lines[-1] if lines else f"exit status {process.returncode}"


def _check_cache() -> EnvironmentFinding:
    try:
        require_cache_directory(get_cache_directory(), "a quick start")
    except InputError as error:
        return EnvironmentFinding("cache", "warning", str(error))
    return EnvironmentFinding("cache", "ok", str(get_cache_directory()))


def _check_active_middleware() -> list[EnvironmentFinding]:
    succeeded, name = _run_python(MIDDLEWARE_SCRIPT)
    if not succeeded:
        requested = os.environ.get("RMW_IMPLEMENTATION") or "the default middleware"
        return [
            EnvironmentFinding(
                "middleware", "fault", f"{requested} cannot be loaded: install it, or unset RMW_IMPLEMENTATION"
            )
        ]
    return check_middleware(name)


def check_middleware(name: str) -> list[EnvironmentFinding]:
    """Return the findings for the RMW implementation `name`."""
    if name.startswith(transport.FAST_DDS_PREFIX):
        return [EnvironmentFinding("middleware", "ok", name), _check_dds_profile(), _check_shared_memory()]
    if "cyclone" in name and (buffer_bytes := int(RECEIVE_BUFFER_PATH.read_text())) < MIN_RECEIVE_BUFFER_BYTES:
        remedy = (
            f"run sudo sysctl net.core.rmem_max={MIN_RECEIVE_BUFFER_BYTES}, and set SocketReceiveBufferSize to match"
        )
        return [
            EnvironmentFinding(
                "middleware", "warning", f"{name} loses large images in a buffer of {buffer_bytes} bytes: {remedy}"
            )
        ]
    if "zenoh" in name:
        return [
            EnvironmentFinding("middleware", "ok", f"{name}, which needs its router: ros2 run rmw_zenoh_cpp rmw_zenohd")
        ]
    return [EnvironmentFinding("middleware", "ok", name)]


def _check_dds_profile() -> EnvironmentFinding:
    variable = transport.get_profile_variable()
    remedy = f"export {variable}={transport.select_profile()}"
    path = os.environ.get(variable) or next(filter(os.path.exists, transport.DEFAULT_PROFILES), None)
    if not path:
        text = "Fast DDS loses most large images without one. The launch files set it; for the camera's driver"
        return EnvironmentFinding("profile", "warning", f"{variable} is not set, and {text}, {remedy}")
    try:
        root = ElementTree.parse(path).getroot()
        segment_bytes = max((int(element.text or 0) for element in root.iterfind(".//{*}segment_size")), default=0)
    except (OSError, ValueError, ElementTree.ParseError) as error:
        return EnvironmentFinding("profile", "fault", f"{path} cannot be read ({error}): {remedy}")
    transport_types = {(element.text or "").strip() for element in root.iterfind(".//{*}transport_descriptor/{*}type")}
    uses_builtin_transports = root.findtext(".//{*}useBuiltinTransports", "true").strip() == "true"
    if transport_types == {"SHM"} and not uses_builtin_transports and not transport.is_discovery_local():
        return EnvironmentFinding(
            "profile", "fault", f"{path} has no network transport, which isolates the node: {remedy}"
        )
    if segment_bytes < MIN_SEGMENT_BYTES:
        return EnvironmentFinding(
            "profile", "warning", f"{path} has too little shared memory for large images: {remedy}"
        )
    return EnvironmentFinding("profile", "ok", path)


def _check_shared_memory() -> EnvironmentFinding:
    free_bytes = shutil.disk_usage(SHARED_MEMORY_PATH).free if SHARED_MEMORY_PATH.is_dir() else 0
    text = f"{free_bytes // MEGABYTE} MB are free"
    if free_bytes < PROCESS_COUNT * SEGMENT_BYTES:
        remedy = "in Docker, pass --shm-size=1g or --ipc=host"
        return EnvironmentFinding(
            "/dev/shm", "fault", f"{text}, and each process takes {SEGMENT_BYTES // MEGABYTE}: {remedy}"
        )
    return EnvironmentFinding("/dev/shm", "ok", text)


def _check_cv_bridge() -> EnvironmentFinding:
    if not find_spec("cv_bridge"):
        return EnvironmentFinding("cv_bridge", "ok", "not installed; the nodes do not need it")
    succeeded, error = _run_python(CV_BRIDGE_SCRIPT)
    if succeeded:
        return EnvironmentFinding("cv_bridge", "ok", f"works with NumPy {np.__version__}")
    remedy = "reinstall it" if np.__version__.startswith("1.") else 'run pip install "numpy<2"'
    return EnvironmentFinding("cv_bridge", "fault", f"fails with NumPy {np.__version__} ({error}): {remedy}")


def _check_mcap_plugin() -> list[EnvironmentFinding]:
    prefixes = os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)
    is_installed = any(Path(prefix, "share", "rosbag2_storage_mcap").is_dir() for prefix in prefixes)
    if is_installed or os.environ.get("ROS_DISTRO") != "humble":
        return []
    return [
        EnvironmentFinding("MCAP", "warning", "Humble cannot play MCAP bags: install ros-humble-rosbag2-storage-mcap")
    ]
