"""A real node process, over DDS."""

import signal
import subprocess
import sys
import time
import weakref

import cv2
import numpy as np
import pytest
import rclpy
import yaml
from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import ReliabilityPolicy, qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from support.expectations import (
    OUTPUT_TOPICS,
    PERIOD_NS,
    decode_cloud,
    expect_mono_outputs,
    expect_stereo_outputs,
    publish_calibration,
)
from support.failing_nodes import run_compiling_node, run_failing_node
from support.paths import ROOT, TEST_DIRECTORY
from support.scenes import BASELINE, FOCAL, SIZE, add_box, render_wall

from dense_perception import PerceptionError
from dense_perception.cli.main import main
from dense_perception.io.messages.serialization import build_camera_info_fields, build_header, view_as_array
from dense_perception.io.recordings.sequences import build_ideal_projections
from dense_perception.ros.client import NodeClient, build_image_message, start_node
from dense_perception.ros.interfaces import make_message
from dense_perception.ros.main import flow_node, stereo_node, superpixel_node
from dense_perception.ros.multi_rig import get_shared_perception
from dense_perception.ros.transport import LOCAL_PROFILE, OLD_VARIABLE
from dense_perception.settings import NodeSettings

FAST_SETTINGS = {"preset": "fast", "backend": "cpu"}


def call_service(client, service_type, name, **fields):
    service = client.node.create_client(service_type, name)
    client.wait_until(service.service_is_ready, name)
    future = service.call_async(service_type.Request(**fields))
    client.wait_until(future.done, "the response")
    return future.result()


def set_parameters(client, node, **values):
    changes = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
    response = call_service(client, SetParameters, f"{node}/set_parameters", parameters=changes)
    return [result.successful for result in response.results]


def receive_median(client, stamp, topic):
    """Return the median of the image on `topic`, for a frame that may have no flow."""
    return np.median(view_as_array(client.receive_results(stamp, first=True)[topic]))


@pytest.fixture(scope="module")
def client():
    with start_node({"backend": "cpu", "use_sim_time": True}, OUTPUT_TOPICS) as client:
        publish_calibration(client)
        yield client


def test_every_output_is_published(client):
    expect_stereo_outputs(client)


def test_the_cloud_is_coloured_from_the_colour_topic(client):
    colour_publisher = client.node.create_publisher(Image, "left/image_rect_color", 1)
    client.wait_until(colour_publisher.get_subscription_count, "the colour input")
    counter_key = f"received: {colour_publisher.topic_name}"
    stamps = iter(range(50 * PERIOD_NS, 90 * PERIOD_NS, PERIOD_NS))
    colour_image = np.full((*SIZE, 3), (200, 100, 50), np.uint8)
    while client.get_diagnostic(counter_key) == "0":
        colour_publisher.publish(build_image_message(colour_image, stamp := next(stamps)))
        client.send_pair(*(image[..., 0] for image in render_wall()), stamp)
        cloud = client.receive_results(stamp, first=True)["points2"]
    assert list(cloud.data[12:15]) == [50, 100, 200]


def test_a_truncated_frame_is_reported_and_the_next_is_processed(client):
    for publisher, image in zip(client.image_publishers, render_wall(), strict=True):
        truncated = build_image_message(image, 100 * PERIOD_NS)
        del truncated.data[1000:]
        publisher.publish(truncated)
    client.wait_until(lambda: "has 1000 bytes" in client.status.message, "the error message")
    client.send_pair(*render_wall(), 101 * PERIOD_NS)
    assert receive_median(client, 101 * PERIOD_NS, "disparity") == pytest.approx(20, abs=0.2)


def test_under_overload_the_newest_frame_is_processed(client):
    # The advice is in one report only, and on a slow host later reports replace it before the last frame is done.
    reports, pair = [], render_wall()
    subscription = client.node.create_subscription(
        DiagnosticArray, "diagnostics", lambda message: reports.append(message.status[0].message), 100
    )
    client.wait_until(lambda: reports, "a report")
    for index in range(2000, 2012):
        client.send_pair(*pair, index * PERIOD_NS)
    client.receive_results(2011 * PERIOD_NS, first=True)
    client.wait_until(lambda: int(client.get_diagnostic("dropped: too fast")) > 0, "the drops to be counted")
    client.wait_until(lambda: any("preset:=fast" in report for report in reports), "the advice")
    client.node.destroy_subscription(subscription)
    assert sum(stamp >= 2000 * PERIOD_NS for stamp in client.results) < 11


