"""A simulated robot navigates generated rooms with the default Nav2 parameters."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support.costmap import FREE, LETHAL, UNKNOWN, load_default_parameters
from support.paths import ROOT
from support.simulated_robot import PERIOD_S, STEP_LENGTH_M, TOPICS, SimulatedRobot

from dense_perception.io.messages.scan_limit import compute_range_limits
from dense_perception.mapping.laser_scan import Scan, UnknownReason
from dense_perception.simulation.rooms import FORWARD, HAZARDS, LEFT, RoomBuilder

GOAL = np.array([3.7, 0])


def build_overhang_room(builder):
    overhang = builder.build_hazard_box((0, 0.4), (-0.6, 0.6), (1.0, 1.2), builder.sample_material(20))
    return builder.build_room_with(overhang)


def make_robot(scenario, parameters=None, seed=0):
    builder = RoomBuilder(np.random.default_rng(seed), near=(1.7, 2.0), length=(4.6, 5))
    return SimulatedRobot(HAZARDS.get(scenario, scenario)(builder), parameters or load_default_parameters())


@pytest.mark.parametrize(("seed", "scenario"), list(enumerate(["pallet", "desk", "barrier", build_overhang_room])))
def test_the_robot_reaches_its_goal_without_collision(seed, scenario):
    robot = make_robot(scenario, seed=seed)
    distances, _ = robot.obstacle_tree.query(np.linspace(0 * GOAL, GOAL))
    assert distances.min() < 0.2, "the hazard must block the direct path"
    assert robot.drive_to(GOAL, frames=90)
    assert robot.clearance > 0


def test_the_robot_stops_when_its_camera_is_covered():
    robot = make_robot(RoomBuilder.build_room)
    robot.drive_to(GOAL, frames=5)
    robot.is_covered, covered_position = True, robot.position
    assert not robot.drive_to(GOAL, frames=25)
    assert np.linalg.norm(robot.position - covered_position) <= 1.5 / PERIOD_S * STEP_LENGTH_M


def test_only_observed_cells_are_free_and_a_removed_obstacle_is_cleared():
    robot = make_robot("crate")
    robot.process_frame()
    front = robot.room.compute_hazard_cells(0, 1).min(0) + 0.3 * LEFT[:2]
    positions = [(1.2, 0), front + 0.7 * FORWARD[:2], (0.45, 0), (1, 1.5)]
    costs = robot.costmap.costs[tuple(robot.costmap.to_cell(positions).T)]
    assert costs.tolist() == [FREE, UNKNOWN, UNKNOWN, UNKNOWN]
    crate_mask = robot.costmap.get_footprint_mask(front, 0.1)
    assert (robot.costmap.costs[crate_mask] == LETHAL).any()
    robot.room = replace(robot.room, hazard=[])
    robot.process_frame()
    assert (robot.costmap.costs[crate_mask] == FREE).all()


def test_a_box_below_the_view_stays_in_the_costmap_after_a_rig_reset_and_a_recovery():
    robot = make_robot("pallet")
    front = robot.room.compute_hazard_cells(0, 1).min(0) + 0.5 * LEFT[:2]
    for _ in range(3):  # the map confirms an obstacle in several frames
        robot.process_frame()
    robot.room = replace(robot.room, hazard=[])
    robot.pose = robot.pose._replace(forward=front[0] - 0.4, left=front[1])
    robot.processor.rig.reset()
    robot.clear_costmaps()
    robot.process_frame()
    assert (robot.costmap.costs[robot.costmap.get_footprint_mask(front, 0.1)] == LETHAL).any()


@pytest.mark.parametrize("period_s", [0.2, 0.5])
def test_every_message_can_be_transformed_when_it_arrives(period_s):
    robot = make_robot(RoomBuilder.build_room)
    robot.period_s = period_s
    robot.drive_to(GOAL, frames=3)
    assert robot.tf_filter.delays_s == [0] * 3 * len(TOPICS)
    assert robot.position[0] > 2 * STEP_LENGTH_M


def test_the_monitor_stops_forward_motion_into_unknown_beams_and_allows_a_turn():
    robot = make_robot(RoomBuilder.build_room)
    robot.process_frame()
    assert robot.can_move(0.3)
    robot.is_covered = True
    robot.process_frame()
    assert (robot.can_move(0.3), robot.can_move(0)) == (False, True)


def test_a_robot_that_starts_too_close_to_a_crate_turns_away_and_reaches_its_goal():
    robot = make_robot("crate")
    cells = robot.room.compute_hazard_cells(0, 1)
    robot.pose = robot.pose._replace(forward=cells[:, 0].min() - 0.25, left=cells[:, 1].mean())
    robot.process_frame()
    assert not robot.can_move(0.3)
    assert robot.drive_to(np.array([0.4, 0]), frames=50)
    assert robot.clearance > 0


@pytest.mark.parametrize(
    ("beams", "value", "reason", "expected_limit"),
    [
        (slice(40, 44), np.nan, UnknownReason.NO_DEPTH, 2),
        (slice(96, 100), np.nan, UnknownReason.NO_DEPTH, 2),
        (slice(40, 46), np.nan, UnknownReason.NO_DEPTH, 0.25),
        (slice(0, 100), np.nan, UnknownReason.NO_DEPTH, 0.25),
        (slice(40, 41), np.nan, UnknownReason.OUT_OF_VIEW, 0.25),
        (slice(40, 41), -np.inf, UnknownReason.NONE, 0.25),
    ],
    ids=["occlusion", "border", "wider than the parallax", "blind", "suspected obstacle", "too close"],
)
def test_only_a_stereo_occlusion_is_limited_by_its_neighbours(beams, value, reason, expected_limit):
    (ranges, free, expected), reasons = np.full((3, 100), 2, np.float32), np.zeros(100, np.uint8)
    ranges[beams], free[beams], reasons[beams], expected[beams] = value, np.nan, reason, expected_limit
    scan = Scan(0.01 * np.arange(100), ranges, free, 0.25, 10, None, reasons)
    assert compute_range_limits(scan, baseline=0.1).tolist() == expected.tolist()


def test_the_parameters_name_only_published_topics_and_the_odometry_frame():
    text = (ROOT / "config/nav2_params.yaml").read_text("utf-8")
    assert set(re.findall(r"topic: /stereo/(.*)", text)) == set(TOPICS)
    assert set(re.findall(r"(?:global|local|route|odom)_frame\w*: (.*)", text)) == {"odom"}
