"""Renders stereo pairs of textured panels. The world's axes are forward, left and up, in metres."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from ..camera.calibration import Calibration
from ..camera.pinhole import Pinhole
from ..core.images import Size
from ..geometry.pose import OPTICAL_AXES
from .ray_casting import cast_rays

NOISE_TILE_SIZE = 256  # cells along a side of the noise tile that all textures sample
NOISE_CELL_SIZES_M = (0.012, 0.04, 0.15)  # one for each octave of a texture
SENSOR_NOISE_SIGMA = 1.5  # grey levels


class PanelMaterial(NamedTuple):
    colour: tuple[float, float, float]  # RGB
    contrast: float  # grey levels: approximately the standard deviation of the texture


class Panel(NamedTuple):
    """A rectangle, defined by one corner and the two edges that start there."""

    corner: np.ndarray
    edge_u: np.ndarray
    edge_v: np.ndarray
    material: PanelMaterial

    def sample_points(self, spacing: float) -> np.ndarray:
        """Return an `(N, 3)` grid of points at most `spacing` metres apart, including the boundary."""
        fractions = (np.linspace(0, 1, int(np.linalg.norm(edge) / spacing) + 2) for edge in (self.edge_u, self.edge_v))
        u, v = (grid.reshape(-1, 1) for grid in np.meshgrid(*fractions))
        return self.corner + u * self.edge_u + v * self.edge_v


class CameraPose(NamedTuple):
    """The pose of the left camera in the world, in metres and radians."""

    forward: float = 0.0
    left: float = 0.0
    height: float = 0.4
    yaw: float = 0.0
    pitch: float = 0.0  # positive downwards
    roll: float = 0.0

    @property
    def position(self) -> np.ndarray:
        return np.array([self.forward, self.left, self.height])

    @property
    def rotation(self) -> np.ndarray:
        """`(3, 3)`: the rotation from the optical frame to the world frame."""
        return Rotation.from_euler("ZYX", [self.yaw, self.pitch, self.roll]).as_matrix() @ OPTICAL_AXES


class RenderedPair(NamedTuple):
    pair: list[np.ndarray]  # (H, W, 3) uint8 RGB, left and right
    disparity: np.ndarray  # (H, W) float32: the ground truth, in pixels


@dataclass(frozen=True)
class StereoRenderer:
    size: Size
    focal: float  # pixels
    baseline: float  # metres
    samples: int = 2  # supersampling factor per axis, so that structures thinner than a pixel stay visible

    @property
    def calibration(self) -> Calibration:
        return Calibration.rectified(self.focal, self.baseline)

    def build_pinhole(self, factor: int = 1) -> Pinhole:
        """Return the left camera's intrinsics at `factor` times the resolution."""
        height, width = self.size
        return Pinhole(factor * self.focal, factor * self.focal, (factor * width - 1) / 2, (factor * height - 1) / 2)

    def render_pair(self, panels: Sequence[Panel], pose: CameraPose, rng: np.random.Generator) -> RenderedPair:
        rotation, pair, inverse_depths = pose.rotation, [], []
        for offset in (0, self.baseline):
            image, inverse_depth = self._render_view(panels, pose.position + offset * rotation[:, 0], rotation)
            image = cv2.resize(image, self.size[::-1], interpolation=cv2.INTER_AREA)
            noisy = image + SENSOR_NOISE_SIGMA * rng.standard_normal(image.shape, np.float32)
            pair.append(noisy.clip(0, 255).round().astype(np.uint8))
            inverse_depths.append(inverse_depth[:: self.samples, :: self.samples])
        return RenderedPair(pair, inverse_depths[0] * np.float32(self.focal * self.baseline))

    def _render_view(
        self, panels: Sequence[Panel], origin: np.ndarray, rotation: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the supersampled float32 RGB image and its inverse depth."""
        size = self.samples * self.size[0], self.samples * self.size[1]
        surfaces = [(panel.corner, panel.edge_u, panel.edge_v) for panel in panels]
        inverse_depth, indices, uv = cast_rays(surfaces, self.build_pinhole(self.samples), size, origin, rotation)
        edge_lengths = np.array([[np.linalg.norm(edge) for edge in edges] for _, *edges in surfaces], np.float32)
        # An offset of one metre per index gives each panel a different part of the noise.
        uv *= edge_lengths.T.take(indices, axis=1)
        uv += indices.astype(np.float32)
        colours = np.array([panel.material.colour for panel in panels], np.float32)
        contrasts = np.array([panel.material.contrast for panel in panels], np.float32)
        return colours.take(indices, axis=0) + (contrasts[indices] * _sample_texture(uv))[..., None], inverse_depth


def _sample_texture(coordinates: np.ndarray) -> np.ndarray:
    """Return `(H, W)` noise at `(2, H, W)` coordinates in metres. Octaves finer than a pixel fade out."""
    noise = np.random.default_rng(0).standard_normal((NOISE_TILE_SIZE, NOISE_TILE_SIZE), np.float32)
    pixel_size = np.maximum.reduce([np.abs(gradient) for plane in coordinates for gradient in np.gradient(plane)])
    texture = np.zeros_like(pixel_size)
    for cell_size in NOISE_CELL_SIZES_M:
        x, y = coordinates / np.float32(cell_size)
        octave = cv2.remap(noise, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        texture += octave * (1.5 - pixel_size / np.float32(cell_size)).clip(0, 1)
    return texture
