"""Renders the top view: the map, the scan, the driven path, and objects with velocity arrows."""

import math
from collections import deque
from typing import Any

import cv2
import numpy as np

from ...geometry.polar import convert_polar_to_xy
from ...mapping.map_snapshot import FREE, OCCUPIED, UNKNOWN
from .map import unpack_occupancy
from .motion import ARROW_HORIZON_S
from .serialization import unpack_points

UNKNOWN_COLOUR, FREE_COLOUR, OCCUPIED_COLOUR = (70, 72, 78), (226, 232, 226), (225, 45, 45)
PATH_COLOUR, OBJECT_COLOUR, ARROW_COLOUR, RING_COLOUR = (40, 130, 245), (250, 140, 0), (150, 30, 200), (135, 138, 144)
SCAN_COLOUR = (255, 205, 0)
REAR_HEIGHT_FRACTION = 0.3  # fraction of the image height behind the camera
RANGE_MARGIN_FACTOR = 1.1  # displayed range divided by the largest range to show
MIN_VIEW_RANGE_M, MAX_OBJECT_RANGE_M = 2.0, 60.0
RING_SPACINGS_M, MAX_RING_COUNT = (1, 2, 5, 10, 20, 50, 100), 5
LABEL_WIDTH_PX = 33
MAX_PATH_POINTS = 2000
VISIBLE_CELL_PERCENTILE = 99  # of the known cells, so that a few distant ones do not set the scale
ZOOM_RATE = 0.2  # per frame, so that the scale does not flicker


def _get_vector(row: Any, prefix: str) -> np.ndarray:
    return np.array([row[prefix + axis] for axis in "xyz"])


class TopViewRenderer:
    """The camera is fixed in the image and faces up. The scale follows what is known ahead of it."""

    def __init__(self) -> None:
        self._path: deque[np.ndarray] = deque(maxlen=MAX_PATH_POINTS)
        self._range_m = 0.0

    def draw_frame(
        self, size: tuple[int, int], pose: np.ndarray | None, grid: Any, scan: Any = None, cloud: Any = None
    ) -> np.ndarray:
        """Return a uint8 RGB image of `size` (width, height).

        `pose` is the camera's in the map's frame. `grid`, `scan` and the objects' `cloud` are messages or None.
        """
        if pose is None or not grid:
            return TopViewCanvas(size, MIN_VIEW_RANGE_M).image
        forward = pose[:2, 2] / (np.linalg.norm(pose[:2, 2]) or 1)
        to_view = np.array([forward, [-forward[1], forward[0]]])
        to_ground, objects = to_view @ pose[:2, :3], unpack_points(cloud) if cloud else []
        occupancy, origin, resolution = unpack_occupancy(grid)
        cell_to_view = to_view @ np.column_stack([resolution * np.eye(2), origin + resolution / 2 - pose[:2, 3]])
        cells = np.argwhere(occupancy != UNKNOWN)[:, ::-1] @ cell_to_view[:, :2].T + cell_to_view[:, 2]
        centres = [to_ground @ _get_vector(row, "") for row in objects]
        self._update_range(size, cells, centres)
        self._path.append(pose[:2, 3])

        canvas = TopViewCanvas(size, RANGE_MARGIN_FACTOR * self._range_m)
        canvas.draw_occupancy(occupancy, cell_to_view)
        if scan:
            canvas.draw_scan(scan)
        spacings_m = [spacing_m for spacing_m in RING_SPACINGS_M if self._range_m <= MAX_RING_COUNT * spacing_m]
        canvas.draw_range_rings(min(spacings_m, default=RING_SPACINGS_M[-1]))
        canvas.draw_polyline((np.array(self._path) - pose[:2, 3]) @ to_view.T, PATH_COLOUR)
        canvas.draw_dot(np.zeros(2), PATH_COLOUR, radius=5)
        for row, centre in zip(objects, centres, strict=True):
            canvas.draw_box(centre, np.abs(to_ground) @ _get_vector(row, "size_"), str(row["id"]))
            canvas.draw_arrow(centre, centre + ARROW_HORIZON_S * to_ground @ _get_vector(row, "filtered_v"))
        return canvas.image

    def clear_path(self) -> None:
        self._path.clear()

    def _update_range(self, size: tuple[int, int], cells: np.ndarray, objects: list[np.ndarray]) -> None:
        """Zoom towards the range that shows the (N, 2) `cells` ahead of the camera, and the `objects`."""
        half_width = size[0] / 2 / ((1 - REAR_HEIGHT_FRACTION) * size[1])  # relative to the range
        ranges = (np.abs(cells[cells[:, 0] > 0]) / (1, half_width)).max(1)
        required_m = max(
            MIN_VIEW_RANGE_M,
            float(np.percentile(ranges, VISIBLE_CELL_PERCENTILE)) if len(ranges) else self._range_m,
            *(min(float(np.linalg.norm(position)), MAX_OBJECT_RANGE_M) for position in objects),
        )
        self._range_m += (ZOOM_RATE if self._range_m else 1) * (required_m - self._range_m)


