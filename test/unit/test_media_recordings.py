"""Videos and image directories are paired and ordered by timestamp, and two cameras are never read as one."""

import argparse
import io
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image
from support import rigs
from support.bags import (
    PERIOD_NS,
    encode_video_messages,
    generate_stereo_entries,
    make_image_message,
    render_moving_wall,
    write_bag,
    write_video,
)

from dense_perception import InputError
from dense_perception.camera.epipolar_check import measure_alignment
from dense_perception.cli.main import main
from dense_perception.cli.recording_flags import add_recording_flags, build_and_announce_replay, open_input_recording
from dense_perception.core.image_files import decode_image, write_image
from dense_perception.io.messages.processor import decode_rectified_pair
from dense_perception.io.messages.synchronization import get_stamp_ns
from dense_perception.io.recordings.sequences import build_ideal_projections

RAW_PAIR = rigs.render_raw_pair()


def open_replay(*flags):
    """Return the replay and the settings for the command-line `flags`."""
    parser = argparse.ArgumentParser()
    parser.add_argument("input", nargs="?", type=Path)
    add_recording_flags(parser)
    options = parser.parse_args(list(map(str, flags)))
    return build_and_announce_replay(open_input_recording(options), options)


def read_frames(*flags):
    """Return a tuple per frame: its time in seconds after the first frame, and the grey level of each view."""
    pairs, rows = [frame.pair for frame in open_replay(*flags)[0].iter_frames(0.01)], []
    for pair in pairs:
        levels = [round(image.mean() / 10) for image in decode_rectified_pair(pair, None, False).images]
        rows.append(((get_stamp_ns(pair.left) - get_stamp_ns(pairs[0].left)) / 1e9, *levels))
    return rows


def make_grey_image(level, size=(32, 48)):
    return np.full((*size, 3), 10 * level, np.uint8)


def write_grey_images(directory, levels):
    for name, level in levels.items():
        write_image(directory / name, make_grey_image(level))
    return directory


def decode_first_pair(*flags):
    replay, settings = open_replay(*flags)
    frame = next(replay.iter_frames(0.01))
    return decode_rectified_pair(frame.pair, frame.cameras, settings.rectify)


def expect_wall_depth(*flags):
    """Check the wall's depth in the first frame, from corner matches."""
    rectified = decode_first_pair(*flags)
    alignment = measure_alignment(*rectified.images)
    assert alignment.vertical_disparity < 0.2
    depth = rectified.camera.focal_baseline / np.median(alignment.displacements[:, 0])
    assert depth == pytest.approx(rigs.WALL_DEPTH_M, rel=0.012)


@pytest.mark.parametrize(
    ("names", "seconds"),
    [
        (["1700000000.0", "1700000000.05", "1700000000.1"], [0, 0.05, 0.1]),
        (["9.95", "10.0", "10.125"], [0, 0.05, 0.175]),
        (["cam1.9", "cam1.10", "cam1.11"], [0, 0.1, 0.2]),
        (["left_1700000000950", "left_1700000001000", "left_1700000001025"], [0, 0.05, 0.075]),
        (["1700000000_950000000", "1700000001_000000000", "1700000001_050000000"], [0, 0.05, 0.1]),
        (["frame8", "frame9", "frame11"], [0, 0.1, 0.3]),
        (["0000000010", "0000000020", "0000000030"], [0, 0.1, 0.2]),
        (["2024-01-05_12-00-59", "2024-01-05_12-01-00", "2024-01-05_12-01-01"], [0, 1, 2]),
        (["2024-01-05_12-00-59.950", "2024-01-05_12-01-00.000", "2024-01-05_12-01-00.050"], [0, 0.05, 0.1]),
        (["20240105_120059_950", "20240105_120100_000", "20240105_120100_050"], [0, 0.05, 0.1]),
        (["20240105_120059_001", "20240105_120059_002", "20240105_120059_003"], [0, 0.1, 0.2]),
        (["20240105_120059_0.05", "20240105_120059_0.1", "20240105_120059_0.15"], [0, 0.05, 0.1]),
        (["12-00-59.9", "12-01-00.0", "12-01-00.1"], [0, 0.1, 0.2]),
        (["1700000000.950000000", "1700000001.0", "1700000001.50000000"], [0, 0.05, 0.1]),
        (["1700000000.1", "1700000000.125", "1700000000.15"], [0, 0.025, 0.05]),
        (["1700000000_05", "1700000000_1", "1700000000_15"], [0, 0.05, 0.1]),
        (["1700000000,05", "1700000000,1", "1700000000,15"], [0, 0.05, 0.1]),
        (["1700000000_9", "1700000000_10", "1700000000_11"], [0, 0.1, 0.2]),
        (["0.5", "1", "1.5"], [0, 0.5, 1]),
        (["v1.5_7", "v1.5_8", "v1.5_9"], [0, 0.1, 0.2]),
        (["a", "b", "c"], [0, 0.1, 0.2]),
    ],
    ids=lambda value: str(value[0]),
)
def test_file_names_determine_order_and_timestamps(names, seconds, tmp_path):
    write_grey_images(tmp_path, {f"{name}.png": level for level, name in enumerate(names)})
    assert read_frames(tmp_path) == list(zip(seconds, range(3), strict=True))


