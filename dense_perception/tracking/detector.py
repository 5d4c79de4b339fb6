"""Detection of moving objects in one frame.

Residual flow yields candidate regions, which must be foreground in 3-D and pass photometric verification. The
thresholds are empirical, from synthetic sequences and KITTI.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..config import TrackingConfig
from ..geometry.pose import Pose
from ..odometry.stereo_frame import StereoFrame
from .candidates import (
    MIN_CELL_COUNT,
    grow_region,
    is_same_surface,
    select_cells,
    select_core_cells,
)
from .photometric_verification import DisplacementEstimate, ImagePatch, PatchAligner
from .residual_flow import CellIndices, ResidualFlowField, ResidualSample, project_points

CONFIG = TrackingConfig()
PATCH_PIXEL_COUNT = 200
RANDOM_SAMPLES = np.random.default_rng(0).random((2 * PATCH_PIXEL_COUNT, 3))  # a row selects a cell and a pixel in it
MIN_EIGENVALUE_RATIO = 0.08  # of a patch's structure tensor
TARGET_RESIDUAL_PX = 12.0  # a patch is compared with the past frame since which its residual flow sums to this
DECAY_COMPENSATION = 1.3  # converts an exponentially decayed sum of intervals to the approximate tracking duration
FIT_ITERATION_COUNT = 3
FLOW_ERROR_FRACTION = 0.4  # of the tolerance: the per-frame flow error common to a whole patch
FLOW_BIAS_FRACTION = 0.3  # by which a small object's flow may be biased towards its background's
IMAGE_NOISE = 1.0  # grey levels
# The apparent displacement of a static object, as fractions of the camera's translation and rotation.
LONGITUDINAL_ERROR_FRACTION, LATERAL_ERROR_FRACTION, ROTATION_ERROR_FRACTION = 0.03, 0.01, 0.02
MAX_RELATIVE_WIDTH = 10.0  # of a disparity interval over the disparity, which stands for an unbounded one
EPSILON_PX = 1e-3  # prevents division by zero


class PastFrame(NamedTuple):
    frame: StereoFrame
    pose: Pose  # the camera's motion since `frame`


class VelocityEstimate(NamedTuple):
    """A patch's velocity without the ego-motion, in m/s on the current camera axes."""

    value: np.ndarray  # (3,)
    covariance: np.ndarray
    frame_count: int  # over which it was measured
    motion_score: float  # the relative increase in photometric error under the static hypothesis; 0 if not verified


class Candidate(NamedTuple):
    cells: CellIndices
    may_rest: bool = False  # whether it is an object even if it does not move
    label: int = 0


class Detection(NamedTuple):
    cells: CellIndices
    points: np.ndarray  # (N, 3) metres, one per cell
    relative_depth_sigma: float  # of all points together
    velocity: VelocityEstimate
    label: int


def verify_candidates(
    candidates: Iterable[Candidate],
    field: ResidualFlowField,
    frame: StereoFrame,
    history: Sequence[PastFrame],
    interval_width: np.ndarray,
) -> list[Detection]:
    """Return the disjoint detections in `frame`, for which earlier `candidates` have priority.

    `history` holds earlier frames, newest first. `interval_width` is that of the disparity, on the grid of `field`.
    """
    detections, is_assigned = [], np.zeros(field.disparity.shape, bool)
    interval, relative_pose = frame.stamp - history[0].frame.stamp, history[0].pose
    for cells, may_rest, label in candidates:
        if len(cells[0]) < MIN_CELL_COUNT or is_assigned[cells].mean() > 1 / 2:
            continue
        core = select_core_cells(field, cells)
        velocity = _estimate_velocity(_sample_patch(field, core, frame), field.sample_cells(core), frame.stamp, history)
        if velocity.motion_score and not label:
            cells = grow_region(field, cells, relative_pose.rotation @ velocity.value * interval, is_assigned)
        elif may_rest:
            cells = select_cells(cells, ~is_assigned[cells])
        else:
            continue
        if len(cells[0]) >= MIN_CELL_COUNT:
            is_assigned[cells] = True
            relative_width = min(float(np.median(interval_width[cells] / field.disparity[cells])), MAX_RELATIVE_WIDTH)
            depth_sigma = CONFIG.sigma_per_interval * relative_width
            detections.append(Detection(cells, field.unproject_cells(cells), depth_sigma, velocity, label))
    return detections


