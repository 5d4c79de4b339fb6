"""The absolute and the relative trajectory error (Sturm et al. 2012), without a fitted scale."""

import bisect
import warnings
from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from ...odometry.result import Odometry
from .odometry import RecordedTrajectory, StampedPose

ABSOLUTE_ERROR, RELATIVE_ERROR = "absolute trajectory error (m)", "relative trajectory error %"
RELATIVE_ROTATION_ERROR = "relative rotation error (deg/s)"
RELATIVE_INTERVAL_S = 1.0  # also the longest gap within a segment
MIN_MEAN_SPEED = 0.02  # m/s; below it, an error relative to the distance has no meaning


class TrajectoryComparison:
    def __init__(self, recorded: RecordedTrajectory) -> None:
        self._recorded, self._segments = recorded, list[list[tuple[StampedPose, StampedPose]]]()

    def add_pose(self, stamp: float, odometry: Odometry) -> None:
        """A frame with lost tracking counts with its held pose. A restart or a gap starts a new segment."""
        last_stamp = self._segments[-1][-1][0].stamp if self._segments and self._segments[-1] else -np.inf
        if odometry.has_restarted or stamp - last_stamp > RELATIVE_INTERVAL_S:
            self._segments.append([])
        if stamp > last_stamp or not self._segments[-1]:
            estimated = StampedPose(stamp, odometry.position, Rotation.from_matrix(odometry.rotation))
            if reference := self._recorded.interpolate_pose(stamp):
                self._segments[-1].append((estimated, reference))

    def compute_metrics(self) -> dict[str, float | None]:
        residuals, steps, intervals_s = [], [], []
        for segment in filter(lambda segment: len(segment) > 1, self._segments):
            positions = np.array([[pose.position for pose in poses] for poses in segment])
            residuals.append(_compute_aligned_errors(*(positions - positions.mean(0)).transpose(1, 0, 2)))
            stamps = [pose.stamp for pose, _ in segment]
            for start, stamp in enumerate(stamps):
                stop = min(bisect.bisect_left(stamps, stamp + RELATIVE_INTERVAL_S - 1e-3), len(stamps) - 1)
                steps.append(list(map(_compute_step, segment[start], segment[stop])))
                intervals_s.append(stamps[stop] - stamp)
                if stop == len(stamps) - 1:
                    break
        if not steps:
            return dict.fromkeys((ABSOLUTE_ERROR, RELATIVE_ERROR, RELATIVE_ROTATION_ERROR))
        # The reference may be on other axes, such as a base's or an IMU's.
        translations, rotations = np.array(steps).transpose(2, 1, 0, 3)
        translation_error, rotation_error = (
            _compute_aligned_errors(*vectors).sum() for vectors in (translations, rotations)
        )
        distance, duration_s = np.linalg.norm(translations[1], axis=1).sum(), sum(intervals_s)
        return {
            ABSOLUTE_ERROR: float(np.sqrt(np.mean(np.concatenate(residuals) ** 2))),
            RELATIVE_ERROR: float(100 * translation_error / distance)
            if distance > MIN_MEAN_SPEED * duration_s
            else None,
            RELATIVE_ROTATION_ERROR: float(np.degrees(rotation_error) / duration_s),
        }


def _compute_step(earlier: StampedPose, later: StampedPose) -> Sequence[np.ndarray]:
    """Return the translation and the rotation vector, on the axes of `earlier`."""
    inverse = earlier.rotation.inv()
    return inverse.apply(later.position - earlier.position), (inverse * later.rotation).as_rotvec()


def _compute_aligned_errors(estimated: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the distances between two sets of (N, 3) vectors, after the rotation that minimises them."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # on a straight line the rotation about it is arbitrary, and has no effect
        rotation = Rotation.align_vectors(reference, estimated)[0]
    return np.linalg.norm(reference - rotation.apply(estimated), axis=1)