@pytest.mark.parametrize(
    "patterns",
    [
        ("I1_{:06d}", "I2_{:06d}"),
        ("left{}", "right{}"),
        ("{:04d}_L", "{:04d}_R"),
        ("{:04d}_0", "{:04d}_1"),
        ("imgL_{}", "imgR_{}"),
        ("c1_{:03d}", "c2_{:03d}"),
        ("cam0_1700000000.{}", "cam1_1700000000.{}"),
        ("Left/cam0_{}", "Right/cam1_{}"),
    ],
    ids=lambda patterns: patterns[0],
)
def test_two_cameras_in_a_directory_are_paired_and_unrelated_images_skipped(patterns, tmp_path):
    names = {f"{pattern.format(n)}.png": 10 * side + n for side, pattern in enumerate(patterns) for n in (1, 2, 3, 4)}
    del names[f"{patterns[1].format(2)}.png"]
    directory = (tmp_path / patterns[0]).parent
    write_grey_images(tmp_path, names)
    write_grey_images(directory, {"preview.jpg": 20, "Screenshot 5.png": 20, f"._{next(directory.iterdir()).name}": 20})
    assert read_frames(tmp_path) == [(0, 1, 11), (0.2, 3, 13), (0.3, 4, 14)]
    assert "2 images do not match the frame name pattern" in open_replay(tmp_path)[0].recording.read_errors[0]


@pytest.mark.parametrize("cameras", [("front_", "rear_"), ("c0_", "c1_", "c2_")])
def test_ambiguous_cameras_are_listed_and_can_be_selected(cameras, tmp_path):
    levels = {f"{name}{n:02d}.png": 5 * side + n for side, name in enumerate(cameras) for n in range(2)}
    write_grey_images(tmp_path, levels)
    with pytest.raises(InputError, match=rf"several cameras.*'{cameras[0]}\*\.\*', '{cameras[1]}\*"):
        open_replay(tmp_path)
    expected = [(0, 0, 5), (0.1, 1, 6)]
    assert read_frames(tmp_path, "--left", f"{cameras[0]}*.*", "--right", f"{cameras[1]}%02d.png") == expected
    assert read_frames("--left", tmp_path / f"{cameras[0]}*", "--right", tmp_path / f"{cameras[1]}*") == expected


def test_unrelated_images_beside_numbered_frames_or_a_video_are_skipped(tmp_path):
    write_grey_images(tmp_path / "a", {"0001.png": 1, "0002.png": 2, "0003.png": 3, "1.jpg": 20, "2024.bmp": 20})
    assert read_frames(tmp_path / "a") == [(0, 1), (0.1, 2), (0.2, 3)]
    write_grey_images(tmp_path / "b", {"thumb.jpg": 20, "cover.png": 20})
    write_video(tmp_path / "b/run.mp4", {0: make_grey_image(1), 40: make_grey_image(2)})
    assert read_frames(tmp_path / "b") == [(0, 1), (0.04, 2)]


def test_a_camera_directory_may_contain_a_video(tmp_path):
    for level, side in enumerate(("left", "right")):
        (tmp_path / side).mkdir()
        write_video(tmp_path / side / "video.mp4", {0: make_grey_image(level)})
    assert read_frames(tmp_path) == read_frames(tmp_path, "--left", "left", "--right", "right") == [(0, 0, 1)]