class TopViewCanvas:
    """Drawing primitives in ground coordinates: x forward and y left, in metres."""

    def __init__(self, size: tuple[int, int], range_m: float) -> None:
        width, height = size
        self.image = np.full((height, width, 3), UNKNOWN_COLOUR, np.uint8)
        self._origin = np.array([width / 2, (1 - REAR_HEIGHT_FRACTION) * height])
        self._px_per_m = self._origin[1] / range_m

    def draw_occupancy(self, occupancy: np.ndarray, cell_to_view: np.ndarray) -> None:
        """`cell_to_view` is the (2, 3) affine transform from a cell's column and row to its centre."""
        matrix = -self._px_per_m * cell_to_view[::-1]
        matrix[:, 2] += self._origin
        size = self.image.shape[1], self.image.shape[0]
        is_free = cv2.warpAffine((occupancy == FREE).view(np.uint8), matrix, size, flags=cv2.INTER_NEAREST)
        # Occupied cells are widened to a pixel, so that resampling drops none.
        side = math.ceil(1 / np.hypot(*matrix[0, :2]))
        is_occupied = cv2.dilate((occupancy == OCCUPIED).view(np.uint8), np.ones((side | 1, side | 1), np.uint8))
        self.image[is_free > 0] = FREE_COLOUR
        self.image[cv2.warpAffine(is_occupied, matrix, size, flags=cv2.INTER_NEAREST) > 0] = OCCUPIED_COLOUR

    def draw_scan(self, scan: Any) -> None:
        """Mark the scan's obstacles where the map has none, because their position is too uncertain for it."""
        ranges = np.asarray(scan.ranges)
        beams = np.flatnonzero(np.isfinite(ranges))
        points = convert_polar_to_xy(angles=scan.angle_min + scan.angle_increment * beams, ranges=ranges[beams])
        marks = np.zeros(self.image.shape[:2], np.uint8)
        for pixel in self._project_points(points).tolist():
            cv2.circle(marks, pixel, 1, 1, cv2.FILLED)
        is_occupied = cv2.dilate(cv2.inRange(self.image, OCCUPIED_COLOUR, OCCUPIED_COLOUR), np.ones((5, 5), np.uint8))
        self.image[(marks > 0) & (is_occupied == 0)] = SCAN_COLOUR

    def draw_range_rings(self, spacing_m: int) -> None:
        label_spacing_m = spacing_m * math.ceil(LABEL_WIDTH_PX / (spacing_m * self._px_per_m))
        for radius_m in range(spacing_m, (MAX_RING_COUNT + 1) * spacing_m, spacing_m):
            radius_px = round(radius_m * self._px_per_m)
            cv2.circle(self.image, self._project_point(np.zeros(2)), radius_px, RING_COLOUR, 1, cv2.LINE_AA)
            if radius_m % label_spacing_m == 0:
                self._draw_text(f"{radius_m} m", np.array([0, -radius_m]), RING_COLOUR)

    def draw_polyline(self, points: np.ndarray, colour: tuple[int, ...]) -> None:
        cv2.polylines(self.image, [self._project_points(points)], False, colour, 2, cv2.LINE_AA)

    def draw_dot(self, point: np.ndarray, colour: tuple[int, ...], radius: int) -> None:
        cv2.circle(self.image, self._project_point(point), radius, colour, cv2.FILLED, cv2.LINE_AA)

    def draw_box(self, centre: np.ndarray, size: np.ndarray, label: str) -> None:
        cv2.rectangle(
            self.image, self._project_point(centre - size / 2), self._project_point(centre + size / 2), OBJECT_COLOUR, 3
        )
        self._draw_text(label, centre + size / 2, OBJECT_COLOUR)

    def draw_arrow(self, start: np.ndarray, end: np.ndarray) -> None:
        start_px, end_px = self._project_point(start), self._project_point(end)
        cv2.arrowedLine(self.image, start_px, end_px, ARROW_COLOUR, 2, cv2.LINE_AA, tipLength=0.35)

    def _draw_text(self, text: str, point: np.ndarray, colour: tuple[int, ...]) -> None:
        x, y = self._project_point(point)
        cv2.putText(self.image, text, (x + 3, y - 5), cv2.FONT_HERSHEY_SIMPLEX, 0.4, colour, 1, cv2.LINE_AA)

    def _project_points(self, points: np.ndarray) -> np.ndarray:
        return (self._origin - self._px_per_m * points[..., ::-1]).round().astype(np.int32)

    def _project_point(self, point: np.ndarray) -> list[int]:
        return self._project_points(point).tolist()
