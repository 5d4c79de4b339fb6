"""The foreground objects of a scene: cut-outs, solids, and textureless, horizontal and repetitive obstacles."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from .distributions import sample_log_uniform
from .material_sampler import scale_brightness
from .outlines import RECTANGLE
from .scene_sampler import SceneSampler
from .world import SceneObject, TexturedPlane, make_rotation_matrix

MAX_DEPTH_FRACTION = 0.35  # the maximum extent of a solid towards the camera, as a fraction of its distance


def sample_objects(sampler: SceneSampler) -> list[SceneObject]:
    rng = sampler.rng
    generators, probabilities = (sample_cut_out, sample_pole, sample_box, sample_cylinder), (0.52, 0.22, 0.19, 0.07)
    count = int(sample_log_uniform(rng, 2 * sampler.image_scale, 28) * sampler.image_scale**0.5)
    objects = [
        generators[generator_index](sampler) for generator_index in rng.choice(len(generators), count, p=probabilities)
    ]
    for generator, probability in (
        (sample_bar, 0.4),
        (sample_bar, 0.2),
        (sample_rail, 0.35),
        (sample_table, 0.15),
        (sample_fence, 0.15),
        (sample_foliage, 0.15),
    ):
        if rng.random() < probability:
            objects.append(generator(sampler))
    return objects


def sample_cut_out(sampler: SceneSampler) -> SceneObject:
    return _sample_planar_object(
        sampler, sampler.sample_outline(), _sample_half_size(sampler), textureless_probability=0.1
    )


def sample_pole(sampler: SceneSampler) -> SceneObject:
    half_size = np.array([sample_log_uniform(sampler.rng, 1, 8), sampler.rng.uniform(30, 130 * sampler.image_scale)])
    return _sample_planar_object(sampler, RECTANGLE, half_size, textureless_probability=0.25)


def sample_box(sampler: SceneSampler) -> SceneObject:
    rng, half_size = sampler.rng, _sample_half_size(sampler)
    centre, inverse_depth = _sample_position(sampler, half_size[1])
    half_sides = np.append(half_size, half_size[0] * rng.uniform(0.3, 1.5)) * sampler.compute_pixel_size(inverse_depth)
    half_sides *= min(1, MAX_DEPTH_FRACTION * centre[2] / np.hypot(*half_sides[::2]))
    rotation = make_rotation_matrix(rng.normal(0, rng.choice([0.02, 0.3]), 3)) @ make_rotation_matrix(
        np.array([0, rng.normal(0, 0.6), 0])
    )
    return _apply_material(
        sampler, _build_box_faces(centre, rotation * half_sides), inverse_depth, textureless_probability=0.3
    )


def sample_cylinder(sampler: SceneSampler) -> SceneObject:
    """Return the camera-facing half of a pipe or trunk, as planar facets."""
    rng, half_size = sampler.rng, _sample_half_size(sampler) * [0.6, 1.4]
    centre, inverse_depth = _sample_position(sampler, half_size[1])
    radius, half_length = half_size * sampler.compute_pixel_size(inverse_depth)
    radius = min(radius, MAX_DEPTH_FRACTION * centre[2])
    rotation = _sample_orientation(sampler)
    view_direction = rotation.T @ centre
    angles = np.arctan2(-view_direction[0], view_direction[2]) + np.linspace(-1.7, 1.7, 11)
    rim = centre + radius * np.stack([np.sin(angles), 0 * angles, -np.cos(angles)], 1) @ rotation.T
    frames = [
        np.column_stack([(end - start) / 2, rotation[:, 1] * half_length, (start + end) / 2])
        for start, end in pairwise(rim)
    ]
    material = sampler.sample_surface(frames[0], RECTANGLE, inverse_depth, textureless_probability=0.3)
    brightest_facet = rng.uniform(0, len(frames))
    # The texture is continuous across adjacent facets.
    uv_offsets = [np.array([[1, 0, 2 * index], [0, 1, 0], [0, 0, 1]]) for index in range(len(frames))]
    return [
        scale_brightness(
            replace(material, frame=frame, texture_transform=material.texture_transform @ uv_offset),
            1.1 - 0.004 * (index - brightest_facet) ** 2,
        )
        for index, (frame, uv_offset) in enumerate(zip(frames, uv_offsets, strict=True))
    ]


def sample_bar(sampler: SceneSampler) -> SceneObject:
    """Return a horizontal bar, rail or board. It can be matched only at its ends, which are sometimes out of view."""
    rng, width = sampler.rng, sampler.width
    half_size = np.array([width * rng.uniform(0.1, 0.46), sample_log_uniform(rng, 1, 36 * sampler.image_scale)])
    max_offset = width / 2 - half_size[0] if rng.random() < 0.8 else width / 2
    half_size[0] *= 3 if rng.random() < 0.08 else 1
    y = rng.uniform(0, sampler.height)
    inverse_depth = sampler.sample_inverse_depth(y + half_size[1] + rng.uniform(0, 80))
    centre = sampler.unproject_pixel(width / 2 + rng.uniform(-max_offset, max_offset), y, inverse_depth)
    half_sides = np.append(half_size, sample_log_uniform(rng, 1, 25)) * sampler.compute_pixel_size(inverse_depth)
    rotation = _sample_horizontal_orientation(sampler, half_sides[0] / centre[2])
    return _apply_material(
        sampler, _build_box_faces(centre, rotation * half_sides), inverse_depth, textureless_probability=0.7
    )


def sample_rail(sampler: SceneSampler) -> SceneObject:
    """Return a horizontal rail, chain or cable of 1.2 to 7 px, which often spans the whole image."""
    rng = sampler.rng
    half_size = np.array([sampler.width * sample_log_uniform(rng, 0.15, 1), sample_log_uniform(rng, 0.6, 3.5)])
    x, y = rng.uniform([0.2 * sampler.width, 0], [0.8 * sampler.width, sampler.height])
    inverse_depth = sampler.sample_inverse_depth(y + rng.uniform(0, 100))
    frame = sampler.make_frontal_frame(x, y, inverse_depth, half_size)
    frame[:, :2] = _sample_horizontal_orientation(sampler, half_size[0] / sampler.focal) @ frame[:, :2]
    return [sampler.sample_surface(frame, RECTANGLE, inverse_depth, textureless_probability=0.25)]


def sample_foliage(sampler: SceneSampler) -> SceneObject:
    """Return a bush: overlapping cut-outs with one texture, at several depths and in uneven light."""
    rng, radius = sampler.rng, sample_log_uniform(sampler.rng, 30, 90 * sampler.image_scale)
    centre, inverse_depth = _sample_position(sampler, radius)
    radius *= sampler.compute_pixel_size(inverse_depth)
    frames = [
        np.column_stack(
            [
                _sample_orientation(sampler)[:, :2] * radius * rng.uniform(0.2, 0.6, 2),
                (centre + np.append(rng.normal(0, 0.5 * radius, 2), 0)) * rng.uniform(0.9, 1.3),
            ]
        )
        for _ in range(rng.integers(8, 20))
    ]
    material = sampler.sample_surface(frames[0], RECTANGLE, inverse_depth, textureless_probability=0)
    return [
        scale_brightness(
            replace(_transfer_material(material, frame), outline=sampler.sample_outline()),
            sample_log_uniform(rng, 0.4, 1.4),
        )
        for frame in frames
    ]


def sample_table(sampler: SceneSampler) -> SceneObject:
    rng = sampler.rng
    y, leg_length = rng.uniform(0, 0.8 * sampler.height), rng.uniform(30, 130 * sampler.image_scale)
    inverse_depth = 0.8 * sampler.sample_inverse_depth(y + leg_length)
    centre = sampler.unproject_pixel(sampler.width * rng.uniform(0.3, 0.7), y, inverse_depth)
    pixel_size = sampler.compute_pixel_size(inverse_depth)
    top = np.array(
        [sampler.width * rng.uniform(0.12, 0.36) * pixel_size, sample_log_uniform(rng, 1.5, 7) * pixel_size, 0]
    )
    top[2] = min(top[0] * rng.uniform(0.3, 0.8), 0.5 * MAX_DEPTH_FRACTION * centre[2])
    rotation, thickness = _sample_horizontal_orientation(sampler, top[0] / centre[2]), sample_log_uniform(rng, 1.2, 6)
    faces = _build_box_faces(centre, rotation * top)
    for x, z in ((-0.9, -0.85), (0.9, -0.85), (-0.9, 0.85), (0.9, 0.85)):
        leg_centre = centre + rotation @ [x * top[0], leg_length * pixel_size / 2, z * top[2]]
        faces += _build_box_faces(leg_centre, rotation * [thickness, leg_length / 2, thickness] * pixel_size)
    return _apply_material(sampler, faces, inverse_depth, textureless_probability=0.55)


def sample_fence(sampler: SceneSampler) -> SceneObject:
    """Return pickets or a mesh: a structure that repeats along the image rows."""
    rng, period = sampler.rng, sample_log_uniform(sampler.rng, 8, 50)
    count = int(np.clip(sampler.width * rng.uniform(0.3, 1.2) / period, 3, 40))
    half_size = np.array([period * count / 2, rng.uniform(20, 90 * sampler.image_scale)])
    y = rng.uniform(0, sampler.height)
    inverse_depth = sampler.sample_inverse_depth(y + half_size[1])
    frame = sampler.make_frontal_frame(sampler.width * rng.uniform(0.25, 0.75), y, inverse_depth, half_size)
    frame[:, :2] = _sample_horizontal_orientation(sampler, half_size[0] / sampler.focal) @ frame[:, :2]
    half_picket = max(period * rng.uniform(0.06, 0.33), 0.7) / half_size
    transforms = [[[half_picket[0], 0, u], [0, 1, 0], [0, 0, 1]] for u in np.linspace(-1, 1, count)]
    rail_count = rng.choice([0, 2, int(2 * half_size[1] / period) + 1])
    transforms += [[[1, 0, 0], [0, half_picket[1], v], [0, 0, 1]] for v in np.linspace(-0.8, 0.8, rail_count)]
    material = sampler.sample_surface(frame, RECTANGLE, inverse_depth, textureless_probability=0.65)
    return [
        replace(material, frame=frame @ transform, texture_transform=material.texture_transform @ transform)
        for transform in np.array(transforms)
    ]


def sample_near_occluder(sampler: SceneSampler, inverse_depth: float) -> SceneObject:
    rng = sampler.rng
    x, y = rng.uniform(0, [sampler.width, sampler.height])
    outline = RECTANGLE if rng.random() < 0.5 else sampler.sample_outline()
    half_size = rng.uniform(20, 90 * sampler.image_scale, 2)
    return [
        sampler.sample_surface(
            sampler.make_frontal_frame(x, y, inverse_depth, half_size),
            outline,
            inverse_depth,
            textureless_probability=0,
        )
    ]


def _sample_half_size(sampler: SceneSampler) -> np.ndarray:
    return (
        sampler.object_scale
        * sample_log_uniform(sampler.rng, 10, 90 * sampler.image_scale**1.5)
        * np.exp(sampler.rng.normal(0, 0.3, 2))
    )


def _sample_position(sampler: SceneSampler, half_height: float) -> tuple[np.ndarray, float]:
    """Return an object's 3-D centre, at a uniformly random pixel, and its inverse depth."""
    x, y = sampler.rng.uniform(0, [sampler.width, sampler.height])
    inverse_depth = sampler.sample_inverse_depth(y + 0.7 * half_height)
    return sampler.unproject_pixel(x, y, inverse_depth), inverse_depth


