"""Decodes sensor_msgs/Image and sensor_msgs/CompressedImage to arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np

from ...core.errors import InputError
from ...core.image_files import decode_image, read_image_size
from ...core.images import Size, check_size

# ROS names a Bayer pattern by its first two rows; OpenCV's short names start one pixel further down and right.
BAYER_CONVERSIONS = {
    "rggb": cv2.COLOR_BayerBG2RGB,
    "bggr": cv2.COLOR_BayerRG2RGB,
    "gbrg": cv2.COLOR_BayerGR2RGB,
    "grbg": cv2.COLOR_BayerGB2RGB,
}
PIXEL_FORMATS = {
    "mono": (1, None),
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
}
PIXEL_FORMATS |= {f"bayer_{pattern}": (1, conversion) for pattern, conversion in BAYER_CONVERSIONS.items()}
PLANAR_CONVERSIONS = {"nv12": cv2.COLOR_YUV2RGB_NV12, "nv21": cv2.COLOR_YUV2RGB_NV21}

# Encoding -> (bytes per channel, channel count, OpenCV conversion to RGB).
INPUT_ENCODINGS: dict[str, tuple[int, int, int | None]] = {
    **{f"{name}{8 * itemsize}": (itemsize, *layout) for name, layout in PIXEL_FORMATS.items() for itemsize in (1, 2)},
    **{
        f"{8 * itemsize}UC{PIXEL_FORMATS[name][0]}": (itemsize, *PIXEL_FORMATS[name])
        for name in ("mono", "bgr", "bgra")
        for itemsize in (1, 2)
    },
    **dict.fromkeys(("yuv422", "uyvy"), (1, 2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), (1, 2, cv2.COLOR_YUV2RGB_YUY2)),
    **{name: (1, 1, conversion) for name, conversion in PLANAR_CONVERSIONS.items()},
    "32FC1": (4, 1, None),
}


class LazyImage(NamedTuple):
    """A proxy for an image message whose pixels are computed only if the frame is processed."""

    header: Any
    data: Any  # payload of the original message
    size: Size | None
    load_pixels: Callable[[str], np.ndarray]  # takes the image name to use in an InputError


def get_message_image_size(message: Any) -> Size | None:
    """Return (height, width) without decoding the pixels, or None if the message does not declare it."""
    if isinstance(message, LazyImage):
        return message.size
    size = read_image_size(message.data) if hasattr(message, "format") else (message.height, message.width)
    return size if size and min(size) > 0 else None


def decode_image_message(message: Any, name: str) -> np.ndarray:
    """Return an RGB or grey image of uint8, uint16 or float values. It may share memory with `message`."""
    if isinstance(message, LazyImage):
        return message.load_pixels(name)
    if hasattr(message, "format"):
        return _decode_compressed_image(message, name)
    height, width, encoding = message.height, message.width, message.encoding
    if encoding not in INPUT_ENCODINGS:
        raise InputError(f"{name} has the encoding {encoding!r}, which is not mono, RGB, BGR, Bayer, YUV 4:2:2 or NV12")
    check_size(height, width, name)
    itemsize, channels, conversion = INPUT_ENCODINGS[encoding]
    if (channels == 2 and width % 2) or (encoding in PLANAR_CONVERSIONS and (width % 2 or height % 2)):
        raise InputError(f"{name} is {width}x{height}, but {encoding} needs even dimensions")
    row_count, row_bytes = height * 3 // 2 if encoding in PLANAR_CONVERSIONS else height, width * channels * itemsize
    if message.step < row_bytes or len(message.data) < row_count * message.step:
        raise InputError(
            f"{name} has {len(message.data)} bytes with step {message.step}, "
            f"but {width}x{height} {encoding} needs {row_count} rows of at least {row_bytes} bytes"
        )
    native_dtype = np.dtype("f4" if encoding == "32FC1" else f"u{itemsize}")
    wire_dtype = native_dtype.newbyteorder(">" if message.is_bigendian else "<")
    values = np.ndarray(
        (row_count, width, channels), wire_dtype, message.data, strides=(message.step, channels * itemsize, itemsize)
    )
    image = np.ascontiguousarray(values[..., 0] if channels == 1 else values, native_dtype)
    return image if conversion is None else cv2.cvtColor(image, conversion)


def _decode_compressed_image(message: Any, name: str) -> np.ndarray:
    """Decode and demosaic. Bayer data is compressed as grey; only `format` has its pattern: `bayer_rggb8; jpeg ...`."""
    image = decode_image(message.data, name)
    conversion = next(
        (code for pattern, code in BAYER_CONVERSIONS.items() if f"bayer_{pattern}" in message.format), None
    )
    if conversion is None or image.ndim > 2 or image.dtype.kind != "u":
        return image
    check_size(image.shape[0], image.shape[1], name)
    return cv2.cvtColor(image, conversion)
