"""A scene's random camera and global parameters, and the placement of surfaces by their position in the left image.

A position is a pixel and an inverse depth. The nearest objects have an inverse depth of about 1.
"""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from .distributions import sample_log_uniform
from .material_sampler import MaterialSampler
from .outlines import RECTANGLE, UNBOUNDED
from .world import TexturedPlane, make_camera_matrix

REFERENCE_PIXEL_COUNT = 128 * 384  # object sizes and counts are specified for images up to this size


class SceneSampler:
    def __init__(self, rng: Generator, height: int, width: int, texture_count: int, outline_count: int) -> None:
        self.rng, self.height, self.width, self.outline_count = rng, height, width, outline_count
        # The image is a crop of a larger one, so the principal point may be outside it.
        self.focal = width * sample_log_uniform(rng, 0.6, 2.2)
        self.horizon_row = height * rng.uniform(-0.7, 0.8)
        self.camera_matrix = make_camera_matrix(self.focal, width * rng.uniform(-0.2, 1.2), self.horizon_row)
        self.material_sampler = MaterialSampler(rng, texture_count)
        self.wall_inverse_depth = rng.uniform(0.1, 0.85) ** 2  # of the back wall
        has_ground = rng.random() < 0.6
        self.ground_slope = has_ground * rng.uniform(0.5, 1) / (height - self.horizon_row)  # inverse depth per row
        self.object_scale = rng.choice([0.6, 1, 1])  # the fast preset downscales its input
        self.image_scale = max(height * width / REFERENCE_PIXEL_COUNT, 1) ** 0.5  # scales the object count and size
        self.camouflage_probability = rng.choice([0, 0, 0.1, 0.8])  # that an object has the material of `background`
        self.background: TexturedPlane | None = None

    def unproject_pixel(self, x: float, y: float, inverse_depth: float) -> np.ndarray:
        """Return the point in the camera frame at pixel (x, y) and `inverse_depth`."""
        return np.append((np.array([x, y]) - self.camera_matrix[:2, 2]) / self.focal, 1) / inverse_depth

    def compute_pixel_size(self, inverse_depth: float) -> float:
        """Return the length that one pixel covers at `inverse_depth`."""
        return 1 / (self.focal * inverse_depth)

    def make_frontal_frame(self, x: float, y: float, inverse_depth: float, half_size: np.ndarray) -> np.ndarray:
        """Return the frame of a fronto-parallel surface. `half_size` is half its width and height, in pixels."""
        return np.column_stack(
            [
                np.eye(3, 2) * half_size * self.compute_pixel_size(inverse_depth),
                self.unproject_pixel(x, y, inverse_depth),
            ]
        )

    def sample_plane(self, slope_x: float, slope_y: float, x: float, y: float, inverse_depth: float) -> TexturedPlane:
        """Return the unbounded plane with `inverse_depth` at pixel (x, y). The slopes are inverse depth per pixel."""
        normal = self.camera_matrix.T @ [slope_x, slope_y, inverse_depth - slope_x * x - slope_y * y]
        tangent = np.cross(normal, [0.01, 0.02, 1] if abs(normal[2]) < np.hypot(*normal[:2]) else [0, 1, 0])
        axes = [axis / np.linalg.norm(axis) for axis in (tangent, np.cross(normal, tangent))]
        frame = np.column_stack([*axes, self.unproject_pixel(x, y, inverse_depth)])
        if self.rng.random() < 0.08:
            return self.material_sampler.sample_textureless(frame, UNBOUNDED, self.compute_pixel_size(inverse_depth))
        return self.material_sampler(
            frame, UNBOUNDED, sample_log_uniform(self.rng, 0.6, 2.5) * self.compute_pixel_size(inverse_depth)
        )

    def sample_surface(
        self, frame: np.ndarray, outline: int, inverse_depth: float, textureless_probability: float
    ) -> TexturedPlane:
        """Return an object's surface, which has a uniform colour with `textureless_probability`."""
        rng, pixel_size = self.rng, self.compute_pixel_size(inverse_depth)
        if rng.random() < textureless_probability:
            return self.material_sampler.sample_textureless(frame, outline, pixel_size)
        surface = self.material_sampler(
            frame, outline, self.object_scale * sample_log_uniform(rng, 0.5, 2.5) * pixel_size
        )
        if self.background and rng.random() < self.camouflage_probability:
            return replace(surface, texture=self.background.texture, colour_transform=self.background.colour_transform)
        return surface

    def sample_outline(self) -> int:
        return int(self.rng.integers(RECTANGLE, self.outline_count))

    def sample_inverse_depth(self, bottom_row: float) -> float:
        """Return an inverse depth for an object ending at `bottom_row`: on the ground if visible there, or above it."""
        ground_inverse_depth = self.ground_slope * (bottom_row - self.horizon_row)
        if ground_inverse_depth > self.wall_inverse_depth and self.rng.random() < 0.75:
            return min(ground_inverse_depth, 1)
        min_inverse_depth = min(max(ground_inverse_depth, self.wall_inverse_depth), 1)
        return min_inverse_depth + (1 - min_inverse_depth) * self.rng.random() ** 1.3
