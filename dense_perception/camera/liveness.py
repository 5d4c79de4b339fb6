"""Detection of frozen and duplicated camera images."""

from typing import NamedTuple

import cv2
import numpy as np

from ..config import HealthConfig

CONFIG = HealthConfig()
SAMPLED_ROW_COUNT = 60  # approximate, per image
BLOCK_WIDTH_PX = 32  # the length of a row segment that is evaluated as a unit
MIN_BLOCK_COUNT = 20
NOISE_FLOOR_FRACTION = 1e-3  # of the error at a disparity of 1 px; replaces the noise for an exact copy
TAP_OFFSETS = np.arange(-3, 4)  # column offsets around a match


class ImageChange(NamedTuple):
    """The difference between an image and the previous one."""

    is_identical: bool  # bit for bit
    is_new: bool  # more than `min_changed_fraction` of the pixels differ, if only by noise
    has_moved: bool

    def is_frozen_beside(self, opposite: "ImageChange") -> bool:
        """Return whether this camera repeats its image while the `opposite` one of the pair does not."""
        return self.is_identical and opposite.is_new


def sample_rows(image: np.ndarray) -> np.ndarray:
    """Return a float32 copy of evenly spaced rows of one channel."""
    image = np.atleast_3d(image)
    rows = image[:: max(len(image) // SAMPLED_ROW_COUNT, 1), :, min(1, image.shape[2] - 1)]
    return rows.astype(np.float32)


def measure_change(previous: np.ndarray, current: np.ndarray) -> ImageChange:
    """Compare two `sample_rows` results of equal size."""
    difference = cv2.absdiff(previous, current)
    changed_fraction = cv2.countNonZero(difference) / difference.size
    contrast = cv2.meanStdDev(current)[1].item()
    return ImageChange(
        is_identical=changed_fraction == 0,
        is_new=changed_fraction > CONFIG.min_changed_fraction,
        has_moved=cv2.mean(difference)[0] > CONFIG.min_motion_contrast_ratio * contrast,
    )


def is_duplicate_image(left: np.ndarray, right: np.ndarray) -> bool:
    """Return whether two `sample_rows` results have texture but no parallax. Their noise may be independent."""
    reference = left[:, 1:-1]
    error, left_error, right_error = (
        _average_blocks(np.square(reference - target)) for target in (right[:, 1:-1], right[:, :-2], right[:, 2:])
    )
    shifted_error = np.minimum(left_error, right_error)
    is_zero_parallax = error < CONFIG.zero_parallax_error_ratio * shifted_error
    if (block_count := np.count_nonzero(is_zero_parallax)) < MIN_BLOCK_COUNT:
        return False
    noise = np.median(error[is_zero_parallax]) + NOISE_FLOOR_FRACTION * np.median(shifted_error[is_zero_parallax])
    return bool(
        np.count_nonzero(~is_zero_parallax & (error > CONFIG.noise_factor * noise))
        <= CONFIG.max_differing_fraction * block_count
    )


def has_sensor_noise(left: np.ndarray, right: np.ndarray, raw_disparity: np.ndarray) -> bool:
    """Return whether a rectified uint8 RGB pair has sensor noise, which a simulator's images lack.

    Each block of `left` is fitted by a linear filter of its match in `right`, at the `(H, W)` `raw_disparity`. The
    filter absorbs subpixel offsets and exposure differences. Without noise, some blocks fit to within quantisation
    error.
    """
    left_rows, right_rows, raw_disparity = sample_rows(left), sample_rows(right), sample_rows(raw_disparity)
    height, width = left_rows.shape
    columns = np.arange(width // BLOCK_WIDTH_PX * BLOCK_WIDTH_PX).reshape(-1, BLOCK_WIDTH_PX)
    matched_columns = columns - np.median(raw_disparity[:, columns], 2, keepdims=True).round().astype(int)
    taps = right_rows[
        np.arange(height)[:, None, None, None], (matched_columns[..., None] + TAP_OFFSETS).clip(0, width - 1)
    ]
    blocks = left_rows[:, columns]
    is_varying = np.ptp(blocks, axis=2) > 0  # a saturated block has no noise
    if not is_varying.any():
        return False
    blocks, taps = (
        values[is_varying] - values[is_varying].mean(1, keepdims=True) for values in (blocks[..., None], taps)
    )
    residuals = blocks - taps @ (np.linalg.pinv(taps, rcond=1e-4) @ blocks)
    return bool(
        np.quantile(residuals.std(1, ddof=len(TAP_OFFSETS) + 1), CONFIG.noise_quantile) > CONFIG.min_sensor_noise
    )


def _average_blocks(values: np.ndarray) -> np.ndarray:
    block_count = max(values.shape[1] // BLOCK_WIDTH_PX, 1)
    return values[:, : block_count * BLOCK_WIDTH_PX].reshape(len(values), block_count, -1).mean(2)
