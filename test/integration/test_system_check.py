"""The `check` command, the DDS profiles, and the package's compatibility with a ROS installation."""

import json
import re
import runpy
from types import SimpleNamespace

import pytest
from support.paths import ROOT

from dense_perception.cli.main import main
from dense_perception.evaluation.system_check import backends, environment, report
from dense_perception.inference.backends.cpu import OpenVinoModel
from dense_perception.ros.transport import (
    LOCAL_PROFILE,
    NEW_VARIABLE,
    OLD_VARIABLE,
    PROFILE,
    build_transport_environment,
)
from dense_perception.settings import ModelSettings

LOCALHOST_RANGE = {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}
LOCALHOST_ONLY = {"ROS_LOCALHOST_ONLY": "1"}
CHECK_COMMAND = ["check", "--size", "320x240", "--preset", "fast"]


@pytest.fixture
def set_environment(monkeypatch):
    """Unset the ROS environment variables, and return a function that sets variables. Tests must start no node."""
    for name in report.REPORTED_VARIABLES:
        if name != "DENSE_PERCEPTION_CACHE":
            monkeypatch.delenv(name, raising=False)
    return lambda **values: [monkeypatch.setenv(name, str(value)) for name, value in values.items()]


@pytest.fixture
def minimal_timing(monkeypatch):
    monkeypatch.setattr(backends, "MIN_TIMING_DURATION_S", 0)
    monkeypatch.setattr(backends, "SETTLE_TIME_S", 0)
    monkeypatch.setattr(report, "run_in_subprocess", lambda function, *arguments: function(*arguments))


