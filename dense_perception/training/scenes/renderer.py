"""A torch renderer for textured planes, which renders all views of a batch at once on the training device."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...network.sampling import make_pixel_grid
from ..upload import upload_array
from . import textures
from .coverage import ProjectedPlanes, rasterise_planes
from .outlines import build_outline_bank
from .world import TexturedPlane

CPU_CHUNK_PIXELS = 2**14  # fits in the CPU cache during shading


class RenderView(NamedTuple):
    surfaces: Sequence[TexturedPlane]
    projections: np.ndarray  # (K, 3, 3): the camera matrix times each surface's frame


class RenderResult(NamedTuple):
    colour: Tensor  # (V, 3, H, W)
    surface_index: Tensor  # (V, H, W): the surface at each pixel; indices run across all views
    inverse_depth: Tensor  # (V, H, W)


class PlaneRenderer:
    def __init__(
        self, seed: int, texture_count: int, outline_count: int, device: torch.device, materials: Path | None = None
    ) -> None:
        """`materials` is an optional directory of images, from which half of the textures are cropped."""
        rng = np.random.default_rng(seed)
        self.device, self.texture_count, self.outline_count = device, texture_count, outline_count
        self.atlas = torch.from_numpy(textures.build_texture_atlas(rng, texture_count, materials)).to(device)
        self.outlines = upload_array(build_outline_bank(rng, outline_count), device)
        self.light_patterns = upload_array(textures.build_light_patterns(rng), device)

    def make_rays(self, view_count: int, height: int, width: int) -> Tensor:
        """Return the `(view_count, 3, height, width)` homogeneous pixel coordinates (x, y, 1)."""
        grid = make_pixel_grid(torch.empty(height, width, device=self.device))
        return F.pad(grid, (0, 0, 0, 0, 0, 1), value=1).repeat(view_count, 1, 1, 1)

    def render(self, views: Sequence[RenderView], rays: Tensor) -> RenderResult:
        """Render `views`. Synchronises with the device once, to count the edge pixels."""
        surfaces = [surface for view in views for surface in view.surfaces]
        planes = ProjectedPlanes(
            projections=np.concatenate([view.projections for view in views]),
            outlines=np.array([surface.outline for surface in surfaces]),
            view_indices=np.repeat(np.arange(len(views)), [len(view.surfaces) for view in views]),
        )
        layers = rasterise_planes(planes, self.outlines, rays)
        packed_materials = upload_array(_pack_materials(surfaces, planes.projections), self.device)
        points, coverage = rays[:, :2].transpose(0, 1).flatten(1), layers.secondary_coverage.flatten()
        colour = self._shade_pixels(packed_materials, layers.primary_surface.flatten(), points)
        edge_indices = coverage.nonzero()[:, 0]
        secondary_colour = self._shade_pixels(
            packed_materials, layers.secondary_surface.flatten()[edge_indices], points[:, edge_indices]
        )
        colour[:, edge_indices] = colour[:, edge_indices].lerp(secondary_colour, coverage[edge_indices])
        return RenderResult(
            colour.unflatten(1, layers.primary_surface.shape).transpose(0, 1),
            layers.primary_surface.long(),
            layers.inverse_depth,
        )

    def get_textures(self, indices: Tensor) -> Tensor:
        """Return the textures at `indices` at full resolution, as `(N, 3, TEXTURE_SIZE, TEXTURE_SIZE)`."""
        return self.atlas.unflatten(0, (-1, textures.TEXTURE_SIZE))[:, :, : textures.TEXTURE_SIZE][indices].permute(
            0, 3, 1, 2
        )

    def _shade_pixels(self, packed_materials: Tensor, surface_indices: Tensor, points: Tensor) -> Tensor:
        """Return the `(3, N)` colours of the `(2, N)` pixels `points`, each on the surface in `surface_indices`."""
        chunk_size = CPU_CHUNK_PIXELS if self.device.type == "cpu" else max(len(surface_indices), 1)
        chunks = zip(surface_indices.long().split(chunk_size), points.split(chunk_size, 1), strict=True)
        return torch.cat(
            [
                self._sample_textures(packed_materials.gather(1, index.expand(len(packed_materials), -1)), chunk_points)
                for index, chunk_points in chunks
            ],
            1,
        )

    def _sample_textures(self, packed_materials: Tensor, points: Tensor) -> Tensor:
        texture = packed_materials[0]
        to_texel = packed_materials[1:10].unflatten(0, (3, 3))
        colour_transform = packed_materials[10:].unflatten(0, (3, 4))
        hit = to_texel[:, 2].addcmul(to_texel[:, 0], points[0]).addcmul_(to_texel[:, 1], points[1])
        depth = hit[2].clamp(min=1e-6).reciprocal_()
        texel = hit[:2] * depth
        jacobian = (to_texel[:2, :2] - texel[:, None] * to_texel[2, :2]) * depth
        footprints = jacobian[0].square().addcmul_(jacobian[1], jacobian[1])
        # A mip level between those of the footprint's two axes preserves detail at grazing angles, as on a road.
        mip_level = 0.3 * torch.maximum(*footprints).log2() + 0.2 * (footprints[0] + footprints[1]).log2() - 0.7
        mip_level = mip_level.nan_to_num_(0).clamp_(0, textures.MIP_LEVELS - 1.001)
        periods = texel / (2 * textures.TEXTURE_SIZE)
        mirrored = (2 * (periods - periods.floor()) - 1).abs_()
        finer_side = textures.TEXTURE_SIZE * (-mip_level.floor()).exp2_()
        side = torch.stack([finer_side, finer_side / 2])
        x, y = (torch.minimum((coordinate * side).clamp_(min=0.5), side - 0.5) for coordinate in mirrored)
        x, y = x + 2 * (textures.TEXTURE_SIZE - side), y + texture * textures.TEXTURE_SIZE
        grid = torch.stack([x * (2 / self.atlas.shape[1]) - 1, y * (2 / self.atlas.shape[0]) - 1], -1)
        finer, coarser = F.grid_sample(self.atlas.permute(2, 0, 1)[None], grid[None], align_corners=False)[0].unbind(1)
        red, green, blue = finer.lerp(coarser, mip_level.frac())
        return (
            colour_transform[:, 3]
            .addcmul(colour_transform[:, 0], red)
            .addcmul_(colour_transform[:, 1], green)
            .addcmul_(colour_transform[:, 2], blue)
        )


def _pack_materials(surfaces: Sequence[TexturedPlane], projections: np.ndarray) -> np.ndarray:
    """Return `(22, S)`: each surface's texture index, pixel-to-texel homography and colour transform."""
    inverse = np.linalg.inv(projections)
    to_texel = np.concatenate(
        [np.stack([surface.texture_transform for surface in surfaces]) @ inverse, inverse[:, 2:]], 1
    )
    colour_transforms = np.stack([surface.colour_transform for surface in surfaces])
    texture_indices = [surface.texture for surface in surfaces]
    return np.column_stack([texture_indices, to_texel.reshape(-1, 9), colour_transforms.reshape(-1, 12)]).T
