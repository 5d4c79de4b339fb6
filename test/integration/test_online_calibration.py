"""Online calibration corrects a decalibrated rig, or reports a fault."""

import functools
import itertools

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.scenes import process_pairs
from support.sequences import CALIBRATION, HALL, make_board, process_sequence, render_sequence

from dense_perception import Calibration, Rig
from dense_perception.camera.drift import compute_misalignment_homography, fit_misalignment
from dense_perception.camera.pinhole import Pinhole
from dense_perception.io.recordings.sequences import read_kitti_sequence

ROOM = [*HALL, make_board(-1, 2.5), make_board(1.2, 4)]


@functools.cache
def render_frames(degrees=(0, 0, 0), speed=0.0, count=8):
    return list(render_sequence(ROOM, count, (0, 0, speed), decalibration=np.radians(degrees)))


def process_frames(perception, frames):
    return process_pairs(perception, [frame.pair for frame in frames], CALIBRATION, ["depth"])


def compute_disparity_bias(scene, frame):
    return abs(np.nanmedian(scene.disparity - frame.disparity))


@given(st.tuples(*[st.floats(-0.8, 0.8)] * 3))
def test_the_rotation_is_fitted_to_vertical_disparity_with_one_fifth_outliers(degrees):
    rng, camera, angles = np.random.default_rng(0), Pinhole(400, 420, 330, 230), np.radians([*degrees, 0, 0])
    left = rng.uniform(0, (640, 480), (200, 2))
    aligned_right = left - rng.uniform(0, (30, 0), (200, 2))
    right = cv2.perspectiveTransform(aligned_right[None], compute_misalignment_homography(angles, camera))[0]
    right[:40] += rng.normal(0, 20, (40, 2))
    assert np.degrees(fit_misalignment(left, right, camera).angles[:3]) == pytest.approx(degrees, abs=0.06)


@pytest.mark.parametrize("speed", [0, 1.5])
def test_a_calibrated_rig_is_not_corrected(fast, speed):
    for scene in process_frames(fast, render_frames(speed=speed)):
        assert (scene.drift.is_corrected, scene.faults, scene.warnings) == (False, [], [])


def test_vertical_disparity_is_corrected_in_the_first_frame(fast):
    (frame,) = render_frames((0.5, 0, -0.4), count=1)
    (scene,) = process_frames(fast, [frame])
    assert np.degrees([scene.drift.pitch, scene.drift.roll]) == pytest.approx([0.5, -0.4], abs=0.04)
    assert "misaligned (pitch 0." in scene.warnings[0]
    (reference,) = process_frames(fast, render_frames()[:1])
    assert np.isfinite(scene.disparity).mean() > 0.95 * np.isfinite(reference.disparity).mean()


@pytest.mark.parametrize("yaw", [-0.4, 0.4])
def test_yaw_is_estimated_from_motion(fast, yaw):
    frames = render_frames((0, yaw, 0), 1.5)
    scenes = process_frames(fast, frames)
    assert np.degrees(scenes[-1].drift.yaw) == pytest.approx(yaw, abs=0.06)
    assert scenes[-1].odometry.velocity == pytest.approx([0, 0, 1.5], abs=0.05)
    for scene, frame in zip(scenes[1:], frames[1:], strict=True):
        assert scene.faults or compute_disparity_bias(scene, frame) < 0.3


def test_a_decalibration_at_rest_is_corrected_without_depth_errors_across_a_time_gap(fast):
    rig, frames = Rig(CALIBRATION, fast), render_frames()[:2] + render_frames((0.3, 0.4, 0))[2:6]
    stamps = 0, 0.1, 0.2, 0.3, 0.4, 9
    scenes = [rig.step(*frame.pair, stamp, ["depth"]) for frame, stamp in zip(frames, stamps, strict=True)]
    assert not any(scene.faults for scene in scenes[3:])
    for scene, frame in zip(scenes, frames, strict=True):
        assert scene.faults or compute_disparity_bias(scene, frame) < 0.3


