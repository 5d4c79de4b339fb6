"""Reading and writing image files."""

import io
import re
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from .errors import InputError
from .files import read_limited_bytes, write_atomically
from .images import MAX_PIXEL_COUNT, Size, check_size

# For each byte order's TIFF signature: the orientation tag without its value, and the value for no rotation.
TIFF_ORIENTATIONS = {
    b"II*\0": (b"\x12\x01\x03\0\x01\0\0\0", b"\x01\0"),
    b"MM\0*": (b"\x01\x12\0\x03\0\0\0\x01", b"\0\x01"),
}


def decode_image(content: bytes | np.ndarray, name: object) -> np.ndarray:
    """Decode to RGB or grey at the file's bit depth, ignoring the EXIF orientation."""
    content = _reset_tiff_orientation(content)
    _check_pixel_count(content, name)
    flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    try:
        image = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error:
        image = None
    if image is None:
        raise InputError(f"{name} is empty, damaged, too large or not an image")
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


def read_image_size(content: bytes | np.ndarray) -> Size | None:
    """Return the size from the header, which OpenCV cannot read separately. None if corrupt or far over the limit."""
    try:
        return _read_header_size(_reset_tiff_orientation(content))
    except Image.DecompressionBombError:
        return None


def _read_header_size(content: bytes | np.ndarray) -> Size | None:
    try:
        width, height = Image.open(io.BytesIO(content)).size  # type: ignore[arg-type, unused-ignore]
    except (OSError, ValueError):
        return None
    return height, width


def _check_pixel_count(content: bytes | np.ndarray, name: object) -> None:
    """Raise InputError above `MAX_PIXEL_COUNT`, before decoding: a small file may decompress to gigabytes."""
    try:
        height, width = _read_header_size(content) or (0, 0)
    except Image.DecompressionBombError:
        raise InputError(f"{name} has far over {MAX_PIXEL_COUNT // 10**6} megapixels, which is the limit") from None
    if width * height > MAX_PIXEL_COUNT:
        check_size(height, width, str(name))


def _reset_tiff_orientation(content: bytes | np.ndarray) -> bytes | np.ndarray:
    """Reset a TIFF's orientation tag, which OpenCV applies even with IMREAD_IGNORE_ORIENTATION."""
    if (signature := bytes(content[:4])) not in TIFF_ORIENTATIONS:
        return content
    tag, no_rotation = TIFF_ORIENTATIONS[signature]
    return re.sub(re.escape(tag) + b"..", lambda _: tag + no_rotation, bytes(content), flags=re.DOTALL)


def read_image(path: Path) -> np.ndarray:
    return decode_image(read_limited_bytes(path, "image"), path)


def check_image_suffix(path: Path) -> None:
    if not cv2.haveImageWriter(f"image{path.suffix}"):
        raise InputError(f"{path} must end in an image format such as .png or .jpg")


def write_image(path: Path, image: np.ndarray) -> None:
    """`image` is RGB or grey."""
    check_image_suffix(path)
    write_atomically(path, cv2.imencode(path.suffix, image if image.ndim == 2 else image[..., ::-1])[1].tobytes())
