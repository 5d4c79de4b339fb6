"""Decoding of video, Bayer, depth and high-bit-depth image messages."""

import dataclasses
import struct
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support.bags import (
    PERIOD_NS,
    SMALL_SIZE,
    START_NS,
    encode_video_messages,
    generate_stereo_entries,
    make_image_message,
    render_moving_wall,
    write_bag,
)
from support.scenes import make_image_stub, make_info_stub, parse_cameras, render_wall

from dense_perception import InputError, Rig
from dense_perception.core.images import convert_to_rgb
from dense_perception.io.messages.decoding import decode_image_message
from dense_perception.io.messages.depth import decode_depth_message
from dense_perception.io.messages.input_stage import InputStage
from dense_perception.io.messages.synchronization import get_stamp_ns
from dense_perception.io.messages.video import VideoStreamDecoder
from dense_perception.io.messages.video_packets import COMPRESSED_VIDEO_TYPE, FFMPEG_PACKET_TYPE
from dense_perception.io.recordings.cameras import find_cameras
from dense_perception.io.recordings.factory import open_recording
from dense_perception.io.recordings.recording import make_message
from dense_perception.io.recordings.replay import Replay

IMAGE_NAME = "the image"
PAIRS = [[cv2.GaussianBlur(image, (0, 0), 2) for image in pair] for pair in render_moving_wall(12, (96, 128))]
LEFT_IMAGES = [left for left, _ in PAIRS]
VIDEO_MESSAGES = {codec: encode_video_messages(LEFT_IMAGES, codec) for codec in ("h264", "h265")}


def decode_frame_indices(messages):
    """Return the indices of the decodable frames, and assert that they match `LEFT_IMAGES`."""
    decoder, indices = VideoStreamDecoder(), []
    for image in [image for message in messages for image in decoder.add_message(message)] + decoder.flush():
        index = (get_stamp_ns(image) - START_NS) // PERIOD_NS
        if image.size is None:
            with pytest.raises(InputError, match="next key frame"):
                decode_image_message(image, IMAGE_NAME)
        else:
            assert np.abs(decode_image_message(image, IMAGE_NAME).astype(int) - LEFT_IMAGES[index]).mean() < 3
            indices.append(index)
    return indices


@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_video_decoding_resumes_at_a_key_frame(codec):
    messages = VIDEO_MESSAGES[codec]
    assert decode_frame_indices(messages) == list(range(12))
    assert decode_frame_indices(messages[1:]) == list(range(4, 12))
    assert decode_frame_indices(messages[:6] + messages[7:]) == [0, 1, 2, 3, 4, 5, 8, 9, 10, 11]
    assert decode_frame_indices(messages[:1] + messages[2:]) == [0, *range(4, 12)]


@pytest.mark.parametrize("codec", ["h264", "h265"])
@given(st.sampled_from([4, 5]), st.floats(0.05, 1))
def test_no_frame_depends_on_a_truncated_packet(codec, index, fraction):
    messages = list(VIDEO_MESSAGES[codec])
    data = messages[index].data
    messages[index] = dataclasses.replace(messages[index], data=data[: int(fraction * len(data)) - 4])
    assert decode_frame_indices(messages) == [*range(index), 8, 9, 10, 11]


HIGH_PROFILE_PARAMETERS = ":8x8dct=1:cqm4=" + ",".join(map(str, range(10, 26)))


@pytest.mark.parametrize("x264_parameters", ["", HIGH_PROFILE_PARAMETERS], ids=["baseline", "high"])
def test_frame_skipped_by_the_camera_causes_no_further_loss(x264_parameters):
    messages = encode_video_messages(LEFT_IMAGES[:5] + LEFT_IMAGES[6:], key_every=99, more=x264_parameters)
    for index, message in enumerate(messages[5:], 6):
        message.header = make_image_message(LEFT_IMAGES[0], START_NS + index * PERIOD_NS).header
    assert decode_frame_indices(messages) == [*range(5), *range(6, 12)]


@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_bag_with_b_frames_yields_every_pair(codec, tmp_path):
    entries = [entry for entry in generate_stereo_entries(PAIRS[:1]) if "info" in entry[0]]
    for side, name in enumerate(("left", "right")):
        messages = encode_video_messages([pair[side] for pair in PAIRS], codec, key_every=6, reordered=2)
        topic = f"/stereo/{name}/image_compressed"
        entries += [(topic, START_NS + index * PERIOD_NS, message) for index, message in enumerate(messages)]
    recording = open_recording(write_bag(tmp_path / "bag", entries))
    frames = list(Replay(recording, find_cameras(recording)).iter_frames(0.01))
    decoded = [[decode_image_message(image, IMAGE_NAME) for image in frame.pair[:2]] for frame in frames]
    assert np.abs(np.subtract(decoded, PAIRS, dtype=int)).mean((1, 2, 3, 4)).max() < 3


