"""Decodes the label images of the user's detector."""

from typing import Any

import numpy as np

from ...core.errors import InputError
from ...regions.labels import LabelImage
from .synchronization import NS_PER_S, get_stamp_ns

LABEL_DTYPES = {"mono8": "u1", "8UC1": "u1", "mono16": "u2", "16UC1": "u2", "16SC1": "i2", "32SC1": "i4"}


def decode_label_message(message: Any) -> LabelImage:
    """Convert a sensor_msgs/Image of any size. A negative value is unlabelled. Raises InputError if it is invalid."""
    if message.encoding not in LABEL_DTYPES:
        raise InputError(f"its encoding is {message.encoding!r}, and must be one of {', '.join(LABEL_DTYPES)}")
    dtype = np.dtype((">" if message.is_bigendian else "<") + LABEL_DTYPES[message.encoding])
    height, width, step = message.height, message.width, message.step
    if not (0 < width * dtype.itemsize <= step and 0 < height * step <= len(message.data)):
        raise InputError(f"it has {len(message.data)} bytes with step {step} for {width}x{height} {message.encoding}")
    values = np.ndarray((height, width), dtype, message.data, strides=(step, dtype.itemsize))
    return LabelImage(values.astype(np.int32).clip(0), get_stamp_ns(message) / NS_PER_S)
