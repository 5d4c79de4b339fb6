"""The `bag` command, from a recording to its output files."""

import itertools
import os
import resource
import shutil
import signal
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from mcap.reader import make_reader
from support import rigs
from support.bags import (
    PERIOD_NS,
    SMALL_SIZE,
    START_NS,
    generate_stereo_entries,
    load_map,
    read_bag,
    render_moving_wall,
    write_bag,
)

from dense_perception import Calibration, Rig
from dense_perception.cli.main import main
from dense_perception.io.messages.processor import MessageProcessor
from dense_perception.io.messages.serialization import view_as_array
from dense_perception.io.messages.synchronization import get_stamp_ns
from dense_perception.io.messages.topics import TOPICS
from dense_perception.io.recordings.factory import open_recording
from dense_perception.io.recordings.fields import read_field
from dense_perception.io.recordings.sequences import read_kitti_sequence
from dense_perception.io.writers.bag_writer import FOOTER_BYTES


@pytest.fixture(scope="module")
def wall_bag(tmp_path_factory):
    return write_bag(tmp_path_factory.mktemp("in") / "wall", generate_stereo_entries(render_moving_wall(6)))


def run_bag(source, output, *flags):
    main(["bag", str(source), "--output", str(output), "--preset", "fast", "--backend", "cpu", *flags])
    return output


def count_messages(directory):
    return {topic: len(messages) for topic, messages in read_bag(directory).items()}


def test_every_frame_has_correct_depth_and_flow_and_output_is_deterministic(wall_bag, tmp_path):
    first, second = run_bag(wall_bag, tmp_path / "a/out"), run_bag(wall_bag, tmp_path / "b/out")
    assert count_messages(first) == {"/disparity": 6, "/superpixels": 6, "/optical_flow": 5}
    results = read_bag(first)
    assert [get_stamp_ns(message) for message in results["/disparity"]] == [START_NS + n * PERIOD_NS for n in range(6)]
    assert [m.f * m.t / np.median(view_as_array(m)) for m in results["/disparity"]] == pytest.approx([2] * 6, rel=0.03)
    assert np.median(view_as_array(results["/optical_flow"][-1]), (0, 1)) == pytest.approx((3, 0), abs=0.3)
    assert (first / "out.mcap").read_bytes() == (second / "out.mcap").read_bytes()
    uncompressed_bytes = sum(view_as_array(message).nbytes for messages in results.values() for message in messages)
    assert (first / "out.mcap").stat().st_size < 0.75 * uncompressed_bytes


def test_kitti_bag_results_equal_rig_results(fast, data, tmp_path):
    sequence = read_kitti_sequence(data / "kitti_odometry/sequences/06")
    pairs = list(itertools.islice(sequence.frames, 3))
    source = write_bag(tmp_path / "in", generate_stereo_entries(pairs, sequence.projections))
    rig = Rig(Calibration.from_projections(*sequence.projections), fast)
    scene = [rig.step(*pair, (START_NS + index * PERIOD_NS) / 1e9) for index, pair in enumerate(pairs)][-1]
    expected = {
        "disparity": np.nan_to_num(scene.disparity, nan=-1),
        "depth/image": scene.depth,
        "depth/min": scene.depth_min,
        "depth/max": scene.depth_max,
        "optical_flow": scene.flow,
        "superpixels": scene.superpixels,
        "moving_mask": scene.moving_mask,
    }
    results = read_bag(run_bag(source, tmp_path / "out", "--topics", *expected, "scan", "obstacle_points"))
    for topic, values in expected.items():
        assert np.array_equal(view_as_array(results[f"/{topic}"][-1]), values, equal_nan=True), topic
    assert np.array_equal(results["/scan"][-1].ranges, scene.scan.ranges, equal_nan=True)
    assert results["/obstacle_points"][-1].data.tobytes() == scene.obstacles.tobytes()


