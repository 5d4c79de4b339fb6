"""Fits the ground plane to a disparity map by weighted RANSAC, near the configured camera-to-ground extrinsics."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ..camera.pinhole import StereoCamera
from ..core.jit import compile_kernel
from ..geometry.sampling import build_sample_grid

SAMPLE_COUNT = 1200  # pixels, on a regular grid
HYPOTHESIS_COUNT, REFIT_COUNT = 48, 3
HYPOTHESIS_SPAN = 2  # grid steps between the three pixels of a hypothesis
# The inlier threshold on the disparity residual is the sum of these terms. The last is relative to the disparity.
TOLERANCE_PX, TOLERANCE_PX_PER_DOWNSCALE, TOLERANCE_FRACTION = 0.25, 0.1, 0.008
MIN_DISPARITY_SPAN_TOLERANCES = 8  # inliers that span fewer tolerances could equally be a distant wall
MAX_ATTEMPTS, WALL_TOLERANCES = 3, 2  # a retry excludes the pixels within this many tolerances of each rejected plane
CROSS_KERNEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
MIN_INLIER_FRACTION = 0.01  # of the samples, counting only interior inliers
ROW_WEIGHT_EXPONENT = 4  # a pixel's weight is this power of its relative row, since a ramp may lie ahead
HALF_WEIGHT_TANGENT = 0.4  # of the azimuth at which a pixel's weight halves, since a verge may lie to the side
# Limits on the deviation from the configured extrinsics. A wall has a pitch of a right angle or more.
MAX_PITCH_UP_RAD, MAX_PITCH_DOWN_RAD, MAX_ROLL_RAD = math.radians(25), math.radians(55), math.radians(35)
MAX_ABSOLUTE_PITCH_RAD = math.radians(70)
ROLL_OFFSETS_RAD = np.radians([180, 90, -90, 135, -135, 45, -45]).tolist()  # the usual mountings first
MAX_ROLLED_PITCH_RAD = math.radians(30)  # a steeper plane is more probably a wall ahead


@dataclass(frozen=True)
class Floor:
    """The ground plane, parameterised by the pose of the left camera above it."""

    height: float  # metres; zero if unknown
    pitch: float  # radians; positive when the camera looks down
    roll: float  # radians; positive when its right side is lower

    @classmethod
    def from_plane(cls, plane: np.ndarray) -> "Floor":
        """Convert the coefficients of `plane @ point == 1`, in the optical frame."""
        x, y, z = plane.tolist()
        return cls(height=1 / math.hypot(x, y, z), pitch=math.atan2(z, math.hypot(x, y)), roll=math.atan2(x, y))

    @property
    def down(self) -> np.ndarray:
        """The plane's unit normal, pointing away from the camera, in the optical frame."""
        cos_pitch = math.cos(self.pitch)
        return np.array([math.sin(self.roll) * cos_pitch, math.cos(self.roll) * cos_pitch, math.sin(self.pitch)])

    @property
    def level(self) -> np.ndarray:
        """`(3, 3)` float32: the rotation from the optical frame to the ground-aligned one: forward, left and up."""
        sin_roll, cos_roll, sin_pitch = math.sin(self.roll), math.cos(self.roll), math.sin(self.pitch)
        forward = -sin_roll * sin_pitch, -cos_roll * sin_pitch, math.cos(self.pitch)
        return np.array([forward, (-cos_roll, sin_roll, 0), -self.down], np.float32)

    def angle_to(self, other: "Floor") -> float:
        """Return the angle between the two planes, in radians."""
        return math.acos(min(self.down @ other.down, 1))


def fit_ground_plane(disparity: np.ndarray, camera: StereoCamera, configured: Floor, downscale: int) -> Floor | None:
    """Return the dominant plane in the nearest rows whose tilt is close to that of `configured`, or None."""
    grid = build_sample_grid(disparity.shape[:2], SAMPLE_COUNT)
    disparities, (x, y) = disparity[grid.slices].copy(), grid.pixels.transpose(2, 0, 1)
    # A plane's disparity is linear in these scaled rays.
    rays = camera.left.unproject_pixels(x, y, np.ones_like(x)).astype(float) * camera.focal_baseline
    tolerance = TOLERANCE_PX + TOLERANCE_PX_PER_DOWNSCALE * downscale + TOLERANCE_FRACTION * disparities
    downward = rays @ replace(configured, pitch=0).down
    weights = ((downward - downward.min()) / max(np.ptp(downward), 1e-9)) ** ROW_WEIGHT_EXPONENT
    lateral = rays @ configured.level[1] / camera.focal_baseline
    weights /= 1 + np.square(lateral / HALF_WEIGHT_TANGENT)

    for _ in range(MAX_ATTEMPTS):
        hypotheses = _sample_hypotheses(rays, disparities, weights, configured)
        plane = _fit_best_hypothesis(hypotheses, rays, disparities, tolerance, weights) if len(hypotheses) else None
        if plane is None:
            break
        is_inlier = np.abs(rays @ plane - disparities) < tolerance
        if _is_tilt_plausible(plane[None], configured)[0] and (
            np.ptp(disparities[is_inlier]) > MIN_DISPARITY_SPAN_TOLERANCES * tolerance[is_inlier].mean()
        ):
            return Floor.from_plane(plane)
        # The fit has converged to a wall, or to its reflection in the floor.
        disparities[np.abs(rays @ plane - disparities) < WALL_TOLERANCES * tolerance] = np.nan
    return None


