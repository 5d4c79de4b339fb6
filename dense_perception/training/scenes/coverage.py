"""Rasterisation: the surfaces that cover each pixel, for a batch of views.

The host finds the tiles that each surface can overlap, so the device tests a pixel against few surfaces, and tensor
shapes are known without device synchronisation.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..upload import upload_array
from .outlines import OUTLINE_SIZE, RECTANGLE, UNBOUNDED

TILE_HEIGHT, TILE_WIDTH = 8, 16
MAX_RAY_OFFSET_PX = 6  # along each axis
COVERAGE_LEVELS = 255
HALF_COVERAGE = 128
# A hit is packed into one integer: the bits of its inverse depth, its surface index, and its pixel coverage. The
# largest integer is then the nearest hit.
INVERSE_DEPTH_SHIFT, SURFACE_SHIFT = 32, 8


class ProjectedPlanes(NamedTuple):
    """The S surfaces of all views, concatenated."""

    projections: np.ndarray  # (S, 3, 3): a surface's (u, v, 1) to homogeneous pixels
    outlines: np.ndarray  # (S,)
    view_indices: np.ndarray  # (S,): the view that each surface belongs to


class CoverageLayers(NamedTuple):
    """The two nearest surfaces at each pixel. Each tensor is `(V, H, W)`."""

    primary_surface: Tensor  # the surface at the pixel's centre
    inverse_depth: Tensor  # of the primary surface
    secondary_surface: Tensor  # the surface that covers the remainder of the pixel
    secondary_coverage: Tensor  # 0 to 0.5


def rasterise_planes(planes: ProjectedPlanes, outline_bank: Tensor, rays: Tensor) -> CoverageLayers:
    """Return each pixel's two nearest surfaces. `rays` is `(V, 3, H, W)` homogeneous pixels, in whole tiles."""
    view_count, _, height, width = rays.shape
    inverse = np.linalg.inv(planes.projections)
    bounds = np.concatenate([_compute_edge_functions(inverse, planes.outlines == UNBOUNDED), inverse[:, 2:]], 1)
    surface, tile = _find_overlapped_tiles(bounds, height, width)
    tile += planes.view_indices[surface] * (height // TILE_HEIGHT) * (width // TILE_WIDTH)
    is_cut_out = planes.outlines[surface] > RECTANGLE
    order, cut_out_count = np.argsort(~is_cut_out, kind="stable"), int(is_cut_out.sum())
    surfaces, tiles = upload_array([surface[order], tile[order]], rays.device, np.int64)

    tile_rays = _split_tiles(rays)
    pair_rays = tile_rays[tiles]
    distances = upload_array(bounds, rays.device)[surfaces] @ pair_rays
    inside_distance, inverse_depth = distances[:, :4].amin(1), distances[:, 4]
    if cut_out_count:
        outline_distance = _sample_outline_distances(
            planes, inverse, outline_bank, surfaces[:cut_out_count], pair_rays[:cut_out_count]
        )
        inside_distance[:cut_out_count] = torch.minimum(inside_distance[:cut_out_count], outline_distance)
    coverage = ((inside_distance + 0.5).clamp_(0, 1) * COVERAGE_LEVELS).int() * (inverse_depth > 0)
    hits = (inverse_depth.contiguous().view(torch.int32).long() << INVERSE_DEPTH_SHIFT) | (
        surfaces[:, None] << SURFACE_SHIFT
    )
    hits |= coverage

    def find_nearest_hits(mask: Tensor) -> Tensor:
        empty = hits.new_zeros(len(tile_rays), hits.shape[1])
        return empty.scatter_reduce_(0, tiles[:, None].expand_as(hits), hits * mask, "amax")

    front = find_nearest_hits(coverage > 0)
    behind = find_nearest_hits((coverage >= HALF_COVERAGE) & (hits != front[tiles]))
    front, behind = (_merge_tiles(layer, view_count, height, width) for layer in (front, behind))
    behind = torch.where(behind > 0, behind, front)
    front_coverage = front & COVERAGE_LEVELS
    is_front_primary = front_coverage >= HALF_COVERAGE
    primary, secondary = torch.where(is_front_primary, front, behind), torch.where(is_front_primary, behind, front)
    return CoverageLayers(
        primary_surface=primary.int() >> SURFACE_SHIFT,
        inverse_depth=(primary >> INVERSE_DEPTH_SHIFT).int().view(torch.float32),
        secondary_surface=secondary.int() >> SURFACE_SHIFT,
        secondary_coverage=torch.minimum(front_coverage, COVERAGE_LEVELS - front_coverage) / COVERAGE_LEVELS,
    )


def _compute_edge_functions(inverse: np.ndarray, is_unbounded: np.ndarray) -> np.ndarray:
    """Return `(S, 4, 3)` linear maps from (x, y, 1) to the distance to each surface edge: pixels, positive inside."""
    edges = inverse[:, 2:] + np.concatenate([inverse[:, :2], -inverse[:, :2]], 1)
    edges /= np.linalg.norm(edges[..., :2], axis=2, keepdims=True) + 1e-12
    edges[is_unbounded] = 0, 0, 1
    return edges


def _find_overlapped_tiles(bounds: np.ndarray, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (surface, tile) index pairs in which each of the surface's linear `bounds` is positive somewhere."""
    rows, columns = np.mgrid[:height:TILE_HEIGHT, :width:TILE_WIDTH].reshape(2, -1)
    centres = np.stack([columns + (TILE_WIDTH - 1) / 2, rows + (TILE_HEIGHT - 1) / 2, np.ones(len(rows))])
    margin = np.abs(bounds[..., :2]) @ [TILE_WIDTH / 2 + MAX_RAY_OFFSET_PX, TILE_HEIGHT / 2 + MAX_RAY_OFFSET_PX]
    surface, tile = np.nonzero((bounds @ centres > -margin[..., None]).all(1))
    return surface, tile


def _sample_outline_distances(
    planes: ProjectedPlanes, inverse: np.ndarray, bank: Tensor, surfaces: Tensor, rays: Tensor
) -> Tensor:
    """Return the `(pairs, pixels)` distance of each ray to its surface's outline: pixels, positive inside."""
    depth = np.abs(planes.projections[:, 2, 2]) + 1e-6
    texel_pixels = np.sqrt(np.abs(np.linalg.det(planes.projections)) / depth**3) * 2 / OUTLINE_SIZE
    outline, scale = upload_array([planes.outlines, texel_pixels], rays.device)[:, surfaces, None]
    hits = upload_array(inverse, rays.device)[surfaces] @ rays
    u, v = (hits[:, :2] / hits[:, 2:].clamp(min=1e-9)).clamp_(1 / OUTLINE_SIZE - 1, 1 - 1 / OUTLINE_SIZE).unbind(1)
    grid = torch.stack([u, (v + 1 + 2 * outline) / len(bank) - 1], -1)
    return F.grid_sample(bank.view(1, 1, -1, OUTLINE_SIZE), grid[None], align_corners=False)[0, 0] * scale


def _split_tiles(values: Tensor) -> Tensor:
    """Reshape `(V, C, H, W)` to `(tiles, C, pixels)`."""
    blocks = values.unflatten(3, (-1, TILE_WIDTH)).unflatten(2, (-1, TILE_HEIGHT))
    return blocks.permute(0, 2, 4, 1, 3, 5).reshape(-1, values.shape[1], TILE_HEIGHT * TILE_WIDTH)


def _merge_tiles(tiles: Tensor, view_count: int, height: int, width: int) -> Tensor:
    blocks = tiles.view(view_count, height // TILE_HEIGHT, width // TILE_WIDTH, TILE_HEIGHT, TILE_WIDTH)
    return blocks.transpose(2, 3).reshape(view_count, height, width)