def test_rclpy_and_mcap_read_every_topic(wall_bag, tmp_path):
    serialization = pytest.importorskip("rclpy.serialization", reason="ROS 2 is not installed")
    from dense_perception.ros.interfaces import get_message_class

    output = run_bag(wall_bag, tmp_path / "out", "--duration", "0.15", "--topics", *TOPICS)
    messages = {}
    with (output / "out.mcap").open("rb") as file:
        for schema, channel, message in make_reader(file).iter_messages([f"/{name}" for name in TOPICS]):
            message_class = get_message_class(schema.name.replace("/msg", ""))
            messages[channel.topic[1:]] = serialization.deserialize_message(message.data, message_class)
    stamps = {name: get_stamp_ns(getattr(message, "markers", [message])[0]) for name, message in messages.items()}
    assert stamps == dict.fromkeys(TOPICS, START_NS + PERIOD_NS)
    assert np.nanmin(messages["scan"].ranges) == pytest.approx(2, rel=0.05)


def test_files_and_video_formats(wall_bag, tmp_path):
    topics = ["/disparity", "points2", "optical_flow"]
    files = run_bag(wall_bag, tmp_path / "files", "--format", "files", "--start", "0.4", "--topics", *topics)
    name = f"000001_{START_NS + 5 * PERIOD_NS}"
    assert np.nanmedian(read_field(files / f"disparity/{name}.pfm", "disparity")) == pytest.approx(20, abs=0.5)
    assert np.median(read_field(files / f"optical_flow/{name}.flo", "flow")[..., 0]) == pytest.approx(3, abs=0.3)
    assert np.nanmedian(np.load(files / f"points2/{name}.npy")["z"][100]) == pytest.approx(2, rel=0.03)
    video = cv2.VideoCapture(str(run_bag(wall_bag, tmp_path / "video", "--format", "video") / "results.mp4"))
    assert [video.get(key) for key in (cv2.CAP_PROP_FRAME_COUNT, cv2.CAP_PROP_FPS)] == [6, 10]
    assert video.read()[1].shape == (1440, 1280, 3)


def test_scan_odometry_and_objects_are_written_as_tables_to_an_empty_mount_point(wall_bag, tmp_path):
    (tmp_path / "lost+found").mkdir()
    run_bag(wall_bag, tmp_path, "--format", "files", "--duration", "0.25")
    scan = np.genfromtxt(tmp_path / f"scan/000000_{START_NS}.csv", delimiter=",", names=True)
    assert np.nanmedian(scan["range"] * np.cos(scan["angle"])) == pytest.approx(2, rel=0.03)
    # The wall moves by 3 px per frame, which equals a camera translation of 15 mm to the left.
    trajectory = np.loadtxt(tmp_path / "odometry.txt")
    velocities = np.genfromtxt(tmp_path / "odometry.csv", delimiter=",", names=True)
    assert trajectory[-1] - [START_NS / 1e9, *[0] * 7] == pytest.approx([0.2, -0.03, 0, 0, 0, 0, 0, 1], abs=0.005)
    assert velocities["vx"] == pytest.approx([-0.15, -0.15], abs=0.03)
    (header,) = (tmp_path / "objects.csv").read_text().splitlines()
    assert header.startswith("stamp,x,y,z,size_x,size_y,size_z,vx,vy,vz,ttc,age,id,label,filtered_vx,")
    for path in (tmp_path / "map.yaml", tmp_path / f"map_occupancy/000002_{START_NS + 2 * PERIOD_NS}.yaml"):
        occupancy, origin, resolution = load_map(path)
        assert origin[0] + resolution * np.median(np.nonzero(occupancy == 100)[1]) == pytest.approx(2, abs=0.1)


def test_uncalibrated_bag_has_the_same_disparity_and_no_metric_output(wall_bag, tmp_path):
    image_entries = [entry for entry in generate_stereo_entries(render_moving_wall(1)) if "image" in entry[0]]
    source = write_bag(tmp_path / "in", image_entries)
    outputs = [run_bag(path, tmp_path / path.name / "out") for path in (source, wall_bag)]
    uncalibrated, calibrated = (read_bag(output)["/disparity"][0] for output in outputs)
    assert np.array_equal(view_as_array(uncalibrated), view_as_array(calibrated))
    assert np.isnan([uncalibrated.f, uncalibrated.t]).all()
    with pytest.raises(SystemExit, match="scan is in metres, and the recording has no calibration"):
        run_bag(source, tmp_path / "scan", "--topics", "scan")


