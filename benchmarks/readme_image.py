"""Renders the README's image, docs/picture.jpg. Usage: python benchmarks/readme_image.py"""

from pathlib import Path

import cv2
import numpy as np
from skimage.data import stereo_motorcycle

from dense_perception import Calibration, Perception, Rig
from dense_perception.core.colormaps import colorize_disparity, colorize_flow, draw_superpixels
from dense_perception.core.image_files import write_image
from dense_perception.io.messages.panels import TOP_VIEW_TOPICS
from dense_perception.io.messages.result import SceneResult
from dense_perception.io.messages.serialization import build_header
from dense_perception.io.messages.top_view import TopViewRenderer
from dense_perception.io.messages.topics import build_topic_message
from dense_perception.io.recordings.recording import make_message
from dense_perception.training.scenes.drive import generate_drive_sequence

PANEL_WIDTH_PX = 420
OUTPUT_PATH = Path(__file__).resolve().parents[1] / "docs" / "picture.jpg"


def stack_panels(*panels: np.ndarray) -> np.ndarray:
    size = PANEL_WIDTH_PX, PANEL_WIDTH_PX * panels[0].shape[0] // panels[0].shape[1]
    return np.hstack([cv2.resize(panel, size, interpolation=cv2.INTER_AREA) for panel in panels])


perception = Perception()
left, right, _ = stereo_motorcycle()
motorcycle = perception.stream(count=300).push(left, right)

sequence, top_view_renderer = generate_drive_sequence(14), TopViewRenderer()
rig = Rig(Calibration.from_projections(*sequence.projections), perception, max_range=18)
for index, pair in enumerate(sequence.frames):
    scene = rig.step(*pair, index * sequence.period_s, ["flow", "map", "scan", "objects"])
    result = SceneResult(scene=scene, settings=rig.settings, header=build_header(make_message, 0))
    grid, scan, _, objects = (build_topic_message(name, result, make_message) for name in TOP_VIEW_TOPICS)
    size = PANEL_WIDTH_PX, PANEL_WIDTH_PX * scene.image.shape[0] // scene.image.shape[1]
    top_view = top_view_renderer.draw_frame(size, scene.map.pose if scene.map else None, grid, scan, objects)

rows = (
    stack_panels(
        left, colorize_disparity(motorcycle.disparity.disparity), draw_superpixels(motorcycle.superpixels.labels, left)
    ),
    stack_panels(scene.image, colorize_flow(scene.flow), top_view),
)
write_image(OUTPUT_PATH, np.vstack(rows))