def test_check_reports_every_backend_and_the_host_time(minimal_timing, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(report, "check_environment", list)
    main([*CHECK_COMMAND, "--output", str(tmp_path / "check.json")])
    machine_report = json.loads((tmp_path / "check.json").read_bytes())
    cpu = machine_report["backends"]["cpu"]
    assert machine_report["ready"]
    assert set(cpu["part_ms"]) == {"encoder", "flow", "stereo", "superpixels"}
    assert all(
        min(result["frame_ms"], result["depth_ms"]) > 0
        for result in machine_report["backends"].values()
        if result["works"]
    )
    assert cpu["errors"]["disparity_px"] < 0.5
    assert machine_report["host_ms"] > 0
    assert "numpy" in machine_report["packages"]
    assert all(result["works"] or "install" in result["reason"] for result in machine_report["backends"].values())
    assert ("without a GPU" in machine_report["host_method"]) == (machine_report["backend"] == "cpu")
    assert "ready, on the" in capsys.readouterr().out

    fault = environment.EnvironmentFinding("profile", "fault", "no network transport")
    monkeypatch.setattr(report, "check_environment", lambda: [fault])
    with pytest.raises(SystemExit, match="1"):
        main(CHECK_COMMAND)


def test_gpu_backend_is_compared_with_the_cpu(minimal_timing, gpu):
    settings, size = ModelSettings(preset="fast"), (240, 320)
    reference = backends.run_backend_test("cpu", settings, size, None).frame
    result = backends.run_backend_test("tensorrt", settings, size, reference)
    assert result.works, result.reason
    assert result.errors["disparity_from_cpu_px"] < 0.2


def test_backend_with_wrong_results_fails(minimal_timing, monkeypatch):
    start = OpenVinoModel.start

    def start_with_doubled_field(model, inputs):
        outputs = start(model, inputs)()
        return lambda: {name: 2 * value if name == "field" else value for name, value in outputs.items()}

    monkeypatch.setattr(OpenVinoModel, "start", start_with_doubled_field)
    result = backends.run_backend_test("cpu", ModelSettings(preset="fast"), (240, 320), None)
    assert not result.works
    assert "wrong result on the reference scene" in result.reason


@pytest.mark.parametrize(
    ("distribution", "discovery", "profile"),
    [
        ("humble", LOCALHOST_RANGE, PROFILE),
        ("humble", LOCALHOST_ONLY, LOCAL_PROFILE),
        ("jazzy", LOCALHOST_RANGE, LOCAL_PROFILE),
        ("jazzy", {}, PROFILE),
        ("kilted", LOCALHOST_ONLY, PROFILE),
        ("rolling", LOCALHOST_RANGE, LOCAL_PROFILE),
    ],
)
def test_profile_without_udp_is_used_only_if_ros_adds_a_transport(set_environment, distribution, discovery, profile):
    set_environment(ROS_DISTRO=distribution, **discovery)
    variable = OLD_VARIABLE if distribution in ("humble", "jazzy") else NEW_VARIABLE
    assert build_transport_environment()[variable] == str(profile)


def test_user_profile_is_set_in_both_variables_and_only_for_fast_dds(set_environment):
    set_environment(**{OLD_VARIABLE: "custom.xml"})
    assert build_transport_environment()[NEW_VARIABLE] == "custom.xml"
    set_environment(RMW_IMPLEMENTATION="rmw_cyclonedds_cpp")
    assert NEW_VARIABLE not in build_transport_environment()


@pytest.mark.parametrize(
    ("variables", "level", "text"),
    [
        ({OLD_VARIABLE: PROFILE}, "ok", "large_images.xml"),
        ({OLD_VARIABLE: LOCAL_PROFILE, **LOCALHOST_RANGE}, "ok", "large_images_local.xml"),
        ({OLD_VARIABLE: LOCAL_PROFILE, **LOCALHOST_RANGE, "ROS_DISTRO": "humble"}, "fault", "isolates the node"),
        ({OLD_VARIABLE: PROFILE, "ROS_DISTRO": "kilted"}, "warning", f"export {NEW_VARIABLE}="),
        ({OLD_VARIABLE: "none.xml"}, "fault", "cannot be read"),
        ({OLD_VARIABLE: ROOT / "package.xml"}, "warning", "too little shared memory"),
    ],
)
def test_check_validates_the_dds_profile(set_environment, variables, level, text):
    set_environment(**variables)
    findings = environment.check_middleware("rmw_fastrtps_cpp")
    finding = next(finding for finding in findings if finding.subject == "profile")
    assert finding.level == level
    assert text in finding.text


@pytest.mark.parametrize("name", ["rmw_cyclonedds_cpp", "rmw_zenoh_cpp"])
def test_cyclone_and_zenoh_get_no_fast_dds_advice(name):
    (finding,) = environment.check_middleware(name)
    assert name in finding.text
    assert "FAST" not in finding.text.upper()


def test_check_detects_small_shared_memory_and_broken_cv_bridge(tmp_path, monkeypatch):
    pytest.importorskip("rclpy")
    (tmp_path / "cv_bridge.py").write_text("raise ImportError('numpy.core.multiarray failed to import')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(environment.shutil, "disk_usage", lambda _: SimpleNamespace(free=64 * 2**20))
    findings = environment.check_environment()
    faults = {finding.subject: finding.text for finding in findings if finding.level == "fault"}
    assert "--shm-size" in faults["/dev/shm"]
    assert "multiarray failed" in faults["cv_bridge"]


def test_old_setuptools_packages_every_data_file(monkeypatch):
    setup_arguments, package = {}, ROOT / "dense_perception"
    monkeypatch.setattr(pytest.importorskip("setuptools"), "setup", setup_arguments.update)
    monkeypatch.chdir(ROOT)
    runpy.run_path("setup.py")
    patterns = setup_arguments["package_data"]["dense_perception"]
    packaged_files = {file for pattern in patterns for file in package.glob(pattern.replace("**", "*"))}
    all_files = {file for file in package.rglob("*.*") if file.is_file() and "__pycache__" not in file.parts}
    assert packaged_files == all_files - set(package.rglob("*.py"))


@pytest.mark.parametrize("page", ["node.md", "tensorrt.md", "other-models.md"])
def test_documented_pip_commands_for_robots_pin_the_distributions_numpy(page):
    for line in re.findall(r"pip install [^`\n]*", (ROOT / "docs" / page).read_text("utf-8")):
        assert '"$NUMPY"' in line


def test_the_docker_images_install_the_documented_packages():
    (packages,) = re.findall(r'pip install (openvino .*) "\S+"', (ROOT / "docs/node.md").read_text("utf-8"))
    assert packages in (ROOT / "docker/install.sh").read_text("utf-8")
