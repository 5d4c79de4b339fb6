"""The self mask, and the camera-to-ground extrinsics from TF."""

import re

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support.bags import START_NS, generate_stereo_entries, write_bag
from support.rooms import (
    SIZE,
    get_forward_ranges,
    make_ground,
    make_panel,
    make_wall,
    process_frame,
    process_frames,
    render_pair,
)
from support.scenes import render_wall
from support.transforms import OPTICAL_ROTATION, build_tree, make_tf_message

from dense_perception import InputError, Validity
from dense_perception.io.recordings.bags import BagRecording
from dense_perception.io.recordings.mounting import apply_tf_extrinsics
from dense_perception.settings import Settings

ROOM = [make_ground(), make_wall(5)]
BASE_SETTINGS = Settings(base_frame="base")


def write_mask(directory, mask):
    cv2.imwrite(str(directory / "mask.png"), mask.astype(np.uint8))
    return directory / "mask.png"


def render_with_bonnet(room, forward=0.0):
    return render_pair([*room, make_ground(forward, forward + 0.6, height=0.23)], pitch=0.1, forward=forward)


@pytest.mark.parametrize("stride", [1, 4], ids=["full size", "quarter size"])
def test_a_bonnet_is_an_obstacle_unless_it_is_masked(tmp_path, stride):
    frame = render_with_bonnet([*ROOM, make_wall(2, 0, 0.16, right=0, left=1)])
    assert (get_forward_ranges(process_frame(*frame, camera_height=0.4)) < 0.6).all()
    scene = process_frame(*frame, body_mask=write_mask(tmp_path, frame[1][::stride, ::stride] > 55))
    assert scene.floor.height == pytest.approx(0.4, abs=0.01)
    assert get_forward_ranges(scene, 0.03, 0.2) == pytest.approx(2, rel=0.03)
    assert get_forward_ranges(scene, -0.2, -0.03) == pytest.approx(5, rel=0.03)
    assert (scene.validity[frame[1] > 55] == Validity.BODY).all()
    assert np.nanmin(scene.depth) > 1
    assert scene.obstacles[:, 2].min() > 1.9


def test_a_box_occluded_by_the_bonnet_stays_in_the_obstacle_memory(tmp_path):
    room = [*ROOM, make_wall(1.9, 0, 0.15, -0.4, 0.4)]
    frames = [render_with_bonnet(room, forward) for forward in np.linspace(0, 1.1, 9)]
    scenes = process_frames(frames, body_mask=write_mask(tmp_path, frames[0][1] > 55))
    assert get_forward_ranges(scenes[-1]) == pytest.approx(0.8, abs=0.05)


def test_the_space_behind_a_masked_mast_is_unknown(tmp_path):
    mask = np.zeros(SIZE)
    mask[:, 190:210] = 255
    scene = process_frame(*render_pair(ROOM), body_mask=write_mask(tmp_path, mask))
    assert np.isnan(get_forward_ranges(scene, -0.02, 0.02)).all()
    assert get_forward_ranges(scene, 0.1, 0.2) == pytest.approx(5, rel=0.03)


def test_an_invalid_mask_is_rejected_with_the_cause(tmp_path):
    frame = render_pair(ROOM)
    with pytest.raises(InputError, match=r"body_mask.*No such file"):
        process_frame(*frame, body_mask=tmp_path / "none.png")
    with pytest.raises(InputError, match="no black pixel"):
        process_frame(*frame, body_mask=write_mask(tmp_path, np.ones(SIZE)))
    with pytest.raises(InputError, match=r"is 200x100, .* 400x360"):
        process_frame(*frame, body_mask=write_mask(tmp_path, np.eye(100, 200)))


