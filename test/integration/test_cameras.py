"""Calibration, rectification, and rigs that do not match their calibration."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from support.scenes import (
    CAMERA_INFOS,
    INTERIOR,
    SIZE,
    make_image_stub,
    make_info_stub,
    parse_cameras,
    process_as_messages,
    process_pair,
    process_pairs,
    render_wall,
)

from dense_perception import InputError, Rig
from dense_perception.camera.epipolar_check import measure_alignment
from dense_perception.camera.rectification import Rectifier
from dense_perception.io.messages.calibration import parse_camera_info
from dense_perception.io.messages.processor import MessageProcessor
from dense_perception.io.messages.synchronization import StereoMessagePair


@pytest.mark.parametrize(
    ("raw_disparity", "infos"),
    [
        (20, CAMERA_INFOS),
        (30, (make_info_stub(), make_info_stub(-40, cx=310))),
        (-10, (make_info_stub(), make_info_stub(-40, cx=350))),
        (20, (make_info_stub(40), make_info_stub())),
        (20, [make_info_stub(tx, 640, (960, 1280), 800, binning=2) for tx in (0, -80)]),
        (20, [make_info_stub(tx, 640, (960, 1280), roi=(100, 50, 640, 480)) for tx in (0, -40)]),
    ],
    ids=["default", "right cx smaller", "right cx larger", "baseline on the left", "binning", "roi"],
)
def test_the_wall_is_at_two_metres(fast, raw_disparity, infos):
    depth = process_as_messages(fast, render_wall(raw_disparity), infos).scene.depth[INTERIOR]
    assert np.isfinite(depth).mean() > 0.95
    assert np.nanmedian(depth) == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize(
    ("infos", "message"),
    [
        ((make_info_stub(), make_info_stub()), "baseline is 0 m"),
        ((make_info_stub(), make_info_stub(40)), "baseline is -0.1 m"),
        ((make_info_stub(), make_info_stub(-40000)), "baseline is 100 m"),
        ((make_info_stub(), None), "no CameraInfo has been received for the right"),
        ((make_info_stub(focal=0), make_info_stub(-40)), "left camera is not calibrated"),
        ((make_info_stub(), make_info_stub(-40, focal=420)), "not rectified together"),
        ((make_info_stub(size=(720, 1280)), make_info_stub(-40)), "is 640x480, but its calibration describes 1280x720"),
        (
            [
                SimpleNamespace(**vars(make_info_stub(tx, 160, (240, 320))) | {"width": 640, "height": 480})
                for tx in (0, -40)
            ],
            "is 640x480, but its calibration describes about 320x240",
        ),
    ],
)
def test_an_invalid_calibration_is_reported_and_gives_no_disparity(fast, infos, message):
    result = process_as_messages(fast, render_wall(), infos)
    assert result.scene.disparity is None
    assert message in result.failure_reason


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        (render_wall()[::-1], "the cameras are swapped"),
        ((render_wall()[0], render_wall(offset=(0, 8))[1]), "rows of the two images are 8 px apart"),
        ((render_wall()[0], render_wall(offset=(0, -40))[1]), "rows of the two images are 40 px apart"),
        ((render_wall()[0], np.full((*SIZE, 3), 4, np.uint8)), "covered"),
        (np.zeros((2, *SIZE, 3), np.uint8), "covered"),
        (np.random.default_rng(0).normal(8, 2, (2, *SIZE, 3)).clip(0).astype(np.uint8), "covered"),
    ],
    ids=["swapped", "8 rows", "40 rows", "covered lens", "black", "dark noise"],
)
def test_a_rig_fault_is_reported_and_invalidates_depth_and_free_space(perception, pair, message):
    scene = process_pair(perception, pair)
    assert message in scene.faults[0]
    assert np.isnan(scene.depth).all()
    assert np.isnan(scene.scan.ranges).all()
    assert len(scene.obstacles) == 0


def test_a_fault_clears_on_the_first_valid_frame(fast):
    assert [bool(scene.faults) for scene in process_pairs(fast, [render_wall()[::-1], render_wall()])] == [True, False]


def test_subpixel_vertical_disparity_is_measured_and_is_not_a_fault():
    left, right = render_wall()
    measured = measure_alignment(left, cv2.warpAffine(right, np.float32([[1, 0, 0], [0, 1, 0.6]]), SIZE[::-1]))
    assert (measured.vertical_disparity, measured.fault) == (pytest.approx(0.6, abs=0.1), None)


def test_a_changed_calibration_applies_from_the_next_frame(fast):
    processor = MessageProcessor(Rig(None, fast))
    for index, (tx, expected_depth) in enumerate([(-40, 2), (-80, 4)]):
        message_pair = StereoMessagePair(*(make_image_stub(image, index / 10) for image in render_wall()), 0)
        cameras = parse_cameras([make_info_stub(), make_info_stub(tx)])
        scene = processor.process_pair(message_pair, cameras, ["depth/image", "moving_points"]).scene
        assert np.nanmedian(scene.depth) == pytest.approx(expected_depth, rel=0.02)
    assert scene.camera_motion is None, "a calibration change must not be reported as camera motion"


@pytest.mark.parametrize(
    ("model", "coefficients"),
    [("plumb_bob", [-0.25, 0.06, 0.002, 0, 0]), ("equidistant", [0.05, -0.01, 0, 0]), ("", [])],
)
def test_raw_cameras_are_rectified_on_request(fast, model, coefficients):
    infos, raw = (make_info_stub(), make_info_stub(-40)), []
    for info, image, angle in zip(infos, render_wall(), (0.01, -0.02), strict=True):
        k, r = np.array([[440, 0, 325], [0, 445, 235], [0, 0, 1.0]]), cv2.Rodrigues(np.array([angle, 0, angle]))[0]
        vars(info).update(k=k.ravel(), d=coefficients, r=r.ravel(), distortion_model=model)
        pixels = np.dstack(np.meshgrid(np.arange(640.0), np.arange(480.0))).reshape(-1, 1, 2)
        undistort = cv2.fisheye.undistortPoints if model == "equidistant" else cv2.undistortPoints
        ideal = undistort(pixels, k, np.array(coefficients or [0.0] * 4), R=r, P=np.reshape(info.p, (3, 4))[:, :3])
        raw.append(cv2.remap(image, ideal.reshape(*SIZE, 2).astype(np.float32), None, cv2.INTER_LINEAR))
    assert "px apart" in process_as_messages(fast, raw, infos).failure_reason
    scene = process_as_messages(fast, raw, infos, rectify=True).scene
    assert np.percentile(scene.depth[80:-80, 120:-120], [2, 98]) == pytest.approx([2, 2], rel=0.04)
    assert np.abs(scene.image.astype(int) - render_wall()[0])[80:-80, 120:-120].mean() < 5
    rectifier = Rectifier.from_camera(parse_camera_info(infos[0]), SIZE, "left")
    assert np.isnan(scene.depth[rectifier.out_of_view_mask]).all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"k": [0.0] * 9}, "K has fx = 0"),
        ({"distortion_model": "omni"}, "'omni'"),
        ({"r": [2.0] * 9}, "not a rotation"),
    ],
)
def test_a_calibration_that_cannot_rectify_is_rejected(overrides, message):
    raw = {"k": [400, 0, 320, 0, 400, 240, 0, 0, 1], "d": [0.1] * 5, "r": [0.0] * 9, "distortion_model": "plumb_bob"}
    info = SimpleNamespace(**vars(make_info_stub()) | raw | overrides)
    with pytest.raises(InputError, match=message):
        Rectifier.from_camera(parse_camera_info(info), SIZE, "left")


def test_a_saturated_area_has_no_disparity_outliers(perception):
    left, right = render_wall()
    left[100:380, 200:480] = right[100:380, 180:460] = 255
    disparity = process_pair(perception, (left, right)).disparity[110:370, 210:470]
    assert np.mean((disparity >= 0) & (np.abs(disparity - 20) > 2)) < 0.001