@pytest.mark.parametrize("degrees", [(0, 0, 1.5), (0, 1.3, 0)])
def test_a_large_decalibration_is_a_fault_until_it_is_reverted(fast, degrees):
    scenes = process_frames(fast, render_frames()[:2] + render_frames(degrees, count=4)[2:] + render_frames()[4:7])
    for scene in scenes[2:4]:
        assert "too much to correct" in scene.faults[0]
        assert np.isnan(scene.depth).all()
        assert scene.odometry.is_lost
    assert (scenes[-1].faults, scenes[-1].drift.is_corrected) == ([], False)


def test_vertical_disparity_that_no_rotation_explains_is_a_fault(fast):
    left, right = render_frames()[0].pair
    zoomed = cv2.warpAffine(right, cv2.getRotationMatrix2D((160, 120), 0, 1.03), (320, 240))
    assert "calibrate again" in process_pairs(fast, [(left, zoomed)], CALIBRATION, ["depth"])[0].faults[0]


@pytest.mark.parametrize("speed", [0.5, 1.5, -1.5])
def test_a_large_moving_object_causes_no_yaw_correction(speed):
    planes = [*HALL, make_board(-0.5, 3, 3.5, 3, velocity=(0, 0, speed))]
    for scene in process_sequence(render_sequence(planes, 7, (0, 0, 1.5)), ["depth"]):
        assert (scene.drift.is_corrected, scene.faults) == (False, [])


def test_on_a_real_drive_a_decalibration_is_corrected_and_lens_errors_are_not(fast, data):
    """This rig's vertical disparity alone indicates a yaw of 0.5°."""
    sequence = read_kitti_sequence(data / "kitti_odometry/sequences/06")
    pairs = list(itertools.islice(sequence.frames, 6))
    calibration = Calibration.from_projections(*sequence.projections)
    references = process_pairs(fast, pairs, calibration, ["depth"])
    assert not any(scene.drift.is_corrected or scene.faults for scene in references)
    homography = compute_misalignment_homography(np.radians([0.2, 0.3, 0, 0, 0]), references[0].camera.left)
    size = pairs[0][1].shape[1::-1]
    decalibrated_pairs = [(left, cv2.warpPerspective(right, homography, size)) for left, right in pairs]
    corrected = process_pairs(fast, decalibrated_pairs, calibration, ["depth"])[-1]
    assert np.nanmedian(np.abs(corrected.disparity - references[-1].disparity)) < 0.8


def blur_frame(frame, kernel_size):
    return frame._replace(pair=[cv2.blur(image, kernel_size) for image in frame.pair])


def assert_depth_is_correct_or_a_fault(scenes, frames, tolerance_px=0.3):
    for scene, frame in zip(scenes, frames, strict=True):
        assert scene.faults or compute_disparity_bias(scene, frame) < tolerance_px


@pytest.mark.parametrize("kernel_size", [(41, 5), (15, 5), (3, 15)])
@pytest.mark.parametrize("degrees", [(0, 0.5, 0), (0.3, 0.6, -0.2)])
def test_an_impact_in_a_blurred_frame_is_corrected_and_so_is_its_reversal(fast, degrees, kernel_size):
    calibrated, decalibrated = render_frames(), render_frames(degrees)
    frames = [
        *calibrated[:2],
        blur_frame(decalibrated[2], kernel_size),
        *decalibrated[3:6],
        blur_frame(calibrated[2], kernel_size),
        *calibrated[3:6],
    ]
    scenes = process_frames(fast, frames)
    assert_depth_is_correct_or_a_fault(scenes[4:6] + scenes[8:], frames[4:6] + frames[8:])
    # These have the correction that was measured in a blurred frame. A jump is a fault from 0.6 px.
    assert_depth_is_correct_or_a_fault(scenes[3::4], frames[3::4], tolerance_px=0.6)
    assert (scenes[5].faults, scenes[5].drift.is_corrected) == ([], True)
    assert (scenes[-1].faults, scenes[-1].warnings) == ([], [])


