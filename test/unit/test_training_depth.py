"""True depth from recordings becomes the disparity of the rectified pair, or is rejected with the cause."""

import json

import cv2
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from support.bags import (
    PERIOD_NS,
    START_NS,
    generate_stereo_entries,
    make_image_message,
    make_info_message,
    write_bag,
)
from support.scenes import BASELINE, FOCAL, add_box, render_wall

from dense_perception import Calibration, InputError
from dense_perception.camera.camera_model import Camera
from dense_perception.camera.lenses import Lens
from dense_perception.camera.rectified_pair import rectify_pair
from dense_perception.cli.main import main
from dense_perception.core.image_files import write_image
from dense_perception.io.messages.serialization import build_header
from dense_perception.io.recordings.cameras import CameraOptions, find_cameras
from dense_perception.io.recordings.factory import open_recording
from dense_perception.io.recordings.fields import write_field
from dense_perception.io.recordings.recording import make_message
from dense_perception.io.recordings.replay import Replay
from dense_perception.io.recordings.sequences import build_ideal_projections
from dense_perception.network.sampling import warp
from dense_perception.settings import Settings
from dense_perception.training.adaptation.clips import collect_clips
from dense_perception.training.datasets import find_training_cases, sample_crop
from dense_perception.training.recordings.extraction import extract_cases
from dense_perception.training.recordings.frames import DepthOptions, FrameReader
from dense_perception.training.recordings.true_disparity import convert_depth_to_disparity

SIZE, FRAME_COUNT = (64, 96), 7
DEPTH_TOPIC = "/stereo/depth/image_raw"


def render_frame(index):
    """Return a pair and its disparity, which differs in every frame."""
    disparity = np.full(SIZE, 4 + index % 8, np.float32)
    disparity[10:30, 50:70] = 16
    return add_box(render_wall(4 + index % 8, SIZE), (10, 50, 20, 20), 16), disparity


def convert_to_metres(disparity):
    return FOCAL * BASELINE / disparity


def convert_to_millimetres(disparity):
    return (1000 * convert_to_metres(disparity)).round().astype(np.uint16)


def write_depth_bag(path, encode=convert_to_metres, frame_id="camera", delay_ns=0, extra=(), count=FRAME_COUNT, step=1):
    pairs, disparities = zip(*map(render_frame, range(count)), strict=True)
    entries = [*generate_stereo_entries(pairs), *extra]
    for index in range(step - 1, count, step):
        message = make_image_message(encode(disparities[index]), stamp := START_NS + index * PERIOD_NS + delay_ns)
        message.header.frame_id = frame_id
        entries.append((DEPTH_TOPIC, stamp, message))
    return write_bag(path / "bag", entries)


def write_files(directory, depth_name, encode, image_name="{side}/{index:04d}.png", first_depth_index=0):
    for index in range(FRAME_COUNT):
        (pair, disparity), stamp = render_frame(index), START_NS + index * PERIOD_NS
        for side, image in zip(("left", "right"), pair, strict=True):
            write_image(directory / image_name.format(side=side, index=index, stamp=stamp), image)
        for side in ("right", "left") if index >= first_depth_index else ():
            path = directory / depth_name.format(side=side, index=index, stamp=stamp + 10**6)
            values = encode(disparity + (side == "right"))
            write_field(path, values, "depth") if path.suffix in (".npy", ".pfm") else write_image(path, values)
    return directory


def open_reader(path, depth=None, **settings):
    recording = open_recording(path)
    options = CameraOptions(focal=FOCAL, baseline=BASELINE) if recording.source_files else CameraOptions()
    return FrameReader(
        Replay(recording, find_cameras(recording, options)), Settings(**settings), depth or DepthOptions()
    )


def assert_true_disparities(reader, directory, indices=range(FRAME_COUNT), max_count=100):
    for case, index in zip(extract_cases(reader, max_count, directory / "frames"), indices, strict=True):
        pair, disparity = render_frame(index)
        assert np.array_equal([image for _, image in case.read_images()], pair)
        assert case.read_ground_truth() == pytest.approx(disparity, abs=0.01)


