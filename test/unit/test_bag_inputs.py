"""Every recording format yields the same frames, and corruption loses only the affected messages."""

import contextlib
import shutil
import sqlite3
import tempfile
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.bags import PERIOD_NS, SMALL_SIZE, START_NS, generate_stereo_entries, write_bag, write_ros1_bag
from support.scenes import render_wall

from dense_perception import Calibration, InputError
from dense_perception.camera.epipolar_check import measure_alignment
from dense_perception.core.image_files import write_image
from dense_perception.io.messages.processor import decode_rectified_pair
from dense_perception.io.messages.synchronization import get_stamp_ns
from dense_perception.io.recordings.cameras import CameraOptions, find_cameras
from dense_perception.io.recordings.factory import open_recording
from dense_perception.io.recordings.recording import COMPRESSED_IMAGE_TYPE, IMAGE_TYPE, TopicInfo
from dense_perception.io.recordings.replay import Replay

PAIRS = [render_wall(size=SMALL_SIZE, seed=seed) for seed in range(12)]
ENTRIES = list(generate_stereo_entries(PAIRS))
CALIBRATION_YAML = """image_width: 320
image_height: 240
camera_matrix: {rows: 3, cols: 3, data: [400, 0, 160, 0, 400, 120, 0, 0, 1]}
distortion_model: plumb_bob
distortion_coefficients: {rows: 1, cols: 5, data: [0, 0, 0, 0, 0]}
rectification_matrix: {rows: 3, cols: 3, data: [1, 0, 0, 0, 1, 0, 0, 0, 1]}
projection_matrix: {rows: 3, cols: 4, data: [400, 0, 160, TX, 0, 400, 120, 0, 0, 0, 1, 0]}
"""
OPENCV_YAML = CALIBRATION_YAML.replace("{rows", "!!opencv-matrix {dt: d, rows").replace("400,", "4e2,")


def read_recording(path, **time_range):
    """Return the rectified pairs, the read errors and the recorded frames."""
    recording = open_recording(path)
    cameras = find_cameras(recording)
    frames = list(Replay(recording, cameras, **time_range).iter_frames(0.01))
    rectified_pairs = [
        decode_rectified_pair(frame.pair, frame.cameras if cameras.is_calibrated else None, cameras.may_be_raw)
        for frame in frames
    ]
    return rectified_pairs, recording.read_errors, frames


def expect_pairs(rectified_pairs, expected_pairs):
    assert np.array_equal([pair.images for pair in rectified_pairs], expected_pairs)
    assert [pair.camera.baseline for pair in rectified_pairs] == pytest.approx([0.1] * len(expected_pairs))


def find_storage_file(directory):
    return next(path for path in directory.iterdir() if path.suffix != ".yaml")


def write_split_bag(path):
    path.mkdir()
    # The two images of one pair are in different files, and 10 sorts before 9 by name.
    for index, entries in ((9, ENTRIES[:22]), (10, ENTRIES[22:])):
        find_storage_file(write_bag(path.with_name(f"part{index}"), entries)).rename(path / f"bag_{index}.mcap")
    return path


def write_bag_without_metadata(path, **options):
    (write_bag(path, ENTRIES, **options) / "metadata.yaml").unlink()
    return path


def write_bag_without_definitions(path):
    """Write a bag without message definitions, as Humble does."""
    file = find_storage_file(write_bag(path, ENTRIES, "SQLITE3", version=8))
    with contextlib.closing(sqlite3.connect(file)) as database:
        database.executescript("DROP TABLE message_definitions; UPDATE schema SET schema_version = 3;")
    return path


def write_interrupted_bag(path):
    """Write a bag whose last messages are only in the write-ahead log, as after a killed recorder."""
    source = find_storage_file(write_bag(path.with_name("source"), ENTRIES, "SQLITE3"))
    with contextlib.closing(sqlite3.connect(source)) as database:
        rows = database.execute("SELECT * FROM messages WHERE id > 20").fetchall()
        database.executescript(
            "DELETE FROM messages WHERE id > 20; PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0;"
        )
        with database:
            database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", rows)
        return shutil.copytree(source.parent, path)


BAG_WRITERS = {
    "mcap": lambda path: write_bag(path, ENTRIES),
    "single mcap": lambda path: find_storage_file(write_bag(path, ENTRIES, compression="STORAGE")),
    "single db3": lambda path: find_storage_file(write_bag(path, ENTRIES, "SQLITE3")),
    "zstd file": lambda path: write_bag(path, ENTRIES, "SQLITE3", compression="FILE"),
    "zstd messages without metadata": lambda path: write_bag_without_metadata(path, compression="MESSAGE"),
    "split": write_split_bag,
    "no definitions": write_bag_without_definitions,
    "write-ahead log": write_interrupted_bag,
    "ros1": lambda path: write_ros1_bag(path.with_suffix(".bag"), ENTRIES),
}