@pytest.mark.parametrize("is_reset", [False, True], ids=["looping recording", "reset"])
def test_a_correction_ends_if_its_cause_does_while_the_odometry_restarts(fast, is_reset):
    rig, frames = Rig(CALIBRATION, fast), render_frames()[:2] + render_frames((0, 0.5, 0))[2:4]
    *_, corrected = (rig.step(*frame.pair, 5 + index / 10, ["depth"]) for index, frame in enumerate(frames))
    assert corrected.drift.is_corrected
    if is_reset:
        rig.reset()
    scenes = [rig.step(*frames[index].pair, 6 * is_reset + index / 10, ["depth"]) for index in (0, 1)]
    assert_depth_is_correct_or_a_fault(scenes, frames[:2])
    assert scenes[0].odometry.has_restarted
    assert (scenes[1].faults, scenes[1].warnings, scenes[1].odometry.is_lost) == ([], [], False)


def test_an_impact_during_a_pause_after_which_the_view_is_another_is_corrected_or_a_fault(fast):
    frames = list(render_sequence([make_board(0, 3, 9, 9), *HALL], 3, decalibration=np.radians((0, 0.5, 0))))
    rig = Rig(CALIBRATION, fast)
    for index, frame in enumerate(render_frames()[:2]):
        rig.step(*frame.pair, index / 10, ["depth"])
    assert_depth_is_correct_or_a_fault(
        [rig.step(*frame.pair, 9 + index / 10, ["depth"]) for index, frame in enumerate(frames)], frames
    )


def test_after_a_gap_in_tracking_the_interval_is_wide_until_motion_measures_the_yaw(fast):
    frames = [next(render_sequence([make_board(0, 3, 9, 9), HALL[0]], 1)), *render_frames(speed=1.5)]
    scenes = process_frames(fast, frames)
    first, second, *_, last = (np.median(scene.disparity_max - scene.disparity_min) for scene in scenes)
    assert max(first, last) < 3 < 6 < second
    assert np.isnan(scenes[1].drift.yaw)
    assert not any(scene.faults for scene in scenes)


@pytest.mark.parametrize("late_index", [0, 1], ids=["left", "right"])
@pytest.mark.parametrize(
    "motion",
    [((0, 0, 0), (0, 0.2, 0)), ((0, 0, 0.6), (0, 0, 0)), ((0, 0, 2), (0.3, 0, 0))],
    ids=["turn", "forward", "fast"],
)
def test_a_camera_that_is_one_frame_late_is_named(fast, late_index, motion):
    frames = list(render_sequence(ROOM, 6, *motion))
    pairs = [[frames[index - (side == late_index)].pair[side] for side in (0, 1)] for index in range(1, 6)]
    for scene in process_pairs(fast, pairs, CALIBRATION, ["depth"])[2:]:
        assert scene.faults[0].startswith(f"the {('left', 'right')[late_index]} images are a frame older")
        assert not scene.warnings


def test_a_late_camera_is_named_when_a_sideways_motion_starts_and_no_longer_once_it_is_synchronous(fast):
    frames = list(render_sequence(ROOM, 7, (0.4, 0, 0)))
    at_rest = list(render_sequence(ROOM, 2))[1].pair
    late = [(frames[index].pair[0], frames[index - 1].pair[1]) for index in (1, 2, 3)]
    scenes = process_pairs(fast, [at_rest, *late, *(frame.pair for frame in frames[4:])], CALIBRATION, ["depth"])
    assert [bool(scene.faults) for scene in scenes] == [False, True, True, True, False, False, False]
    assert "right images are a frame older" in scenes[2].faults[0]
    assert compute_disparity_bias(scenes[-1], frames[-1]) < 0.3
