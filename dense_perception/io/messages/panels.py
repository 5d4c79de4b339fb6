"""Renders the messages of one frame as tiled panels, for a video or the demo."""

from collections.abc import Callable, Mapping
from typing import Any

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from ...core.colormaps import colorize_disparity, colorize_flow, draw_superpixels, get_panel_size, tile_images
from ...mapping.ground_plane import Floor
from .map import OCCUPANCY_TOPIC
from .serialization import view_as_array
from .top_view import TopViewRenderer


def _draw_superpixel_panel(labels: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Resize to the panel size before drawing the boundaries, so that they stay sharp."""
    size = get_panel_size(image)
    resized = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return draw_superpixels(cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST), resized)


PANEL_RENDERERS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "disparity": lambda disparity, _: colorize_disparity(disparity, live=True),
    "optical_flow": lambda flow, _: colorize_flow(flow, live=True),
    "superpixels": _draw_superpixel_panel,
    "regions/color": lambda colours, _: colours,
    "moving_mask": lambda mask, image: np.maximum(image, mask[..., None] * np.array([1, 0, 1], np.uint8)),
}
TOP_VIEW_TOPICS = (OCCUPANCY_TOPIC, "scan", "odometry", "objects")  # drawn together in the top view
MIN_MAP_HEIGHT_PX = 320  # with lower panels, as from a wide image, the map gets a column of its own
VIDEO_TOPICS = (*PANEL_RENDERERS, *TOP_VIEW_TOPICS)


class PanelRenderer:
    """Accumulates the odometry path, so every video needs a separate instance."""

    def __init__(self) -> None:
        self._top_view = TopViewRenderer()

    def draw_frame(self, image: np.ndarray, messages: Mapping[str, Any], pose: np.ndarray | None = None) -> np.ndarray:
        """Tile the left RGB `image` with panels for a subset of `VIDEO_TOPICS`. A missing message is None.

        `pose` is the camera's in the map's frame. Without it, the odometry is assumed to have started horizontally.
        """
        panels = {"left image": image}
        for name, message in messages.items():
            if name in PANEL_RENDERERS:
                panels[name] = PANEL_RENDERERS[name](view_as_array(message), image) if message else np.zeros_like(image)
        if messages.keys().isdisjoint(TOP_VIEW_TOPICS):
            return tile_images(panels)
        grid, scan, odometry, objects = (messages.get(name) for name in TOP_VIEW_TOPICS)
        if odometry and not np.any(odometry.pose.covariance):  # zero covariance marks an odometry reset
            self._top_view.clear_path()
        if pose is None and odometry:
            pose = _convert_to_map_pose(odometry.pose.pose)
        width, height = get_panel_size(image)
        if height >= MIN_MAP_HEIGHT_PX:
            return tile_images(panels | {"map": self._top_view.draw_frame((width, height), pose, grid, scan, objects)})
        top_view = self._top_view.draw_frame((width, len(panels) * height), pose, grid, scan, objects)
        return np.hstack([tile_images(panels, column_count=1), tile_images({"map": top_view}, column_count=1)])


def _convert_to_map_pose(pose: Any) -> np.ndarray:
    """Return the upper (3, 4) block of a geometry_msgs/Pose of the odometry, on the axes of the map."""
    rotation = Rotation.from_quat([getattr(pose.orientation, axis) for axis in "xyzw"]).as_matrix()
    position = [getattr(pose.position, axis) for axis in "xyz"]
    return Floor(height=0, pitch=0, roll=0).level @ np.column_stack([rotation, position])
