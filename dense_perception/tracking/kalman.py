"""A constant-velocity Kalman filter whose process and measurement noise are heavy-tailed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..config import TrackingConfig
from ..geometry.pose import Pose

CONFIG = TrackingConfig()
VELOCITY_BLOCK = np.diag([0.0, 0, 0, 1, 1, 1])


class Gaussian(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray


def merge_gaussians(components: Sequence[Gaussian], weights: Sequence[float] | np.ndarray) -> Gaussian:
    """Return the mean and the covariance of a mixture. `weights` need not be normalised."""
    means, covariances = map(np.array, zip(*components, strict=True))
    fractions = np.divide(weights, np.sum(weights))
    offsets = means - fractions @ means
    return Gaussian(fractions @ means, np.tensordot(fractions, covariances, 1) + (fractions * offsets.T) @ offsets)


def predict_state(state: Gaussian, relative_pose: Pose, interval: float) -> Gaussian:
    """Advance a position and a velocity by `interval` seconds, in which the camera moved by `relative_pose`."""
    rotation, translation = relative_pose.inverse
    transition = np.kron(np.array([[1, interval], [0, 1]]), rotation)
    noise_gain = np.array([interval**2 / 2, interval]) * CONFIG.acceleration_sigma
    return Gaussian(
        transition @ state.mean + np.append(translation, np.zeros(3)),
        transition @ state.covariance @ transition.T + np.kron(np.outer(noise_gain, noise_gain), np.eye(3)),
    )


def correct_state(state: Gaussian, measurement: Gaussian) -> Gaussian:
    """Fuse `measurement` under three hypotheses, weighted by their likelihoods.

    Both noises are nominal, or the object has manoeuvred, or the measured velocity is an outlier such as a limb's.
    The last two explain one frame alike, so the covariance spans both until the next frame.
    """
    innovation, posteriors, log_weights = measurement.mean - state.mean, [], []
    jump = (
        VELOCITY_BLOCK
        * (CONFIG.velocity_jump_sigma + CONFIG.velocity_jump_fraction * np.linalg.norm(state.mean[3:])) ** 2
    )
    for probability, prior, noise in (
        (1 - 2 * CONFIG.velocity_jump_probability, state.covariance, measurement.covariance),
        (CONFIG.velocity_jump_probability, state.covariance + jump, measurement.covariance),
        (CONFIG.velocity_jump_probability, state.covariance, measurement.covariance + jump),
    ):
        information = np.linalg.inv(prior + noise)
        gain = prior @ information
        covariance = gain @ noise
        posteriors.append(Gaussian(state.mean + gain @ innovation, (covariance + covariance.T) / 2))
        log_weights.append(
            np.log(probability) + (np.linalg.slogdet(information)[1] - innovation @ information @ innovation) / 2
        )
    return merge_gaussians(posteriors, np.exp(log_weights - np.max(log_weights)))
