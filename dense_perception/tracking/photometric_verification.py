"""Photometric verification and measurement of a patch's motion, independent of the flow estimator.

A patch is compared in four images: the left and the right one of the current frame and of a past frame.
"""

import functools
from typing import NamedTuple

import numpy as np

from ..core.jit import compile_kernel
from ..geometry.pose import Pose
from ..odometry.stereo_frame import StereoFrame

ITERATION_COUNT = 4  # of Gauss-Newton
MIN_NOISE = 1.0  # grey levels
CAUCHY_SCALE = 2.5  # multiple of the typical residual at which a pixel's weight is halved
MAX_PIXEL_ERROR = 25.0  # grey levels; the truncation keeps a few occluded pixels from dominating
MAX_INDEPENDENT_PIXELS = 30  # a patch's errors are correlated, which limits its effective sample size
DISPARITY_OFFSETS_PX = np.arange(-1.2, 1.3, 0.6)  # the estimator's errors that are searched
MIN_VISIBLE_FRACTION = 0.5  # of a patch's pixels, which must lie in all four images


class DisplacementEstimate(NamedTuple):
    displacement: np.ndarray  # (3,) metres, on the past frame's axes
    covariance: np.ndarray


class ImagePatch(NamedTuple):
    """A sparse set of pixels of one frame."""

    frame: StereoFrame
    pixels: np.ndarray  # (N, 3): x, y and disparity
    channel: int  # the colour channel with the highest contrast


class PhotometricErrors(NamedTuple):
    """Mean absolute residuals in grey levels."""

    temporal: float  # between the current and the past image of each camera
    stereo: float  # between the current left and right images

    @property
    def total(self) -> float:
        return self.temporal + self.stereo / 2


class PatchAligner:
    """Aligns a patch with `past_frame`, since which the camera has moved by `pose`."""

    def __init__(self, patch: ImagePatch, past_frame: StereoFrame, pose: Pose) -> None:
        frame, camera = patch.frame, patch.frame.camera
        left, right, past_left, past_right = (
            image[..., patch.channel] for image in (*frame.blurred_images, *past_frame.blurred_images)
        )
        intrinsics = np.array([*vars(camera.left).values(), camera.focal_baseline, frame.disparity_at_infinity], float)
        motion = np.ascontiguousarray(np.column_stack(pose))
        self._compute_residuals = functools.partial(
            _compute_residuals, left, right, past_left, past_right, patch.pixels, intrinsics, motion
        )
        self._min_visible_count = max(MIN_VISIBLE_FRACTION * len(patch.pixels), 1)

    def refine_displacement(self, initial: np.ndarray, prior: DisplacementEstimate) -> DisplacementEstimate | None:
        """Minimise both cameras' photometric error from `initial`. Return None if most of the patch is out of view."""
        displacement, prior_information = initial, np.linalg.inv(prior.covariance)
        for _ in range(ITERATION_COUNT):
            residuals, jacobian = self._compute_residuals(displacement, 0.0)
            if len(residuals) < self._min_visible_count:
                return None
            information, gradient = _build_normal_equations(residuals, jacobian)
            displacement = displacement + np.linalg.solve(
                information + prior_information, gradient + prior_information @ (prior.displacement - displacement)
            )
        return DisplacementEstimate(
            displacement,
            np.linalg.inv(information * min(MAX_INDEPENDENT_PIXELS / len(residuals), 1) + prior_information),
        )

    def compute_errors(self, displacement: np.ndarray, offset: float = 0.0) -> PhotometricErrors:
        """Return the lowest errors for `displacement` over disparity offsets near `offset`; infinite if out of view."""
        candidates = [PhotometricErrors(np.inf, np.inf)]
        for trial_offset in offset + DISPARITY_OFFSETS_PX:
            residuals, _ = self._compute_residuals(displacement, trial_offset)
            if len(residuals) >= self._min_visible_count:
                candidates.append(
                    PhotometricErrors(_compute_mean_error(residuals, 0, 2), _compute_mean_error(residuals, 2, 3))
                )
        return min(candidates, key=lambda errors: errors.total)


def compile_patch_aligner() -> None:
    """Call each kernel once, with the argument types that `PatchAligner` passes."""
    image, pixels = np.zeros((4, 4, 3), np.uint8)[..., 0], np.ones((2, 3))
    residuals, jacobian = _compute_residuals(
        image, image, image, image, pixels, np.ones(6), np.eye(3, 4), np.zeros(3), 0.0
    )
    _build_normal_equations(residuals, jacobian)
    _compute_mean_error(residuals, 0, 1)


