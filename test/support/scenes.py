"""Scenes whose depth and motion are known, and camera messages that need no ROS."""

from types import SimpleNamespace

import cv2
import numpy as np

from dense_perception import Calibration, Rig
from dense_perception.io.messages.calibration import parse_camera_info
from dense_perception.io.messages.processor import MessageProcessor
from dense_perception.io.messages.synchronization import StereoMessagePair
from dense_perception.pipeline.request import DEFAULT_OUTPUTS

SIZE = 480, 640
FOCAL, BASELINE = 400, 0.1
INTERIOR = np.s_[40:-40, 80:-80]


def make_texture(height, width, seed=0):
    rng = np.random.default_rng(seed)
    layers = [rng.normal(0, 24, (height // cell_size + 2, width // cell_size + 2, 3)) for cell_size in (2, 6, 20)]
    return (128 + sum(cv2.resize(layer, (width, height)) for layer in layers)).clip(0, 255).astype(np.uint8)


def render_wall(disparity=20, size=SIZE, offset=(0, 0), seed=0):
    """Return a stereo pair of a wall, at 2 m for the default `disparity`. `offset` translates both images, in px."""
    (height, width), margin = size, 64
    texture = make_texture(height + 2 * margin, width + 2 * margin + abs(disparity), seed)[margin - offset[1] :][
        :height
    ]
    start = margin - offset[0] + max(-disparity, 0)
    return tuple(texture[:, x : x + width].copy() for x in (start, start + disparity))


def add_box(pair, box, disparity, seed=1):
    """Return a copy of `pair` with a textured `box` of (top, left, height, width) in the foreground."""
    top, left, height, width = box
    images = [image.copy() for image in pair]
    for image, x in zip(images, (left, left - disparity), strict=True):
        image[top : top + height, x : x + width] = make_texture(height, width, seed)
    return images


def make_header(seconds):
    return SimpleNamespace(stamp=SimpleNamespace(sec=int(seconds), nanosec=round(seconds % 1 * 1e9)))


def make_image_stub(image, seconds=0.0, encoding="rgb8", padding=0, big_endian=False):
    rows = image.astype(image.dtype.newbyteorder(">" if big_endian else "<")).reshape(len(image), -1).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=99)
    sizes = {"height": image.shape[0], "width": image.shape[1], "step": rows.shape[1]}
    return SimpleNamespace(
        header=make_header(seconds), encoding=encoding, is_bigendian=big_endian, data=rows.tobytes(), **sizes
    )


def make_info_stub(tx=0.0, cx=320.0, size=SIZE, focal=FOCAL, binning=0, roi=(0, 0, 0, 0)):
    region = SimpleNamespace(**dict(zip(("x_offset", "y_offset", "width", "height"), roi, strict=True)))
    p = [focal, 0, cx, tx, 0, focal, size[0] / 2, 0, 0, 0, 1, 0]
    sizes = dict(height=size[0], width=size[1], binning_x=binning, binning_y=binning, roi=region)
    return SimpleNamespace(p=p, k=[0] * 9, d=[], r=[0] * 9, distortion_model="", **sizes)


CAMERA_INFOS = make_info_stub(), make_info_stub(-FOCAL * BASELINE)
CALIBRATION = Calibration.rectified(FOCAL, BASELINE, principal_point=(320, 240)).as_cropped()  # for any image size


def process_pairs(perception, pairs, calibration=CALIBRATION, outputs=DEFAULT_OUTPUTS, **settings):
    """Return the scene of each stereo pair, at 10 Hz."""
    rig = Rig(calibration, perception, **settings)
    return [rig.step(*pair, 1 + index / 10, outputs) for index, pair in enumerate(pairs)]


def process_pair(perception, pair, **settings):
    return process_pairs(perception, [pair], outputs=["depth", "scan", "obstacles"], **settings)[0]


def parse_cameras(infos):
    return [info and parse_camera_info(info) for info in infos]


def process_as_messages(perception, pair, infos=CAMERA_INFOS, encoding="rgb8", **settings):
    """Return the result of passing `pair` through a `MessageProcessor` as image messages."""
    message_pair = StereoMessagePair(*(make_image_stub(image, 1, encoding, padding=8) for image in pair), 0)
    return MessageProcessor(Rig(None, perception, **{"rectify": False} | settings)).process_pair(
        message_pair, parse_cameras(infos), ["depth/image"]
    )
