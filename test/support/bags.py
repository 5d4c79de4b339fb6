"""Writes bags of known scenes, and reads results back."""

from collections import defaultdict
from fractions import Fraction

import av
import cv2
import numpy as np
import yaml
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores

from dense_perception.io.messages.serialization import build_camera_info_fields, build_header, build_image_fields
from dense_perception.io.recordings.recording import (
    CAMERA_INFO_TYPE,
    COMPRESSED_IMAGE_TYPE,
    IMAGE_TYPE,
    load_typestore,
    make_message,
)
from dense_perception.io.recordings.sequences import build_ideal_projections
from support.scenes import BASELINE, FOCAL, render_wall

START_NS, PERIOD_NS = 1_700_000_000 * 10**9, 10**8
SMALL_SIZE = 240, 320


def make_image_message(image, stamp):
    return make_message(IMAGE_TYPE, **build_image_fields(build_header(make_message, stamp), image))


def make_info_message(size, projection):
    return make_message(
        CAMERA_INFO_TYPE, **build_camera_info_fields(make_message, build_header(make_message, 0), size, projection)
    )


def generate_stereo_entries(pairs, projections=None, skew=0):
    """Yield the (topic, time, message) entries of a 10 Hz stereo camera. Each camera info follows its image."""
    for index, pair in enumerate(pairs):
        size = pair[0].shape[:2]
        calibration = projections or build_ideal_projections(*size, FOCAL, BASELINE)
        for side, image, projection, delay in zip(("left", "right"), pair, calibration, (0, skew), strict=True):
            stamp = START_NS + index * PERIOD_NS + delay
            yield f"/stereo/{side}/image_rect", stamp, make_image_message(image, stamp)
            yield f"/stereo/{side}/camera_info", stamp, make_info_message(size, projection)


def render_moving_wall(count=4, size=SMALL_SIZE):
    """Return stereo pairs of a wall at 2 m that moves right by 3 px per frame."""
    return [render_wall(size=size, offset=(3 * index, 0)) for index in range(count)]


def write_bag(path, entries, storage="MCAP", version=9, compression="NONE"):
    writer, connections = rosbag2.Writer(path, version=version, storage_plugin=rosbag2.StoragePlugin[storage]), {}
    writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        for topic, time, message in sorted(entries, key=lambda entry: entry[1]):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=load_typestore())
            writer.write(connections[topic], time, load_typestore().serialize_cdr(message, message.__msgtype__))
    return path


def write_ros1_bag(path, entries):
    store, connections = load_typestore(Stores.ROS1_NOETIC), {}
    with rosbag1.Writer(path) as writer:
        for topic, time, message in entries:
            message_type = message.__msgtype__
            fields = {name: getattr(message, name.lower()) for name, _ in store.fielddefs[message_type][1]}
            fields["header"] = store.types["std_msgs/msg/Header"](0, message.header.stamp, message.header.frame_id)
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message_type, typestore=store)
            writer.write(
                connections[topic], time, store.serialize_ros1(store.types[message_type](**fields), message_type)
            )
    return path


def read_bag(path):
    """Return the messages by topic, read with the strict reader of rosbags."""
    messages = defaultdict(list)
    with AnyReader([path]) as reader:
        for connection, _, raw in reader.messages():
            messages[connection.topic].append(reader.deserialize(raw, connection.msgtype))
        assert sum(map(len, messages.values())) == reader.message_count
    return dict(messages)


def load_map(path):
    """Return the occupancy, origin and resolution of a YAML file and its image, by the rules of `map_server`."""
    fields = yaml.safe_load(path.read_text())
    assert (fields["mode"], fields["negate"], fields["origin"][2]) == ("trinary", 0, 0)
    darkness = 1 - cv2.imread(str(path.parent / fields["image"]), cv2.IMREAD_UNCHANGED)[::-1] / 255
    occupancy = np.select([darkness > fields["occupied_thresh"], darkness < fields["free_thresh"]], [100, 0], -1)
    return occupancy, np.array(fields["origin"][:2]), fields["resolution"]


def write_video(path, frames, key_every=250):
    """Encode H.264. `frames` maps timestamps in milliseconds, which are multiples of 40, to RGB images."""
    b_frame_count = "0" if path.suffix == ".avi" else "2"  # AVI cannot store the timestamps of reordered frames
    options = {"crf": "12", "preset": "veryfast", "bf": b_frame_count, "g": str(key_every)}
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, options)
        stream.codec_context.height, stream.codec_context.width = next(iter(frames.values())).shape[:2]
        for milliseconds, image in frames.items():
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts, frame.time_base = milliseconds // 40, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def encode_video_messages(images, codec="h264", key_every=4, reordered=0, more=""):
    """Return a 10 Hz CompressedImage for each image, in decoding order.

    `reordered` is the number of B-frames, and `more` is appended to the x264 parameters.
    """
    encoder = av.CodecContext.create({"h264": "libx264", "h265": "libx265"}[codec], "w")
    encoder.height, encoder.width = images[0].shape[:2]
    encoder.pix_fmt, encoder.time_base = "yuv420p", Fraction(1, 10)
    settings = f"keyint={key_every}:bframes={reordered}:b-adapt=0:scenecut=0:open-gop=0:repeat-headers=1:qp=12"
    codec_options = (
        {"x264-params": settings + more} if codec == "h264" else {"x265-params": f"{settings}:log-level=none"}
    )
    encoder.options = {"preset": "ultrafast", **codec_options}
    packets = []
    for index, image in enumerate(images):
        frame = av.VideoFrame.from_ndarray(image, "rgb24")
        frame.pts = index
        packets += encoder.encode(frame)
    return [
        make_message(
            COMPRESSED_IMAGE_TYPE,
            header=build_header(make_message, START_NS + packet.pts * PERIOD_NS),
            format=codec,
            data=np.frombuffer(bytes(packet), np.uint8),
        )
        for packet in packets + encoder.encode(None)
    ]