def test_invalid_frame_is_reported_and_skipped(tmp_path, capsys):
    entries = list(generate_stereo_entries(render_moving_wall(3)))
    entries[4][2].encoding = "nonsense"
    assert count_messages(run_bag(write_bag(tmp_path / "in", entries), tmp_path / "out"))["/disparity"] == 2
    assert "1 frames: dropped: the left image has the encoding 'nonsense'" in capsys.readouterr().err


def test_mismatched_calibration_is_reported_at_the_first_frame(wall_bag, tmp_path, capsys):
    files = map(str, rigs.write_files(tmp_path, rigs.CALIBRATION_FILES["ros"]))
    with pytest.raises(SystemExit, match="no frame has a disparity"):
        run_bag(wall_bag, tmp_path / "out", "--duration", "0.15", "--calibration", *files)
    progress_output, _, _ = capsys.readouterr().err.partition("2 frames: ")
    assert progress_output.count("its calibration describes 672x376") == 1


def test_excessive_skew_leaves_no_output_and_names_sync_tolerance(tmp_path):
    source = write_bag(tmp_path / "in", generate_stereo_entries(render_moving_wall(3), skew=3 * PERIOD_NS // 10))
    with pytest.raises(SystemExit, match=r"0\.030 s apart: see --sync-tolerance"):
        run_bag(source, tmp_path / "out")
    assert count_messages(run_bag(source, tmp_path / "out", "--sync-tolerance", "0.035"))["/disparity"] == 3


def test_existing_output_is_not_overwritten(wall_bag):
    with pytest.raises(SystemExit, match="never overwritten"):
        run_bag(wall_bag, wall_bag)
    assert count_messages(wall_bag)["/stereo/left/image_rect"] == 6


def test_sigint_leaves_a_readable_bag(wall_bag, tmp_path, monkeypatch):
    process_pair = MessageProcessor.process_pair

    def interrupt_third_frame(processor, pair, *arguments):
        if get_stamp_ns(pair.left) == START_NS + 2 * PERIOD_NS:
            os.kill(os.getpid(), signal.SIGINT)
        return process_pair(processor, pair, *arguments)

    monkeypatch.setattr(MessageProcessor, "process_pair", interrupt_third_frame)
    with pytest.raises(SystemExit, match="130"):
        run_bag(wall_bag, tmp_path / "out")
    assert count_messages(tmp_path / "out") == {"/disparity": 3, "/superpixels": 3, "/optical_flow": 2}


def test_write_error_leaves_a_readable_bag_of_complete_frames(fast, wall_bag, tmp_path):
    fast.prepare(*SMALL_SIZE)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (16 * SMALL_SIZE[0] * SMALL_SIZE[1] * 4 + FOOTER_BYTES, limits[1]))
    try:
        with pytest.raises(SystemExit, match=r"stopped early: .*File too large"):
            run_bag(wall_bag, tmp_path / "out", "--compression", "none")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert count_messages(tmp_path / "out") == {"/disparity": 4, "/superpixels": 4, "/optical_flow": 3}


def test_run_stops_before_the_disk_is_full(wall_bag, tmp_path, monkeypatch):
    free_bytes = iter([10**9, 10**9, 10**6])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=next(free_bytes)))
    with pytest.raises(SystemExit, match="the disk is full"):
        run_bag(wall_bag, tmp_path / "out")
    assert count_messages(tmp_path / "out")["/disparity"] == 2


def test_a_result_bag_still_opens_beside_its_map_files(wall_bag, tmp_path):
    output = run_bag(wall_bag, tmp_path / "out", "--duration", "0.15", "--topics", "map/occupancy")
    assert count_messages(output) == {"/map/occupancy": 2, "/tf": 2}
    assert (load_map(output / "map.yaml")[0] == 100).any()
    assert "/map/occupancy" in open_recording(output).topics
