"""A drive along a generated street, in metres."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from ...io.recordings.sequences import StereoSequence, build_ideal_projections
from .material_sampler import MaterialSampler
from .outlines import RECTANGLE, UNBOUNDED
from .renderer import PlaneRenderer, RenderResult, RenderView
from .world import TexturedPlane, make_rotation_matrix, transform_frames

IMAGE_SIZE, FOCAL_PX, BASELINE_M = (360, 640), 420, 0.4
CAMERA_HEIGHT_M = 1.5  # above the road
CAMERA_STEP_M = 0.45  # per frame
PROJECTIONS = build_ideal_projections(*IMAGE_SIZE, FOCAL_PX, BASELINE_M)
TEXTURE_COUNT, OUTLINE_COUNT = 24, 20
FOLIAGE_OUTLINE, CLOUD_TEXTURE = 8, 18  # indices into the outline bank and the texture atlas


class DriveFrame(NamedTuple):
    left: np.ndarray
    right: np.ndarray
    depth: np.ndarray  # (H, W) metres
    vehicle_mask: np.ndarray  # (H, W) bool


def generate_drive_sequence(frame_count: int = 30, seed: int = 1) -> StereoSequence:
    return StereoSequence((frame[:2] for frame in render_drive(frame_count, seed)), PROJECTIONS)


def render_drive(
    frame_count: int,
    seed: int = 1,
    start: tuple[float, float] = (-4, 20.5),
    velocity: tuple[float, float] = (0.25, 0),
    camera_step: float = CAMERA_STEP_M,
) -> Iterator[DriveFrame]:
    """Yield the frames of a drive in which the camera advances by `camera_step` per frame.

    The vehicle starts at `start` and moves by `velocity` per frame. Both are (x right, z forward), in metres.
    """
    surfaces = _build_street(np.random.default_rng(seed))
    for frame_index in range(frame_count):
        frames = np.stack([surface.frame for surface in surfaces])
        frames[-1, ::2, 2] = np.add(start, np.multiply(velocity, frame_index))
        views = (
            transform_frames(frames, np.zeros(3), np.array([-x, 0, -camera_step * frame_index]))
            for x in (0, BASELINE_M)
        )
        result = _render_views(seed, surfaces, views)
        left, right = map(_to_uint8_image, result.colour)
        yield DriveFrame(
            left, right, (1 / result.inverse_depth[0]).numpy(), (result.surface_index[0] == len(surfaces) - 1).numpy()
        )


def render_rigid_motions(seed: int, object_count: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Render two images of the street, between which the camera and `object_count` boards move rigidly at random.

    Also return the motion label of each pixel of the first image: 0 for the street, and from 1 for the boards.
    """
    rng = np.random.default_rng(seed)
    street, material_sampler = _build_street(rng)[:-1], MaterialSampler(rng, TEXTURE_COUNT)
    centres = [
        np.array([x, rng.uniform(-1.2, 0.2), rng.uniform(5, 7)]) for x in rng.permutation([-2.0, 2.0])[:object_count]
    ]
    axes = [make_rotation_matrix(rng.normal(0, 0.3, 3))[:, :2] * rng.uniform(0.9, 1.5, 2) for _ in centres]
    surfaces = street + [
        material_sampler(np.column_stack(frame), RECTANGLE, 0.015, 0.12) for frame in zip(axes, centres, strict=True)
    ]
    first = np.stack([surface.frame for surface in surfaces])
    second = first.copy()
    for frame in second[len(street) :]:
        frame[:, :2] = make_rotation_matrix(rng.normal(0, 0.03, 3)) @ frame[:, :2]
        frame[:, 2] += rng.normal(0, 0.2, 3)
    second = transform_frames(second, rng.normal(0, 0.01, 3), rng.normal((0, 0, -0.3), (0.1, 0.03, 0.15)))
    result = _render_views(1, surfaces, (first, second))
    return [_to_uint8_image(colour) for colour in result.colour], (result.surface_index[0] - len(street) + 1).clamp(
        min=0
    ).numpy()


def _render_views(seed: int, surfaces: list[TexturedPlane], placements: Iterable[np.ndarray]) -> RenderResult:
    """Render one view for each `(K, 3, 3)` array of surface frames in camera coordinates."""
    renderer = _get_renderer(seed)
    views = [RenderView(surfaces, PROJECTIONS[0][:, :3] @ frames) for frames in placements]
    return renderer.render(views, renderer.make_rays(len(views), *IMAGE_SIZE))


@functools.lru_cache(1)
def _get_renderer(seed: int) -> PlaneRenderer:
    return PlaneRenderer(seed, TEXTURE_COUNT, OUTLINE_COUNT, torch.device("cpu"))


def _to_uint8_image(colour: torch.Tensor) -> np.ndarray:
    return (255 * colour.clamp(0, 1)).byte().permute(1, 2, 0).numpy()


def _build_street(rng: np.random.Generator) -> list[TexturedPlane]:
    """Return the surfaces of the street. The last is the vehicle."""
    material_sampler = MaterialSampler(rng, TEXTURE_COUNT)

    def make_surface(
        outline: int, colour: tuple[float, ...], texel_size: float, *columns: tuple[float, ...]
    ) -> TexturedPlane:
        plane = material_sampler(np.array(columns, float).T, outline, texel_size, contrast=0.09)
        plane.colour_transform[:, 3] = colour
        return plane

    surfaces = [
        make_surface(UNBOUNDED, (0.6, 0.72, 0.9), 3, (1, 0, 0), (0, 1, 0), (0, 0, 300)),
        make_surface(UNBOUNDED, (0.36, 0.36, 0.38), 0.02, (1, 0, 0), (0, 0, 1), (0, CAMERA_HEIGHT_M, 0)),
    ]
    surfaces[0].texture = CLOUD_TEXTURE
    for side in (-1, 1):
        for z in (10, 25, 40):
            half_height, tint = rng.uniform(2.5, 5), tuple(rng.normal((0.62, 0.52, 0.44), 0.07))
            surfaces.append(
                make_surface(
                    RECTANGLE,
                    tint,
                    0.03,
                    (0, 0, 7.5),
                    (0, half_height, 0),
                    (8 * side, CAMERA_HEIGHT_M - half_height, z),
                )
            )
        for z in np.array([9, 20]) + 2 * side:
            surfaces.append(
                make_surface(RECTANGLE, (0.3, 0.22, 0.15), 0.02, (0.12, 0, 0), (0, 2, 0), (4 * side, -0.5, z))
            )
            surfaces.append(
                make_surface(
                    FOLIAGE_OUTLINE, (0.2, 0.42, 0.18), 0.02, (1.8, 0, 0), (0, 1.6, 0), (4 * side, -2.6, z - 0.1)
                )
            )
    return [
        *surfaces,
        make_surface(RECTANGLE, (0.75, 0.2, 0.15), 0.02, (2, 0, 0), (0, 0.8, 0), (0, CAMERA_HEIGHT_M - 0.8, 0)),
    ]
