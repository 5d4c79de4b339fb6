"""Depth and its noise in the ground-aligned frame: a column for each beam, and a row for each elevation."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from ..camera.pinhole import StereoCamera
from ..config import MappingConfig
from ..core.jit import compile_kernel
from ..core.validity import OUTSIDE, Validity
from ..depth.verification import VerifiedDisparity
from .ground_plane import Floor

CONFIG = MappingConfig()
KNOWN = int(Validity.KNOWN)
ROW_COUNT = 240  # rays per beam
BEAM_STRIDE_PX = 2  # between beams, at the centre of the image; an estimator resolves nothing thinner
MAX_ANGLE_RAD = math.radians(80)  # of elevation and azimuth
MAX_DISTANCE_M = 1e3  # greater distances are clamped, so that every point has a finite height
BRIGHTNESS_WINDOW_PX = 7  # side length of the box filter that gives a ray's brightness


class RangeImage(NamedTuple):
    """Per-ray arrays are `(ROW_COUNT, beams)`, in order of increasing elevation. Distances are horizontal metres."""

    floor: Floor
    angles: np.ndarray  # (beams,) radians, evenly spaced from right to left
    scan_angles: np.ndarray  # of the laser scan: finer, and within the view of a camera without pitch and roll
    slopes: np.ndarray  # (ROW_COUNT,): the tangent of the elevation
    distance: np.ndarray  # unverified where the validity is not `KNOWN`
    relative_sigma: np.ndarray  # the standard deviation of `distance`, as a fraction of it
    validity: np.ndarray  # a `Validity`, or `OUTSIDE` the image
    beam_terms: np.ndarray  # (beams, 3); a ray's homogeneous pixel is the sum of its beam's term and its row's term
    row_terms: np.ndarray  # (ROW_COUNT, 3)

    @property
    def is_inside(self) -> np.ndarray:
        return self.validity != OUTSIDE

    @property
    def beam_angle(self) -> float:
        """The angle between adjacent beams, in radians."""
        return float(self.angles[1] - self.angles[0])

    @property
    def row_angle(self) -> float:
        """The angle between adjacent rows, in radians."""
        return math.atan(self.slopes[1]) - math.atan(self.slopes[0])

    def sample_brightness(self, grey: np.ndarray, rows: np.ndarray, beams: np.ndarray) -> np.ndarray:
        """Return the local mean of the image `grey` at the `(N, M)` `rows` of the `(M,)` `beams`."""
        x, y, depth = (self.beam_terms[beams] + self.row_terms[rows]).transpose(2, 0, 1)
        blurred = cv2.blur(grey, (BRIGHTNESS_WINDOW_PX, BRIGHTNESS_WINDOW_PX))
        return cv2.remap(blurred, x / depth, y / depth, cv2.INTER_NEAREST).astype(np.float32)


def build_range_image(
    verified: VerifiedDisparity, image_size: tuple[int, int], camera: StereoCamera, floor: Floor
) -> RangeImage:
    """Resample `verified`, which may be on a coarser grid than the image, by azimuth and elevation."""
    (height, width), pinhole, to_ground = image_size, camera.left, floor.level
    x, y = np.meshgrid([0, pinhole.cx, width - 1], [0, pinhole.cy, height - 1])
    forward, left, up = to_ground @ pinhole.unproject_pixels(x.ravel(), y.ravel(), np.ones(9, np.float32)).T
    elevations = np.arctan2(up, np.where(forward > 0, np.hypot(forward, left), 0)).clip(-MAX_ANGLE_RAD, MAX_ANGLE_RAD)
    slopes = np.tan(np.linspace(elevations.min(), elevations.max(), ROW_COUNT, dtype=np.float32))

    first, last = (math.atan((pinhole.cx - column) / pinhole.fx) for column in (width - 1, 0))
    scan_angles = np.linspace(first, last, math.ceil((last - first) * pinhole.fx) + 1)
    step_count = math.ceil(len(scan_angles) / BEAM_STRIDE_PX)
    beam_angle = (last - first) / step_count
    azimuths = (np.arctan2(left, forward).clip(-MAX_ANGLE_RAD, MAX_ANGLE_RAD) - first) / beam_angle
    start, stop = min(round(azimuths.min()), 0), max(round(azimuths.max()), step_count)
    angles = first + beam_angle * np.arange(start, stop + 1)

    # At a horizontal distance of 1 m a ray is at (cos, sin, slope), whose projection is the sum of two terms.
    to_pixels = (pinhole.matrix @ to_ground.T).astype(np.float32)
    beam_terms = np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32) @ to_pixels[:, :2].T
    row_terms = slopes[:, None] * to_pixels[:, 2]
    scale = np.divide(verified.validity.shape, image_size)
    distance, relative_sigma, validity = _sample_rays(
        verified.dense_disparity,
        verified.disparity_min,
        verified.disparity_max,
        verified.validity,
        beam_terms,
        row_terms,
        np.array([*scale, camera.focal_baseline, CONFIG.sigma_per_margin, *CONFIG.max_valid_sigma], np.float32),
    )
    if (validity == int(Validity.BODY)).any():
        # A self mask at the border only narrows the view. Elsewhere it may occlude an obstacle, so it stays unknown.
        is_occluded = validity >= int(Validity.BODY)
        validity[np.logical_and.accumulate(is_occluded) | np.logical_and.accumulate(is_occluded[::-1])[::-1]] = OUTSIDE
    return RangeImage(floor, angles, scan_angles, slopes, distance, relative_sigma, validity, beam_terms, row_terms)


@compile_kernel
def _sample_rays(
    disparity: np.ndarray,
    disparity_min: np.ndarray,
    disparity_max: np.ndarray,
    pixel_validity: np.ndarray,
    beam_terms: np.ndarray,
    row_terms: np.ndarray,
    parameters: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    scale_y, scale_x, focal_baseline, sigma_per_margin, valid_sigma_cells, valid_sigma_fraction = parameters
    shape, half, farthest = (len(row_terms), len(beam_terms)), np.float32(0.5), np.float32(MAX_DISTANCE_M)
    distance, relative_sigma = np.empty((2, *shape), np.float32)
    validity = np.empty(shape, np.uint8)
    for row in range(shape[0]):
        for beam in range(shape[1]):
            inverse_depth = np.float32(1) / (beam_terms[beam, 2] + row_terms[row, 2])
            x = ((beam_terms[beam, 0] + row_terms[row, 0]) * inverse_depth + half) * scale_x
            y = ((beam_terms[beam, 1] + row_terms[row, 1]) * inverse_depth + half) * scale_y
            if not (inverse_depth > 0 and 0 <= x < disparity.shape[1] and 0 <= y < disparity.shape[0]):
                distance[row, beam] = farthest
                relative_sigma[row, beam], validity[row, beam] = 0, OUTSIDE
                continue
            pixel, product = (np.uint32(y), np.uint32(x)), focal_baseline * inverse_depth
            value = max(disparity[pixel], product / farthest)
            distance[row, beam] = product / value
            # An unbounded pixel has no match. It is part of a hole, and its estimate is the only hint of an obstacle.
            upper = abs(disparity_max[pixel] - value) if disparity_max[pixel] < np.inf else np.float32(0)
            lower = abs(value - disparity_min[pixel])
            # A bound that is far beyond the other is a second hypothesis, so the harmonic mean gives the spread.
            mean_margin = np.float32(2) * upper * lower / (upper + lower + np.float32(1e-9))
            sigma = sigma_per_margin * mean_margin
            if pixel_validity[pixel] == KNOWN:
                sigma = min(sigma, valid_sigma_cells / scale_x + valid_sigma_fraction * value)
            relative_sigma[row, beam] = sigma / value
            validity[row, beam] = pixel_validity[pixel]
    return distance, relative_sigma, validity
