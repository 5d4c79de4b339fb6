"""Disparity of textureless horizontal structures: bars, boards, shelves and table tops.

They have no texture along a row, so an estimator tends to assign them the background's disparity. The ends of their
scanline segments give the true one. But a textureless wall between two foreground objects has such ends too, so a
segment's ends must not be occlusion boundaries, and it must have an outline above and below. With less evidence its
pixels are invalid, and not an obstacle. The thresholds are empirical, from synthetic rooms, the public stereo pairs and
KITTI.
"""

from typing import NamedTuple

import cv2
import numpy as np

from ..core.jit import compile_kernel
from ..inference.resizing import resize_array
from .corrections import DisparityCorrection
from .scanline_segments import ScanlineImage, SegmentMatches, build_scanline_image, compute_row_stride, match_scanlines

# Gradients that end a segment, in grey levels. The first is 6 times that of a noise of 2; the second skips wood grain.
EDGE_THRESHOLDS = (6, 14)
OUTLINE_CONTRAST_RATIO = 2  # of the edge threshold: the colour change between rows that marks an outline
STEREO_CONTRAST_RATIO = 1.5  # the same between the cameras, whose shading can differ by a whole edge threshold
SAMPLE_FRACTIONS = (0.1, 0.3, 0.5, 0.7, 0.9)  # of a segment's length
END_MARGIN_PX = 2  # between a segment's end and its object's edge
EDGE_WIDTH_PX = 5  # from a segment's end, within which a sharp colour change is complete
NEIGHBOUR_OFFSETS_PX = (2, 4, 6)  # past the margin, times 1 + `downscale`, at which the estimate is sampled
MIN_STEP_PX, MIN_STEP_FRACTION = 2.0, 0.1  # by which an end's disparity must exceed its neighbours'
MIN_ERROR_PX, MIN_ERROR_FRACTION = 2.0, 0.08  # by which a segment's disparity must exceed the estimate
OCCLUSION_OFFSETS_PX = (6, 9, 12, 15, 18, 21, 24, 27)  # past an end, at which an occluded segment may continue
MIN_OCCLUSION_SAMPLES = 2  # of those offsets
MAX_OUTLINE_ROWS = 60  # scanlines from a segment to its outline
DISPARITY_TOL_PX = 3  # between segments that support each other
MIN_SUPPORT_FRACTION = 0.4  # of the scanlines within an outline
SLENDER_ASPECT_RATIO = 12  # length over thickness from which one row suffices: the others may leave a tilted bar early
MIN_RESOLVED_SUPPORT = 2  # scanlines, for a resolved disparity
MIN_ONE_ENDED_SUPPORT = 3  # scanlines, for a segment with one end out of view


class TexturelessSegments(NamedTuple):
    """The textureless scanline segments that occur in both images."""

    left: ScanlineImage
    right: ScanlineImage
    row_stride: int
    matches: list[SegmentMatches]  # one entry per value of `EDGE_THRESHOLDS`


def match_segments(left: np.ndarray, right: np.ndarray, max_disparity: float) -> TexturelessSegments:
    """Match the scanline segments of two (H, W, 3) uint8 RGB images at each of `EDGE_THRESHOLDS`."""
    left_scanlines, right_scanlines = build_scanline_image(left), build_scanline_image(right)
    matches = [
        match_scanlines(left_scanlines, right_scanlines, edge_threshold, max_disparity)
        for edge_threshold in EDGE_THRESHOLDS
    ]
    return TexturelessSegments(left_scanlines, right_scanlines, compute_row_stride(len(left)), matches)


def find_missed_segments(
    segments: TexturelessSegments, raw_disparity: np.ndarray, downscale: int
) -> list[DisparityCorrection]:
    """Return corrections for the segments that `raw_disparity` missed. It is in image pixels, on any grid."""
    left, right, row_stride, matches = segments
    disparity = resize_array(raw_disparity, left.gradient.shape, cv2.INTER_NEAREST_EXACT)
    corrections = []
    for edge_threshold, (extents, end_disparities) in zip(EDGE_THRESHOLDS, matches, strict=True):
        corrections += _build_corrections(
            extents, end_disparities, disparity, left.colours, right.colours, edge_threshold, row_stride, downscale
        )
    return corrections


