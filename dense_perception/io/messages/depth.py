"""Decodes depth in metres from sensor_msgs/Image, or from a CompressedImage of the compressedDepth transport."""

import struct
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...core.image_files import decode_image
from ...core.images import check_size
from .decoding import decode_image_message

METRES_PER_UNIT = {"32FC1": 1.0, "16UC1": 0.001, "mono16": 0.001}  # by encoding, as REP 118 defines
# A format ID, then the `a` and `b` with which float depth is quantised as a / depth + b.
COMPRESSED_DEPTH_HEADER = struct.Struct("<iff")
RVL_HEADER = struct.Struct("<II")  # width, height


def is_depth_message(message: Any) -> bool:
    """Return whether `decode_depth_message` supports the message's encoding."""
    if hasattr(message, "format"):
        return "compressedDepth" in message.format and _parse_encoding(message) in METRES_PER_UNIT
    return message.encoding in METRES_PER_UNIT


def decode_depth_message(message: Any, name: str) -> np.ndarray:
    """Return (H, W) float32 depth in metres, NaN where not finite and positive. `name` is used in error messages."""
    if not is_depth_message(message):
        raise InputError(f"{name} must be a depth image in 32FC1 metres or 16UC1 millimetres, or compressedDepth")
    if hasattr(message, "format"):
        depth_m = _decode_compressed_depth(message, name)
    else:
        depth_m = decode_image_message(message, name) * np.float32(METRES_PER_UNIT[message.encoding])
    return np.where(np.isfinite(depth_m) & (depth_m > 0), depth_m, np.float32("nan"))


def _parse_encoding(message: Any) -> str:
    return message.format.partition(";")[0].strip()


def _decode_compressed_depth(message: Any, name: str) -> np.ndarray:
    content = bytes(message.data)
    payload = content[COMPRESSED_DEPTH_HEADER.size :]
    encoded = _decode_rvl(payload, name) if "rvl" in message.format else decode_image(payload, name)
    if encoded.ndim != 2 or encoded.dtype != np.uint16:
        raise InputError(f"{name} must contain a 16-bit grey image, but has {encoded.dtype} of shape {encoded.shape}")
    if _parse_encoding(message) != "32FC1":
        return encoded * np.float32(METRES_PER_UNIT["16UC1"])
    _, a, b = COMPRESSED_DEPTH_HEADER.unpack_from(content)
    with np.errstate(all="ignore"):
        return np.where(encoded > 0, a / (encoded.astype(np.float32) - b), np.float32("nan"))


def _decode_rvl(payload: bytes, name: str) -> np.ndarray:
    """Decode Wilson's RVL: repeated runs of a zero count, a non-zero count and the deltas of the non-zero pixels."""
    try:
        width, height = RVL_HEADER.unpack_from(payload)
        check_size(height, width, name)
        values = _decode_varints(np.frombuffer(payload, "<u4", offset=RVL_HEADER.size))
        is_delta, is_nonzero = np.zeros(len(values), bool), np.zeros(height * width, bool)
        pixel_index = value_index = 0
        while pixel_index < height * width:
            zero_count, nonzero_count = values[value_index : value_index + 2].tolist()
            pixel_index, value_index = pixel_index + zero_count + nonzero_count, value_index + 2 + nonzero_count
            is_nonzero[pixel_index - nonzero_count : pixel_index] = is_delta[
                value_index - nonzero_count : value_index
            ] = True
        deltas, encoded = values[is_delta], np.zeros(height * width, np.uint16)
        encoded[is_nonzero] = np.cumsum((deltas >> 1) ^ -(deltas & 1))  # zigzag code: bit 0 is the sign
    except InputError:
        raise
    except (struct.error, ValueError, IndexError):
        raise InputError(f"{name} is truncated, or is not RVL") from None
    return encoded.reshape(height, width)


def _decode_varints(words: np.ndarray) -> np.ndarray:
    """Decode variable-length integers. Each nibble, highest first, holds three value bits and a continuation bit."""
    nibbles = ((words[:, None] >> np.arange(28, -1, -4, dtype=np.uint32)) & 15).ravel().astype(np.int64)
    starts = np.flatnonzero(np.append(True, nibbles[:-1] < 8))
    digit_indices = np.arange(len(nibbles)) - np.repeat(starts, np.diff(starts, append=len(nibbles)))
    return np.add.reduceat((nibbles & 7) << 3 * digit_indices.clip(max=10), starts)
