"""A camera failure is reported as a fault, and gives no free space."""

import cv2
import numpy as np
import pytest
from support.scenes import CAMERA_INFOS, SIZE, make_image_stub, parse_cameras, process_pair, process_pairs, render_wall

from dense_perception import Rig
from dense_perception.camera.epipolar_check import measure_alignment
from dense_perception.io.messages.processor import MessageProcessor
from dense_perception.io.messages.synchronization import StereoSynchronizer
from dense_perception.io.messages.topics import build_topic_message


def add_noise(images, seed, sigma=1.5):
    rng = np.random.default_rng(seed)
    return [(image + rng.normal(0, sigma, image.shape)).round().clip(0, 255).astype(np.uint8) for image in images]


def has_fault_without_depth(scene, message):
    return message in scene.faults[0] and np.isnan(scene.scan.ranges).all() and np.isnan(scene.depth).all()


PANNING_PAIRS = [render_wall(offset=(5 * index, 0)) for index in range(4)]
NOISY_PAIRS = [add_noise(pair, seed) for seed, pair in enumerate(PANNING_PAIRS)]


@pytest.mark.parametrize("sigma", [0, 1, 5])
def test_the_same_image_on_both_topics_is_a_fault(fast, sigma):
    assert has_fault_without_depth(process_pair(fast, add_noise([render_wall()[0]] * 2, 0, sigma)), "the same camera")


def test_a_small_object_against_a_distant_background_has_sufficient_parallax(fast):
    left, right = render_wall()[0], render_wall()[0]
    left[200:300, 300:400] = right[200:300, 280:380] = render_wall(seed=1)[0][:100, :100]
    assert process_pair(fast, add_noise([left, right], 0)).faults == []


@pytest.mark.parametrize(
    ("left_indices", "right_indices", "message"),
    [
        ((0, 1, 1, 1, 3), (0, 1, 2, 2, 3), "the left camera is frozen"),
        ((0, 1, 2, 2, 3), (0, 1, 1, 1, 3), "the right camera is frozen"),
        ((0, 1, 1, 1, 3), (0, 1, 1, 1, 3), "both cameras are frozen"),
    ],
)
def test_a_frozen_camera_is_a_fault_until_it_recovers(fast, left_indices, right_indices, message):
    indices = zip(left_indices, right_indices, strict=True)
    pairs = [(NOISY_PAIRS[left][0], NOISY_PAIRS[right][1]) for left, right in indices]
    scenes = process_pairs(fast, pairs, outputs=["depth", "scan"])
    assert [bool(scene.faults) for scene in scenes] == [False, False, True, True, False]
    assert has_fault_without_depth(scenes[3], message)


def test_repeated_images_are_a_fault_only_with_sensor_noise(fast):
    def detect_faults(pairs):
        rig = Rig(None, fast)
        return [bool(rig.step(*pair, 1.5 * index, ["disparity"]).faults) for index, pair in enumerate(pairs)]

    subpixel_translation = np.float32([[1, 0, 0.4], [0, 1, 0]])
    simulated = [(left, cv2.warpAffine(right, subpixel_translation, SIZE[::-1])) for left, right in PANNING_PAIRS]
    assert detect_faults([simulated[index] for index in (0, 0, 0, 1, 1, 1)]) == [False] * 6
    assert detect_faults([NOISY_PAIRS[0]] * 3) == [False, False, True]


def test_vertical_disparity_is_detected_in_fine_noisy_texture():
    foliage = cv2.GaussianBlur(np.random.default_rng(0).normal(128, 130, (486, 660)), (0, 0), 1)[..., None].repeat(3, 2)
    left, misaligned_right, aligned_right = foliage[:480, :640], foliage[6:, 20:], foliage[:480, 20:]
    assert "6 px apart" in measure_alignment(*add_noise([left, misaligned_right], 0, sigma=25)).fault.message
    assert measure_alignment(*add_noise([left, aligned_right], 0, sigma=25)).fault is None


def process_arrivals(perception, arrivals):
    """Return the result of every synchronised pair. `arrivals` holds (seconds, is_left, image) tuples."""
    synchronizer, processor = StereoSynchronizer(0.01), MessageProcessor(Rig(None, perception))
    pairs = [synchronizer.add_message(make_image_stub(image, seconds), is_left) for seconds, is_left, image in arrivals]
    cameras = parse_cameras(CAMERA_INFOS)
    return [processor.process_pair(pair, cameras, ["depth/image", "scan"]) for pair in pairs if pair]


def test_stalled_stamps_give_no_depth_from_unsynchronised_images(fast):
    arrivals = [(0, not side, pair[side]) for pair in NOISY_PAIRS for side in (0, 1)]
    del arrivals[2]
    first, *stalled = process_arrivals(fast, arrivals)
    assert np.nanmedian(first.scene.depth) == pytest.approx(2, rel=0.02)
    assert [result.scene.depth for result in stalled] == [None] * 2
    assert [result.failure_reason[:25] for result in stalled] == ["the stamps do not advance"] * 2


def test_a_duplicate_message_is_not_a_fault(fast):
    arrivals = [(index / 10, not side, NOISY_PAIRS[index][side]) for index in (0, 1, 1, 2) for side in (0, 1)]
    assert [result.failure_reason for result in process_arrivals(fast, arrivals)] == [None] * 4


def test_a_fault_publishes_unknown_scans_briefly_and_then_suppresses_them(fast):
    black = np.zeros((2, *SIZE, 3), np.uint8)
    pairs = [black, NOISY_PAIRS[0], black, black, black, NOISY_PAIRS[1]]
    arrivals = [(index / 10, not side, pair[side]) for index, pair in enumerate(pairs) for side in (0, 1)]
    results = process_arrivals(fast, arrivals)
    for result in results:
        result.header.frame_id = "camera"
    scans = [build_topic_message("scan", result, lambda _, **fields: fields) for result in results]
    assert [scan and bool(np.isnan(scan["ranges"]).all()) for scan in scans] == [None, False, True, True, None, False]
