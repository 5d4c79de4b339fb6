"""Sequences of textured planes with ground-truth depth and flow. Axes are optical: x right, y down, z forward."""

import functools
from typing import NamedTuple

import cv2
import numpy as np

from dense_perception import Calibration, Disparity, Flow, Frame, Rig
from dense_perception.camera.pinhole import Pinhole
from dense_perception.simulation.ray_casting import cast_rays
from support.scenes import make_texture
from support.stub_estimator import StubPerception

SIZE, FOCAL, BASELINE, PERIOD_S = (240, 320), 240, 0.2, 0.1
CALIBRATION = Calibration.rectified(FOCAL, BASELINE)
CAMERA_HEIGHT_M, TEXTURE_SIZE = 0.6, 512
X, Y, Z = np.eye(3)


class Plane(NamedTuple):
    corner: np.ndarray
    edge_u: np.ndarray
    edge_v: np.ndarray
    velocity: tuple = (0, 0, 0)
    texture_period: float = 6.0  # metres after which its texture repeats


class RenderedFrame(NamedTuple):
    pair: list
    disparity: np.ndarray
    flow: np.ndarray
    plane_index: np.ndarray  # (H, W): the plane that is visible at each pixel


def make_board(x, z, width=0.8, height=1.2, velocity=(0, 0, 0)):
    """Return a fronto-parallel plane that stands on the floor."""
    return Plane(np.array([x - width / 2, CAMERA_HEIGHT_M - height, z]), width * X, height * Y, velocity)


HALL = [
    Plane(np.array([-20, CAMERA_HEIGHT_M, -2]), 40 * X, 40 * Z),
    Plane(np.array([-20, -20, 14]), 40 * X, 40 * Y, texture_period=20),
    *(Plane(np.array([x, -20, -2]), 40 * Z, 40 * Y, texture_period=12) for x in (-4, 4)),
]


def to_rotation_matrix(vector):
    return cv2.Rodrigues(np.array(vector, float))[0]


@functools.cache
def _get_texture(index):
    return cv2.GaussianBlur(make_texture(TEXTURE_SIZE, TEXTURE_SIZE, index), (0, 0), 1)


def _render_view(planes, time, camera, size, position, rotation):
    """Return the RGB image and the `RayHits` at `time`. Pixels without a hit are black."""
    surfaces = [(plane.corner + time * np.array(plane.velocity), plane.edge_u, plane.edge_v) for plane in planes]
    hits, image = cast_rays(surfaces, camera, size, position, rotation), np.zeros((*size, 3), np.uint8)
    for index, plane in enumerate(planes):
        mask = np.uint8((hits.surface_index == index) & (hits.inverse_depth > 0))
        x, y, width, height = cv2.boundingRect(mask)
        if width:
            box = np.s_[y : y + height, x : x + width]
            u, v = (
                coordinate[box] * (float(np.linalg.norm(edge)) / plane.texture_period * TEXTURE_SIZE)
                for coordinate, edge in zip(hits.texture_coordinates, (plane.edge_u, plane.edge_v), strict=True)
            )
            colours = cv2.remap(_get_texture(index), u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
            cv2.copyTo(colours, mask[box], image[box])
    return image, hits


def render_sequence(planes, count, velocity=(0, 0, 0), turn_rate=(0, 0, 0), decalibration=(0, 0, 0), scale=1):
    """Yield `count` frames. `decalibration` is the right camera's rotation vector. `scale` multiplies `SIZE`."""
    size = height, width = scale * SIZE[0], scale * SIZE[1]
    focal, rng = scale * FOCAL, np.random.default_rng(0)
    camera = Pinhole(focal, focal, (width - 1) / 2, (height - 1) / 2)
    y, x = np.indices(size, np.float32)
    rays = camera.unproject_pixels(x, y, np.ones_like(x))
    displacements = PERIOD_S * np.array([plane.velocity for plane in planes], np.float32)
    for time in PERIOD_S * np.arange(count):
        (position, rotation), (previous_position, previous_rotation) = (
            (stamp * np.array(velocity), to_rotation_matrix(stamp * np.array(turn_rate)))
            for stamp in (time, time - PERIOD_S)
        )
        right_pose = position + BASELINE * rotation[:, 0], rotation @ to_rotation_matrix(decalibration)
        left, hits = _render_view(planes, time, camera, size, position, rotation)
        right, _ = _render_view(planes, time, camera, size, *right_pose)
        with np.errstate(divide="ignore"):
            points = cv2.transform(rays, rotation) / hits.inverse_depth[..., None]
        points = points - displacements[hits.surface_index] + np.float32(position - previous_position)
        previous_points = cv2.transform(points, previous_rotation.T)
        flow = np.float32((rays[..., :2] - previous_points[..., :2] / previous_points[..., 2:]) * focal)
        noise = rng.integers(0, 4, (2, height, width, 3), np.uint8)
        pair = [cv2.add(left, noise[0]), cv2.add(right, noise[1])]
        yield RenderedFrame(pair, focal * BASELINE * hits.inverse_depth, flow, hits.surface_index)


class GroundTruthStub(StubPerception):
    """Returns the disparity and the flow of `rendered_frame`, with `confidence` as the disparity's confidence."""

    rendered_frame, confidence = None, 1

    def get_frame(self):
        ones = np.ones(self.rendered_frame.disparity.shape, np.float32)
        disparity = Disparity(np.float32(self.rendered_frame.disparity), np.float32(ones * self.confidence))
        return Frame(Flow(self.rendered_frame.flow.copy(), ones), disparity, None)


def process_sequence(frames, outputs=("odometry", "moving"), **settings):
    """Return the scene of each `RenderedFrame`."""
    rig, scenes = Rig(CALIBRATION, GroundTruthStub(), **settings), []
    for index, frame in enumerate(frames):
        rig.perception.rendered_frame = frame
        scenes.append(rig.step(*frame.pair, index * PERIOD_S, outputs))
    return scenes