@pytest.mark.parametrize("bag_format", BAG_WRITERS)
def test_every_bag_format_yields_the_same_frames(bag_format, tmp_path):
    rectified_pairs, read_errors, _ = read_recording(BAG_WRITERS[bag_format](tmp_path / "prise de vue é"))
    expect_pairs(rectified_pairs, PAIRS)
    assert read_errors == []


@pytest.mark.parametrize("bag_format", ["mcap", "single db3", "zstd file", "ros1"])
def test_a_truncated_bag_yields_its_first_frames_and_a_read_error(bag_format, tmp_path):
    bag = BAG_WRITERS[bag_format](tmp_path / "bag")
    file = find_storage_file(bag) if bag.is_dir() else bag
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    rectified_pairs, read_errors, _ = read_recording(bag)
    assert 5 <= len(rectified_pairs) <= 8
    expect_pairs(rectified_pairs, PAIRS[: len(rectified_pairs)])
    assert len(read_errors) == 1
    assert f"{file.name} is truncated or corrupt, and nothing after 0." in read_errors[0]


@given(
    st.sampled_from([".mcap", ".db3", ".bag", ".mcap.zstd", ".mp4"]),
    st.sampled_from([b"", b"#ROSBAG V2.0\n", b"\x89MCAP0\r\n"]),
    st.binary(max_size=60),
)
def test_arbitrary_bytes_raise_an_error_with_the_file_name(suffix, magic, payload):
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, f"junk{suffix}")).write_bytes(magic + payload)
        with pytest.raises(InputError, match="junk"):
            open_recording(path)


def test_a_missing_storage_file_is_reported(tmp_path):
    metadata = write_bag(tmp_path / "bag", ENTRIES) / "metadata.yaml"
    metadata.write_text(
        metadata.read_text()
        .replace("relative_file_paths: [", "relative_file_paths: [gone.mcap, ")
        .replace("  - bag.mcap", "  - gone.mcap\n  - bag.mcap")
    )
    assert read_recording(metadata)[1] == ["gone.mcap is missing"]


def test_a_time_range_uses_the_calibration_in_effect_at_its_start(tmp_path):
    updated_infos = [
        (topic, time + 1, info) for topic, time, info in generate_stereo_entries(PAIRS[:1]) if "right/camera" in topic
    ]
    updated_infos[0][2].p[3] = -80
    later_images = [entry for entry in ENTRIES[4:] if "image" in entry[0]]
    bag = write_bag(tmp_path / "bag", [*ENTRIES[:4], *updated_infos, *later_images])
    rectified_pairs, _, frames = read_recording(bag, start=0.3, duration=0.2)
    stamps = [get_stamp_ns(frame.pair.left) for frame in frames]
    assert stamps == [START_NS + 3 * PERIOD_NS, START_NS + 4 * PERIOD_NS]
    assert rectified_pairs[0].camera.baseline == pytest.approx(0.2)
    with pytest.raises(InputError, match=r"the recording has 1\.1 s"):
        read_recording(bag, start=5)


def make_recording_stub(*names):
    topics = {
        name: TopicInfo(COMPRESSED_IMAGE_TYPE if name.endswith("compressed") else IMAGE_TYPE, 5) for name in names
    }
    return SimpleNamespace(topics=topics, path=Path(__file__), source_files={}, read_messages=lambda topics: [])


@pytest.mark.parametrize(
    ("cameras", "other_topics"),
    [
        (["/c/infra1/image_rect_raw", "/c/infra2/image_rect_raw"], ["/c/color/image_raw", "/c/depth/image_rect_raw"]),
        (
            ["/left/image_rect", "/right/image_rect"],
            ["/left/image_raw", "/right/image_raw", "/optical_flow", "/disparity/color"],
        ),
        (["/cam0/image_raw", "/cam1/image_raw"], []),
        (["/usb/image_raw"], ["/usb/image_raw/compressed", "/superpixels"]),
    ],
)
def test_camera_topics_are_detected_among_other_topics(cameras, other_topics):
    assert list(find_cameras(make_recording_stub(*other_topics, *cameras)).image_topics) == cameras


def test_several_rigs_are_listed_and_one_can_be_selected():
    recording = make_recording_stub("/front/left/image", "/front/right/image", "/rear/left/image", "/rear/right/image")
    with pytest.raises(InputError, match="--left /front/left/image --right /front/right/image; --left /rear"):
        find_cameras(recording)
    cameras = find_cameras(recording, CameraOptions(image_topics=("rear/left/image", None)))
    assert cameras.image_topics == ("/rear/left/image", "/rear/right/image")


