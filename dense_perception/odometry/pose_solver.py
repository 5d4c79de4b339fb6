"""Rigid motion estimation from correspondences between a stereo frame and a later image."""

import math
from typing import NamedTuple

import numpy as np

from ..camera.pinhole import StereoCamera
from ..core.jit import compile_kernel
from ..geometry.pose import Pose

MIN_INLIER_COUNT = 16
HYPOTHESIS_COUNT, MINIMAL_SAMPLE_SIZE = 64, 3
# A free disparity offset needs one more point per sample.
RANDOM_SAMPLES = np.random.default_rng(0).random((HYPOTHESIS_COUNT, MINIMAL_SAMPLE_SIZE + 1))
REFINEMENT_COUNT = 4
# The reprojection tolerance: a constant, plus fractions of a point's translational parallax and of its total flow.
TOLERANCE_PX, PARALLAX_REL_TOL, FLOW_REL_TOL = 0.7, 0.02, 0.02
OFFSET_SIGMA_PX, FREE_OFFSET_SIGMA_PX = 0.2, 20.0  # priors of the disparity offset: calibrated and decalibrated rig
CAUCHY_SCALE = 2.0  # multiple of the median error at which a match's weight is halved
MIN_ERROR_SCALE = 0.03  # of the tolerance; even noise-free images are not matched exactly
MIN_MID_DEPTH_FRACTION = 0.08  # of the points, in the middle third of their inverse depths
MIN_DEPTH_RATIO = 1e-3  # of a point's earlier depth; a point that has passed behind the camera is clamped to it
DAMPING = 1e-9  # keeps the equations solvable where the points do not constrain the motion


