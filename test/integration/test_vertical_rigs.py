"""A rig with a vertical baseline gives the outputs of a horizontal one, in the first camera's pixels and axes."""

import dataclasses

import cv2
import numpy as np
import pytest
from support import rooms, sequences
from support.scenes import BASELINE, FOCAL, make_image_stub, make_info_stub, parse_cameras, render_wall

from dense_perception import Calibration, Rig, Scene, Validity
from dense_perception.core.image_files import write_image
from dense_perception.io.messages.processor import MessageProcessor
from dense_perception.io.messages.synchronization import StereoMessagePair
from dense_perception.io.messages.topics import build_topic_message
from dense_perception.io.recordings.recording import make_message

BELOW, ABOVE = 1, -1


def make_vertical_calibration(side, size, focal=FOCAL, baseline=BASELINE):
    first = np.array([[focal, 0, (size[1] - 1) / 2, 0], [0, focal, (size[0] - 1) / 2, 0], [0, 0, 1, 0]])
    return Calibration.from_projections(first, first - np.pad([[side * focal * baseline]], ((1, 1), (3, 0))))


@pytest.mark.parametrize("side", [BELOW, ABOVE])
def test_a_vertical_rig_detects_the_floor_and_a_box_to_its_left(side, tmp_path):
    room = [rooms.make_ground(), rooms.make_wall(4), rooms.make_wall(2, 0, 0.5, right=0.2, left=0.6)]
    pair, disparity = rooms.render_pair(room, pitch=0.1, roll=side * np.pi / 2)
    pair = [np.rot90(image, -side) for image in pair]
    write_image(mask := tmp_path / "body.png", np.pad(np.full((9, 9), 255, np.uint8), ((91, 0), (0, 81))))
    calibration = make_vertical_calibration(side, pair[0].shape)
    rig = Rig(calibration, rooms.DisparityStub(), camera_height=0.4, camera_pitch=0.1, body_mask=mask)
    rig.perception.disparity = disparity
    scene = rig.step(*pair, 0, ["scan", "obstacles", "map"])
    assert np.array_equal(scene.image, pair[0])
    assert scene.validity[-1, 0] == Validity.BODY
    assert scene.warnings == []
    for floor in (scene.floor, scene.scan.floor):
        assert dataclasses.astuple(floor) == pytest.approx((0.4, 0.1, 0), abs=0.01)
    assert np.median(rooms.get_forward_ranges(scene, 0.12, 0.25)) == pytest.approx(2, rel=0.03)
    assert np.median(rooms.get_forward_ranges(scene, -0.25, -0.12)) == pytest.approx(4, rel=0.03)
    for points in (scene.obstacles, scene.points[:220].reshape(-1, 3)):
        assert np.median(points[points[:, 2] < 2.2, 0]) == pytest.approx(-0.4, abs=0.06)
    column, row = (((2, 0.4) - scene.map.origin) // scene.map.resolution).astype(int)
    assert scene.map.distance[row, column] < 0.06
    assert scene.map.pose[:3, :3] == pytest.approx(scene.floor.level, abs=0.01)


def test_motion_is_expressed_in_the_first_cameras_axes():
    """The rendering camera is rolled by 90°: its x axis is the rig's y axis, and its y axis is the rig's -x axis."""
    planes = [*sequences.HALL, sequences.make_board(-0.7, 4, 0.5, velocity=(1.2, 0, 0))]
    calibration = make_vertical_calibration(BELOW, sequences.SIZE[::-1], sequences.FOCAL, sequences.BASELINE)
    rig = Rig(calibration, sequences.GroundTruthStub(), camera_roll=-np.pi / 2)
    frames = sequences.render_sequence(planes, 5, velocity=(0.3, 0, 0.5), turn_rate=(0, 0.05, 0))
    for index, frame in enumerate(frames):
        rig.perception.rendered_frame = frame
        pair = [np.rot90(image, -1) for image in frame.pair]
        scene = rig.step(*pair, index * sequences.PERIOD_S, ["odometry", "moving"])
    assert np.array_equal(scene.flow, np.rot90(frame.flow, -1)[..., ::-1] * (-1, 1))
    truth = np.rot90(frame.disparity, -1)
    assert np.mean((scene.disparity_min <= truth) & (truth <= scene.disparity_max)) > 0.99
    assert np.median(scene.disparity_max - scene.disparity_min) < 1
    assert scene.odometry.position == pytest.approx([0, 0.12, 0.2], abs=0.015)
    assert cv2.Rodrigues(scene.odometry.rotation)[0].ravel() == pytest.approx([-0.02, 0, 0], abs=0.003)
    assert scene.odometry.angular_velocity == pytest.approx([-0.05, 0, 0], abs=0.015)
    assert scene.camera_motion.step == pytest.approx([0, 0.03, 0.05], abs=0.006)
    (track,) = scene.objects
    assert track.size == pytest.approx([1.2, 0.5, 0], abs=0.15)
    assert track.velocity == pytest.approx([0, 1.2, 0], abs=0.15)
    assert np.median(scene.moving_points[:, 3:6], 0) == pytest.approx([0, 1.2, 0], abs=0.15)
    assert np.nanmedian(scene.points[scene.moving_mask > 0], 0) == pytest.approx(track.position, abs=0.15)


def test_camera_infos_with_a_vertical_baseline_give_the_walls_depth(fast):
    size = 320, 240
    infos = [make_info_stub(cx=120, size=size) for _ in range(2)]
    for info, ty in zip(infos, (0, -42), strict=True):
        info.p[5], info.p[7] = 420, ty
    left, right = (make_image_stub(image.swapaxes(0, 1), 1) for image in render_wall(21, size[::-1]))
    message_pair = StereoMessagePair(left, right, 0)
    result = MessageProcessor(Rig(None, fast)).process_pair(message_pair, parse_cameras(infos), ["disparity"])
    assert np.nanmedian(result.scene.depth) == pytest.approx(2, rel=0.02)
    assert np.array_equal(result.scene.camera.left.matrix, np.reshape(infos[0].p, (3, 4))[:, :3])
    message = build_topic_message("disparity", result, make_message)
    assert (message.image.height, message.image.width, message.f * message.t) == pytest.approx((*size, 42))


def test_every_scene_field_is_rotated_back_or_rotation_invariant():
    rotated = "image raw_estimate camera disparity validity floor scan obstacles camera_motion odometry objects "
    rotated += "moving_mask moving_points raw_interval regions"
    invariant = "stamp max_disparity faults warnings interval drift map region_adjacency superpixel_labels"
    assert {field.name for field in dataclasses.fields(Scene)} <= {*rotated.split(), *invariant.split()}