def test_any_two_directories_can_be_the_cameras(tmp_path):
    write_grey_images(tmp_path, {"a [1]/7.png": 1, "a [1]/8.png": 2, "b/7.png": 3, "b/8.png": 4})
    (tmp_path / "times.txt").write_text("5.0\n5.25\n")
    assert read_frames("--left", tmp_path / "a [1]", "--right", tmp_path / "b") == [(0, 1, 3), (0.25, 2, 4)]
    (tmp_path / "times.txt").write_text("1700000000000000\n1700000000050000\n")
    assert read_frames(tmp_path / "b") == [(0, 3), (0.05, 4)]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_videos_pair_by_frame_timestamps(suffix, tmp_path):
    milliseconds = {1: 0, 2: 40, 3: 80, 4: 200, 5: 240, 6: 280}
    for name, dropped_frame in (("a", 5), ("b", 2)):
        images = {time: make_grey_image(n) for n, time in milliseconds.items() if n != dropped_frame}
        write_video(tmp_path / f"{name}{suffix}", images)
    flags = "--left", tmp_path / f"a{suffix}", "--right", tmp_path / f"b{suffix}"
    assert read_frames(*flags) == [(milliseconds[n] / 1000, n, n) for n in (1, 3, 4, 6)]


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".h264"])
def test_seeking_in_a_video_yields_the_same_frames(suffix, tmp_path):
    write_video(path := tmp_path / f"a{suffix}", {40 * n: make_grey_image(n) for n in range(20)}, key_every=6)
    assert read_frames(path, "--start", 0.55) == [(pytest.approx(0.04 * (n - 14)), n) for n in range(14, 20)]


@pytest.mark.parametrize("suffix", [".mkv", ".h265"])
def test_a_truncated_video_is_reported_and_yields_only_intact_frames(suffix, tmp_path):
    path, images = tmp_path / f"a{suffix}", [left for left, _ in render_moving_wall(9, (48, 64))]
    if suffix == ".mkv":
        write_video(path, {40 * index: image for index, image in enumerate(images)}, key_every=1)
    else:
        path.write_bytes(b"".join(bytes(message.data) for message in encode_video_messages(images, "h265", 99)))

    def read_video():
        replay = open_replay(path)[0]
        return [bytes(frame.pair.left.data) for frame in replay.iter_frames(0.01)], replay.recording.read_errors

    intact_frames, errors = read_video()
    assert (len(intact_frames), errors) == (9, [])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 if suffix == ".mkv" else -20])
    frames, (error,) = read_video()
    assert frames == intact_frames[: len(frames)] != []
    assert ("of its 0.4 s can be read" if suffix == ".mkv" else "is corrupt") in error


def test_unequal_frame_counts_without_timestamp_gaps_are_reported(tmp_path):
    for name, count in (("left", 5), ("right", 4)):
        write_video(tmp_path / f"{name}.mp4", {40 * n: make_grey_image(n) for n in range(count)})
    assert "left.mp4 has 5 frames and right.mp4 has 4" in open_replay(tmp_path)[0].recording.read_errors[0]


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", [3, 6])
def test_exif_orientation_is_ignored(image_format, orientation):
    exif, content, image = Image.Exif(), io.BytesIO(), np.hstack([make_grey_image(0), make_grey_image(20)])
    exif[274] = orientation
    Image.fromarray(image).save(content, image_format, exif=exif)
    assert np.abs(decode_image(content.getvalue(), "the image").astype(int) - image).mean() < 2


def write_pair(directory, pair=RAW_PAIR, names=("left/0.bmp", "right/0.bmp")):
    for name, image in zip(names, pair, strict=True):
        write_image(directory / name, image)
    return directory


@pytest.mark.parametrize("file_format", rigs.CALIBRATION_FILES)
def test_a_calibration_in_the_directory_is_detected(file_format, tmp_path):
    unrelated_files = {"notes.txt": "a: b: c", "robot.yaml": "speed: 2"}
    rigs.write_files(write_pair(tmp_path), rigs.CALIBRATION_FILES[file_format] | unrelated_files)
    expect_wall_depth(tmp_path)


def test_an_adjacent_calibration_is_used_unless_ambiguous_or_of_another_recording(tmp_path):
    first, second = write_pair(tmp_path / "drive_1"), write_pair(tmp_path / "drive_2")
    rigs.write_files(tmp_path, {"drive_1_calib.txt": rigs.format_ost()})
    expect_wall_depth(first)
    assert not open_replay(second)[0].cameras.is_calibrated
    rigs.write_files(tmp_path, rigs.CALIBRATION_FILES["zed"] | rigs.CALIBRATION_FILES["depthai"])
    expect_wall_depth(first)
    with pytest.raises(InputError, match=r"several calibrations.*SN1234\.conf.*calib\.json"):
        open_replay(second)


def test_one_calibration_in_two_formats_is_not_ambiguous(tmp_path):
    """camera_calibration saves both formats, with different rounding."""
    rigs.write_files(write_pair(tmp_path), rigs.CALIBRATION_FILES["ros"] | rigs.CALIBRATION_FILES["ros, ost"])
    expect_wall_depth(tmp_path)


def test_a_file_beside_a_bag_replaces_camera_infos_that_have_no_baseline(tmp_path):
    projections = build_ideal_projections(*rigs.SIZE, focal=350, baseline=0)
    rigs.write_files(tmp_path, rigs.CALIBRATION_FILES["kalibr"] | {"stereo_parameters.yaml": "P1: 200.0  # of SGBM"})
    expect_wall_depth(write_bag(tmp_path / "bag", generate_stereo_entries([RAW_PAIR], projections)))


