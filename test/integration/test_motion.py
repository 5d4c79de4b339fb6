"""Detection and tracking of independently moving objects."""

import cv2
import numpy as np
import pytest
from support.people import Person, render_people
from support.scenes import SIZE, process_pairs, render_wall
from support.sequences import HALL, PERIOD_S, make_board, process_sequence, render_sequence

from dense_perception import Calibration, Rig
from dense_perception.core.colormaps import colorize_flow
from dense_perception.geometry.pose import OPTICAL_AXES
from dense_perception.simulation.renderer import StereoRenderer


@pytest.mark.parametrize(
    ("seed", "start", "velocity", "camera_step"),
    [(11, (-3, 13), (0.3, 0), 0.4), (12, (1, 12), (0, -0.5), 0.3), (103, (-1, 8), (0, 0.6), 0.3)],
    ids=["crossing", "oncoming", "receding on a road with repetitive texture"],
)
def test_the_network_detects_a_vehicle_with_its_velocity(accurate, seed, start, velocity, camera_step):
    drives = pytest.importorskip("dense_perception.training.scenes.drive", reason="torch is not installed")
    frames = list(drives.render_drive(4, seed, start, velocity, camera_step))
    calibration = Calibration.from_projections(*drives.PROJECTIONS)
    scene = process_pairs(accurate, [frame[:2] for frame in frames], calibration, ["moving"])[-1]
    mask, vehicle_mask = scene.moving_mask > 0, frames[-1].vehicle_mask
    assert (mask & vehicle_mask).sum() / (mask | vehicle_mask).sum() >= 0.7
    *_, vx, vy, vz, ttc = np.median(scene.moving_points, 0)
    assert np.linalg.norm([vx - 10 * velocity[0], vy, vz - 10 * velocity[1]]) <= 0.15 * 10 * np.hypot(*velocity)
    closing_speed = 10 * (camera_step - velocity[1])
    assert ttc == pytest.approx(start[1] / closing_speed - 0.3 if closing_speed > 0 else np.inf, rel=0.15)
    assert scene.camera_motion.step == pytest.approx([0, 0, camera_step], abs=0.02)


def test_two_objects_are_confirmed_and_keep_their_ids_through_an_occlusion():
    near, far = make_board(-0.7, 4, 0.5, velocity=(1.2, 0, 0)), make_board(1.0, 6, 1.6, velocity=(-1.5, 0, -1))
    scenes = process_sequence(render_sequence([*HALL, near, far], 11, velocity=(0, 0, 0.5)))
    assert [len(scene.objects) for scene in scenes[1:]] == [0, 0] + [2] * 8
    assert [len(scene.moving_points) > 0 for scene in scenes[1:4]] == [False, False, True]
    by_depth = [sorted(scene.objects, key=lambda track: track.position[2]) for scene in scenes[3:]]
    assert len({tuple(track.id for track in objects) for objects in by_depth}) == 1
    first, second = by_depth[-1]
    assert first.position == pytest.approx([0.5, 0, 3.5], abs=0.1)
    assert first.size == pytest.approx([0.5, 1.2, 0], abs=0.15)
    assert first.velocity == pytest.approx(near.velocity, abs=0.1)
    assert second.velocity == pytest.approx(far.velocity, abs=0.1)
    assert (second.ttc, second.age) == pytest.approx((4.5 / 1.5, 0.9), rel=0.1)


def test_a_slow_approach_is_detected_from_accumulated_residual_flow():
    """Per frame, the board's disparity grows by 0.1 px and its edges move by 0.3 px."""
    scenes = process_sequence(render_sequence([*HALL, make_board(0, 4, velocity=(0, 0, -0.35))], 14))
    assert not scenes[1].moving_mask.any()
    (track,) = scenes[-1].objects
    assert track.ttc == pytest.approx(3.55 / 0.35, rel=0.2)


def test_an_object_that_stops_is_kept_until_it_is_gone():
    frames = list(render_sequence([*HALL, make_board(-0.5, 4, velocity=(1.2, 0, 0))], 5))
    frames += render_sequence([*HALL, make_board(-0.5 + 4 * PERIOD_S * 1.2, 4)], 25)
    scenes = process_sequence([*frames, *render_sequence(HALL, 5)])
    (moving,), (resting,) = scenes[4].objects, scenes[29].objects
    assert resting.id == moving.id
    assert resting.position == pytest.approx(moving.position, abs=0.1)
    assert resting.size == pytest.approx(moving.size, abs=0.1)
    assert resting.filtered_velocity == pytest.approx(0, abs=0.03)
    assert (scenes[29].moving_mask.any(), len(scenes[29].moving_points), scenes[-1].objects) == (False, 0, [])


