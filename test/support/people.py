"""People who walk through a hall, with swinging arms and legs. The world's axes are forward, left and up."""

from typing import NamedTuple

import numpy as np

from dense_perception.simulation.renderer import CameraPose, Panel, PanelMaterial, StereoRenderer

PERIOD_S, CAMERA_HEIGHT_M, STRIDE_M = 0.1, 0.9, 1.4
FORWARD, LEFT, UP = np.eye(3)
HALL = [
    Panel(np.array([-2, -5, 0]), 14 * FORWARD, 10 * LEFT, PanelMaterial((130, 120, 110), 14)),
    Panel(np.array([10, -5, 0]), 10 * LEFT, 8 * UP, PanelMaterial((170, 170, 160), 14)),
    *(Panel(np.array([-2, left, 0]), 12 * FORWARD, 8 * UP, PanelMaterial((150, 160, 170), 14)) for left in (-5, 5)),
]


class Person(NamedTuple):
    waypoints: list  # of time, forward and left; the speed between two is constant
    colour: tuple = (170, 70, 60)

    def get_position(self, time):
        times, *coordinates = np.transpose(self.waypoints)
        return np.array([*(np.interp(time, times, values) for values in coordinates), 0])

    def get_velocity(self, time):
        return (self.get_position(time) - self.get_position(time - PERIOD_S)) / PERIOD_S

    def build_panels(self, time):
        position, offset = self.get_position(time), self.get_position(time) - self.get_position(0)
        swing = np.sin(2 * np.pi * np.linalg.norm(offset) / STRIDE_M) * offset / (np.linalg.norm(offset) + 1e-9)

        def build_part(left, top, width, length, amplitude, colour):
            corner = position + (left - width / 2) * LEFT + top * UP + 0.1 * left * FORWARD
            direction = amplitude * swing - UP
            edge = length * direction / np.linalg.norm(direction)
            return Panel(corner + 0.02 * bool(amplitude) * FORWARD, width * LEFT, edge, PanelMaterial(colour, 12))

        return [
            build_part(0, 1.75, 0.18, 0.25, 0, (200, 160, 130)),
            build_part(0, 1.5, 0.38, 0.65, 0, self.colour),
            *(build_part(0.23 * side, 1.48, 0.09, 0.65, -0.35 * side, self.colour) for side in (-1, 1)),
            *(build_part(0.1 * side, 0.88, 0.16, 0.88, 0.4 * side, (60, 70, 110)) for side in (-1, 1)),
        ]


def render_people(renderer: StereoRenderer, people, frame_count, speed=0.0):
    """Yield each frame's stamp and `RenderedPair`, from a camera that drives forward at `speed`."""
    rng = np.random.default_rng(0)
    for time in PERIOD_S * np.arange(frame_count):
        panels = [*HALL, *(panel for person in people for panel in person.build_panels(time))]
        yield time, renderer.render_pair(panels, CameraPose(speed * time, height=CAMERA_HEIGHT_M), rng)
