"""Stereo matching of scanline segments: row intervals without gradient, of which only the ends can be matched."""

from typing import NamedTuple

import cv2
import numpy as np

from ..core.jit import compile_kernel

TARGET_ROW_COUNT = 240  # an image is reduced to about this many rows, and at least by half
GRADIENT_RADIUS_PX = 2  # of the horizontal central difference
MIN_SEGMENT_LENGTH_PX = 30
# An end is sharp if the colour changes by this multiple of `edge_threshold` within this width.
MIN_END_CONTRAST_RATIO, EDGE_WIDTH_PX = 2, 5
COLOUR_ABS_TOL, COLOUR_REL_TOL = 4, 0.06  # between the cameras: grey levels, and a fraction of the brightness
SKEW_TOL_PX, SKEW_REL_TOL = 2, 0.3  # between the disparities of a segment's two ends


class ScanlineImage(NamedTuple):
    """A vertically downsampled and denoised image."""

    colours: np.ndarray  # (h, W, 3) uint8
    gradient: np.ndarray  # (h, W) uint8: the horizontal gradient's maximum over the channels
    brightness: float


def compute_row_stride(height: int) -> int:
    """Return the number of image rows per scanline."""
    return max(round(height / TARGET_ROW_COUNT), 2)


def build_scanline_image(image: np.ndarray) -> ScanlineImage:
    """Downsample an (H, W, 3) uint8 RGB `image` vertically, and compute its horizontal gradient."""
    stride = compute_row_stride(len(image))
    upper, lower = (image[start::stride][: len(image) // stride] for start in (stride // 2 - 1, stride // 2))
    colours = cv2.blur(cv2.addWeighted(upper, 0.5, lower, 0.5, 0), (3, 1))
    padded = cv2.copyMakeBorder(colours, 0, 0, GRADIENT_RADIUS_PX, GRADIENT_RADIUS_PX, cv2.BORDER_REPLICATE)
    red, green, blue = cv2.split(cv2.absdiff(padded[:, 2 * GRADIENT_RADIUS_PX :], padded[:, : -2 * GRADIENT_RADIUS_PX]))
    return ScanlineImage(
        colours, gradient=np.maximum(np.maximum(red, green), blue), brightness=sum(cv2.mean(colours[::4])) + 1
    )


class SegmentMatches(NamedTuple):
    """Matched segments of the left image, in row-major order."""

    extents: np.ndarray  # (N, 3): scanline index, first column and last column
    end_disparities: np.ndarray  # (N, 2): raw disparities of both ends; NaN for an end that is out of view


def match_scanlines(
    left: ScanlineImage, right: ScanlineImage, edge_threshold: int, max_disparity: float
) -> SegmentMatches:
    """Return the segments with sharp ends that occur in both images.

    A gradient above `edge_threshold` grey levels, in any channel, ends a segment.
    """
    gain = left.brightness / right.brightness
    return SegmentMatches(
        *_match_scanlines(
            left.colours, left.gradient, right.colours, right.gradient, gain, edge_threshold, float(max_disparity)
        )
    )


@compile_kernel
def _match_scanlines(
    left: np.ndarray,
    left_gradient: np.ndarray,
    right: np.ndarray,
    right_gradient: np.ndarray,
    gain: float,
    edge_threshold: int,
    max_disparity: float,
) -> tuple[np.ndarray, np.ndarray]:
    height, width = left_gradient.shape
    max_count = width // MIN_SEGMENT_LENGTH_PX + 1
    extents, end_disparities, count = np.empty((height * max_count, 3), np.int64), np.empty((height * max_count, 2)), 0
    left_segments, right_segments = np.empty((max_count, 2), np.int64), np.empty((max_count, 2), np.int64)
    for row in range(height):
        left_count = _find_segments(left[row], left_gradient[row], edge_threshold, left_segments)
        right_count = (
            _find_segments(right[row], right_gradient[row], edge_threshold, right_segments) if left_count else 0
        )
        for left_index in range(left_count):
            first, last = left_segments[left_index, 0], left_segments[left_index, 1]
            # Of several matches, as on repetitive texture, the one with the smallest disparity is used.
            for right_index in range(right_count - 1, -1, -1):
                right_first, right_last = right_segments[right_index, 0], right_segments[right_index, 1]
                is_first_visible, is_last_visible = first > 0 and right_first > 0, last < width - 1
                first_disparity, last_disparity = (
                    first - right_first if is_first_visible else last - right_last,
                    last - right_last if is_last_visible else first - right_first,
                )
                larger, smaller = max(first_disparity, last_disparity), min(first_disparity, last_disparity)
                tolerance = SKEW_TOL_PX + SKEW_REL_TOL * abs(larger)
                is_match = (
                    (is_first_visible or is_last_visible)
                    and larger - smaller < tolerance
                    and smaller > -SKEW_TOL_PX
                    and larger <= max_disparity
                )
                # An invisible end must project outside the image at the other end's disparity.
                is_match &= is_first_visible or (right_first == 0 and first - larger <= tolerance)
                is_match &= is_last_visible or right_last + larger >= width - 1 - tolerance
                if is_match and _is_same_colour(
                    left[row, (first + last) // 2], right[row, (right_first + right_last) // 2], gain
                ):
                    extents[count, 0], extents[count, 1], extents[count, 2] = row, first, last
                    end_disparities[count, 0] = first_disparity if is_first_visible else np.nan
                    end_disparities[count, 1] = last_disparity if is_last_visible else np.nan
                    count += 1
                    break
    return extents[:count], end_disparities[:count]


@compile_kernel
def _find_segments(colours: np.ndarray, gradient: np.ndarray, edge_threshold: int, segments: np.ndarray) -> int:
    """Fill `segments` with the first and last columns of a row's segments that have sharp ends, and return their count.

    A gradient near `edge_threshold` would end a segment at different columns in the two images. The image border counts
    as sharp.
    """
    width, count, first = len(gradient), 0, 0
    while first + MIN_SEGMENT_LENGTH_PX <= width:
        # The search runs backwards, so that one edge skips a whole interval.
        probe = last = first + MIN_SEGMENT_LENGTH_PX - 1
        while probe >= first and gradient[probe] <= edge_threshold:
            probe -= 1
        if probe >= first:
            first = probe + 1
            continue
        while last + 1 < width and gradient[last + 1] <= edge_threshold:
            last += 1
        is_sharp = True
        for end, outside in ((first, max(first - EDGE_WIDTH_PX, 0)), (last, min(last + EDGE_WIDTH_PX, width - 1))):
            contrast = 0.0
            for channel in range(3):
                contrast = max(contrast, abs(float(colours[end, channel]) - float(colours[outside, channel])))
            is_sharp &= contrast >= MIN_END_CONTRAST_RATIO * edge_threshold or outside == end
        segments[count, 0], segments[count, 1] = first, last
        count, first = count + is_sharp, last + 2
    return count


@compile_kernel
def _is_same_colour(left_colour: np.ndarray, right_colour: np.ndarray, gain: float) -> bool:
    """Return whether two RGB values are equal within the tolerance, after scaling `right_colour` by `gain`."""
    distance = max(
        abs(left_colour[0] - gain * right_colour[0]),
        abs(left_colour[1] - gain * right_colour[1]),
        abs(left_colour[2] - gain * right_colour[2]),
    )
    return distance < COLOUR_ABS_TOL + COLOUR_REL_TOL * max(left_colour[0], left_colour[1], left_colour[2])