@compile_kernel
def _build_corrections(
    extents: np.ndarray,
    end_disparities: np.ndarray,
    disparity: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    edge_threshold: int,
    row_stride: int,
    downscale: int,
) -> list[DisparityCorrection]:
    """Return corrections for the segments that `disparity` missed and that have the evidence of a foreground object."""
    # An invisible end takes the other end's disparity.
    ends, is_foreground = np.empty_like(end_disparities), np.empty(len(extents), np.bool_)
    for index in range(len(extents)):
        row_estimate, is_foreground[index] = disparity[extents[index, 0]], True
        for side in range(2):
            is_visible = not np.isnan(end_disparities[index, side])
            ends[index, side] = end_disparities[index, side if is_visible else 1 - side]
            if is_visible:
                farthest, nearest = _sample_neighbour_range(
                    row_estimate, extents[index, 1 + side], 2 * side - 1, downscale
                )
                # An end may be a neighbouring object's edge. A single end must be nearer than all its neighbours.
                neighbour = nearest if np.isnan(end_disparities[index, 1 - side]) else farthest
                is_foreground[index] &= ends[index, side] - neighbour > max(
                    MIN_STEP_PX, MIN_STEP_FRACTION * ends[index, side]
                )

    corrections = []
    for index in range(len(extents)):
        row, first, last = extents[index, 0], extents[index, 1], extents[index, 2]
        is_first_visible, is_last_visible = (
            not np.isnan(end_disparities[index, 0]),
            not np.isnan(end_disparities[index, 1]),
        )
        row_estimate = disparity[row]
        if not is_foreground[index] or not _is_missed(
            row_estimate, left, right, extents[index], ends[index], is_last_visible, edge_threshold
        ):
            continue
        above, below = (
            _count_rows_to_outline(left, extents[index], -1, edge_threshold),
            _count_rows_to_outline(left, extents[index], 1, edge_threshold),
        )
        if max(above, below) == MAX_OUTLINE_ROWS:
            continue
        thickness, support = above + below + 1, _count_support(extents, ends, is_foreground, index, above, below)
        has_both_ends = is_first_visible and is_last_visible
        is_slender = has_both_ends and last - first >= SLENDER_ASPECT_RATIO * row_stride * thickness
        is_supported = support >= MIN_SUPPORT_FRACTION * thickness and (
            has_both_ends or support >= MIN_ONE_ENDED_SUPPORT
        )
        is_first_edge = is_first_visible and not _is_occluded_end(left, row, first, -1, edge_threshold)
        is_last_edge = is_last_visible and not _is_occluded_end(left, row, last, 1, edge_threshold)
        if (is_slender or is_supported) and (is_first_edge or is_last_edge):
            is_resolved = is_first_edge and is_last_edge and support >= MIN_RESOLVED_SUPPORT
            corrections.append(
                (row_stride * row, row_stride * (row + 1) - 1, first, last, ends[index, 0], ends[index, 1], is_resolved)
            )
    return corrections


@compile_kernel
def _sample_neighbour_range(row_estimate: np.ndarray, end: int, direction: int, downscale: int) -> tuple[float, float]:
    """Return the minimum and maximum of `row_estimate` just past a segment's `end`."""
    minimum, maximum = np.inf, -np.inf
    for offset in NEIGHBOUR_OFFSETS_PX:
        disparity = row_estimate[
            min(max(end + direction * (END_MARGIN_PX + offset * (1 + downscale)), 0), len(row_estimate) - 1)
        ]
        minimum, maximum = min(minimum, disparity), max(maximum, disparity)
    return minimum, maximum