def make_transform_entry(x):
    transform = make_message(
        "geometry_msgs/Transform",
        translation=make_message("geometry_msgs/Vector3", x=x, y=0.0, z=0.0),
        rotation=make_message("geometry_msgs/Quaternion", x=0.0, y=0.0, z=0.0, w=1.0),
    )
    stamped = make_message(
        "geometry_msgs/TransformStamped",
        header=build_header(make_message, 0),
        child_frame_id="depth",
        transform=transform,
    )
    return "/tf_static", START_NS, make_message("tf2_msgs/TFMessage", transforms=[stamped])


@pytest.mark.parametrize(
    ("arguments", "source"),
    [
        ({}, None),
        ({"encode": convert_to_millimetres, "delay_ns": 4 * 10**6}, None),
        ({"frame_id": "depth", "extra": [make_transform_entry(0.0)]}, None),
        ({"frame_id": "depth"}, DEPTH_TOPIC),
    ],
)
def test_a_depth_topic_gives_each_frame_its_disparity(tmp_path, arguments, source):
    assert_true_disparities(open_reader(write_depth_bag(tmp_path, **arguments), DepthOptions(source)), tmp_path)


@pytest.mark.parametrize(
    ("depth_name", "encode", "image_name", "options"),
    [
        ("depth/{index}.png", convert_to_millimetres, "{side}/{index:04d}.png", {}),
        ("depth_{side}/{index}.png", convert_to_millimetres, "image_{side}/{index:04d}.png", {}),
        ("depth/{index}.tiff", convert_to_metres, "{side}/{index:04d}.png", {}),
        ("depth/{stamp}.pfm", convert_to_metres, "{side}/{stamp}.png", {}),
        ("depth_{index:03d}.npy", convert_to_metres, "{side}_{index:03d}.png", {}),
        ("depth_{index:03d}.png", convert_to_millimetres, "{side}_{index:03d}.png", {}),
        (
            "z/{index}.npy",
            lambda d: 256 * convert_to_metres(d),
            "{side}/{index}.png",
            {"source": "z", "unit_m": 1 / 256},
        ),
        ("z/{side}{index}.npy", convert_to_metres, "{side}/{index}.png", {"source": "z/left*.npy"}),
    ],
)
def test_depth_files_pair_with_their_frames_although_some_are_missing(
    tmp_path, depth_name, encode, image_name, options
):
    directory = write_files(tmp_path / "drive", depth_name, encode, image_name, first_depth_index=2)
    assert_true_disparities(open_reader(directory, DepthOptions(**options)), tmp_path, range(2, FRAME_COUNT))


def test_the_frame_limit_selects_frames_that_have_depth(tmp_path):
    bag = write_depth_bag(tmp_path, count=24, step=3)
    assert_true_disparities(open_reader(bag), tmp_path, (2, 8, 14, 20), max_count=4)


@pytest.mark.parametrize(("frame_count", "max_count"), [(7, 6), (7, 60), (13, 6), (20, 7)])
def test_adaptation_gets_as_many_clips_as_requested_or_available(tmp_path, frame_count, max_count):
    clips = collect_clips(open_reader(write_depth_bag(tmp_path, count=frame_count)), max_count)
    assert len(clips) == min(max_count, frame_count - 1)
    assert all(round(later.true_disparity[0, 0] - earlier.true_disparity[0, 0]) % 8 == 1 for earlier, later in clips)