def fit_rolled_plane(disparity: np.ndarray, camera: StereoCamera, configured: Floor, downscale: int) -> Floor | None:
    """Return a plane that would be the ground if the camera had another roll than `configured`, or None."""
    for offset in ROLL_OFFSETS_RAD:
        plane = fit_ground_plane(disparity, camera, replace(configured, roll=configured.roll + offset), downscale)
        if plane and abs(plane.pitch - configured.pitch) < MAX_ROLLED_PITCH_RAD:
            return plane
    return None


def _fit_best_hypothesis(
    hypotheses: np.ndarray, rays: np.ndarray, disparities: np.ndarray, tolerance: np.ndarray, weights: np.ndarray
) -> np.ndarray | None:
    """Refit the hypothesis with the greatest inlier weight by least squares. Return None if it has too few inliers."""
    inlier_masks, min_count = (
        _find_inliers(hypotheses, rays, disparities, tolerance),
        MIN_INLIER_FRACTION * disparities.size,
    )
    counts, scores = np.array([np.ones(weights.size), weights.ravel()]) @ inlier_masks.reshape(len(inlier_masks), -1).T
    inliers = inlier_masks[(scores * (counts >= min_count)).argmax()]
    for _ in range(REFIT_COUNT):
        if np.count_nonzero(inliers) < min_count:
            return None
        # The fit includes the boundary, since the interior inliers alone may form a single row.
        fit_mask = cv2.dilate(inliers.view(np.uint8), CROSS_KERNEL).view(bool)
        plane, *_ = np.linalg.lstsq(
            rays[fit_mask] * weights[fit_mask, None], disparities[fit_mask] * weights[fit_mask], rcond=None
        )
        (inliers,) = _find_inliers(plane[None], rays, disparities, tolerance)
    return plane if np.count_nonzero(inliers) >= min_count else None


@compile_kernel
def _find_inliers(planes: np.ndarray, rays: np.ndarray, disparities: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
    """Return an `(N, h, w)` mask of inliers whose 4-neighbours are inliers too. Any plane meets a wall in a line."""
    height, width = disparities.shape
    is_inlier, is_interior = np.empty((height, width), np.bool_), np.zeros((len(planes), height, width), np.bool_)
    for plane in range(len(planes)):
        a, b, c = planes[plane, 0], planes[plane, 1], planes[plane, 2]
        for y in range(height):
            for x in range(width):
                is_inlier[y, x] = (
                    abs(a * rays[y, x, 0] + b * rays[y, x, 1] + c * rays[y, x, 2] - disparities[y, x]) < tolerance[y, x]
                )
        for y in range(1, height - 1):
            for x in range(1, width - 1):
                is_interior[plane, y, x] = (
                    is_inlier[y, x]
                    & is_inlier[y - 1, x]
                    & is_inlier[y + 1, x]
                    & is_inlier[y, x - 1]
                    & is_inlier[y, x + 1]
                )
    return is_interior


def _sample_hypotheses(rays: np.ndarray, disparities: np.ndarray, weights: np.ndarray, configured: Floor) -> np.ndarray:
    """Return `(N, 3)` planes of plausible tilt through small grid triangles, sampled in proportion to `weights`."""
    near, far = slice(-HYPOTHESIS_SPAN), slice(HYPOTHESIS_SPAN, None)
    origin, right, above = (far, near), (far, far), (near, near)
    is_known = np.isfinite(disparities[origin] + disparities[right] + disparities[above])
    vertex_rays, vertex_disparities = (
        np.stack([grid[vertex][is_known] for vertex in (origin, right, above)], 1) for grid in (rays, disparities)
    )
    planes = np.linalg.solve(vertex_rays, vertex_disparities[..., None])[..., 0]
    is_plausible = _is_tilt_plausible(planes, configured)
    cumulative_weights = np.cumsum(weights[origin][is_known][is_plausible])
    if not len(cumulative_weights):
        return planes[:0]
    indices = np.searchsorted(cumulative_weights, np.linspace(0, cumulative_weights[-1], HYPOTHESIS_COUNT))
    return planes[is_plausible][np.unique(indices)]


def _is_tilt_plausible(planes: np.ndarray, configured: Floor) -> np.ndarray:
    """Return a mask of the `(N, 3)` planes whose pitch and roll are within the limits around `configured`."""
    x, y, z = planes.T
    pitch, roll = np.arctan2(z, np.hypot(x, y)), np.arctan2(x, y)
    max_pitch = min(configured.pitch + MAX_PITCH_DOWN_RAD, MAX_ABSOLUTE_PITCH_RAD)
    is_pitch_in_range = (pitch > configured.pitch - MAX_PITCH_UP_RAD) & (pitch < max_pitch)
    return is_pitch_in_range & (np.cos(roll - configured.roll) > math.cos(MAX_ROLL_RAD)) & (np.hypot(x, y) > 0)
