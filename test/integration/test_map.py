"""The local map: its layers, its memory, and the pose that it is built with."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support.rooms import SIZE, DisparityStub, make_ground, make_panel, make_wall, render_pair
from support.scenes import BASELINE, FOCAL

from dense_perception import Calibration, InputError, LocalMap, MapAccumulator, Rig, UnknownReason

UNKNOWN, FREE, OCCUPIED = -1, 0, 100
ROOM = [make_ground(), make_wall(4)]
BLOCK = make_wall(1.02, 0, 0.15, -0.3, 0.3)
EMPTY_FRAME, BLOCK_FRAME = render_pair(ROOM), render_pair([*ROOM, BLOCK])
OPTICAL_TO_WORLD = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])


def build_pose(x=0.0, y=0.0, yaw=0.0, z=0.4, pitch=0.0):
    rotation = Rotation.from_euler("ZY", [yaw, pitch]).as_matrix() @ OPTICAL_TO_WORLD
    return np.vstack([np.column_stack([rotation, [x, y, z]]), [0, 0, 0, 1]])


def create_rig(shared_map=None, **rig_settings):
    return Rig(Calibration.rectified(FOCAL, BASELINE), DisparityStub(), shared_map, **rig_settings)


def step_rig(rig, frame, stamp=0.0, pose=None):
    pair, rig.perception.disparity = frame
    return rig.step(*pair, stamp, ["map", "scan"], pose=pose)


def read_cells(grid, *points, layer="occupancy"):
    columns, rows = np.floor((np.array(points) - grid.origin) / grid.resolution).astype(int).T
    return getattr(grid, layer)[rows, columns].tolist()


@pytest.fixture(scope="module")
def approach():
    """Frames that end 0.32 m before `BLOCK`, which is then below the view, and their positions."""
    return [(render_pair([*ROOM, BLOCK], forward=x), x) for x in np.linspace(0, 0.7, 8)]


def drive_to_block(approach, has_pose):
    rig = create_rig()
    for index, (frame, x) in enumerate(approach):
        scene = step_rig(rig, frame, index / 10, build_pose(x) if has_pose else None)
    return rig, scene


def test_the_first_frame_gives_free_occupied_and_unknown_cells_without_a_pose():
    grid = step_rig(create_rig(), render_pair([*ROOM, BLOCK], pitch=0.2, roll=0.1)).map
    free, block, shadow, below_view, aside = (2.5, 1), (1.02, 0), (1.3, 0), (0.3, 0), (1, 3)
    assert read_cells(grid, free, block, shadow, below_view, aside) == [FREE, OCCUPIED, UNKNOWN, UNKNOWN, UNKNOWN]
    assert read_cells(grid, free, block, layer="elevation") == pytest.approx([0, 0.15], abs=0.015)
    assert np.isnan(read_cells(grid, shadow, layer="elevation")).all()
    assert np.array_equal(np.isnan(grid.elevation), np.isnan(grid.variance))
    assert read_cells(grid, (0.72, 0), layer="distance") == pytest.approx([0.3], abs=0.01)
    assert (grid.resolution, grid.pose[:3, 3]) == (0.05, pytest.approx([0, 0, 0.4], abs=0.01))


@settings(max_examples=6)
@given(st.floats(-1e6, 1e6), st.floats(-50, 50), st.floats(-3.2, 3.2), st.floats(-5, 5))
def test_the_map_is_built_in_the_frame_of_the_given_pose(x, y, yaw, z):
    grid = step_rig(create_rig(), BLOCK_FRAME, pose=build_pose(x, y, yaw, z)).map
    block, free = (np.array([[1.02, 0], [2.5, 1]]) @ Rotation.from_euler("z", yaw).as_matrix()[:2, :2].T) + np.array(
        [x, y]
    )
    assert read_cells(grid, block, layer="distance")[0] < 0.06
    assert read_cells(grid, free) == [FREE]
    assert read_cells(grid, free, layer="elevation") == pytest.approx([z - 0.4], abs=0.01)


def test_a_ramp_has_its_elevation_and_a_shelf_its_clearance():
    room = [make_ground(end=2), make_ground(2, slope=0.1), make_wall(4), make_wall(1.52, 0.7, 0.8, -0.3, 0.3)]
    grid = step_rig(create_rig(), render_pair(room)).map
    ramp, shelf = (3.02, 0), (1.52, 0)
    assert read_cells(grid, ramp, shelf) == [FREE, OCCUPIED]
    assert read_cells(grid, ramp, shelf, layer="elevation") == pytest.approx([0.1, 0], abs=0.01)
    assert read_cells(grid, ramp, shelf, layer="clearance") == pytest.approx([np.inf, 0.7], abs=0.02)


@pytest.mark.parametrize("height", [0.12, -0.12], ids=["up", "down"])
def test_a_kerb_along_the_path_ends_the_free_cells(height):
    road = make_panel((-1, -30, 0), (31, 0, 0), (0, 30.8, 0))
    kerb = make_panel((-1, 0.8, 0), (31, 0, 0), (0, 0, height))
    pavement = make_panel((-1, 0.8, height), (31, 0, 0), (0, 30, 0))
    grid = step_rig(create_rig(), render_pair([road, kerb, pavement, make_wall(8)], height=0.8, pitch=0.1)).map
    assert set(read_cells(grid, *((x, 0.6) for x in np.arange(2, 5, 0.05)))) == {FREE}
    assert FREE not in read_cells(grid, *((x, y) for x in np.arange(2, 5, 0.05) for y in (0.9, 1.2, 2)))
    assert max(read_cells(grid, (2.5, 0.8), (3.5, 0.8), layer="distance")) < 0.15


def test_ground_is_unknown_where_its_noise_exceeds_the_obstacle_height():
    frame = render_pair([make_ground(), make_wall(20)])
    coarse, fine = (step_rig(create_rig(min_obstacle_height=height), frame).map for height in (0.08, 0.003))
    assert read_cells(coarse, (8, 0)) == [FREE]
    assert read_cells(fine, (8, 0)) == [UNKNOWN]
    near_variance, far_variance = read_cells(coarse, (1, 0), (8, 0), layer="variance")
    assert near_variance < far_variance


def test_an_obstacle_that_leaves_is_cleared_and_one_that_appears_is_in_the_next_map():
    rig, frames = create_rig(), [BLOCK_FRAME] * 6 + [EMPTY_FRAME] * 2 + [BLOCK_FRAME]
    grids = [step_rig(rig, frame, index / 10, build_pose()).map for index, frame in enumerate(frames)]
    assert [read_cells(grids[index], (1.02, 0))[0] for index in (5, 7, 8)] == [OCCUPIED, FREE, OCCUPIED]


@pytest.mark.parametrize("has_pose", [True, False], ids=["given pose", "odometry"])
def test_a_block_below_the_view_is_retained_and_is_never_free_after_a_stall(approach, has_pose):
    rig, scene = drive_to_block(approach, has_pose)
    assert read_cells(scene.map, (1.02, 0), layer="distance")[0] < 0.06
    scene = step_rig(rig, approach[-1][0], 5, build_pose(0.7) if has_pose else None)
    assert read_cells(scene.map, scene.map.pose[:2, 3] + (0.32, 0)) == [OCCUPIED]
    assert not (scene.scan.free[150:250] > 0.4).any()
    rig.reset()
    scene = step_rig(rig, approach[-1][0], 6, build_pose(0.7) if has_pose else None)
    assert read_cells(scene.map, scene.map.pose[:2, 3] + (0.32, 0)) == [OCCUPIED if has_pose else UNKNOWN]
    assert not (scene.scan.free[150:250] > 0.4).any()


def test_a_pose_jump_makes_the_remembered_cells_unknown(approach):
    rig, before = drive_to_block(approach, has_pose=True)
    after = step_rig(rig, approach[-1][0], 0.8, build_pose(0.7, yaw=1))
    assert read_cells(before.map, (2.5, 0), (2.5, -1)) == [FREE, FREE]
    assert read_cells(after.map, (2.5, 0), (2.5, -1)) == [UNKNOWN, UNKNOWN]
    assert after.scan.unknown_fraction == 1
    assert after.scan.unknown_reason == UnknownReason.OUT_OF_VIEW


def test_a_pose_without_the_chassis_pitch_creates_no_obstacle():
    rig = create_rig()
    for index, pitch in enumerate([0, 0.06, -0.06, 0]):
        grid = step_rig(rig, render_pair(ROOM, pitch=pitch), index / 10, build_pose()).map
    assert set(read_cells(grid, *((x, 0) for x in np.arange(0.9, 3.7, 0.05)))) == {FREE}


def test_rigs_on_two_threads_write_into_one_map():
    shared_map = LocalMap(size=12)
    front, rear = create_rig(shared_map), create_rig(shared_map)

    def run_rig(rig, frame, yaw):
        return [step_rig(rig, frame, index / 10, build_pose(yaw=yaw)) for index in range(3)]

    with ThreadPoolExecutor(2) as executor:
        list(executor.map(run_rig, (front, rear), (EMPTY_FRAME, BLOCK_FRAME), (0, np.pi)))
    grid = step_rig(front, EMPTY_FRAME, 0.3, build_pose()).map
    assert read_cells(grid, (1.02, 0), (-1.02, 0), (-2.5, 1)) == [FREE, OCCUPIED, FREE]
    assert step_rig(create_rig(shared_map), EMPTY_FRAME).warnings == [
        "the shared map is not updated until a pose is given"
    ]


def test_the_window_follows_the_camera_and_the_accumulator_keeps_the_whole_drive():
    rig, accumulator, grids = create_rig(max_range=5), MapAccumulator(), []
    for index, x in enumerate([0, -3, -30]):
        rig.reset()  # otherwise the odometry contradicts the pose
        grids.append(step_rig(rig, EMPTY_FRAME if index else BLOCK_FRAME, 10 * index, build_pose(x, 3 * index)).map)
        accumulator.add_map(grids[-1])
    assert {grid.occupancy.shape for grid in grids} == {(200, 200)}
    assert read_cells(grids[1], (1.8, -0.7), (-1, 3)) == [FREE, FREE]
    occupancy, origin, resolution = accumulator.build_occupancy()
    columns, rows = ((np.array([(1.02, 0), (-28, 6), (-15, 3)]) - origin) // resolution).astype(int).T
    assert occupancy[rows, columns].tolist() == [OCCUPIED, FREE, UNKNOWN]


@pytest.mark.parametrize("pose", [np.eye(3), np.full((4, 4), np.nan), 2 * np.eye(4), np.diag([1, 1, -1, 1]), "odom"])
def test_an_invalid_pose_is_rejected(pose):
    with pytest.raises(InputError, match="the pose"):
        step_rig(create_rig(), EMPTY_FRAME, pose=pose)


def test_a_pose_whose_z_axis_is_not_up_gives_a_warning():
    assert "90° from the ground's normal" in step_rig(create_rig(), EMPTY_FRAME, pose=np.eye(4)).warnings[0]


@pytest.mark.parametrize(("rows", "reason"), [(120, UnknownReason.NO_DEPTH), (55, UnknownReason.UNOBSERVED_GROUND)])
def test_a_scan_that_is_blind_for_a_second_gives_a_warning_with_the_cause(rows, reason):
    rig, disparity = create_rig(camera_height=0.4), EMPTY_FRAME[1].copy()
    disparity[SIZE[0] - rows :] *= -1
    first, second = (step_rig(rig, (EMPTY_FRAME[0], disparity), stamp) for stamp in (0, 1))
    assert (first.warnings, first.scan.unknown_fraction) == ([], 1)
    assert second.warnings == [f"the scan is blind: {reason.message}"]
    assert read_cells(second.map, (1, 0)) == [UNKNOWN]
