"""Rooms of flat panels, and a stereo rig whose stub estimator returns the disparity that a test chooses."""

import cv2
import numpy as np

from dense_perception import Calibration, Disparity, Frame, Rig
from dense_perception.camera.pinhole import Pinhole
from dense_perception.simulation.ray_casting import cast_rays
from support.scenes import BASELINE, FOCAL, make_texture
from support.stub_estimator import StubPerception

SIZE = 360, 400
CAMERA = Pinhole(FOCAL, FOCAL, (SIZE[1] - 1) / 2, (SIZE[0] - 1) / 2)
TEXTURE_SIZE, TEXELS_PER_M = 256, 20
TEXTURE = make_texture(TEXTURE_SIZE, TEXTURE_SIZE)
BACKGROUND_DEPTH_M = 1e3
FORWARD, LEFT, UP = np.eye(3)


def make_panel(corner, edge_u, edge_v):
    """Return the parallelogram that `edge_u` and `edge_v` span from `corner`, in metres."""
    return np.array([corner, edge_u, edge_v], np.float32)


def make_ground(start=-1, end=30, height=0, slope=0):
    return make_panel((start, -30, height), (end - start) * (FORWARD + slope * UP), 60 * LEFT)


def make_wall(distance, low=-9, high=9, right=-30, left=30):
    return make_panel((distance, right, low), (left - right) * LEFT, (high - low) * UP)


def _render_view(panels, origin, rotation):
    hits = cast_rays(panels, CAMERA, SIZE, origin, rotation)
    texel_counts = np.float32([TEXELS_PER_M * np.linalg.norm(edges, axis=1) for _, *edges in panels])
    u, v = hits.texture_coordinates * texel_counts.T.take(hits.surface_index, axis=1) % TEXTURE_SIZE
    disparity = FOCAL * BASELINE * hits.inverse_depth.clip(min=1 / BACKGROUND_DEPTH_M)
    return cv2.remap(TEXTURE, u, v, cv2.INTER_LINEAR), disparity


def render_pair(panels, height=0.4, pitch=0.0, roll=0.0, forward=0.0):
    """Return a stereo pair and its ground-truth disparity."""
    rotation = cv2.Rodrigues(pitch * LEFT)[0] @ cv2.Rodrigues(roll * FORWARD)[0] @ np.array([-LEFT, -UP, FORWARD]).T
    origins = np.float32([forward * FORWARD + height * UP + side * BASELINE * rotation[:, 0] for side in (0, 1)])
    (left, disparity), (right, _) = (_render_view(panels, origin, rotation) for origin in origins)
    return (left, right), disparity


class DisparityStub(StubPerception):
    """Returns the magnitude of `disparity`, with a confidence of one where it is positive and zero elsewhere."""

    disparity = np.ones(SIZE)

    def get_frame(self):
        values = np.float32(self.disparity)
        return Frame(None, Disparity(np.abs(values), np.float32(values > 0)), None)


def process_frames(frames, compiles=True, **settings):
    """Return the scene of each (pair, disparity) in `frames`, at 10 Hz."""
    rig, scenes = Rig(Calibration.rectified(FOCAL, BASELINE), DisparityStub(compiles), **settings), []
    for index, (pair, disparity) in enumerate(frames):
        rig.perception.disparity = disparity
        scenes.append(rig.step(*pair, index / 10, ["scan", "obstacles"]))
    return scenes


def process_frame(pair, disparity, **settings):
    return process_frames([(pair, disparity)], **settings)[0]


def get_forward_ranges(scene, right=-0.1, left=0.1):
    """Return the forward components of the ranges between the azimuths `right` and `left`, in radians."""
    angles, ranges = scene.scan.angles, scene.scan.ranges
    return (ranges * np.cos(angles))[(angles >= right) & (angles <= left)]