def test_image_directories_pair_by_index_despite_a_missing_image(tmp_path):
    for side, tx in enumerate((0, -40)):
        name = ("left", "right")[side]
        (tmp_path / f"{name}.yaml").write_text(CALIBRATION_YAML.replace("TX", str(tx)))
        for index, pair in enumerate(PAIRS):
            if (side, index) != (1, 3):
                write_image(tmp_path / name / f"{name}{index}.png", pair[side])
    expect_pairs(read_recording(tmp_path)[0], PAIRS[:3] + PAIRS[4:])


def test_video_timestamps_follow_its_frame_rate(tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "a.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 25, SMALL_SIZE[::-1])
    for _ in range(4):
        video.write(np.full((*SMALL_SIZE, 3), (40, 120, 220), np.uint8))
    video.release()
    rectified_pairs, _, frames = read_recording(tmp_path / "a.avi", start=0.03)
    assert [frame.time_ns for frame in frames] == [40_000_000, 80_000_000, 120_000_000]
    assert rectified_pairs[0].images[0][0, 0] == pytest.approx((220, 120, 40), abs=4)


def test_a_raw_kitti_drive_uses_the_calibration_in_its_parent_directory(tmp_path):
    rows = (f"P_rect_0{n}: 400 0 160 {tx} 0 400 120 0 0 0 1 0\n" for n, tx in ((2, 20), (3, -20)))
    (tmp_path / "calib_cam_to_cam.txt").write_text("calib_time: 09-Jan-2012 13:57:47\n" + "".join(rows))
    for index, image in zip((2, 3), PAIRS[0], strict=True):
        write_image(tmp_path / f"drive/image_0{index}/data/0000000000.png", image)
    expect_pairs(read_recording(tmp_path / "drive")[0], PAIRS[:1])


def test_euroc_is_rectified_with_its_calibration(data):
    rectified_pairs, _, frames = read_recording(data / "euroc/V1_01_easy")
    assert (len(rectified_pairs), frames[0].time_ns) == (3, 1403715273262142976)
    assert rectified_pairs[0].camera.baseline == pytest.approx(0.11, abs=0.001)
    assert measure_alignment(*rectified_pairs[0].images).vertical_disparity < 0.4
    unrectified = decode_rectified_pair(frames[0].pair, frames[0].cameras, False)
    assert "px apart" in measure_alignment(*unrectified.images).fault.message


def test_real_bags_are_read_or_have_their_topics_listed(data):
    assert len(read_recording(data / "rosbags/robologs/tiny_svo.bag")[0]) == 10
    assert len(read_recording(data / "rosbags/fiducials/aruco_images.bag")[0]) == 1
    with pytest.raises(InputError, match="--left /dvs/image_raw; --left /dvs1/image_raw"):
        read_recording(data / "rosbags/robologs/tiny.bag")
    expected_error = r"no camera images; its topics are .*(/rosout \(\d+ rcl_interfaces/Log|AAA \(804)"
    for path in (data / "rosbags/robologs/tiny.db3", *(data / "rosbags/ros2_no_images").iterdir()):
        with pytest.raises(InputError, match=expected_error):
            read_recording(path)


@pytest.mark.parametrize(
    "content",
    [
        CALIBRATION_YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        CALIBRATION_YAML.encode("utf-16"),
        ("%YAML:1.0\n---\n" + OPENCV_YAML).encode(),
        ("%YAML:1.0\n---\n" + CALIBRATION_YAML).replace("\n", "\r").encode(),
    ],
    ids=["windows", "utf-16", "opencv", "carriage returns"],
)
def test_calibration_files_load_in_any_encoding_and_line_ending(content, tmp_path):
    (tmp_path / "a.yaml").write_bytes(content.replace(b"TX", b"-40").replace(b"T\0X\0", b"-\0004\0000\0"))
    camera = Calibration.load(tmp_path / "a.yaml").left
    assert (camera.focal, camera.principal_point, camera.position) == ((400, 400), (160, 120), (0.1, 0))


@pytest.mark.parametrize(
    ("tx", "cause"), [("-40,5", "projection_matrix has 13 numbers"), ("[", "not valid YAML"), ("x", "valid number")]
)
def test_an_invalid_calibration_file_is_rejected_with_the_cause(tx, cause, tmp_path):
    (tmp_path / "a.yaml").write_text(CALIBRATION_YAML.replace("TX", tx))
    with pytest.raises(InputError, match=cause):
        Calibration.load(tmp_path / "a.yaml")
