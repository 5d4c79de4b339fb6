"""Image validation, and conversion to the network's uint8 RGB input."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from .errors import InputError

Size = tuple[int, int]
"""Height, then width."""

MIN_SIDE_PX = 16
MAX_SIDE_PX = 16384
MAX_PIXEL_COUNT = 40_000_000

OUTLIER_FRACTION = 0.002  # of the pixels at each end of the histogram, which may be dead or hot
BORDER_FRACTION = 0.02  # of the pixels, which may be interpolated with a black border
SATURATED_VALUE = 2**16 - 1
NARROW_BAND_FRACTION = 1 / 3  # of the bit depth's range; a narrower band of values is stretched
BAND_MARGIN_FRACTION = 0.2  # of a narrow band, added at each end so that subsequent frames also fit
MIN_OFFSET_FRACTION = 0.25  # of a narrow band; a larger offset between two images is removed


class IntensityRange(NamedTuple):
    """The values of a 16-bit or float image that map to 0 and 255."""

    black: float
    white: float
    offset: float = 0  # the second image's values minus the first's, as between two thermal sensors

    @property
    def span(self) -> float:
        return self.white - self.black


def check_size(height: int, width: int, name: str) -> None:
    if min(height, width) < MIN_SIDE_PX or max(height, width) > MAX_SIDE_PX or height * width > MAX_PIXEL_COUNT:
        limits = f"{MIN_SIDE_PX} to {MAX_SIDE_PX} px a side and at most {MAX_PIXEL_COUNT // 10**6} megapixels"
        raise InputError(f"{name} is {width}x{height}, and must be {limits}")


def convert_to_rgb(
    named_images: Sequence[tuple[str, np.ndarray]], intensity_range: IntensityRange | None = None
) -> tuple[list[np.ndarray], IntensityRange | None]:
    """Convert one or two (name, image) of equal size to `(H, W, 3)` uint8. Also return their shared intensity range.

    The range applies to 16-bit and float images. A stream passes its previous `intensity_range`, which is reused while
    it fits, to avoid flicker. The network normalises brightness, so the range affects only quantisation.
    """
    for name, image in named_images:
        check_image(image, name)
    images = [image for _, image in named_images]
    if len({image.shape[:2] for image in images}) > 1:
        sizes = " and ".join(f"{name} is {image.shape[1]}x{image.shape[0]}" for name, image in named_images)
        raise InputError(f"the images must have one size, but {sizes}")
    if high_depth_indices := [index for index, image in enumerate(images) if image.dtype != np.uint8]:
        intensity_range = _select_intensity_range([images[index] for index in high_depth_indices], intensity_range)
        for index, offset in zip(high_depth_indices, (0, intensity_range.offset), strict=False):
            images[index] = _quantize_image(images[index], intensity_range.black + offset, intensity_range.span)
    return [_convert_channels(image) for image in images], intensity_range


def check_image(image: np.ndarray, name: str) -> None:
    """Raise InputError unless `convert_to_rgb` accepts `image`. `name` identifies it in the message."""
    if not isinstance(image, np.ndarray):
        raise InputError(f"{name} is a {type(image).__name__}, and must be a NumPy array")
    if image.ndim not in (2, 3) or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"{name} has shape {image.shape}, and must be (H, W) grey, (H, W, 3) RGB or (H, W, 4) RGBA")
    if image.dtype.kind != "f" and (image.dtype.kind != "u" or image.dtype.itemsize > 2):
        raise InputError(f"{name} has type {image.dtype}, and must be uint8, uint16 or float")
    check_size(image.shape[0], image.shape[1], name)
    if image.dtype.kind == "f" and not -np.inf < image.min() <= image.max() < np.inf:
        raise InputError(f"{name} holds values from {image.min()} to {image.max()}, and must be finite")


def _select_intensity_range(images: Sequence[np.ndarray], previous: IntensityRange | None) -> IntensityRange:
    """Return the range of the smallest sufficient bit depth, or of a narrow band such as a thermal camera's.

    `previous` is returned instead if it contains the values and is not much wider.
    """
    bands = np.array([_measure_band(image) for image in images])
    is_float = all(image.dtype.kind == "f" for image in images)
    required, max_span_ratio = _get_bit_depth_range(float(bands.max()), is_float), 8
    offset = _estimate_offset(bands)
    low, high = _merge_bands(bands, offset)
    if low < 0 or 0 < high - low < NARROW_BAND_FRACTION * required.span:
        # Integer values gain nothing from more than one grey level each.
        span = max((1 + 2 * BAND_MARGIN_FRACTION) * (high - low), 0 if is_float else 255) or 1
        black = (low + high - span) / 2 if low < 0 else max((low + high - span) / 2, 0)
        black, offset = (black, offset) if is_float else (round(black), round(offset))
        required, max_span_ratio = IntensityRange(black, black + span, offset), 2
    if not previous:
        return required
    low, high = _merge_bands(bands, previous.offset)
    return (
        previous
        if previous.black <= low and high <= previous.white and previous.span < max_span_ratio * required.span
        else required
    )


def _measure_band(image: np.ndarray) -> tuple[float, float]:
    """Return the lowest and highest value, excluding outliers, saturated pixels and a black rectification border."""
    sample = np.atleast_3d(image)[::5, ::5, :3].astype(float)
    valid = sample[(sample != 0) & (sample != SATURATED_VALUE)]
    low, low_without_border, high = np.quantile(
        valid if valid.size else sample, (OUTLIER_FRACTION, BORDER_FRACTION, 1 - OUTLIER_FRACTION)
    )
    has_border = low_without_border - low > high - low_without_border > 0
    return low_without_border if has_border else low, high


def _get_bit_depth_range(high: float, is_float: bool) -> IntensityRange:
    if is_float and high <= 1:
        return IntensityRange(0, 1)
    return IntensityRange(0, max(2 ** int(np.ceil(high)).bit_length() - 1, 1 if is_float else 255))


def _estimate_offset(bands: np.ndarray) -> float:
    """Return the offset common to both ends of the last band relative to the first, or zero if it is small."""
    offset = float(np.median([0, *(bands[-1] - bands[0])]))
    return offset if abs(offset) > MIN_OFFSET_FRACTION * np.ptp(bands, axis=1).max() else 0


def _merge_bands(bands: np.ndarray, offset: float) -> tuple[float, float]:
    """Return the minimum and maximum of the `(N, 2)` `bands`, after subtracting `offset` from the second."""
    aligned = bands - offset * np.arange(len(bands))[:, None]
    return float(aligned.min()), float(aligned.max())


def _quantize_image(image: np.ndarray, black: float, span: float) -> np.ndarray:
    values: np.ndarray = np.subtract(image, black, dtype=np.promote_types(image.dtype, np.float32))
    values *= 255 / span
    values += 0.5
    return values.clip(0, 255, out=values).astype(np.uint8)


def _convert_channels(image: np.ndarray) -> np.ndarray:
    image = np.ascontiguousarray(np.atleast_3d(image)[..., :3])
    return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB) if image.shape[2] == 1 else image
