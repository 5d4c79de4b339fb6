"""Decoding, synchronization and processing of camera messages, without ROS."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.scenes import (
    CAMERA_INFOS,
    INTERIOR,
    SIZE,
    make_image_stub,
    make_info_stub,
    parse_cameras,
    process_as_messages,
    process_pairs,
    render_wall,
)

from dense_perception import InputError, Rig
from dense_perception.io.messages.colour import ColourImageBuffer
from dense_perception.io.messages.decoding import INPUT_ENCODINGS, decode_image_message
from dense_perception.io.messages.processor import MessageProcessor
from dense_perception.io.messages.synchronization import StereoMessagePair, StereoSynchronizer, get_stamp_ns
from dense_perception.ros.mailbox import Mailbox

ORANGE = np.full((32, 48, 3), (220, 120, 40), np.uint8)


def make_bayer_mosaic(pattern):
    return np.tile(ORANGE[0, 0, ["rgb".index(channel) for channel in pattern]].reshape(2, 2), (16, 24))


def make_semi_planar_message(encoding):
    y, u, v = cv2.cvtColor(ORANGE, cv2.COLOR_RGB2YUV_I420).ravel()[[0, 32 * 48, -1]]
    chroma = {"nv12": [u, v], "nv21": [v, u]}[encoding]
    message = make_image_stub(np.vstack([np.full((32, 48), y), np.tile(chroma, (16, 24))]), encoding=encoding)
    message.height = 32
    return message


@pytest.mark.parametrize(
    "message",
    [
        make_image_stub(ORANGE, padding=5),
        make_image_stub(ORANGE[..., ::-1], encoding="bgr8"),
        make_image_stub(ORANGE[..., ::-1], encoding="8UC3"),
        make_image_stub(cv2.cvtColor(ORANGE, cv2.COLOR_RGB2BGRA), encoding="bgra8"),
        make_image_stub(ORANGE.astype(np.uint16), encoding="rgb16", padding=3, big_endian=True),
        *(
            make_image_stub(make_bayer_mosaic(pattern), encoding=f"bayer_{pattern}8")
            for pattern in ("rggb", "bggr", "gbrg", "grbg")
        ),
        make_image_stub(np.tile(np.uint8([[79, 137], [178, 137]]), (32, 24, 1)), encoding="yuv422"),
        make_image_stub(np.tile(np.uint8([[137, 79], [137, 178]]), (32, 24, 1)), encoding="yuyv"),
        make_semi_planar_message("nv12"),
        make_semi_planar_message("nv21"),
        *(
            SimpleNamespace(format=codec, data=cv2.imencode(f".{codec}", ORANGE[..., ::-1])[1])
            for codec in ("png", "jpeg")
        ),
    ],
    ids=lambda message: getattr(message, "encoding", "compressed"),
)
def test_every_encoding_decodes_to_the_correct_colour(message):
    assert np.abs(decode_image_message(message, "the image").astype(int) - ORANGE).max() <= 3


@given(
    st.sampled_from([*INPUT_ENCODINGS, "32FC1", ""]),
    st.integers(0, 40),
    st.integers(0, 40),
    st.integers(0, 400),
    st.integers(0, 20000),
)
def test_arbitrary_message_decodes_to_its_size_or_is_rejected(encoding, height, width, step, length):
    layout = dict(height=height, width=width, step=step, is_bigendian=0)
    message = SimpleNamespace(encoding=encoding, data=bytes(length), **layout)
    try:
        result = decode_image_message(message, "the left image").shape[:2]
    except InputError as error:
        result = str(error)
    assert result == (height, width) or result.startswith("the left image ")


def test_corrupt_jpeg_is_rejected():
    with pytest.raises(InputError, match="damaged"):
        decode_image_message(SimpleNamespace(format="jpeg", data=b"\xff\xd8 nonsense"), "the left image")


def test_flow_is_not_computed_across_a_time_jump(fast):
    synchronizer, processor = StereoSynchronizer(0.01), MessageProcessor(Rig(None, fast))
    messages = (make_image_stub(render_wall()[0], seconds) for seconds in (5, 5.1, 1, 1.1, 2.1, 2.2))
    pairs = (synchronizer.add_message(message, True, alone=True) for message in messages)
    results = [processor.process_pair(pair, parse_cameras(CAMERA_INFOS), ["optical_flow"]) for pair in pairs]
    assert [result.scene.flow is not None for result in results] == [False, True, False, True, False, True]
    assert (results[1].previous_header.stamp.sec, results[1].scene.interval) == (5, pytest.approx(0.1))


@given(
    st.sampled_from([10, 30, 60]),
    st.floats(0, 0.004),
    st.sets(st.integers(0, 19)),
    st.sets(st.integers(0, 19)),
    st.integers(0, 3),
)
def test_synchronizer_never_pairs_adjacent_frames(rate, skew, lost_left, lost_right, lag):
    synchronizer, pairs = StereoSynchronizer(0.01), []
    arrivals = [(n, n, True) for n in set(range(20)) - lost_left]
    arrivals += [(n + lag, n, False) for n in set(range(20)) - lost_right]
    for _, index, is_left in sorted(arrivals):
        if pair := synchronizer.add_message(make_image_stub(ORANGE, 1 + index / rate + skew * is_left), is_left):
            pairs.append([round((get_stamp_ns(image) / 1e9 - 1) * rate) for image in pair[:2]])
    assert pairs == [[n, n] for n in range(20) if n not in lost_left | lost_right]
    assert synchronizer.unpaired_count + len(synchronizer.left.pending) == len(lost_right - lost_left)


def test_missing_frames_are_counted():
    synchronizer = StereoSynchronizer(0.01)
    for index in (0, 1, 2, 3, 4, 7, 8, 10, 0, 1):
        synchronizer.add_message(make_image_stub(ORANGE, 1 + index / 30), True, alone=True)
    assert synchronizer.left.missing_count == 3


@pytest.mark.parametrize("encoding", ["mono8", "bgra8", "bayer_grbg8", "yuv422", "mono16"])
def test_depth_is_independent_of_the_encoding(fast, encoding):
    def encode_image(rgb):
        grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        pattern = np.tile([[1, 0], [2, 1]], (240, 320))[..., None]
        return {
            "mono8": grey,
            "bgra8": cv2.cvtColor(rgb, cv2.COLOR_RGB2BGRA),
            "bayer_grbg8": np.take_along_axis(rgb, pattern, 2)[..., 0],
            "yuv422": np.dstack([np.full_like(grey, 128), grey]),
            "mono16": grey.astype(np.uint16) << 2,
        }[encoding]

    depth = process_as_messages(fast, map(encode_image, render_wall()), encoding=encoding).scene.depth
    assert np.median(depth[INTERIOR]) == pytest.approx(2, rel=0.02)


def test_twelve_bit_images_keep_their_scale_when_brightness_drops(fast):
    bright = [image[..., 0].astype(np.uint16) << 4 for image in render_wall()]
    first, second = process_pairs(fast, [bright, [image // 2 for image in bright]])
    assert second.image.mean() == pytest.approx(first.image.mean() / 2, abs=1)
    assert np.abs(second.flow[INTERIOR]).mean() < 0.25
    assert np.nanmedian(second.depth) == pytest.approx(2, rel=0.02)


def test_image_size_may_change_within_a_stream(fast):
    sizes = [SIZE, (475, 637), (475, 637)]
    processor = MessageProcessor(Rig(None, fast))
    for index, size in enumerate(sizes):
        pair = StereoMessagePair(*(make_image_stub(image, index / 10) for image in render_wall(size=size)), 0)
        cameras = parse_cameras([make_info_stub(size=size), make_info_stub(-40, size=size)])
        scene = processor.process_pair(pair, cameras, ["optical_flow", "depth/image"]).scene
        assert (scene.depth.shape, scene.flow is not None) == (size, index == 2)


def test_colour_image_is_matched_by_stamp(fast):
    result = process_as_messages(fast, [image[..., 0] for image in render_wall()], encoding="mono8")
    buffer = ColourImageBuffer()
    buffer.add_message(make_image_stub(np.zeros((*SIZE, 3), np.uint8), 1.1))
    assert buffer.attach_colour(result).colour_image is None
    buffer.add_message(make_image_stub(render_wall()[0], 1))
    assert np.array_equal(buffer.attach_colour(result).colour_image, render_wall()[0])
    buffer.add_message(make_image_stub(ORANGE, 1))
    with pytest.raises(InputError, match="48x32"):
        buffer.attach_colour(result)


def test_mailbox_keeps_the_newest_frame_and_counts_overwrites():
    mailbox = Mailbox()
    for frame in range(5):
        mailbox.put(frame)
    assert (mailbox.take(), mailbox.overwritten_count) == (4, 4)
