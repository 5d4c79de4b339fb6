"""File formats for flow (H, W, 2), disparity and depth (H, W), and labels. Unknown values are NaN in memory."""

import io
import re
import struct
from pathlib import Path

import cv2
import numpy as np

from ...core.errors import InputError
from ...core.files import check_file_size, write_atomically
from ...core.image_files import read_image, write_image

FIELD_SUFFIXES = {
    "flow": (".flo", ".png", ".pfm", ".npy"),
    "disparity": (".pfm", ".png", ".npy"),
    "depth": (".pfm", ".npy", ".ply"),
    "labels": (".png", ".npy"),
}
DEPTH_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".pfm", ".npy")
FLO_HEADER = struct.Struct("<4sii")
FLO_UNKNOWN = 1e10


def check_suffix(path: Path, field_type: str) -> str:
    if path.suffix.lower() not in FIELD_SUFFIXES[field_type]:
        raise InputError(f"{path} must end in one of {', '.join(FIELD_SUFFIXES[field_type])} to hold {field_type}")
    return path.suffix.lower()


def write_field(path: Path, values: np.ndarray, field_type: str) -> None:
    suffix, (height, width) = check_suffix(path, field_type), values.shape[:2]
    if suffix == ".png":
        write_image(path, _encode_kitti(values, field_type, path))
    elif suffix == ".flo":
        body = np.nan_to_num(values, nan=FLO_UNKNOWN).astype("<f4")
        write_atomically(path, FLO_HEADER.pack(b"PIEH", width, height) + body.tobytes())
    elif suffix == ".pfm":
        tag, body = ("PF", np.pad(values, ((0, 0), (0, 0), (0, 1)))) if field_type == "flow" else ("Pf", values)
        write_atomically(path, f"{tag}\n{width} {height}\n-1\n".encode() + body[::-1].astype("<f4").tobytes())
    else:
        np.save(buffer := io.BytesIO(), values)
        write_atomically(path, buffer.getvalue())


def read_field(path: Path, field_type: str) -> np.ndarray:
    """Read flow or disparity as float32."""
    suffix = check_suffix(path, field_type)
    if suffix == ".png":
        return _decode_kitti(read_image(path), field_type, path)
    values = _read_array(path)
    if values.ndim != 2 + (field_type == "flow"):
        raise InputError(f"{path} has shape {values.shape}, which is invalid for {field_type}")
    values = values[..., :2] if field_type == "flow" else values
    return np.where(np.abs(values) < FLO_UNKNOWN / 10, values, np.nan).astype(np.float32)


def read_depth(path: Path, unit_m: float | None = None) -> np.ndarray:
    """Read depth as float32 metres. By default integers are millimetres, and floating-point values are metres."""
    if path.name.endswith("cam_front_depth.png"):
        # TartanAir V2 stores the four bytes of a float32 as BGRA.
        encoded = cv2.imread(str(check_file_size(path, "image")), cv2.IMREAD_UNCHANGED)
        if encoded is None or encoded.shape[2:] != (4,) or encoded.dtype != np.uint8:
            raise InputError(f"{path} is not an 8-bit PNG with four channels")
        values = encoded.view("<f4")
    else:
        values = _read_array(path) if path.suffix.lower() in (".pfm", ".npy") else read_image(path)
    values = values[..., 0] if values.shape[2:] == (1,) else values
    if values.ndim != 2 or values.dtype.kind not in "fiu" or values.dtype.itemsize < 2:
        raise InputError(f"{path} must hold one channel of at least 16 bits, but has {values.dtype} {values.shape}")
    is_float = values.dtype.kind == "f"
    is_known = (values > 0) & (values < (np.inf if is_float else np.iinfo(values.dtype).max))
    depth = values.astype(np.float32) * np.float32(unit_m or (1 if is_float else 0.001))
    return np.where(is_known, depth, np.float32("nan"))


def _read_array(path: Path) -> np.ndarray:
    suffix = path.suffix.lower()
    decode = {".flo": _decode_flo, ".pfm": _decode_pfm, ".npy": lambda data: np.load(io.BytesIO(data))}[suffix]
    try:
        return np.asarray(decode(path.read_bytes()))
    except (ValueError, EOFError, struct.error):
        raise InputError(f"{path} is truncated, or is not a {suffix} file") from None


def _decode_flo(data: bytes) -> np.ndarray:
    tag, width, height = FLO_HEADER.unpack_from(data)
    if tag != b"PIEH":
        raise ValueError(tag)
    return np.frombuffer(data, "<f4", offset=FLO_HEADER.size).reshape(height, width, 2)


def _decode_pfm(data: bytes) -> np.ndarray:
    """Parse PFM directly: OpenCV divides by the header's scale, of which the benchmarks use only the sign."""
    header = re.match(rb"P([Ff])\s+(\d+)\s+(\d+)\s+(\S+)\r?\s", data)
    if not header:
        raise ValueError(data[:16])
    shape = (int(header[3]), int(header[2]), *((3,) if header[1] == b"F" else ()))
    return np.frombuffer(data, "<f4" if float(header[4]) < 0 else ">f4", offset=header.end()).reshape(shape)[::-1]


def _encode_kitti(values: np.ndarray, field_type: str, path: Path) -> np.ndarray:
    if field_type == "flow":
        is_valid = np.isfinite(values).all(2, keepdims=True)
        encoded, limit = np.dstack([np.where(is_valid, values * 64 + 2**15, 0), is_valid]), "flow within 512 px"
    elif field_type == "disparity":
        # Zero means unknown, so disparities are clamped to at least one quantisation step.
        encoded, limit = np.where(np.isfinite(values), np.maximum(values * 256, 1), 0), "disparity below 256 px"
    else:
        encoded, limit = values, "65536 labels"
    encoded = encoded.round()
    if encoded.min() < 0 or encoded.max() > 65535:
        raise InputError(f"{path} cannot hold this result, because a 16-bit PNG stores only {limit}: use .npy")
    return encoded.astype(np.uint16)


def _decode_kitti(encoded: np.ndarray, field_type: str, path: Path) -> np.ndarray:
    if encoded.dtype != np.uint16 or encoded.ndim != 2 + (field_type == "flow"):
        raise InputError(f"{path} is not a 16-bit KITTI {field_type} PNG")
    values = encoded.astype(np.float32)
    if field_type == "flow":
        return np.where(values[..., 2:] > 0, (values[..., :2] - 2**15) / 64, np.float32("nan"))
    return np.where(values > 0, values / 256, np.float32("nan"))