@pytest.mark.parametrize(
    "waypoints",
    [
        [[(0, 4.4, 1.2), (2.4, 4.4, -1.5)], [(0, 5, -1.1), (2.4, 5, 1.5)]],
        [[(0, 4.5, 1.2), (0.8, 4.5, 0.3), (2.4, 4.5, 0.3)], [(0, 3.7, -1.6), (2.4, 3.7, 1.5)]],
    ],
    ids=["crossing", "one stops and is passed"],
)
def test_each_person_keeps_one_id_and_has_a_velocity_within_its_covariance(fast, waypoints):
    people, speed = [Person(waypoints[0]), Person(waypoints[1], (70, 140, 80))], 0.3
    renderer = StereoRenderer(SIZE, 400, 0.12, samples=1)
    rig, matches, errors, squared_distances = Rig(renderer.calibration, fast), [], [], []
    for stamp, (pair, _) in render_people(renderer, people, 24, speed):
        positions = np.array([person.get_position(stamp) - (speed * stamp, 0, 0) for person in people]) @ OPTICAL_AXES
        for track in (objects := rig.step(*pair, stamp, ["objects"]).objects or []):
            distances = np.linalg.norm((positions - track.position)[:, ::2], axis=1)
            assert distances.min() < 0.4
            matches.append((track.id, distances.argmin()))
            errors.append(track.filtered_velocity - people[distances.argmin()].get_velocity(stamp) @ OPTICAL_AXES)
            squared_distances.append(errors[-1] @ np.linalg.solve(track.velocity_covariance, errors[-1]))
    assert len(set(matches)) == len({index for _, index in matches}) == len(objects) == 2
    assert len(matches) >= 30
    assert np.linalg.norm(errors, axis=1).mean() < 0.25
    assert np.mean(np.less(squared_distances, 11.3)) > 0.9, "the 99% quantile in three dimensions"
    assert np.mean(squared_distances) > 0.5, "the covariance is not vacuous"


@pytest.mark.parametrize("surface_index", [0, 1], ids=["floor", "wall"])
def test_a_moving_texture_on_a_static_surface_is_not_an_object(surface_index):
    """Models the shadows of foliage, which cause optical flow and are visible in both cameras."""
    floor_patch = HALL[0]._replace(
        corner=np.array([-1, 0.599, 2]), edge_u=np.array([1.2, 0, 0]), edge_v=np.array([0, 0, 1.5])
    )
    patch = [floor_patch, make_board(-2, 13.99, 4, 4)._replace(texture_period=20)][surface_index]
    frames = list(render_sequence([*HALL, patch._replace(velocity=(1 + 2 * surface_index, 0, 0))], 6))
    assert np.mean(frames[-1].plane_index == len(HALL)) > 0.04
    for scene in process_sequence(frames)[1:]:
        assert (scene.objects, scene.moving_mask.any()) == ([], False)


def test_a_flow_error_on_a_static_surface_is_not_an_object():
    frames = list(render_sequence([*HALL, make_board(0.5, 4)], 6, velocity=(0, 0, 1)))
    for frame in frames:
        frame.flow[frame.plane_index == len(HALL)] += (6, 0)
    for scene in process_sequence(frames)[1:]:
        assert (scene.objects, scene.moving_mask.any()) == ([], False)


def test_a_leading_car_is_one_object_with_its_position_and_speed(fast, data):
    directory = data / "kitti_tracking/training"
    sides = (sorted((directory / side / "0005").iterdir())[:8] for side in ("image_02", "image_03"))
    pairs = [[cv2.imread(str(path))[..., ::-1] for path in paths] for paths in zip(*sides, strict=True)]
    scene = process_pairs(fast, pairs, Calibration.rectified(721.5, 0.533, (609.6, 172.9)), ["objects"])[-1]
    (car,) = scene.objects
    assert car.position[:2] == pytest.approx([-0.8, 0.9], abs=2)
    # Within one pixel of disparity, of which this rig's uncorrected yaw of 0.05° takes 0.7.
    assert car.position[2] == pytest.approx(31.5, abs=31.5**2 / scene.camera.focal_baseline)
    assert np.linalg.norm(car.velocity) == pytest.approx(15.8, rel=0.1)


def test_a_static_camera_detects_no_motion_in_a_static_scene(perception):
    rng = np.random.default_rng(0)
    pairs = [(render_wall() + rng.normal(0, 2, (2, *SIZE, 3))).clip(0, 255).astype(np.uint8) for _ in range(2)]
    _, scene = process_pairs(perception, pairs)
    assert np.linalg.norm(scene.flow, axis=2).mean() < 0.1
    assert colorize_flow(scene.flow, live=True).min() > 235
    assert (scene.moving_mask.any(), len(scene.moving_points)) == (False, 0)
    assert scene.camera_motion.step == pytest.approx(0, abs=0.002)
