"""The camera's motion as other sensors measure it."""

from typing import Any, NamedTuple

import numpy as np

from ..core.errors import InputError
from ..geometry.pose import Pose, PoseWithCovariance, convert_transform

UNKNOWN_VARIANCE = 1e6  # of a quantity that was not measured
COVARIANCE_REL_TOL = 1e-6  # of the largest entry, by which rounding may make an eigenvalue negative


class MotionPrior(NamedTuple):
    """The left camera's motion since the previous step, from wheels or a gyroscope, on its optical axes."""

    motion: np.ndarray | Pose  # (4, 4): from the current optical frame to the previous one
    # (6, 6): of the translation in metres and the rotation vector in radians. From 10⁶, a direction is unmeasured.
    covariance: np.ndarray
    up: np.ndarray | None = None  # (3,): opposite to gravity, in the current frame


def convert_motion_prior(prior: Any) -> tuple[PoseWithCovariance | None, np.ndarray | None]:
    """Validate a `MotionPrior`, or a tuple of its fields. Return the motion and the unit `up` vector."""
    if prior is None:
        return None, None
    try:
        motion, covariance, up = MotionPrior(*prior)
        covariance = np.nan_to_num(np.array(covariance, float), nan=np.nan, posinf=UNKNOWN_VARIANCE, neginf=np.nan)
        up = None if up is None else np.array(up, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"motion_prior is {prior!r}, and must be a MotionPrior(motion, covariance)") from error
    matrix = convert_transform(motion.matrix if isinstance(motion, Pose) else motion, "motion_prior's motion")
    if (
        covariance.shape != (6, 6)
        or np.isnan(covariance).any()
        or np.linalg.eigvalsh(covariance + covariance.T)[0] < -COVARIANCE_REL_TOL * np.abs(covariance).max()
    ):
        raise InputError(f"motion_prior's covariance is {covariance.tolist()}, and must be 6×6 positive semidefinite")
    if up is not None and not (up.shape == (3,) and 0 < np.linalg.norm(up) < np.inf):
        raise InputError(f"motion_prior's up is {up.tolist()}, and must be a finite vector of 3 values, not all zero")
    measurement = PoseWithCovariance(Pose.from_matrix(matrix), (covariance + covariance.T) / 2)
    return measurement, None if up is None else up / np.linalg.norm(up)