@compile_kernel
def _is_missed(
    row_estimate: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    extent: np.ndarray,
    ends: np.ndarray,
    is_last_visible: bool,
    edge_threshold: int,
) -> bool:
    """Return whether a segment is nearer than part of `row_estimate`, and the right image contradicts that estimate."""
    row, first, last = extent[0], extent[1], extent[2]
    is_nearer, min_estimate, length = False, np.inf, last - first
    for fraction in SAMPLE_FRACTIONS:
        expected, estimated = ends[0] + fraction * (ends[1] - ends[0]), row_estimate[int(first + fraction * length)]
        is_nearer |= expected - estimated > max(MIN_ERROR_PX, MIN_ERROR_FRACTION * expected)
        min_estimate = min(min_estimate, estimated)
    overhang = ends[1] - min_estimate
    if not is_nearer or not is_last_visible:
        return is_nearer and overhang < length
    # At the estimated disparity, the segment's last part projects past the end of its match, onto another colour.
    column = min(
        max(int(last - ends[1] + max(overhang - min(overhang, length) / 2, EDGE_WIDTH_PX)), 0), len(row_estimate) - 1
    )
    middle = (first + last) // 2
    match_column = min(max(int(middle - (ends[0] + ends[1]) / 2), 0), len(row_estimate) - 1)
    differs_from_match = _compute_colour_distance(right, row, match_column, right, row, column) > edge_threshold
    return (
        differs_from_match
        and _compute_colour_distance(left, row, middle, right, row, column) > STEREO_CONTRAST_RATIO * edge_threshold
    )


@compile_kernel
def _is_occluded_end(image: np.ndarray, row: int, end: int, direction: int, edge_threshold: int) -> bool:
    """Return whether a segment's colour continues past `end`, as that of the sky does past a pole."""
    match_count = 0
    for offset in OCCLUSION_OFFSETS_PX:
        column = min(max(end + direction * offset, 0), image.shape[1] - 1)
        match_count += (
            _compute_colour_distance(image, row, end - direction * END_MARGIN_PX, image, row, column) <= edge_threshold
        )
    return match_count >= MIN_OCCLUSION_SAMPLES


@compile_kernel
def _count_rows_to_outline(image: np.ndarray, extent: np.ndarray, direction: int, edge_threshold: int) -> int:
    """Return over how many more rows the colour continues at half of the samples, up to `MAX_OUTLINE_ROWS`."""
    row, first, last = extent[0], extent[1], extent[2]
    ended_bits = 0  # one bit per sample
    for count in range(MAX_OUTLINE_ROWS):
        probe_row, ended_count = min(max(row + direction * (count + 1), 0), len(image) - 1), 0
        for sample in range(len(SAMPLE_FRACTIONS)):
            column = int(first + SAMPLE_FRACTIONS[sample] * (last - first))
            ended_bits |= (
                _compute_colour_distance(image, row, column, image, probe_row, column)
                >= OUTLINE_CONTRAST_RATIO * edge_threshold
            ) << sample
            ended_count += ended_bits >> sample & 1
        if 2 * ended_count > len(SAMPLE_FRACTIONS):
            return count
    return MAX_OUTLINE_ROWS


@compile_kernel
def _count_support(
    extents: np.ndarray, ends: np.ndarray, is_eligible: np.ndarray, index: int, above: int, below: int
) -> int:
    """Count the eligible segments within the outline that span the middle of segment `index` and have its disparity."""
    row, middle, neighbour, support = extents[index, 0], (extents[index, 1] + extents[index, 2]) // 2, index, 0
    while neighbour > 0 and extents[neighbour - 1, 0] >= row - above:
        neighbour -= 1
    while neighbour < len(extents) and extents[neighbour, 0] <= row + below:
        difference = abs(ends[neighbour, 0] + ends[neighbour, 1] - ends[index, 0] - ends[index, 1]) / 2
        support += (
            is_eligible[neighbour]
            and extents[neighbour, 1] < middle < extents[neighbour, 2]
            and difference <= DISPARITY_TOL_PX
        )
        neighbour += 1
    return support


@compile_kernel
def _compute_colour_distance(
    first_image: np.ndarray, first_y: int, first_x: int, second_image: np.ndarray, second_y: int, second_x: int
) -> float:
    """Return the largest difference between two pixels over the three channels, in grey levels."""
    distance = 0.0
    for channel in range(3):
        distance = max(
            distance,
            abs(float(first_image[first_y, first_x, channel]) - float(second_image[second_y, second_x, channel])),
        )
    return distance
