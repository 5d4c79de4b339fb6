"""The outputs of a rig, and the validated arguments of one step."""

import math
import numbers
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ..core.errors import InputError
from ..geometry.pose import PoseWithCovariance, convert_transform
from ..odometry.motion_prior import convert_motion_prior
from ..regions.labels import LabelImage, convert_labels

# The outputs of a stereo pair and of a single camera, and the estimator outputs that each requires.
STEREO_OUTPUTS = {
    "disparity": ("disparity",),
    "depth": ("disparity",),
    "points": ("disparity",),
    "floor": ("disparity",),
    "scan": ("disparity",),
    "obstacles": ("disparity",),
    "map": ("disparity",),
    "flow": ("flow",),
    "superpixels": ("superpixels",),
    "odometry": ("disparity",),
    "objects": ("flow", "disparity"),
    "moving": ("flow", "disparity"),
    "regions": ("flow", "superpixels", "disparity"),
}
MONO_OUTPUTS = {
    "flow": ("flow",),
    "superpixels": ("superpixels",),
    "moving": ("flow",),
    "regions": ("flow", "superpixels"),
}
OUTPUTS = tuple(STEREO_OUTPUTS)
DEFAULT_OUTPUTS = tuple(output for output in OUTPUTS if output != "regions")


class StepRequest(NamedTuple):
    """Poses and directions are on the axes of the unrotated left camera."""

    stamp: float
    outputs: frozenset[str]
    pose: np.ndarray | None  # (4, 4): to the world
    prior: PoseWithCovariance | None
    up: np.ndarray | None
    labels: LabelImage | None


def build_request(stamp: float, outputs: Collection[str], pose: object, prior: object, labels: object) -> StepRequest:
    """Validate the arguments of `Rig.step`. Raises InputError."""
    if not isinstance(stamp, numbers.Real) or not math.isfinite(stamp):
        raise InputError(f"the stamp is {stamp!r}, and must be a number of seconds")
    check_outputs(outputs)
    return StepRequest(
        stamp,
        frozenset(outputs),
        None if pose is None else convert_transform(pose, "the pose"),
        *convert_motion_prior(prior),
        None if labels is None else convert_labels(labels, stamp),
    )


def check_outputs(outputs: Collection[str]) -> None:
    if isinstance(outputs, str) or not STEREO_OUTPUTS.keys() >= set(outputs):
        raise InputError(f"the outputs are {outputs!r}, and must be a list of some of {', '.join(STEREO_OUTPUTS)}")


def get_required_estimates(outputs: Collection[str], stereo: bool) -> set[str]:
    """Return the estimator outputs that the rig's `outputs` require."""
    sources = STEREO_OUTPUTS if stereo else MONO_OUTPUTS
    return {estimate for output in outputs for estimate in sources.get(output, ())}