class Correspondences(NamedTuple):
    camera: StereoCamera
    rays: np.ndarray  # (N, 3): in the earlier frame, at a depth of one
    inverse_depth: np.ndarray  # (N,) 1/m, which also represents points at infinity
    pixels: np.ndarray  # (N, 2): in the later image

    def select(self, mask: np.ndarray) -> "Correspondences":
        return Correspondences(self.camera, self.rays[mask], self.inverse_depth[mask], self.pixels[mask])

    @property
    def has_intermediate_depths(self) -> bool:
        """Whether the points fill their depth range. A lorry before a distant wall may also fit one rigid motion."""
        far, near = np.sort(self.inverse_depth)[len(self.inverse_depth) * np.array([1, 9]) // 10]
        return bool(np.mean(np.abs(self.inverse_depth - (far + near) / 2) < (near - far) / 6) >= MIN_MID_DEPTH_FRACTION)

    @property
    def yaw_gain(self) -> np.ndarray:
        """(N,): each point's displacement by a yaw of the right camera, relative to that of the image centre."""
        return 1 + np.square(self.rays[:, 0] - self.inverse_depth * self.camera.baseline)

    def remove_offset(self, offset: float) -> "Correspondences":
        """Remove the effect of a right camera's yaw that adds `offset` pixels of disparity at the image centre."""
        return self._replace(inverse_depth=self.inverse_depth - offset * self.yaw_gain / self.camera.focal_baseline)


class MotionEstimate(NamedTuple):
    """The camera's motion relative to one rigid body."""

    pose: Pose
    errors: np.ndarray  # (N,): reprojection errors, in multiples of the tolerance
    covariance: np.ndarray  # (6, 6): of translation and rotation, on the later frame's axes, from the residuals
    disparity_offset: float  # pixels of disparity that a yaw of the right camera adds at the image centre
    offset_variance: float
    uniform_offset_gain: float  # the response of `disparity_offset` to one pixel added to every disparity

    @property
    def inlier_mask(self) -> np.ndarray:
        """(N,) bool: the correspondences on that body."""
        return self.errors < 1


def transform_rays(rays: np.ndarray, inverse_depth: np.ndarray, pose: Pose) -> np.ndarray:
    """Return (N, 3) static points in the camera's frame after it moved by `pose`, each divided by its earlier depth."""
    return (rays - inverse_depth[:, None] * pose.step) @ pose.rotation


def estimate_motion(
    matches: Correspondences, initial_pose: Pose, candidate_mask: np.ndarray, is_offset_free: bool = False
) -> MotionEstimate | None:
    """Estimate the dominant motion within `candidate_mask` by RANSAC. Return None if it has too few inliers.

    If `is_offset_free`, all disparities may have an offset of several pixels.
    """
    if np.count_nonzero(candidate_mask) < MIN_INLIER_COUNT:
        return None
    if is_offset_free and not initial_pose.step.any():  # only a translation makes an offset observable
        for is_free in (False, True):
            initial_pose, *_ = _find_best_hypothesis(matches.select(candidate_mask), initial_pose, is_free)
    pose, offset, inlier_mask = _find_best_hypothesis(matches.select(candidate_mask), initial_pose, is_offset_free)
    if np.count_nonzero(inlier_mask) < MIN_INLIER_COUNT:
        return None
    offset_sigma = FREE_OFFSET_SIGMA_PX if is_offset_free else OFFSET_SIGMA_PX
    for _ in range(REFINEMENT_COUNT):
        errors, count, sums = _build_normal_equations(
            *_linearise_reprojection(matches, pose, offset), candidate_mask, matches.yaw_gain
        )
        if count < MIN_INLIER_COUNT:
            return None
        information, gradient, uniform_gradient = sums[:, :7] + DAMPING * np.eye(7), sums[:, 7], sums[:, 8]
        offset_covariance = np.linalg.inv(information)[6]
        measured_offset = offset + offset_covariance @ gradient
        # No calibration is exact, and an offset of 0.1 px changes a car's estimated translation by 1%.
        information[6, 6] += 1 / offset_sigma**2
        gradient[6] -= offset / offset_sigma**2
        covariance = np.linalg.inv(information)
        update = covariance @ gradient
        pose, offset = pose.compose(Pose.from_vector(update[:6])), offset + update[6]
    return MotionEstimate(
        pose=pose,
        errors=errors,
        covariance=covariance[:6, :6],
        disparity_offset=float(measured_offset),
        offset_variance=float(offset_covariance[6]),
        uniform_offset_gain=float(offset_covariance @ uniform_gradient),
    )


def _find_best_hypothesis(
    matches: Correspondences, initial_pose: Pose, is_offset_free: bool
) -> tuple[Pose, float, np.ndarray]:
    """Return the pose, the disparity offset and the inlier mask of the best minimal-sample hypothesis."""
    residuals, jacobian = _linearise_reprojection(matches, initial_pose, 0.0, at_observations=True)
    unknown_count, sample_size = 6 + is_offset_free, MINIMAL_SAMPLE_SIZE + is_offset_free
    jacobian = jacobian[..., :unknown_count]
    sample_indices = (RANDOM_SAMPLES[:, :sample_size] * len(residuals)).astype(int)
    design, target = (
        jacobian[sample_indices].reshape(HYPOTHESIS_COUNT, -1, unknown_count),
        residuals[sample_indices].reshape(HYPOTHESIS_COUNT, -1, 1),
    )
    transposed = design.swapaxes(1, 2)
    normal = transposed @ design
    normal += DAMPING * normal.max() * np.eye(unknown_count)
    updates = np.linalg.solve(normal, transposed @ target)[..., 0]
    errors = np.square(residuals.reshape(-1, 1) - jacobian.reshape(-1, unknown_count) @ updates.T)
    errors = errors[::2] + errors[1::2]
    best = np.minimum(errors, 1).sum(0).argmin()
    pose, offset = initial_pose.compose(Pose.from_vector(updates[best, :6])), 0.0
    if is_offset_free:  # the observable is the product of offset and translation
        offset = updates[best, 6] * initial_pose.magnitudes[0] / (pose.magnitudes[0] + DAMPING)
    return pose, offset, errors[:, best] < 1


def _linearise_reprojection(
    matches: Correspondences, pose: Pose, offset: float, at_observations: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 2) reprojection residuals at `pose`, in tolerances, and the prediction's (N, 2, 7) Jacobian.

    The Jacobian is with respect to an incremental translation and rotation, and to the disparity offset. Evaluated
    `at_observations`, it is valid for a translation of any length; otherwise it is free of the observations' noise.
    """
    camera, inverse_depth = matches.camera.left, matches.remove_offset(offset).inverse_depth
    observed = (matches.pixels - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
    return _compute_residuals(
        matches.rays,
        inverse_depth,
        matches.yaw_gain / matches.camera.focal_baseline,
        transform_rays(matches.rays, inverse_depth, pose),
        observed,
        pose.step @ pose.rotation,
        np.array([camera.fx, camera.fy], float),
        at_observations,
    )


@compile_kernel
def _compute_residuals(
    rays: np.ndarray,
    inverse_depth: np.ndarray,
    offset_derivatives: np.ndarray,
    points: np.ndarray,
    observed: np.ndarray,
    translation: np.ndarray,
    focal: np.ndarray,
    at_observations: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """`points` are from `transform_rays`, `observed` is at unit depth, and `translation` is on the later axes."""
    residuals, jacobian = np.empty((len(rays), 2)), np.empty((len(rays), 2, 7))
    for index in range(len(rays)):
        depth = max(points[index, 2], MIN_DEPTH_RATIO)
        predicted, measured = (
            (points[index, 0] / depth, points[index, 1] / depth),
            (observed[index, 0], observed[index, 1]),
        )
        x, y = measured if at_observations else predicted
        later_inverse_depth, offset_derivative = inverse_depth[index] / depth, offset_derivatives[index]
        # Per unit of inverse depth.
        parallax_x, parallax_y = (
            (translation[0] - x * translation[2]) / depth,
            (translation[1] - y * translation[2]) / depth,
        )
        parallax = abs(inverse_depth[index]) * math.hypot(parallax_x, parallax_y)
        flow = math.hypot(measured[0] - rays[index, 0], measured[1] - rays[index, 1])
        tolerance = TOLERANCE_PX + focal[0] * (PARALLAX_REL_TOL * parallax + FLOW_REL_TOL * flow)
        derivatives = (
            (-later_inverse_depth, 0.0, x * later_inverse_depth, x * y, -1 - x * x, y, parallax_x * offset_derivative),
            (0.0, -later_inverse_depth, y * later_inverse_depth, 1 + y * y, -x * y, -x, parallax_y * offset_derivative),
        )
        for axis in range(2):
            residuals[index, axis] = (measured[axis] - predicted[axis]) * focal[axis] / tolerance
            for parameter in range(7):
                jacobian[index, axis, parameter] = derivatives[axis][parameter] * focal[axis] / tolerance
    return residuals, jacobian


def _build_normal_equations(
    residuals: np.ndarray, jacobian: np.ndarray, candidate_mask: np.ndarray, yaw_gain: np.ndarray
) -> tuple[np.ndarray, int, np.ndarray]:
    """Return the (N,) errors, the inlier count, and the Cauchy-weighted (7, 9) normal equations.

    Their columns are the transposed Jacobian's products with the Jacobian, with the residuals, and with the change of
    the residuals for one pixel added to every disparity.
    """
    errors = np.hypot(residuals[:, 0], residuals[:, 1])
    is_inlier = candidate_mask & (errors < 1)
    inlier_errors = np.sort(errors[is_inlier])
    error_scale = MIN_ERROR_SCALE + (inlier_errors[len(inlier_errors) // 2] if len(inlier_errors) else 0)
    weights = is_inlier / (error_scale**2 + np.square(errors / CAUCHY_SCALE))
    columns = np.dstack([jacobian, residuals, jacobian[..., 6] / yaw_gain[:, None]]).reshape(-1, 9)
    return errors, len(inlier_errors), (columns[:, :7].T * weights.repeat(2)) @ columns