@given(st.floats(0.1, 2), st.floats(-3, 3), st.floats(-1.2, 1.2), st.floats(-3, 3))
def test_tf_gives_the_extrinsics_for_any_camera_orientation(height, yaw, pitch, roll):
    tree = build_tree(
        make_tf_message("chassis", "/base", (0, 0, -0.1)),
        make_tf_message("chassis", "head", (0.3, 0.1, height - 0.1), Rotation.from_euler("ZYX", [yaw, pitch, roll])),
        make_tf_message("/head", "camera", rotation=OPTICAL_ROTATION),
    )
    extrinsics = tree.compute_ground_extrinsics(BASE_SETTINGS, "camera")
    assert list(extrinsics.values()) == pytest.approx([height, pitch, roll], abs=1e-6)
    extrinsics = tree.compute_ground_extrinsics(Settings(base_frame="base", camera_height=3), "camera")
    assert extrinsics["camera_height"] == 3


def test_disconnected_tf_frames_are_named_in_the_error():
    tree = build_tree(make_tf_message("head", "camera"), make_tf_message("camera", "head"))
    with pytest.raises(InputError, match="chains base and camera < head have no common frame"):
        tree.compute_ground_extrinsics(BASE_SETTINGS, "camera")


def test_a_bag_gives_the_extrinsics_of_an_inverted_camera(tmp_path):
    head = make_tf_message("base", "head", (0, 0, 0.4), Rotation.from_euler("ZYX", [0, 0.1, np.pi]))
    camera = make_tf_message("head", "camera", rotation=OPTICAL_ROTATION)
    entries = [("/tf_static", START_NS, camera), ("/tf", START_NS + 5, head)]
    bag = BagRecording(write_bag(tmp_path / "bag", [*entries, *generate_stereo_entries([render_wall(size=(48, 64))])]))
    settings = apply_tf_extrinsics(BASE_SETTINGS, bag, "/stereo/left/image_rect")
    scene = process_frame(*render_pair(ROOM, pitch=0.1, roll=np.pi), **settings.get_rig_arguments())
    assert (get_forward_ranges(scene), scene.warnings) == (pytest.approx(5, rel=0.03), [])
    with pytest.raises(InputError, match="TF does not connect"):
        apply_tf_extrinsics(Settings(base_frame="bse"), bag, "/stereo/left/image_rect")


@pytest.mark.parametrize("camera_height", [0, 0.4])
@pytest.mark.parametrize("roll", [0.9, np.pi / 2, -np.pi / 2, 3.1])
def test_an_unconfigured_roll_is_named_and_gives_an_unknown_scan(roll, camera_height):
    frame = render_pair([*ROOM, make_wall(2, 0, 0.5, -0.3, 0.3)], pitch=0.1, roll=roll)
    scene = process_frame(*frame, camera_height=camera_height)
    assert np.isnan([scene.scan.ranges, scene.scan.free]).all()
    assert len(scene.obstacles) == 0
    (named_roll,) = re.findall(r"roll of (\S+) rad: set camera_roll", scene.warnings[0])
    assert float(named_roll) == pytest.approx(roll, abs=0.02)
    scene = process_frame(*frame, camera_height=camera_height, camera_roll=float(named_roll))
    assert (get_forward_ranges(scene), scene.warnings) == (pytest.approx(2, rel=0.03), [])


@pytest.mark.parametrize("yaw", [0, 0.4, -0.8])
def test_a_near_wall_that_hides_the_floor_is_an_obstacle_and_no_roll(yaw):
    direction = np.array([np.sin(yaw), np.cos(yaw), 0])
    wall = make_panel((0.7, 0, -3) - 3 * direction, 6 * direction, (0, 0, 6))
    scene = process_frame(*render_pair([wall]))
    assert (get_forward_ranges(scene, -0.02, 0.02), scene.warnings) == (pytest.approx(0.7, rel=0.05), [])


def test_a_side_wall_is_no_roll_once_the_floor_or_its_height_is_known():
    walls = [make_wall(5), make_panel((0, 0.8, -9), (9, 0, 0), (0, 0, 18))]
    without_floor, with_floor = render_pair(walls), render_pair([make_ground(), *walls])
    assert process_frame(*without_floor, camera_height=0.4).warnings == []
    scenes = process_frames([without_floor, with_floor, without_floor])
    assert [bool(scene.warnings) for scene in scenes] == [True, False, False]