def pack_as_ffmpeg(image):
    fields = dict(width=128, height=96, encoding="libx264", pts=0, flags=0, is_bigendian=False)
    return make_message(FFMPEG_PACKET_TYPE, header=image.header, data=image.data, **fields)


def pack_as_foxglove(image):
    fields = dict(timestamp=image.header.stamp, frame_id=image.header.frame_id, format="h264")
    return make_message(COMPRESSED_VIDEO_TYPE, data=image.data, **fields)


@pytest.mark.parametrize(("transport", "pack_message"), [("ffmpeg", pack_as_ffmpeg), ("foxglove", pack_as_foxglove)])
def test_bag_of_video_packets_yields_calibrated_and_stamped_pairs(transport, pack_message, tmp_path):
    entries = [entry for entry in generate_stereo_entries(PAIRS[:1]) if "info" in entry[0]]
    for side, name in enumerate(("left", "right")):
        messages = map(pack_message, encode_video_messages([pair[side] for pair in PAIRS]))
        topic = f"/stereo/{name}/image_rect/{transport}"
        entries += [(topic, START_NS + index * PERIOD_NS + 5, message) for index, message in enumerate(messages)]
    recording = open_recording(write_bag(tmp_path / "bag", entries))
    cameras = find_cameras(recording)
    assert cameras.is_calibrated
    pairs = [frame.pair for frame in Replay(recording, cameras).iter_frames(0.01)]
    assert [get_stamp_ns(pair.left) for pair in pairs] == [START_NS + index * PERIOD_NS for index in range(12)]
    decoded = [[decode_image_message(image, IMAGE_NAME) for image in pair[:2]] for pair in pairs]
    assert np.abs(np.subtract(decoded, PAIRS, dtype=int)).mean((1, 2, 3, 4)).max() < 3


def test_float_image_is_decoded():
    values = np.float32(293 + LEFT_IMAGES[0][..., 0] / 50)
    message = make_image_stub(values, encoding="32FC1", padding=4, big_endian=True)
    assert np.array_equal(decode_image_message(message, IMAGE_NAME), values)


def test_combined_stereo_image_is_detected_by_the_calibrated_size(tmp_path):
    pair = render_wall(size=SMALL_SIZE)
    cameras = parse_cameras([make_info_stub(tx, 160, SMALL_SIZE) for tx in (0, -40)])
    (message_pair,) = InputStage(0.01).add_message(make_image_stub(np.hstack(pair)), True, cameras=cameras)
    assert np.array_equal([decode_image_message(image, IMAGE_NAME) for image in message_pair[:2]], pair)
    assert InputStage(0.01).add_message(make_image_stub(pair[0]), True, cameras=cameras) == []

    entries = [entry for entry in generate_stereo_entries([pair]) if "info" in entry[0]]
    entries.append(("/stereo/image_raw", START_NS, make_image_message(np.hstack(pair), START_NS)))
    assert find_cameras(open_recording(write_bag(tmp_path / "bag", entries))).layout == "left_right"


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
@pytest.mark.parametrize("codec", ["jpeg", "png"])
def test_compressed_bayer_image_keeps_its_colours(pattern, codec):
    orange = np.uint8([220, 120, 40])
    mosaic = np.tile(orange[["rgb".index(channel) for channel in pattern]].reshape(2, 2), (16, 24))
    message = SimpleNamespace(
        format=f"bayer_{pattern}8; {codec} compressed ", data=cv2.imencode(f".{codec}", mosaic)[1]
    )
    assert decode_image_message(message, IMAGE_NAME).mean((0, 1)) == pytest.approx(orange, abs=3)


def encode_rvl(values):
    """Reference RVL encoder (Wilson, 2017): run lengths and zigzag deltas as variable-length nibbles."""
    codes, previous, pixels = [], 0, values.ravel().tolist()
    while pixels:
        zero_count = next((n for n, value in enumerate(pixels) if value), len(pixels))
        nonzero_count = next((n for n, value in enumerate(pixels[zero_count:]) if not value), len(pixels) - zero_count)
        codes += [zero_count, nonzero_count]
        for value in pixels[zero_count : zero_count + nonzero_count]:
            codes.append(2 * (value - previous) if value >= previous else 2 * (previous - value) - 1)
            previous = value
        pixels = pixels[zero_count + nonzero_count :]
    digits = "".join(
        f"{int(digit) + 8 * (index < len(f'{code:o}') - 1):x}"
        for code in codes
        for index, digit in enumerate(reversed(f"{code:o}"))
    )
    words = np.frombuffer(bytes.fromhex(digits + "0" * (-len(digits) % 8)), ">u4")
    return struct.pack("<II", *values.shape[::-1]) + words.astype("<u4").tobytes()