def _sample_orientation(sampler: SceneSampler) -> np.ndarray:
    """Return a rotation that is usually upright or horizontal in the image, and slanted relative to the camera."""
    rng = sampler.rng
    roll = rng.choice([0, 0, np.pi / 2]) + rng.normal(0, 0.04) if rng.random() < 0.55 else rng.uniform(0, 2 * np.pi)
    return make_rotation_matrix(rng.normal(0, [0.4, 0.5, 0]).clip(-1.1, 1.1)) @ make_rotation_matrix(
        np.array([0, 0, roll])
    )


def _sample_horizontal_orientation(sampler: SceneSampler, half_length_ratio: float) -> np.ndarray:
    """Return a nearly horizontal orientation. `half_length_ratio` is the object's half length over its distance."""
    rng, max_yaw = sampler.rng, np.arcsin(min(MAX_DEPTH_FRACTION / half_length_ratio, 0.8))
    yaw = np.clip(rng.normal(0, rng.choice([0.03, 0.35])), -max_yaw, max_yaw)
    pitch, roll = rng.normal(0, [0.08, float(rng.choice([0.002, 0.04]))])
    return make_rotation_matrix(np.array([pitch, 0, roll])) @ make_rotation_matrix(np.array([0, yaw, 0]))


def _sample_planar_object(
    sampler: SceneSampler, outline: int, half_size: np.ndarray, textureless_probability: float
) -> SceneObject:
    centre, inverse_depth = _sample_position(sampler, half_size[1])
    frame = np.column_stack(
        [_sample_orientation(sampler)[:, :2] * half_size * sampler.compute_pixel_size(inverse_depth), centre]
    )
    return [sampler.sample_surface(frame, outline, inverse_depth, textureless_probability)]


