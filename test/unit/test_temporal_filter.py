"""The temporal filter reduces disparity noise without adding lag."""

import itertools

import numpy as np
import pytest
from support.sequences import (
    CALIBRATION,
    HALL,
    PERIOD_S,
    SIZE,
    GroundTruthStub,
    make_board,
    process_sequence,
    render_sequence,
)

from dense_perception import Rig


def test_confidence_near_the_threshold_does_not_flicker():
    rig, rng, valid_masks = Rig(CALIBRATION, GroundTruthStub()), np.random.default_rng(0), []
    for index, frame in enumerate(render_sequence(HALL, 6)):
        rig.perception.rendered_frame, rig.perception.confidence = frame, np.ones(SIZE)
        rig.perception.confidence[:, 200:] = 0.6 + 0.05 * (-1) ** index * rng.uniform(0.5, 1)
        valid_masks.append(np.isfinite(rig.step(*frame.pair, index * PERIOD_S, ["depth"]).depth))
    assert max(np.mean(previous != current) for previous, current in itertools.pairwise(valid_masks)) < 0.03


def test_persistently_low_confidence_invalidates_the_depth():
    rig = Rig(CALIBRATION, GroundTruthStub())
    for index, frame in enumerate(render_sequence(HALL, 5)):
        rig.perception.rendered_frame, rig.perception.confidence = frame, np.ones(SIZE)
        rig.perception.confidence[:, 200:] = 0.55 if index else 1
        scene = rig.step(*frame.pair, index * PERIOD_S, ["depth"])
    assert np.isnan(scene.depth[:, 205:]).all()


def test_noise_is_reduced_while_the_camera_moves():
    rng, frames = np.random.default_rng(0), list(render_sequence(HALL, 6, (0, 0, 1.5), (0, 0.2, 0)))
    noisy = [frame._replace(disparity=frame.disparity + rng.normal(0, 0.15, SIZE)) for frame in frames]
    assert np.nanstd(process_sequence(noisy, ["depth"])[-1].disparity - frames[-1].disparity) < 0.7 * 0.15


@pytest.mark.parametrize("velocity", [(2, 0, 0), (0, 0, -2), (0, 0, 2)])
def test_a_moving_object_leaves_no_stale_disparity(velocity):
    frames = list(render_sequence([*HALL, make_board(-0.5, 3, velocity=velocity)], 5))
    disparity, expected = process_sequence(frames, ["depth"])[-1].disparity, frames[-1].disparity
    assert np.nanmax(np.abs(disparity / expected - 1)[expected > 8]) < 0.07


def test_a_new_obstacle_is_in_the_next_scan():
    frames = [*render_sequence(HALL, 4), *render_sequence([*HALL, make_board(0, 2, 0.3, 0.4)], 1)]
    previous, current = (scene.scan for scene in process_sequence(frames, ["scan"], camera_height=0.6)[-2:])
    is_forward = np.abs(current.angles) < 0.05
    assert (previous.ranges[is_forward] > 9).all()
    assert current.ranges[is_forward] == pytest.approx(2, abs=0.05)