def _sample_patch(field: ResidualFlowField, cells: CellIndices, frame: StereoFrame) -> ImagePatch | None:
    """Return the pixels in `cells` with the strongest gradients, or None if those have a single orientation.

    This is the aperture problem: a wire or a rail is uniform along its length, and appears to move with the camera.
    """
    size, (height, width) = field.grid.stride // 2 * 2 + 1, frame.left.shape
    indices = (RANDOM_SAMPLES[:, 0] * len(cells[0])).astype(int)
    cells = select_cells(cells, indices)
    pixels = field.grid.pixels[cells].astype(int) + (RANDOM_SAMPLES[:, 1:] * size).astype(int) - size // 2
    x, y = pixels.clip(1, (width - 2, height - 2)).T
    is_on_surface, image = is_same_surface(field.disparity[cells], frame.disparity[y, x]), frame.blurred_images[0]
    x, y = x[is_on_surface], y[is_on_surface]
    flat_indices, strides, colours = y * width + x, np.array([[1], [width]]), image.reshape(-1, 3)
    gradients = colours.take(flat_indices + strides, 0).astype(np.float32) - colours.take(flat_indices - strides, 0)
    magnitudes = np.abs(gradients).sum(0)
    channel = int(magnitudes.sum(0).argmax())
    best_indices = np.argsort(-magnitudes[:, channel])[:PATCH_PIXEL_COUNT]
    directions = gradients[:, best_indices, channel] / np.sqrt(magnitudes[best_indices, channel] + 1)
    min_eigenvalue, max_eigenvalue = np.linalg.eigvalsh(directions @ directions.T)
    if min_eigenvalue <= MIN_EIGENVALUE_RATIO * max_eigenvalue:
        return None
    return ImagePatch(frame, np.column_stack([x, y, frame.disparity[y, x]])[best_indices], channel)


def _estimate_velocity(
    patch: ImagePatch | None, sample: ResidualSample, stamp: float, history: Sequence[PastFrame]
) -> VelocityEstimate:
    """Return the velocity of `sample` from its flow, refined and verified on `patch` if that can be aligned."""
    previous = history[0]
    interval, relative_pose = stamp - previous.frame.stamp, previous.pose
    mean_residual = np.linalg.norm(sample.residual, axis=0).mean() + EPSILON_PX
    target_age_s = min(TARGET_RESIDUAL_PX / mean_residual * interval, DECAY_COMPENSATION * sample.tracked_time_s.mean())
    oldest = min(history, key=lambda past: abs(stamp - past.frame.stamp - target_age_s))

    # The previous frame is aligned first, because there the flow's error is small enough for convergence.
    flow_estimate = _fit_displacement(sample)
    velocity = flow_estimate.displacement @ relative_pose.rotation / interval
    flow_covariance = relative_pose.rotation.T @ flow_estimate.covariance @ relative_pose.rotation / interval**2
    static_covariance = _compute_static_covariance(sample, relative_pose) / interval**2
    unrefined = VelocityEstimate(velocity, flow_covariance + static_covariance, 1, 0.0)
    if patch is None:
        return unrefined
    for past in [previous] if oldest is previous else [previous, oldest]:
        age_s, aligner = stamp - past.frame.stamp, PatchAligner(patch, past.frame, past.pose)
        to_past = past.pose.rotation @ relative_pose.rotation.T * (age_s / interval)
        prior = DisplacementEstimate(
            to_past @ flow_estimate.displacement, to_past @ flow_estimate.covariance @ to_past.T
        )
        if (refined := aligner.refine_displacement(past.pose.rotation @ velocity * age_s, prior)) is None:
            return unrefined
        displacement, to_velocity = refined.displacement, past.pose.rotation.T / age_s
        velocity, covariance = to_velocity @ displacement, to_velocity @ refined.covariance @ to_velocity.T

    is_significant = (
        velocity @ np.linalg.solve(covariance + static_covariance, velocity) >= CONFIG.min_velocity_sigmas**2
    )
    frame_count = round(age_s / interval)
    if is_significant and (motion_score := _compute_motion_score(aligner, displacement, sample, relative_pose)):
        return VelocityEstimate(velocity, covariance, frame_count, motion_score)
    return VelocityEstimate(velocity, covariance + static_covariance / frame_count, frame_count, 0.0)


