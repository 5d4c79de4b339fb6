"""The ground plane, negative obstacles and horizontal structures: occupied space is never reported as free."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support.rooms import (
    FORWARD,
    LEFT,
    SIZE,
    UP,
    get_forward_ranges,
    make_ground,
    make_panel,
    make_wall,
    process_frame,
    process_frames,
    render_pair,
)
from support.scenes import make_texture, process_pairs, render_wall

from dense_perception import Calibration, UnknownReason, Validity
from dense_perception.io.messages.result import SceneResult
from dense_perception.io.messages.serialization import build_header
from dense_perception.io.messages.topics import build_tf_message, build_topic_message
from dense_perception.io.recordings.recording import make_message
from dense_perception.io.recordings.sequences import read_kitti_sequence
from dense_perception.settings import Settings

ROOM = [make_ground(), make_wall(5)]
LOW_BOX = make_wall(2, 0, 0.16, right=0, left=1)


def get_obstacle_distances(scene):
    """Return the forward coordinate of the obstacle points in the ground-aligned frame, in metres."""
    return (scene.obstacles @ scene.floor.level.T)[:, 0]


@settings(max_examples=8)
@given(st.floats(0.25, 0.8), st.floats(0, 0.3), st.floats(-0.2, 0.2))
def test_without_configured_extrinsics_the_floor_is_free_and_a_low_box_is_not(height, pitch, roll):
    scene = process_frame(*render_pair([*ROOM, LOW_BOX], height, pitch, roll))
    assert (scene.floor.height, scene.floor.pitch, scene.floor.roll) == pytest.approx((height, pitch, roll), abs=0.01)
    assert get_forward_ranges(scene, 0.03, 0.2) == pytest.approx(2, rel=0.03)
    assert get_forward_ranges(scene, -0.2, -0.03) == pytest.approx(5, rel=0.03)
    assert set(get_obstacle_distances(scene).round()) == {2, 5}


@pytest.mark.parametrize("roll", [np.pi, np.pi / 2], ids=["180 degrees", "90 degrees"])
def test_a_rig_may_be_rotated_if_its_roll_is_configured(roll):
    scene = process_frame(*render_pair([*ROOM, LOW_BOX], roll=roll), camera_roll=roll)
    assert get_forward_ranges(scene, 0.03, 0.2) == pytest.approx(2, rel=0.03)
    assert get_forward_ranges(scene, -0.2, -0.03) == pytest.approx(5, rel=0.03)


@pytest.mark.parametrize("pitch", [-0.05, 0.05])
def test_chassis_pitch_causes_no_false_positive_or_false_negative(pitch):
    scene = process_frame(*render_pair([*ROOM, LOW_BOX], pitch=pitch), camera_height=0.4)
    assert get_forward_ranges(scene, 0.03, 0.2) == pytest.approx(2, rel=0.03)
    assert get_forward_ranges(scene, -0.2, -0.03) == pytest.approx(5, rel=0.03)
    assert scene.warnings == []


@pytest.mark.parametrize(
    ("slope", "max_slope", "is_floor"), [(0.12, 0.17, True), (-0.08, 0.17, True), (0.2, 0.08, False)]
)
def test_a_ramp_is_floor_up_to_max_slope(slope, max_slope, is_floor):
    room = [make_ground(end=1.8), make_ground(1.8, slope=slope), make_wall(4)]
    ranges = get_forward_ranges(process_frame(*render_pair(room), max_slope=max_slope))
    assert ranges == pytest.approx(4, rel=0.05) if is_floor else (ranges < 3).all()


def test_the_published_scan_frame_is_ground_aligned():
    scene = process_frame(*render_pair([*ROOM, LOW_BOX], pitch=0.3, roll=0.1))
    header = build_header(make_message, 0, "eye_optical")
    result = SceneResult(scene=scene, settings=Settings(), header=header, publishes_tf=True)
    stamped = build_tf_message(make_message, result).transforms[0]
    assert stamped.child_frame_id == build_topic_message("scan", result, make_message).header.frame_id == "eye_level"
    rotation = Rotation.from_quat([getattr(stamped.transform.rotation, axis) for axis in "xyzw"])
    forward, left, up = rotation.inv().apply(scene.obstacles[scene.obstacles[:, 2] < 3]).T
    assert forward == pytest.approx(2, abs=0.02)
    assert (left.min(), up.max()) == pytest.approx((0, 0.16 - 0.4), abs=0.05)


def test_the_height_of_a_bar_in_front_of_a_ramp_is_relative_to_the_ground_below_it():
    bar = make_wall(1.4, 0.42, 0.46, -0.5, 0.5)
    scene = process_frame(*render_pair([make_ground(end=2), make_ground(2, slope=0.14), bar, make_wall(6)]))
    assert get_forward_ranges(scene) == pytest.approx(1.4, rel=0.03)


@pytest.mark.parametrize("depth", [0.14, 0.4, 1.2], ids=["kerb", "step", "dock"])
def test_a_negative_obstacle_is_reported_at_its_edge(depth):
    scene = process_frame(*render_pair([make_ground(end=1.5), make_ground(1.5, height=-depth), make_wall(25)]))
    assert get_forward_ranges(scene) == pytest.approx(1.5, abs=0.08)
    forward, _, up = scene.floor.level @ scene.obstacles.T
    assert (forward, up + 0.4) == (pytest.approx(1.5, abs=0.08), pytest.approx(0.23, abs=0.03))


def test_a_ground_reflection_is_unknown_and_not_an_obstacle():
    mirrored = [make_panel((4, -30, 0), 60 * LEFT, sign * 9 * UP) for sign in (1, -1)]
    scene = process_frame(*render_pair([make_ground(end=1.5), *mirrored]))
    assert np.isnan(get_forward_ranges(scene)).all()
    assert get_obstacle_distances(scene).min() > 3.8


def test_a_wall_behind_descending_stairs_is_not_a_reflection():
    steps = [make_ground(1.5, 1.5 + 0.28 * step, -0.17 * step) for step in range(1, 6)]
    scene = process_frame(*render_pair([make_ground(end=1.5), *steps, make_wall(4)]))
    assert get_forward_ranges(scene) == pytest.approx(1.5, abs=0.08)


def test_the_ground_plane_is_fitted_despite_a_dominant_reflection():
    pair, disparity = render_pair([make_ground(), make_wall(4)], pitch=0.1)
    disparity[:, 90:] = render_pair([make_wall(4)], pitch=0.1)[1][:, 90:]
    disparity += np.random.default_rng(0).normal(0, 0.1, SIZE)
    assert process_frame(pair, disparity).floor.height == pytest.approx(0.4, abs=0.02)


@pytest.mark.parametrize(("height", "is_free"), [(0.04, True), (0.11, False)])
def test_a_step_that_is_interpolated_into_a_slope_is_not_a_ramp(height, is_free):
    ground = [make_ground(end=1.5), make_ground(1.5, 1.8, slope=height / 0.3), make_ground(1.8, height=height)]
    scene = process_frame(*render_pair([*ground, make_wall(5)], height=0.7, pitch=0.2))
    assert ((scene.scan.free[150:250] > 4) == is_free).all()


def measure_lateral_free_space(slope):
    """Return the leftward extent of free space in metres, if the ground has a lateral `slope` from 0.5 m on."""
    horizontal = make_panel((-1, -30, 0), 31 * FORWARD, 30.5 * LEFT)
    sloped = make_panel((-1, 0.5, 0), 31 * FORWARD, 5 * (LEFT + slope * UP))
    scene = process_frame(*render_pair([horizontal, sloped, make_wall(6)]), camera_height=0.4)
    assert get_forward_ranges(scene, -0.3, 0.05) == pytest.approx(6, rel=0.03)
    return np.nanmax(scene.scan.free * np.sin(scene.scan.angles))


@pytest.mark.parametrize("slope", [0.25, 0.6, 1, -0.25, -0.6, -1])
def test_a_steep_lateral_slope_is_not_free(slope):
    assert measure_lateral_free_space(slope) < 0.9, "the field of view extends 2.5 m to the left"


@pytest.mark.parametrize("slope", [0.12, -0.12])
def test_a_lateral_slope_is_free_up_to_max_slope(slope):
    assert measure_lateral_free_space(slope) > 2


def test_unobserved_ground_is_not_free():
    pair, disparity = render_pair(ROOM)
    disparity[240:270, 150:250] *= -1
    scene = process_frame(pair, disparity)
    assert np.isnan(get_forward_ranges(scene)).all()
    assert get_forward_ranges(scene, 0.2, 0.3) == pytest.approx(5, rel=0.03)


def test_clipped_ground_is_not_free_although_the_estimator_is_confident():
    pair, disparity = render_pair(ROOM)
    for image in pair:
        image[240:270] = 255
    scene = process_frame(pair, disparity)
    assert (scene.scan.free[150:250] < 1.9).all()
    assert scene.scan.unknown_reason == UnknownReason.UNOBSERVED_GROUND


def test_ranges_are_unknown_if_only_nearby_ground_is_observed():
    assert np.isnan(process_frame(*render_pair([make_ground()], height=1, pitch=0.9)).scan.ranges).all()


def test_a_wall_is_not_fitted_as_the_ground_plane():
    scene = process_frame(*render_pair([make_wall(2), make_wall(1, 0.1, 0.25)], pitch=0.1))
    assert scene.floor is None
    assert get_forward_ranges(scene) == pytest.approx(1, abs=0.06)


def test_a_platform_that_fills_the_nearest_rows_is_not_the_ground_plane():
    platform = render_pair([*ROOM, make_ground(0.3, height=0.15)])
    for scene in (process_frames([render_pair(ROOM), platform])[1], process_frame(*platform, camera_height=0.4)):
        assert (get_forward_ranges(scene) < 0.7).all()


def test_inconsistent_extrinsics_are_reported_and_then_replaced():
    frames = [render_pair([make_ground(), make_wall(5 - offset)], height=0.4, pitch=offset / 5) for offset in (0, 0.3)]
    first, *_, last = process_frames(frames * 12, camera_height=0.6)
    assert "height is 0.40 m, pitch 0.00 and roll 0.00, and not 0.60 m" in first.warnings[0]
    assert (get_forward_ranges(first) < 1.2).all()
    assert get_forward_ranges(last) == pytest.approx(4.7, rel=0.03)


def test_only_configured_extrinsics_cause_a_mismatch_warning():
    frame = render_pair(ROOM, pitch=0.4)
    assert process_frame(*frame).warnings == []
    assert "pitch 0.40" in process_frame(*frame, camera_height=0.4).warnings[0]


def render_drive(room, start, end):
    return [render_pair(room, pitch=0.1, forward=forward) for forward in np.linspace(start, end, 8)]


def test_a_box_below_the_view_is_retained_until_its_position_is_observed_free():
    frames = render_drive([*ROOM, make_wall(1, 0, 0.15, -0.3, 0.3)], 0, 0.63) + render_drive(ROOM, 0.63, 0)
    scenes = process_frames(frames, camera_height=0.4)
    assert get_forward_ranges(scenes[8]) == pytest.approx(0.37, abs=0.03)
    assert np.abs(scenes[8].obstacles[:, 2] - 0.38).min() < 0.03
    assert get_forward_ranges(scenes[-1]) == pytest.approx(5, rel=0.03)


def test_a_negative_obstacle_below_the_view_is_retained():
    scenes = process_frames(render_drive([make_ground(end=1), make_ground(1, height=-0.3), make_wall(6)], 0, 0.56))
    assert get_forward_ranges(scenes[-1]) == pytest.approx(0.44, abs=0.05)


def test_a_tall_nearby_obstacle_is_not_retained_after_it_leaves():
    frames = [render_pair([*ROOM, make_wall(0.5, 0, 1.7, -0.1, 0.1)]), render_pair(ROOM)]
    occupied, cleared = process_frames(frames, camera_height=0.4)
    assert get_forward_ranges(occupied) == pytest.approx(0.5, rel=0.03)
    assert get_forward_ranges(cleared) == pytest.approx(5, rel=0.03)


def process_missed_structure(fill, columns=(120, 300), rows=(150, 162)):
    """Return the scene of a structure at 1 m, whose estimated disparity is that of the wall at 4 m."""
    pair = render_wall(10, SIZE)
    for image, offset in zip(pair, (0, 40), strict=True):
        region = image[slice(*rows), columns[0] - offset : columns[1] - offset]
        region[:] = fill if np.isscalar(fill) else fill[: len(region), : region.shape[1]]
    return process_frame(pair, np.full(SIZE, 10))


@pytest.mark.parametrize(
    ("fill", "rows"),
    [(30, (150, 162)), (230, (100, 180)), (make_texture(4, 400, seed=3), (150, 154))],
    ids=["textureless bar", "textureless board", "thin rail"],
)
def test_a_horizontal_structure_that_the_estimator_missed_is_recovered(fill, rows):
    scene = process_missed_structure(fill, rows=rows)
    assert get_forward_ranges(scene) == pytest.approx(1, rel=0.05)
    assert np.nanmedian(scene.depth[slice(*rows), 160:260]) == pytest.approx(1, rel=0.05)
    assert get_forward_ranges(scene, -0.4, -0.35) == pytest.approx(4, rel=0.03)


def test_a_thin_slanted_rail_leaves_no_holes_in_the_scan():
    pair, disparity = render_pair([*ROOM, make_panel((1.5, -2, 0.1), 4 * LEFT + 0.4 * UP, 0.008 * UP)])
    assert get_forward_ranges(process_frame(pair, disparity), -0.3, 0.3) == pytest.approx(1.5, rel=0.05)


def test_a_bar_with_one_end_out_of_view_is_unknown():
    scene = process_missed_structure(30, columns=(120, 440))
    assert np.isnan(get_forward_ranges(scene)).all()
    assert (scene.validity[152:160, 130:390] == Validity.UNPLACED).all()


@pytest.mark.parametrize("width", [6, 50], ids=["poles", "boxes"])
def test_a_textureless_stripe_between_two_occluders_keeps_the_depth_of_the_wall(width):
    pair, disparity = render_wall(10, SIZE), np.full(SIZE, 10.0)
    for image, offset in zip(pair, (0, 40), strict=True):
        image[150:170] = 230
        for start in (130 - width, 300):
            image[:, start - offset : start - offset + width] = make_texture(SIZE[0], width, seed=start) // 2
            disparity[:, start : start + width] = 40
    assert get_forward_ranges(process_frame(pair, disparity)) == pytest.approx(4, rel=0.03)


def test_two_sky_patches_are_not_an_obstacle_despite_an_exposure_difference():
    pair = render_wall(10, SIZE)
    for image, offset, intensity in zip(pair, (0, 10), (240, 232), strict=True):
        image[150:160, 220 - offset : 300 - offset] = image[150:160, 120 - offset : 200 - offset] = intensity
    pair[1][150:160, 260:264] = 30  # occludes the second patch in the right image only
    assert get_forward_ranges(process_frame(pair, np.full(SIZE, 10)), -0.3, 0.3) == pytest.approx(4, rel=0.03)


@pytest.mark.parametrize(("thickness", "rise"), [(2, 0), (7, 30)], ids=["cable", "slanted bar"])
def test_a_textureless_line_that_the_estimator_missed_is_not_free(thickness, rise):
    pair = [image // 3 + 130 for image in render_wall(10, SIZE)]
    for image, offset in zip(pair, (0, 40), strict=True):
        corners = np.array([[110, 150], [280, 150 - rise], [280, 149 - rise + thickness], [110, 149 + thickness]])
        cv2.fillConvexPoly(image, corners - [offset, 0], (30, 30, 30))
    scene = process_frame(pair, np.full(SIZE, 10))
    assert not (get_forward_ranges(scene, -0.18, 0.2) > 1.1).any()
    assert get_forward_ranges(scene, -0.4, -0.35) == pytest.approx(4, rel=0.03)


def test_a_dark_bar_between_two_posts_is_not_free():
    pair, disparity = render_wall(10, SIZE), np.full(SIZE, 10.0)
    for image, offset in zip(pair, (0, 40), strict=True):
        image[150:162, 120 - offset : 300 - offset] = 50
        for start in (108, 300):
            image[100:, start - offset : start - offset + 12], disparity[100:, start : start + 12] = 50, 40
    assert not (get_forward_ranges(process_frame(pair, disparity), -0.2, 0.15) > 1.1).any()


def test_a_low_confidence_strip_adjacent_to_an_obstacle_is_unknown():
    pair, disparity = render_pair([*ROOM, make_wall(1.5, 0, 0.5, 0, 0.3)])
    assert get_forward_ranges(process_frame(pair, disparity), -0.09, -0.04) == pytest.approx(5, rel=0.03)
    disparity[180:186, 200:240] *= -1
    scene = process_frame(pair, disparity)
    assert np.isnan(get_forward_ranges(scene, -0.09, -0.04)).all()
    assert get_forward_ranges(scene, -0.3, -0.15) == pytest.approx(5, rel=0.03)


def test_a_speckle_is_neither_an_obstacle_nor_free_space():
    pair, disparity = render_pair(ROOM)
    disparity[120:140, 195:205] = 50
    scene = process_frame(pair, disparity)
    assert get_obstacle_distances(scene).min() > 4.8
    assert np.isnan(get_forward_ranges(scene, -0.005, 0.005)).all()
    assert get_forward_ranges(scene, 0.05, 0.3) == pytest.approx(5, rel=0.03)


def test_flying_pixels_between_a_box_and_the_wall_are_not_obstacles():
    pair, disparity = render_pair([*ROOM, make_wall(3, 0, 1, -0.5, 0.5)])
    disparity[88:100, 140:260] = np.linspace(8, 40 / 3, 12)[:, None]
    forward = get_obstacle_distances(process_frame(pair, disparity))
    assert not ((forward > 3.5) & (forward < 4.5)).any()


FRAME = render_pair([*ROOM, make_wall(0.8, 0, 0.2, 0, 1)], pitch=0.2)
SIDES_PX = st.sampled_from([16, 31, 47, 48, 97, 300])
HEIGHTS_M = st.sampled_from([0, 0.4, 100])


@pytest.mark.filterwarnings("error")
@given(SIDES_PX, SIDES_PX, HEIGHTS_M, st.floats(-1, 1), st.floats(-3.2, 3.2), st.floats(0.1, 200))
def test_any_image_size_and_any_configured_extrinsics_give_a_scan(height, width, camera_height, pitch, roll, max_range):
    *pair, disparity = (cv2.resize(values, (width, height)) for values in (*FRAME[0], FRAME[1] * width / SIZE[1]))
    rig_settings = dict(camera_height=camera_height, camera_pitch=pitch, camera_roll=roll, max_range=max_range)
    scene = process_frames([(pair, disparity)] * 2, compiles=False, **rig_settings)[1]
    finite = scene.scan.ranges[np.isfinite(scene.scan.ranges)]
    assert ((finite >= scene.scan.range_min) & (finite <= max_range)).all()
    assert np.isfinite(scene.obstacles).all()


def test_on_a_real_drive_the_lane_is_free_in_every_frame_and_ends_at_its_kerb(fast, data):
    sequence = read_kitti_sequence(data / "kitti_odometry/sequences/06")
    calibration = Calibration.from_projections(*sequence.projections)
    scenes = process_pairs(fast, sequence.frames, calibration, ["scan"], max_range=15)
    angles, free = scenes[0].scan.angles, np.array([scene.scan.free for scene in scenes])
    assert (free[:, np.abs(angles) < 0.07] > 12).all()
    kerb_beam_mask = (angles > 0.16) & (angles < 0.24)  # the kerb is 1.7 m to the left
    assert np.mean((free * np.sin(angles))[:, kerb_beam_mask] > 2.2) < 0.05
