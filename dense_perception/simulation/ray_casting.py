"""Intersects the rays of a pinhole camera with parallelograms, and resolves occlusion with a depth buffer."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..camera.pinhole import Pinhole
from ..core.images import Size

MIN_CORNER_DEPTH_M = 0.01  # a surface with a nearer corner may cover any part of the image
MAX_CONDITION_NUMBER = 1e9  # of a surface's homography; above it, the surface is viewed edge-on
UNIT_SQUARE = np.array([[0, 1, 0, 1], [0, 0, 1, 1], [1, 1, 1, 1]])  # homogeneous corners, as columns


class RayHits(NamedTuple):
    """The nearest intersection at each pixel. All fields are zero where the ray hits nothing."""

    inverse_depth: np.ndarray  # (H, W) float32, in 1/m
    surface_index: np.ndarray  # (H, W)
    texture_coordinates: np.ndarray  # (2, H, W) float32: 0 to 1 along each of the surface's two edges


def cast_rays(
    surfaces: Iterable[Sequence[np.ndarray]], camera: Pinhole, size: Size, origin: np.ndarray, rotation: np.ndarray
) -> RayHits:
    """Cast a ray through each pixel of a `camera` at `origin`, whose `rotation` maps its optical frame to the world's.

    Each of `surfaces` is a corner and the two edges that start there, in metres in the world frame.
    """
    to_pixels = camera.matrix @ rotation.T
    hits = RayHits(np.zeros(size, np.float32), np.zeros(size, np.intp), np.zeros((2, *size), np.float32))
    for index, (corner, edge_u, edge_v) in enumerate(surfaces):
        # The homography maps texture coordinates to pixels, so its inverse gives (u, v, 1) divided by the depth.
        homography = to_pixels @ np.column_stack([edge_u, edge_v, corner - origin])
        if (box := _compute_bounding_box(homography, size)) is None:
            continue
        y, x = (indices.astype(np.float32) for indices in np.ogrid[box])
        *scaled_uv, inverse_depth = (a * x + (b * y + c) for a, b, c in np.linalg.inv(homography).astype(np.float32))
        is_inside = (np.minimum(*scaled_uv) >= 0) & (np.maximum(*scaled_uv) <= inverse_depth)
        is_visible = is_inside & (inverse_depth > hits.inverse_depth[box])
        np.copyto(hits.inverse_depth[box], inverse_depth, where=is_visible)
        np.copyto(hits.surface_index[box], index, where=is_visible)
        for coordinate, scaled in zip(hits.texture_coordinates, scaled_uv, strict=True):
            np.divide(scaled, inverse_depth, out=coordinate[box], where=is_visible)
    return hits


def _compute_bounding_box(homography: np.ndarray, size: Size) -> tuple[slice, slice] | None:
    """Return the rows and columns that a surface may cover, or None if it is out of view or viewed edge-on."""
    x, y, depth = homography @ UNIT_SQUARE
    if depth.max() <= 0 or np.linalg.cond(homography) > MAX_CONDITION_NUMBER:
        return None
    if depth.min() < MIN_CORNER_DEPTH_M:
        return slice(0, size[0]), slice(0, size[1])
    rows, columns = (
        slice(max(int(corners.min()), 0), min(int(corners.max()) + 2, length))
        for corners, length in zip((y / depth, x / depth), size, strict=True)
    )
    return (rows, columns) if rows.start < rows.stop and columns.start < columns.stop else None