def _compute_motion_score(
    aligner: PatchAligner, displacement: np.ndarray, sample: ResidualSample, relative_pose: Pose
) -> float:
    """Return the motion score of `displacement`, or zero unless it explains the patch better than a static one."""
    moving_errors, motion_score = aligner.compute_errors(displacement), np.inf
    if moving_errors.total == np.inf:
        return 0.0
    for offset in (0.0, _estimate_static_offset(sample, relative_pose)):
        error_increase = aligner.compute_errors(np.zeros(3), offset).total - moving_errors.total
        motion_score = min(motion_score, error_increase / (moving_errors.temporal + IMAGE_NOISE))
        if not motion_score > CONFIG.min_motion_score:
            return 0.0
    return motion_score if motion_score < np.inf else 0.0  # a static patch would have been out of view


def _fit_displacement(sample: ResidualSample) -> DisplacementEstimate:
    """Fit a per-frame 3-D displacement to the residuals of `sample`. Both scale change and disparity constrain z."""
    left, noise = sample.camera.left, FLOW_ERROR_FRACTION * sample.tolerance
    x, y, disparity = project_points(sample.static_points, sample.camera) + sample.residual
    # A point's projection, multiplied by its depth, is linear in its displacement.
    jacobian = np.zeros((3, len(x), 3))
    jacobian[0, :, 0], jacobian[1, :, 1] = -left.fx, -left.fy
    jacobian[..., 2] = x - left.cx, y - left.cy, disparity
    jacobian /= sample.static_points[2, :, None]
    weights = np.ones(len(x))
    for _ in range(FIT_ITERATION_COUNT):
        design = (jacobian * weights[:, None]).reshape(-1, 3)
        inverse = np.linalg.inv(design.T @ design)
        displacement = inverse @ (design.T @ (sample.residual * weights).ravel())
        weights = 1 / np.sqrt(1 + np.square(sample.residual - jacobian @ displacement).sum(0) / noise**2)
    return DisplacementEstimate(
        displacement, inverse * len(x) * noise**2 + FLOW_BIAS_FRACTION**2 * np.outer(displacement, displacement)
    )


def _estimate_static_offset(sample: ResidualSample, relative_pose: Pose) -> float:
    """Return the disparity offset in pixels that would make the flow of `sample` static, as on repetitive texture."""
    untranslated_points = sample.static_points - relative_pose.step[:, None]
    parallax = (
        project_points(sample.static_points, sample.camera) - project_points(untranslated_points, sample.camera)
    )[:2]
    parallax_ratio = (sample.residual[:2] * parallax).sum(0) / (np.square(parallax).sum(0) + EPSILON_PX)
    return float(np.median(parallax_ratio * sample.disparity))


def _compute_static_covariance(sample: ResidualSample, relative_pose: Pose) -> np.ndarray:
    """Return the (3, 3) covariance of a static patch's apparent per-frame displacement."""
    longitudinal_fraction = LONGITUDINAL_ERROR_FRACTION + CONFIG.disparity_sigma_px / sample.disparity.mean()
    longitudinal_error = relative_pose.step @ relative_pose.rotation * longitudinal_fraction
    distance_m, angle_rad = relative_pose.magnitudes
    range_m = np.linalg.norm(sample.static_points.mean(1))
    isotropic_sigma = LATERAL_ERROR_FRACTION * distance_m + ROTATION_ERROR_FRACTION * angle_rad * range_m
    return np.outer(longitudinal_error, longitudinal_error) + isotropic_sigma**2 * np.eye(3)