@given(arrays(np.uint16, (16, 20), fill=st.sampled_from([0, 2000])), st.sampled_from(["png", "rvl"]))
def test_compressed_depth_is_decoded_to_metres(millimetres, codec):
    body = encode_rvl(millimetres) if codec == "rvl" else cv2.imencode(".png", millimetres)[1].tobytes()
    message = SimpleNamespace(format=f"16UC1; compressedDepth {codec}", data=bytes(12) + body)
    expected = np.where(millimetres, millimetres / 1000, np.nan)
    assert np.allclose(decode_depth_message(message, IMAGE_NAME), expected, equal_nan=True)
    message.data = message.data[: 12 + len(body) // 2]
    with pytest.raises(InputError, match=f"^{IMAGE_NAME} "):
        decode_depth_message(message, IMAGE_NAME)


def test_compressed_float_depth_is_decoded_from_inverse_depth():
    metres, a, b = np.tile(np.float32([0.5, 2, 7, np.nan]), (16, 4)), 10100, -1009
    body = cv2.imencode(".png", np.nan_to_num(a / metres + b).astype(np.uint16))[1].tobytes()
    message = SimpleNamespace(format="32FC1; compressedDepth", data=struct.pack("<iff", 0, a, b) + body)
    assert np.allclose(decode_depth_message(message, IMAGE_NAME), metres, rtol=0.001, equal_nan=True)


@pytest.mark.parametrize(
    "reduce_contrast",
    [
        lambda image: image.astype(np.uint16) + 29000,
        lambda image: 3 * image.astype(np.uint16) + 7000,
        lambda image: np.float32(293 + image / 50),
        lambda image: 0.5 + image / 1e4,
        lambda image: np.float32(image / 20 - 8),
    ],
)
def test_narrow_intensity_range_keeps_contrast_and_does_not_flicker(reduce_contrast):
    image = render_wall(size=SMALL_SIZE)[0][..., 0]
    (first,), intensity_range = convert_to_rgb([(IMAGE_NAME, reduce_contrast(image))])
    assert first.std() > 0.9 * image.std()
    assert np.corrcoef(first[..., 0].ravel(), image.ravel())[0, 1] > 0.999
    assert (
        convert_to_rgb([(IMAGE_NAME, reduce_contrast(image.clip(max=240) + 8))], intensity_range)[1] == intensity_range
    )


def test_black_border_and_glare_do_not_reduce_contrast():
    image = render_wall(size=SMALL_SIZE)[0][..., 0]
    rotation = cv2.getRotationMatrix2D((160, 120), 3, 0.95)
    reference = cv2.warpAffine(image, rotation, SMALL_SIZE[::-1])
    low_contrast = cv2.warpAffine(image.astype(np.uint16) + 29000, rotation, SMALL_SIZE[::-1])
    low_contrast[:30, :30] = 65535
    (converted,), _ = convert_to_rgb([(IMAGE_NAME, low_contrast)])
    assert converted[40:-40, 40:-40].std() > 0.9 * reference[40:-40, 40:-40].std()


def test_offset_between_thermal_sensors_may_exceed_the_scene_contrast():
    pair = [image[..., 0] for image in render_wall(size=SMALL_SIZE)]
    named_images = [(IMAGE_NAME, pair[0].astype(np.uint16) + 29000), (IMAGE_NAME, pair[1].astype(np.uint16) + 31500)]
    (left, right), intensity_range = convert_to_rgb(named_images)
    assert min(left.std(), right.std()) > 0.9 * pair[0].std()
    assert left.mean() == pytest.approx(right.mean(), abs=5)
    assert (
        convert_to_rgb(named_images[:1], intensity_range)[1]
        == convert_to_rgb(named_images, intensity_range)[1]
        == intensity_range
    )


def test_narrow_intensity_range_gives_the_same_results_as_8_bit(fast):
    pairs = [[image[..., 0] for image in pair] for pair in render_moving_wall(2)]
    reference_stream, stream, rig = fast.stream(), fast.stream(), Rig(None, fast)
    for stamp, pair in enumerate(pairs):
        low_contrast = [np.float32(293 + image / 100) for image in pair]
        expected, frame, scene = (
            reference_stream.push(*pair),
            stream.push(*low_contrast),
            rig.step(*low_contrast, stamp),
        )
    for actual in (frame, scene.estimate):
        assert np.median(np.abs(actual.disparity.disparity - expected.disparity.disparity)) < 0.05
        assert np.median(np.abs(actual.flow.flow - expected.flow.flow)) < 0.05