@compile_kernel
def _sample_bilinear(image: np.ndarray, x: float, y: float) -> tuple[float, float, float]:
    """Return the interpolated value at (`x`, `y`), and its derivatives in x and y."""
    column, row = int(x), int(y)
    fraction_x, fraction_y = x - column, y - row
    top_left, top_right = np.float64(image[row, column]), np.float64(image[row, column + 1])
    bottom_left, bottom_right = np.float64(image[row + 1, column]), np.float64(image[row + 1, column + 1])
    top, bottom = (
        top_left + fraction_x * (top_right - top_left),
        bottom_left + fraction_x * (bottom_right - bottom_left),
    )
    return (
        top + fraction_y * (bottom - top),
        top_right - top_left + fraction_y * (bottom_right - bottom_left - top_right + top_left),
        bottom - top,
    )


@compile_kernel
def _compute_residuals(
    left: np.ndarray,
    right: np.ndarray,
    past_left: np.ndarray,
    past_right: np.ndarray,
    patch: np.ndarray,
    camera: np.ndarray,
    pose: np.ndarray,
    displacement: np.ndarray,
    offset: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return (M, 3) residuals of the M visible pixels, and the negated (M, 2, 3) Jacobian of the first two columns.

    The columns compare the two left images, the two right images, and the current pair. Each is zero-mean, to cancel
    exposure changes. The Jacobian is with respect to `displacement`.
    """
    fx, fy, cx, cy, focal_baseline, disparity_at_infinity = (
        camera[0],
        camera[1],
        camera[2],
        camera[3],
        camera[4],
        camera[5],
    )
    last_row, last_column = left.shape[0] - 1, left.shape[1] - 1
    residuals, jacobian, count = np.empty((len(patch), 3)), np.empty((len(patch), 2, 3)), 0
    point, sums = np.empty(3), np.zeros(3)
    for index in range(len(patch)):
        x, y, disparity = patch[index, 0], patch[index, 1], max(patch[index, 2] + offset, 1e-3)
        for axis in range(3):
            ray = pose[axis, 0] * (x - cx) / fx + pose[axis, 1] * (y - cy) / fy + pose[axis, 2]
            point[axis] = ray * focal_baseline / disparity + pose[axis, 3] - displacement[axis]
        inverse_depth = 1 / point[2]
        past_x, past_y = fx * point[0] * inverse_depth + cx, fy * point[1] * inverse_depth + cy
        right_x, past_right_x = (
            x - disparity - disparity_at_infinity,
            past_x - focal_baseline * inverse_depth - disparity_at_infinity,
        )
        if not (inverse_depth > 0 and min(past_y, past_x, right_x, past_right_x) >= 0 and max(y, past_y) < last_row):
            continue
        if max(x, past_x, right_x, past_right_x) >= last_column:
            continue
        left_value, right_value = _sample_bilinear(left, x, y)[0], _sample_bilinear(right, right_x, y)[0]
        for side in range(2):
            column = past_right_x if side else past_x
            value, gradient_x, gradient_y = _sample_bilinear(past_right if side else past_left, column, past_y)
            residuals[count, side] = value - (right_value if side else left_value)
            jacobian[count, side, 0], jacobian[count, side, 1] = (
                gradient_x * fx * inverse_depth,
                gradient_y * fy * inverse_depth,
            )
            jacobian[count, side, 2] = (
                -(gradient_x * (column + side * disparity_at_infinity - cx) + gradient_y * (past_y - cy))
                * inverse_depth
            )
        residuals[count, 2] = right_value - left_value
        for term in range(3):
            sums[term] += residuals[count, term]
        count += 1
    for index in range(count):
        for term in range(3):
            residuals[index, term] -= sums[term] / count
    return residuals[:count], jacobian[:count]


@compile_kernel
def _compute_mean_error(residuals: np.ndarray, first_column: int, end_column: int) -> float:
    """Return the mean truncated absolute residual from `first_column` up to `end_column`, which is excluded."""
    total = 0.0
    for row in range(len(residuals)):
        for column in range(first_column, end_column):
            total += min(abs(residuals[row, column]), MAX_PIXEL_ERROR)
    return total / max(len(residuals) * (end_column - first_column), 1)


@compile_kernel
def _build_normal_equations(residuals: np.ndarray, jacobian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (3, 3) information matrix and the (3,) gradient, with Cauchy weights."""
    error_scale = _compute_mean_error(residuals, 0, 2) + MIN_NOISE
    information, gradient = np.zeros((3, 3)), np.zeros(3)
    for index in range(len(jacobian)):
        for side in range(2):
            residual = residuals[index, side]
            weight = 1 / (error_scale**2 + (residual / CAUCHY_SCALE) ** 2)
            for row in range(3):
                gradient[row] += weight * jacobian[index, side, row] * residual
                for column in range(3):
                    information[row, column] += weight * jacobian[index, side, row] * jacobian[index, side, column]
    return information, gradient