@pytest.mark.parametrize(
    ("dtype", "invalid_values"), [(np.uint16, [0, 65535]), (np.float32, [0, np.nan, np.inf, -1])], ids=["mm", "m"]
)
@pytest.mark.parametrize("is_bag", [True, False])
def test_sparse_depth_and_the_robot_are_unknown(tmp_path, dtype, invalid_values, is_bag):
    is_known = np.random.default_rng(0).random(SIZE) < 0.03

    def encode(disparity):
        depth = convert_to_millimetres(disparity) if dtype is np.uint16 else convert_to_metres(disparity)
        return np.where(is_known, depth, np.resize(invalid_values, SIZE)).astype(dtype)

    write_image(tmp_path / "mask.png", np.uint8(255) * (np.indices(SIZE)[0] >= 54))
    path = write_depth_bag(tmp_path, encode) if is_bag else write_files(tmp_path / "drive", "depth/{index}.npy", encode)
    cases = extract_cases(open_reader(path, body_mask=tmp_path / "mask.png"), 100, tmp_path / "frames")
    is_known[50:] = False
    assert np.array_equal(np.isfinite(cases[0].read_ground_truth()), is_known)


OTHER_INFO = make_info_message(SIZE, build_ideal_projections(*SIZE, 1.02 * FOCAL, BASELINE)[0])


