"""Random motion of the camera and the objects between the two times of a scene."""

import numpy as np
from numpy.random import Generator

from .distributions import sample_log_uniform
from .scene_sampler import SceneSampler
from .world import SceneObject, make_rotation_matrix


def sample_flow_magnitude(rng: Generator) -> float:
    """Return the approximate displacement of the nearest objects, in pixels."""
    return (sample_log_uniform(rng, 0.7, 100) if rng.random() < 0.7 else rng.uniform(20, 160)) * (rng.random() > 0.02)


def sample_object_motion(sampler: SceneSampler, scene_object: SceneObject, flow_magnitude: float) -> np.ndarray:
    """Return the `(K, 3, 3)` frames after a rotation about the centroid and about `flow_magnitude` px of motion."""
    rng, frames = sampler.rng, np.stack([surface.frame for surface in scene_object])
    centroid = frames[:, :, 2].mean(0)
    frames[:, :, 2] -= centroid
    frames = make_rotation_matrix(rng.normal(0, min(flow_magnitude / 120, 0.2), 3)) @ frames
    frames[:, :, 2] += centroid + centroid[2] * rng.normal(0, 0.6 * flow_magnitude / sampler.focal, 3)
    return frames


def sample_camera_motion(sampler: SceneSampler, flow_magnitude: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the world's rotation vector and translation in the camera frame, for a driven or handheld camera."""
    rng, angle = sampler.rng, flow_magnitude / sampler.focal
    # The flow due to forward motion or roll grows with the image's distance from the principal point.
    radius = (
        float(np.hypot(*(sampler.camera_matrix[:2, 2] - [sampler.width / 2, sampler.height / 2]))) + sampler.width / 4
    )
    if rng.random() < 0.45:
        forward = rng.choice([-1, 1]) * min(1.5 * flow_magnitude / radius, 0.3)
        return rng.normal(0, 0.1 * angle, 3), np.array([*rng.normal(0, 0.08 * angle, 2), forward])
    rotation = rng.normal(0, [0.2 * angle, 0.45 * angle, 0.12 * flow_magnitude / radius]) * rng.random()
    return rotation, rng.normal(0, [0.65 * angle, 0.3 * angle, min(0.2 * flow_magnitude / radius, 0.08)])
