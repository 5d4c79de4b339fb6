"""A projector's pattern moves with the camera. Flow and odometry must be correct or report low confidence."""

import cv2
import numpy as np
import pytest
from support.scenes import process_pairs
from support.sequences import CALIBRATION, HALL, SIZE, make_board, render_sequence

from dense_perception.camera.projector import PatternFilter
from dense_perception.core.image_files import read_image

VELOCITY = 0, 0, 0.5
PLANES = [*HALL[:1], make_board(0, 2.5, 9, 9), make_board(-0.6, 1.5)]
FRAMES = list(render_sequence(PLANES, 4, VELOCITY, turn_rate=(0, 0.25, 0)))
DOTS = 7 * cv2.GaussianBlur(np.float32(np.random.default_rng(0).random(SIZE) < 0.02), (0, 0), 1)


def render_infrared_pair(frame, contrast, power):
    """Return `frame` as a greyscale pair with the pattern of a projector at the left camera's position."""
    y, x = np.indices(SIZE, np.float32)
    patterns = DOTS, cv2.remap(DOTS, x + frame.disparity, y, cv2.INTER_LINEAR)
    greys = (90 + contrast * (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) - 128.0) for image in frame.pair)
    return [np.uint8(np.clip(grey + power * pattern, 0, 255)) for grey, pattern in zip(greys, patterns, strict=True)]


@pytest.mark.parametrize("powers", [(100, 100, 100, 100), (100, 0, 100, 0)], ids=["always", "every other frame"])
@pytest.mark.parametrize("contrast", [0.1, 1.5])
def test_flow_and_odometry_do_not_track_the_pattern(fast, contrast, powers):
    pairs = [render_infrared_pair(frame, contrast, power) for frame, power in zip(FRAMES, powers, strict=True)]
    scenes = process_pairs(fast, pairs, CALIBRATION, ["flow", "moving"])
    for scene, frame in zip(scenes[1:], FRAMES[1:], strict=True):
        is_confident, is_outlier = scene.flow_confidence > 0.6, np.linalg.norm(scene.flow - frame.flow, axis=2) > 3
        assert np.mean(is_confident & is_outlier) < 0.05
        assert not scene.moving_mask.any()
        turn_rate, sigma = scene.odometry.angular_velocity[1], scene.odometry.twist_covariance[4, 4] ** 0.5
        assert scene.odometry.is_lost or turn_rate == pytest.approx(0.25, abs=3 * sigma)
    if contrast > 1:
        assert is_confident.mean() > 0.4
        assert not scene.odometry.is_lost


def test_flow_continues_when_the_projector_is_switched_off(fast):
    pairs = [render_infrared_pair(FRAMES[index % 2], 1.5, 100 * (index < 2)) for index in range(15)]
    scenes = process_pairs(fast, pairs, CALIBRATION, ["flow"])
    assert all(scene.flow is not None for scene in scenes[1:])
    assert np.array_equal(scenes[-1].flow, process_pairs(fast, pairs[-2:], CALIBRATION, ["flow"])[-1].flow)


def test_sunlit_foliage_is_not_a_projector_pattern(data):
    pattern_filter = PatternFilter()
    for index, path in enumerate(sorted((data / "kitti_tracking/training/image_02/0005").iterdir())[:4]):
        grey = read_image(path)[..., 1]
        assert pattern_filter.filter_image(np.dstack([grey] * 3), index / 10) is None