def test_compilation_is_reported_and_does_not_block_shutdown(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TEST_DIRECTORY), prepend=":")
    with start_node(FAST_SETTINGS, ["scan"], entry=run_compiling_node) as client:
        client.send_pair(*render_wall(), PERIOD_NS)
        client.wait_until(lambda: "compiling for 640x480" in client.status.message, "the report")
        client.process.send_signal(signal.SIGINT)
        assert client.process.wait(60) == 0


def test_the_reset_service_returns_the_odometry_to_its_origin(client):
    trigger, positions = pytest.importorskip("std_srvs.srv").Trigger, []
    for index in range(3):
        if index == 2:
            reset_count = int(client.get_diagnostic("odometry: resets"))
            assert call_service(client, trigger, "reset_odometry").success
        client.send_pair(*render_wall(offset=(4 * index, 0)), stamp := (2500 + index) * PERIOD_NS)
        positions.append(client.receive_results(stamp, first=True)["odometry"].pose.pose.position.x)
    assert (positions[1] - positions[0], positions[2]) == (pytest.approx(-0.02, abs=0.003), 0)
    client.wait_until(lambda: client.get_diagnostic("odometry") == "reset", "the report")
    assert int(client.get_diagnostic("odometry: resets")) > reset_count


def test_late_labels_reach_the_regions(client):
    publisher = client.node.create_publisher(Image, "labels", 1)
    client.wait_until(publisher.get_subscription_count, "the label input")
    labels, stamp = set(), 2700 * PERIOD_NS
    while labels != {7} and stamp < 2720 * PERIOD_NS:
        client.send_pair(*render_wall(offset=(stamp // PERIOD_NS % 2, 0)), stamp)
        client.wait_until(lambda stamp=stamp: "regions" in client.results[stamp], "the regions")
        labels = set(decode_cloud(client.results[stamp]["regions"])["label"][0])
        publisher.publish(build_image_message(np.full((6, 8), 7, np.uint8), stamp))
        stamp += PERIOD_NS
    assert labels == {7}


def test_parameters_are_validated_and_change_at_run_time(client):
    client.send_pair(*render_wall(), 2900 * PERIOD_NS)
    client.receive_results(2900 * PERIOD_NS, first=True)
    changes = dict(
        superpixel_count=100, min_confidence=7.0, sync_tolerance="soon", preset="fast", min_obstacle_height=5.0
    )
    assert set_parameters(client, "perception_node", **changes) == [True, False, False, False, False]
    counts, deadline = [], time.monotonic() + 60
    while 100 not in counts and time.monotonic() < deadline:
        client.send_pair(*render_wall(offset=(len(counts) % 2, 0)), stamp := (3000 + len(counts)) * PERIOD_NS)
        counts.append(view_as_array(client.receive_results(stamp, first=True)["superpixels"]).max() + 1)
    assert (counts[0], counts[-1]) == (600, 100), "outputs continue while the new superpixel_count compiles"


def test_two_rigs_run_in_one_process_with_separate_parameters():
    settings = FAST_SETTINGS | {"rigs": ["{namespace}", "rear"]}
    with start_node(settings, ["scan"], entry=stereo_node) as front:
        node = rclpy.create_node("client", namespace=f"{front.node.get_namespace()}/rear", context=front.node.context)
        rear = NodeClient(node, front.process, ["scan"], 5)
        assert set_parameters(rear, "stereo_node", max_range=7.0) == [True]
        for client, disparity, expected_range, max_range in ((front, 20, 2, 10), (rear, 10, 4, 7)):
            publish_calibration(client)
            client.send_pair(*render_wall(disparity), PERIOD_NS)
            scan = client.receive_results(PERIOD_NS)["scan"]
            assert (np.nanmin(scan.ranges), scan.range_max) == (pytest.approx(expected_range, rel=0.1), max_range)
        node.destroy_node()


def test_nodes_share_an_estimator_while_it_is_referenced():
    front = get_shared_perception(NodeSettings(**FAST_SETTINGS, camera_height=0.4))
    assert get_shared_perception(NodeSettings(**FAST_SETTINGS)) is front
    assert get_shared_perception(NodeSettings(**FAST_SETTINGS, threads=1)) is not front
    weak_reference = weakref.ref(front)
    del front
    assert weak_reference() is None


def test_best_effort_720p_loses_no_image_and_the_node_exits_cleanly():
    with start_node(FAST_SETTINGS, qos=qos_profile_sensor_data) as client:
        client.wait_until(lambda: "waiting for images" in client.status.message, "the input timeout warning")
        assert f"0 on {client.image_publishers[0].topic_name}" in client.status.message
        publish_calibration(client, (720, 1280))
        pair = render_wall(size=(720, 1280))
        client.send_pair(*pair, 0)
        assert receive_median(client, 0, "disparity") == pytest.approx(20, abs=0.5)
        for index in range(1, 20):
            client.send_pair(*pair, index * PERIOD_NS)
            time.sleep(0.1)
        counter_keys = [f"received: {publisher.topic_name}" for publisher in client.image_publishers]
        client.wait_until(
            lambda: [client.get_diagnostic(key) for key in counter_keys] == ["20", "20"], "all images", 10
        )
        assert client.get_diagnostic("dropped: lost in transport") == "0"
        assert client.get_diagnostic("dropped: no partner") == "0"
        for _ in range(5):  # both the terminal and `ros2 launch` send SIGINT
            client.process.send_signal(signal.SIGINT)
            time.sleep(0.01)
        assert client.process.wait(20) == 0


def test_an_image_arrives_whole_over_shared_memory_with_a_large_packet_size(monkeypatch, tmp_path, capfd):
    """The profile has no network transport, so discovery stays on this machine although ROS does not restrict it."""
    profile = LOCAL_PROFILE.read_text().replace(
        "<segment_size>", "<maxMessageSize>8388608</maxMessageSize><segment_size>"
    )
    (tmp_path / "profile.xml").write_text(profile)
    monkeypatch.setenv(OLD_VARIABLE, str(tmp_path / "profile.xml"))
    monkeypatch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "SYSTEM_DEFAULT")
    monkeypatch.setenv("PYTHONPATH", str(TEST_DIRECTORY), prepend=":")
    subprocess.run(
        [sys.executable, "-c", "import support.failing_nodes as n; n.receive_grey_image()"], check=True, timeout=300
    )
    assert "maxMessageSize over 65500" in capfd.readouterr().err


def test_a_side_by_side_image_with_focal_and_baseline_gives_metric_depth():
    settings = FAST_SETTINGS | {"layout": "left_right", "focal": FOCAL, "baseline": BASELINE}
    with start_node(settings, ["depth/image"], entry=stereo_node) as client:
        client.image_publishers[0].publish(build_image_message(np.hstack(render_wall()), PERIOD_NS))
        depth = view_as_array(client.receive_results(PERIOD_NS)["depth/image"])
        assert (depth.shape, np.nanmedian(depth)) == (SIZE, pytest.approx(2, rel=0.02))


def test_decalibration_is_corrected_and_reported_in_the_diagnostics():
    with start_node(FAST_SETTINGS, ["depth/image"]) as client:
        publish_calibration(client)
        client.send_pair(render_wall()[0], render_wall(offset=(0, 2))[1], PERIOD_NS)
        depth = view_as_array(client.receive_results(PERIOD_NS, first=True)["depth/image"])
        assert np.nanmedian(depth) == pytest.approx(2, rel=0.02)
        client.wait_until(lambda: client.get_diagnostic("drift: corrected") == "yes", "the drift")
        assert float(client.get_diagnostic("drift: pitch (deg)")) == pytest.approx(np.degrees(2 / FOCAL), abs=0.03)


def test_stereo_image_proc_parameters_are_applied_or_logged_once(capfd, tmp_path):
    (path := tmp_path / "stereo_image_proc.yaml").write_text(
        "/**/disparity_node: {ros__parameters: {approximate_sync: true, P1: 200.0}}\n"
        "/**/point_cloud_node: {ros__parameters: {use_color: false}}\n"
    )
    settings = FAST_SETTINGS | {"speckle_size": 100}
    with start_node(settings, ["points2"], entry=stereo_node, parameter_file=path) as client:
        publish_calibration(client)
        delays = 0, 3 * PERIOD_NS // 10
        for publisher, image, delay in zip(client.image_publishers, render_wall(), delays, strict=True):
            publisher.publish(build_image_message(image, PERIOD_NS + delay))
        assert [field.name for field in client.receive_results(PERIOD_NS)["points2"].fields] == ["x", "y", "z"]
    assert capfd.readouterr().err.count("have no effect here: speckle_size, P1\n") == 1


def test_the_flow_node_needs_one_camera_and_no_calibration():
    with start_node(FAST_SETTINGS, ["optical_flow", "optical_flow/reference"], entry=flow_node) as client:
        expect_mono_outputs(client)
        assert client.node.count_publishers("disparity") == 0


def test_the_flow_node_segments_motion_with_a_static_camera():
    with start_node(FAST_SETTINGS, ["moving_mask"], entry=flow_node) as client:
        for index, left in enumerate((150, 170)):
            image = add_box(render_wall(), (200, left, 160, 140), 0)[0]
            client.image_publishers[0].publish(build_image_message(image, index * PERIOD_NS))
            client.wait_until(lambda: client.get_diagnostic("processing time (ms)"), "the frame")
        mask = view_as_array(client.receive_results(PERIOD_NS)["moving_mask"])
        assert mask[215:345, 185:295].mean() > 0.9 * 255 > 100 * mask[:, 360:].mean()


def test_the_superpixel_node_accepts_compressed_images():
    settings = FAST_SETTINGS | {"compressed": True}
    with start_node(settings, ["superpixels"], entry=superpixel_node, remappings=["image:=raw"]) as client:
        publisher = client.node.create_publisher(CompressedImage, "raw/compressed", 1)
        jpeg = cv2.imencode(".jpg", render_wall()[0])[1]
        header = build_header(make_message, 0)
        message = make_message("sensor_msgs/CompressedImage", header=header, format="jpeg", data=jpeg)
        client.node.create_timer(0.2, lambda: publisher.publish(message))
        assert view_as_array(client.receive_results(0)["superpixels"]).shape == SIZE


def test_the_node_follows_lifecycle_transitions():
    def change_state(**transition):
        request = {"transition": Transition(**transition)}
        return call_service(client, ChangeState, "stereo_node/change_state", **request).success

    best_effort = {"qos_overrides.{namespace}/scan.publisher.reliability": "best_effort"}
    best_effort["qos_overrides.{namespace}/right/image_rect.subscription.reliability"] = "best_effort"
    settings = {"autostart": False, "backend": "tensorrt", "preset": "fast", **best_effort}
    with start_node(settings, ["disparity"], entry=stereo_node) as client:
        assert client.get_diagnostic("state") == "unconfigured"
        assert not change_state(id=3)
        assert set_parameters(client, "stereo_node", weights="no such file") == [True]
        assert not change_state(label="configure")
        client.wait_until(lambda: "no such file" in client.status.message, "the error message")
        assert set_parameters(client, "stereo_node", weights="", backend="cpu") == [True, True]
        counter_key = f"received: {client.image_publishers[0].topic_name}"
        for stamp in (0, PERIOD_NS):
            assert [change_state(label="configure"), change_state(label="activate")] == [True, True]
            client.wait_until(lambda: client.get_diagnostic(counter_key) == "0", "the activation")
            publish_calibration(client)
            client.send_pair(*render_wall(), stamp)
            assert np.median(view_as_array(client.receive_results(stamp)["disparity"])) == pytest.approx(20, abs=0.3)
            get_subscriptions_info = client.node.get_subscriptions_info_by_topic
            endpoints = [
                *(get_subscriptions_info(publisher.topic_name) for publisher in client.image_publishers),
                client.node.get_publishers_info_by_topic(client.node.resolve_topic_name("scan")),
            ]
            is_reliable = [endpoint.qos_profile.reliability == ReliabilityPolicy.RELIABLE for (endpoint,) in endpoints]
            assert is_reliable == [True, False, False]
            assert change_state(label="deactivate")
            client.wait_until(lambda: client.image_publishers[0].get_subscription_count() == 0, "the inputs to close")
            assert change_state(label="cleanup")
            client.wait_until(lambda: client.get_diagnostic("state") == "unconfigured", "the cleanup")
        assert change_state(label="shutdown")


def test_the_node_recovers_from_stamp_skew_late_camera_info_and_time_jumps():
    remappings = ["right/image_rect:=cam2/image"]
    with start_node(FAST_SETTINGS, remappings=remappings) as client:
        client.image_publishers[1] = client.node.create_publisher(Image, "cam2/image", 5)

        def publish_until_status(text, skew=0):
            def publish_pair():
                for publisher, image, delay in zip(client.image_publishers, render_wall(), (0, skew), strict=True):
                    publisher.publish(build_image_message(image, 500 * PERIOD_NS + delay))

            timer = client.node.create_timer(0.2, publish_pair)
            client.wait_until(lambda: text in client.status.message, text)
            client.node.destroy_timer(timer)

        publish_until_status("0.030 s apart, and must be within sync_tolerance", skew=3 * PERIOD_NS // 10)
        publish_until_status("no CameraInfo has been received for the left camera")
        assert f"0 on {client.info_publishers[0].topic_name}" in client.status.message

        # The right CameraInfo is a sibling of the remapped topic, not latched, with another frame_id and no stamp.
        client.info_publishers[1] = client.node.create_publisher(CameraInfo, "cam2/camera_info", 1)
        header, projection = build_header(make_message, 0, "right"), build_ideal_projections(*SIZE, FOCAL, BASELINE)[1]
        fields = build_camera_info_fields(make_message, header, SIZE, projection)
        camera_info = make_message("sensor_msgs/CameraInfo", **fields)
        client.node.create_timer(0.5, lambda: client.info_publishers[1].publish(camera_info))
        publish_calibration(client)
        client.wait_until(lambda: not client.get_diagnostic("calibration"), "the calibration error to clear")
        for _ in range(2):
            client.send_pair(*render_wall(), 10 * PERIOD_NS)
            assert receive_median(client, 10 * PERIOD_NS, "disparity") == pytest.approx(20, abs=0.3)
            client.send_pair(*render_wall(offset=(4, 0)), 11 * PERIOD_NS)
            flow = view_as_array(client.receive_results(11 * PERIOD_NS)["optical_flow"])
            assert np.median(flow[..., 0]) == pytest.approx(4, abs=0.3)
            assert 10 * PERIOD_NS not in client.results, "no flow is computed across a backward time jump"


def test_an_inference_failure_is_reported_and_publishes_nothing(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TEST_DIRECTORY), prepend=":")
    expected_error = "inference failed: the GPU fell"
    with start_node(FAST_SETTINGS, ["superpixels"], entry=run_failing_node) as client:
        for index, brightness in enumerate((100, 255, 100)):
            image, stamp = np.full(SIZE, brightness, np.uint8), index * PERIOD_NS
            client.image_publishers[0].publish(build_image_message(image, stamp))
            if brightness == 255:
                client.wait_until(lambda: client.status.message.startswith(expected_error), "the error")
            else:
                client.receive_results(stamp)
        assert PERIOD_NS not in client.results
        assert client.get_diagnostic("dropped: inference failed") == "1"


def test_an_invalid_parameter_terminates_the_node_without_a_traceback(capfd):
    with pytest.raises(PerceptionError, match="the node exited"), start_node({"preset": "best", "camera_heigth": 1}):
        pass
    error = capfd.readouterr().err
    assert "preset: Input should be 'accurate' or 'fast'" in error
    assert "camera_heigth does not exist, and is ignored: did you mean camera_height?" in error
    assert "Traceback" not in error


def test_the_shipped_config_equals_the_defaults():
    config = yaml.safe_load((ROOT / "config/perception.yaml").read_bytes())
    assert config["/**"]["ros__parameters"] == NodeSettings().model_dump()


@pytest.mark.parametrize("use_kitti", [False, True], ids=["generated", "kitti"])
def test_the_demo_receives_all_three_outputs(use_kitti, request, tmp_path, capsys):
    from PIL import Image

    if not use_kitti:
        pytest.importorskip("torch")
    source = ["--input", str(request.getfixturevalue("data") / "kitti_odometry/sequences/06")] if use_kitti else []
    flags = ["--preset", "fast", "--backend", "cpu", "--frames", "4", "--output", str(tmp_path / "a.gif")]
    main(["demo", *flags, *source])
    stdout = capsys.readouterr().out
    assert all(
        text in stdout for text in ("cpu backend", "4 disparity", "4 superpixels", "4 map/occupancy", "3 optical_flow")
    )
    assert Image.open(tmp_path / "a.gif").n_frames == 4