def _build_box_faces(centre: np.ndarray, half_sides: np.ndarray) -> list[np.ndarray]:
    """Return the frames of the three faces nearest the camera. `half_sides` has one column per box axis."""
    outwards = half_sides * np.where(centre @ half_sides > 0, -1, 1)
    face_axes = {2: [0, 1], 1: [0, 2], 0: [2, 1]}
    return [np.column_stack([half_sides[:, axes], centre + outwards[:, axis]]) for axis, axes in face_axes.items()]


def _apply_material(
    sampler: SceneSampler, faces: list[np.ndarray], inverse_depth: float, textureless_probability: float
) -> SceneObject:
    """Apply one material to all box faces, with a different brightness for each of the three face directions."""
    material = sampler.sample_surface(faces[0], RECTANGLE, inverse_depth, textureless_probability)
    gains = [1, *sampler.rng.uniform(0.65, 1.25, 2)]
    return [scale_brightness(_transfer_material(material, face), gains[index % 3]) for index, face in enumerate(faces)]


def _transfer_material(material: TexturedPlane, frame: np.ndarray) -> TexturedPlane:
    """Return `material` on another `frame`, with the same texel size."""
    stretch = np.linalg.norm(frame[:, :2], axis=0) / np.linalg.norm(material.frame[:, :2], axis=0)
    return replace(material, frame=frame, texture_transform=material.texture_transform * [*stretch, 1])