@pytest.mark.parametrize(
    ("arguments", "source", "cause"),
    [
        ({"frame_id": "depth"}, None, "in the frame 'depth'.*pass --depth"),
        ({"frame_id": "depth", "extra": [make_transform_entry(0.015)]}, DEPTH_TOPIC, "another pose in TF"),
        ({"extra": [("/stereo/depth/camera_info", START_NS, OTHER_INFO)]}, None, "fx, fy, cx, cy"),
        ({"encode": lambda d: convert_to_metres(d)[::2, ::2].copy()}, None, "is 48x32, but the left image is 96x64"),
        ({"encode": lambda d: 1.5 * convert_to_metres(d)}, None, r"1\.5\d? times the matched depth"),
        ({"encode": lambda d: convert_to_metres(d) / 1000}, None, "cannot be verified"),
        ({"encode": lambda d: 0 * d}, None, "no known depth"),
        ({"delay_ns": PERIOD_NS // 2}, None, "within --sync-tolerance"),
        ({}, "/stereo/left/image_rect", "must be a depth image"),
    ],
)
def test_depth_that_would_give_wrong_labels_is_rejected(tmp_path, arguments, source, cause):
    with pytest.raises(InputError, match=cause):
        extract_cases(open_reader(write_depth_bag(tmp_path, **arguments), DepthOptions(source)), 9, tmp_path)


def test_eight_bit_depth_files_and_an_unstated_grid_are_rejected(tmp_path):
    directory = write_files(tmp_path, "depth/{index}.png", lambda disparity: disparity.astype(np.uint8))
    with pytest.raises(InputError, match="at least 16 bits"):
        extract_cases(open_reader(directory), 9, tmp_path)
    with pytest.raises(InputError, match="--depth-grid"):
        open_reader(directory, rectify=True)


@pytest.mark.parametrize("position", [(BASELINE, 0), (0, BASELINE)], ids=["horizontal", "vertical"])
def test_raw_depth_of_a_plane_becomes_its_rectified_disparity(position):
    matrix, distortion = np.array([[80.0, 0, 47], [0, 80, 33], [0, 0, 1]]), np.array([-0.1, 0, 0, 0, 0])
    rotation, normal = Rotation.from_rotvec([0.05, -0.1, 0.02]).as_matrix(), np.array([0.1, 0.15, 0.5])
    lens = Lens.from_matrices(k=matrix, model="plumb_bob", d=distortion, r=rotation)
    right_centre = (48.3, 32) if position[0] else (48, 32.3)
    calibration = Calibration(
        Camera((90, 90), (48, 32), lens=lens), Camera((90, 90), right_centre, position, lens=lens)
    )
    y, x = np.indices(SIZE, np.float32)
    raw_rays = np.dstack(
        [cv2.undistortPoints(np.dstack([x, y]).reshape(-1, 1, 2), matrix, distortion), np.ones((x.size, 1))]
    )
    raw_depth = 1 / (raw_rays @ rotation.T @ normal).reshape(SIZE)
    pair = rectify_pair(*render_wall(size=SIZE), calibration, raw=True)
    actual = pair.image_rotation.inverse.rotate_image(convert_depth_to_disparity(raw_depth, pair, True, "depth"))
    expected = 90 * BASELINE * np.dstack([(x - 48) / 90, (y - 32) / 90, np.ones(SIZE)]) @ normal - 0.3
    assert np.isfinite(actual).mean() > 0.8
    assert np.nanmax(np.abs(actual - expected)) < 0.03


def write_tartanair(directory, version, depth_m=10.0):
    """Write a wall of 8 px disparity, which moves by (3, -2) px in each frame."""
    size, cameras = (64, 640), {1: ("left", "right"), 2: ("lcam_front", "rcam_front")}[version]
    for index in range(FRAME_COUNT):
        for camera, image in zip(cameras, render_wall(8, size, (3 * index, -2 * index)), strict=True):
            write_image(directory / f"image_{camera}/{index:06d}_{camera}.png", image)
        depth = np.full((*size, 1), depth_m, "<f4")
        path = directory / f"depth_{cameras[0]}/{index:06d}_{cameras[0]}_depth"
        if version == 2:
            path.parent.mkdir(exist_ok=True)
            cv2.imwrite(f"{path}.png", depth.view(np.uint8))
            continue
        write_field(path.with_suffix(".npy"), depth[..., 0], "depth")
        flow, mask = np.full((*size, 2), (3, -2), np.float32), np.zeros(size, np.uint8)
        flow[20:40], mask[20:40] = 30, 10
        for name, values in (("flow", flow), ("mask", mask)):
            write_field(directory / f"flow/{index:06d}_{index + 1:06d}_{name}.npy", values, "flow")


@pytest.mark.parametrize(("version", "flow_count"), [(1, FRAME_COUNT - 1), (2, 0)])
def test_tartanair_is_a_data_set_and_a_calibrated_recording(tmp_path, version, flow_count):
    write_tartanair(trajectory := tmp_path / "office/Easy/P000", version)
    cases = find_training_cases(tmp_path, "matching", None)
    assert len(cases) == FRAME_COUNT + flow_count
    for case in cases:
        sample = sample_crop(np.random.default_rng(0), case, (64, 96), torch.device("cpu"))
        field = sample.flow if case.field_type == "flow" else sample.stereo_flow
        error = (warp(sample.images[1:2], field[None].nan_to_num())[0] - sample.images[0]).abs()
        assert error[:, sample.visible.any(0)].mean() < 0.02
    recording = open_recording(trajectory)
    clips = collect_clips(FrameReader(Replay(recording, find_cameras(recording)), Settings(), DepthOptions()), 6)
    assert clips[0].earlier.true_disparity == pytest.approx(8)


def test_another_camera_in_the_tartanair_layout_is_rejected(tmp_path):
    write_tartanair(tmp_path / "P000", 1, depth_m=5.0)
    with pytest.raises(InputError, match="TartanAir's focal length and baseline, agrees with stereo matching on only"):
        find_training_cases(tmp_path, "matching", None)


def test_the_train_command_trains_the_interval_on_a_bag(tmp_path, capsys):
    stage = {"task": "matching", "steps": 2, "batch": 1, "size": [64, 64], "passes": [1, 1], "data": {"bag": 1}}
    (tmp_path / "r.yaml").write_text(json.dumps({"textures": 1, "stages": [stage]}))
    write_depth_bag(tmp_path)
    main(["train", str(tmp_path / "r.yaml"), "--data", str(tmp_path), "--output", str(tmp_path / "run")])
    assert f"7 frames have true depth from {DEPTH_TOPIC}" in capsys.readouterr().err
    assert json.loads((tmp_path / "run/log.jsonl").read_text())["stereo interval"] > 0
    assert not list((tmp_path / "run").glob(".*"))
