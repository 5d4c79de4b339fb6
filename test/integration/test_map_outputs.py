"""The map's messages, files and images."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.transform import Rotation
from support.bags import load_map
from support.expectations import decode_cloud
from support.rooms import DisparityStub, make_ground, make_wall, render_pair
from support.scenes import BASELINE, FOCAL

from dense_perception import Calibration, OdometrySource, Rig
from dense_perception.io.messages import top_view
from dense_perception.io.messages.panels import PanelRenderer
from dense_perception.io.messages.result import SceneResult
from dense_perception.io.messages.serialization import build_header
from dense_perception.io.messages.topics import build_tf_message, build_topic_message
from dense_perception.io.recordings.recording import make_message
from dense_perception.io.writers import drive_map
from dense_perception.io.writers.map_file import write_map

PITCH = 0.15
BLOCK, FREE_GROUND, UNOBSERVED = (2.02, 0.8), (2.5, -0.5), (1, 3)
ROOM = [make_ground(), make_wall(4), make_wall(BLOCK[0], 0, 0.3, 0.5, 1.1)]


@pytest.fixture(scope="module")
def drive():
    """The results of three frames, 0.1 m apart, of a camera that is 0.4 m above the ground and pitched down."""
    rig, results = Rig(Calibration.rectified(FOCAL, BASELINE), DisparityStub()), []
    for index in range(3):
        pair, rig.perception.disparity = render_pair(ROOM, forward=index / 10, pitch=PITCH)
        scene = rig.step(*pair, index / 10, ["map", "scan"])
        results.append(SceneResult(scene=scene, settings=rig.settings, header=build_header(make_message, index)))
    return results


def convert_to_matrix(translation, rotation):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_quat([rotation.x, rotation.y, rotation.z, rotation.w]).as_matrix()
    matrix[:3, 3] = translation.x, translation.y, translation.z
    return matrix


def test_the_occupancy_grid_and_the_elevation_cloud_show_the_room(drive):
    grid, cloud = (build_topic_message(f"map/{name}", drive[-1], make_message) for name in ("occupancy", "elevation"))
    origin = grid.info.origin.position
    cells = (np.array([BLOCK, FREE_GROUND, UNOBSERVED]) - (origin.x, origin.y)) // grid.info.resolution
    assert grid.data.view(np.int8)[(cells @ (1, grid.info.width)).astype(int)].tolist() == [100, 0, -1]
    points = decode_cloud(cloud)[0]
    block, ground = (points[np.hypot(points["x"] - x, points["y"] - y).argmin()] for x, y in (BLOCK, FREE_GROUND))
    assert (block["z"], block["cost"], ground["z"], ground["cost"]) == pytest.approx((0.3, 100, 0, 0), abs=0.02)
    assert cloud.is_dense
    assert 0 < ground["variance"] < 0.05**2


def test_tf_and_the_odometry_give_the_same_camera_pose_in_the_map(drive):
    map_from_start = []
    for result in drive:
        camera_from = {
            stamped.child_frame_id: convert_to_matrix(stamped.transform.translation, stamped.transform.rotation)
            for stamped in build_tf_message(make_message, result).transforms
        }
        odometry, grid = (build_topic_message(name, result, make_message) for name in ("odometry", "map/occupancy"))
        start_from_camera = convert_to_matrix(odometry.pose.pose.position, odometry.pose.pose.orientation)
        assert camera_from[odometry.header.frame_id] @ start_from_camera == pytest.approx(np.eye(4), abs=1e-6)
        map_from_camera = np.linalg.inv(camera_from[grid.header.frame_id])
        map_from_start.append(map_from_camera @ np.linalg.inv(start_from_camera))
    assert map_from_start[-1] == pytest.approx(map_from_start[0], abs=1e-6)
    assert map_from_camera[:3, 3] == pytest.approx([0.2, 0, 0.4], abs=0.01)
    assert map_from_camera[:3, 2] == pytest.approx([np.cos(PITCH), 0, -np.sin(PITCH)], abs=0.01)


def test_a_map_in_odom_frame_adds_no_frame_to_tf(drive):
    result = replace(drive[-1], odom_frame="odom", publishes_tf=True)
    assert build_topic_message("map/occupancy", result, make_message).header.frame_id == "odom"
    assert {stamped.child_frame_id for stamped in build_tf_message(make_message, result).transforms} == {
        "camera_link_level"
    }


@settings(max_examples=10)
@given(arrays(np.int8, (3, 5), elements=st.sampled_from([-1, 0, 100])), st.floats(-1e6, 1e6))
def test_map_server_rules_recover_every_cell(tmp_path_factory, occupancy, x):
    path = tmp_path_factory.mktemp("map") / "map.yaml"
    write_map(path, occupancy, np.array([x, 1e-5]), 0.05)
    loaded, origin, resolution = load_map(path)
    assert np.array_equal(loaded, occupancy)
    assert (*origin, resolution) == pytest.approx((x, 1e-5, 0.05), abs=1e-6)


def save_drive_map(results, output_directory):
    recorder = drive_map.DriveMap(output_directory)
    for result in results:
        recorder.add_result(result)
    return recorder.save()


def list_occupied_positions(path):
    occupancy, origin, resolution = load_map(path)
    return origin + resolution * (np.argwhere(occupancy == 100)[:, ::-1] + 0.5)


def replace_map(result, **fields):
    return replace(result, scene=replace(result.scene, map=replace(result.scene.map, **fields)))


def test_the_drive_map_keeps_what_left_the_window_and_drops_what_was_retracted(drive, tmp_path):
    first, second = np.zeros((2, 20, 20), np.int8)
    first[10, [2, 15]], second[10, 5] = 100, -1
    windows = zip(drive, (first, second), np.array([[0.0, 0], [0.5, 0]]), strict=False)
    results = [replace_map(result, occupancy=occupancy, origin=origin) for result, occupancy, origin in windows]
    assert save_drive_map(results, tmp_path) == []
    occupancy, origin, _ = load_map(tmp_path / "map.yaml")
    assert (occupancy.shape, origin.tolist()) == ((20, 30), [0, 0])
    assert (np.argwhere(occupancy == 100).tolist(), occupancy[10, 15]) == ([[10, 2]], -1)


@pytest.mark.parametrize("odom_frame", ["", "odom"], ids=["odometry restarts", "given pose jumps"])
def test_a_discontinuous_pose_does_not_draw_the_room_twice(drive, odom_frame, tmp_path):
    """The drive is repeated in a world that is shifted by more than the window."""
    shift = np.eye(4)
    shift[0, 3] = 30
    shifted = [
        replace_map(result, origin=result.scene.map.origin + shift[:2, 3], pose=shift @ result.scene.map.pose)
        for result in (drive[1:] if odom_frame else drive)
    ]
    (message,) = save_drive_map([replace(result, odom_frame=odom_frame) for result in drive + shifted], tmp_path)
    assert "lost or jumped in 1 frames" in message
    (segment,) = tmp_path.glob("map_segments/*.yaml")
    wall_positions = sorted(list_occupied_positions(path)[:, 0].max() for path in (tmp_path / "map.yaml", segment))
    assert wall_positions == pytest.approx([4, 34], abs=0.15)


def test_a_given_pose_bridges_lost_odometry(drive, tmp_path):
    scenes = [
        replace(result.scene, odometry=replace(result.scene.odometry, source=OdometrySource.NONE)) for result in drive
    ]
    results = [replace(result, scene=scene, odom_frame="odom") for result, scene in zip(drive, scenes, strict=True)]
    assert save_drive_map(results, tmp_path) == []


def test_a_drive_beyond_the_size_limit_is_split(drive, tmp_path):
    distant = replace_map(drive[2], origin=np.array([600.0, 600.0]))
    (message,) = save_drive_map([*drive[:2], distant], tmp_path)
    assert "limit of 100,000,000 cells" in message
    assert np.ptp(list_occupied_positions(tmp_path / "map.yaml")) < 20


def test_no_file_is_written_for_an_unknown_map(drive, tmp_path):
    (message,) = save_drive_map([replace_map(drive[0], occupancy=np.full((4, 4), -1, np.int8))], tmp_path)
    assert "no cell of the map is known" in message
    assert not list(tmp_path.iterdir())


def test_the_top_view_fits_the_room_and_faces_the_camera_up_in_any_world(drive):
    grid = drive[-1].scene.map
    rotation = np.eye(4)
    rotation[:2, :2] = [[0, -1], [1, 0]]
    origin = np.array([-grid.origin[1] - len(grid.occupancy) * grid.resolution, grid.origin[0]])
    rotated = replace_map(drive[-1], occupancy=np.rot90(grid.occupancy, -1), origin=origin, pose=rotation @ grid.pose)
    image, rotated_image = (
        top_view.TopViewRenderer().draw_frame(
            (640, 480), result.scene.map.pose, build_topic_message("map/occupancy", result, make_message)
        )
        for result in (drive[-1], rotated)
    )
    assert (image != rotated_image).any(2).mean() < 0.001
    rows, columns = np.nonzero(cv2.inRange(image, top_view.OCCUPIED_COLOUR, top_view.OCCUPIED_COLOUR))
    assert rows.min() < 50, "the wall at 4 m is near the top, although max_range is 10 m"
    assert columns[rows > 120].max() < 320, "the block is on the left"


def test_a_wide_image_gives_the_map_its_own_column(drive):
    topics = "disparity", "map/occupancy", "odometry"
    messages = {name: build_topic_message(name, drive[-1], make_message) for name in topics}
    frame = PanelRenderer().draw_frame(np.zeros((100, 320, 3), np.uint8), messages)
    assert frame.shape == (400, 1280, 3)
    assert (frame[:200, 640:] == top_view.OCCUPIED_COLOUR).all(2).any()