def test_a_kalibr_chain_determines_which_topic_is_the_left_camera(tmp_path):
    entries = [
        (f"/cam{index}/image_raw", PERIOD_NS, make_image_message(image, PERIOD_NS))
        for index, image in enumerate(RAW_PAIR[::-1])
    ]
    rigs.write_files(tmp_path, rigs.CALIBRATION_FILES["kalibr, cam0 on the right"])
    expect_wall_depth(write_bag(tmp_path / "bag", entries))


def test_rectified_images_are_not_rectified_again(tmp_path):
    lenses = zip(RAW_PAIR, rigs.K, rigs.D, (rigs.R1, rigs.R2), (rigs.P1, rigs.P2), strict=True)
    rectified = [
        cv2.remap(image, *cv2.initUndistortRectifyMap(*lens, rigs.SIZE[::-1], cv2.CV_32FC1), cv2.INTER_LINEAR)
        for image, *lens in lenses
    ]
    rigs.write_files(write_pair(tmp_path, rectified), rigs.CALIBRATION_FILES["ros"])
    expect_wall_depth(tmp_path)
    expect_wall_depth(tmp_path, "--focal", rigs.P1[0, 0], "--baseline", 0.12)

    # Kalibr's file does not contain the rectified focal length.
    (chain,) = rigs.write_files(tmp_path, rigs.CALIBRATION_FILES["kalibr"])
    image_paths = sorted(tmp_path.glob("*/0.bmp"))
    with pytest.raises(SystemExit, match="does not say how these images were rectified"):
        main(list(map(str, ["stereo", *image_paths, "--calibration", chain, "--output", tmp_path / "depth.npy"])))


@pytest.mark.parametrize(
    ("file_format", "join", "flags"),
    [
        ("zed", np.hstack, []),
        ("depthai", np.hstack, []),
        ("opencv xml, without a size", np.hstack, []),
        ("kalibr", np.vstack, []),
        ("ros", lambda pair: np.hstack(pair[::-1]), ["--layout", "right_left"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_image_with_both_views_is_split(file_format, join, flags, tmp_path):
    write_image(tmp_path / "0.bmp", join(RAW_PAIR))
    rigs.write_files(tmp_path, rigs.CALIBRATION_FILES[file_format])
    expect_wall_depth(tmp_path, *flags)


def test_cameras_named_top_and_bottom_are_a_pair(tmp_path):
    """The same rig with x and y exchanged."""
    swap = np.eye(4)[[1, 0, 2, 3]]
    chain = yaml.safe_load(rigs.format_kalibr(resolution=list(rigs.SIZE)))
    for camera in chain.values():
        camera["intrinsics"] = [camera["intrinsics"][index] for index in (1, 0, 3, 2)]
        camera["distortion_coeffs"] = [camera["distortion_coeffs"][index] for index in (0, 1, 3, 2)]
    chain["cam1"]["T_cn_cnm1"] = (swap @ rigs.LEFT_TO_RIGHT @ swap).tolist()
    write_pair(tmp_path, [image.swapaxes(0, 1) for image in RAW_PAIR], ("top/0.bmp", "bottom/0.bmp"))
    rigs.write_files(tmp_path, {"camchain.yaml": yaml.safe_dump(chain)})
    expect_wall_depth(tmp_path)


def test_a_video_with_both_views_is_split(tmp_path):
    write_video(tmp_path / "drive.mp4", {0: np.hstack(RAW_PAIR)})
    rigs.write_files(tmp_path, rigs.CALIBRATION_FILES["zed"])
    expect_wall_depth(tmp_path / "drive.mp4")


@pytest.mark.parametrize(
    ("directory", "focal", "baseline"),
    [
        ("karlsruhe/2010_03_09_drive_0019", 645.2, 0.571),
        ("kitti_odometry", 707.1, 0.537),
        ("kitti_tracking/training", 721.5, 0.533),
        ("kitti2012/training", 718.9, 0.537),
        ("MiddEval3/trainingQ/Piano", 713.2, 0.178),
        ("eth3d/two_view_training/forest_1s", 712.5, 0.0596),
        ("calibration/euroc_fisheye", 366.2, 0.120),
        ("calibration/rtabmap_stereo_rect", 487.6, 0.120),
    ],
)
def test_public_sequences_need_no_flag(data, directory, focal, baseline):
    rectified = decode_first_pair(data / directory)
    assert (rectified.camera.left.fx, rectified.camera.baseline) == pytest.approx((focal, baseline), rel=0.005)
    assert measure_alignment(*rectified.images).vertical_disparity < 0.6
