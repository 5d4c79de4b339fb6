"""Joins the local maps of a recording into the map of the whole drive, and saves it."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ...mapping.ground_plane import Floor
from ...mapping.map_snapshot import UNKNOWN, Map, MapAccumulator
from ...mapping.world_pose import WorldPoseTracker
from ..messages.result import SceneResult
from ..messages.synchronization import get_stamp_ns
from .map_file import write_map

MAX_MAP_CELLS = 10**8  # of a file's bounding box; `map_server` needs several bytes of memory for each
MAP_NAME, SEGMENT_DIRECTORY = "map", "map_segments"
ANY_FLOOR = Floor(height=1, pitch=0, roll=0)  # whether a pose is lost does not depend on the ground plane


class MapSegment(NamedTuple):
    known_cell_count: int
    frame_count: int
    start_ns: int
    grid: tuple[np.ndarray, np.ndarray, float]  # occupancy, origin and resolution


class DriveMap:
    """A lost pose or the size limit starts a new segment. Segments are never merged, since they may be misaligned."""

    def __init__(self, output_directory: Path) -> None:
        self._output_directory, self._pose_tracker = output_directory, WorldPoseTracker()
        self._largest: MapSegment | None = None
        self._latest: Map | None = None
        self._loss_count = self._overflow_count = 0
        self._start_segment()

    def add_result(self, result: SceneResult) -> None:
        scene, grid = result.scene, result.scene.map
        if scene.odometry:
            given_pose = grid.pose if grid and result.odom_frame and not result.settings.publish_odom_tf else None
            self._pose_tracker.update_pose(given_pose, scene.odometry, True, scene.stamp)
        if not grid or scene.faults:
            return
        if self._pose_tracker.update_placement(ANY_FLOOR)[1]:
            self._loss_count += 1
            self._finish_segment()
        elif self._is_over_size_limit(grid):
            self._overflow_count += 1
            self._finish_segment()
        if not self._latest:
            self._start_ns = get_stamp_ns(result)
        elif (grid.origin != self._latest.origin).any():
            self._accumulator.add_map(_mask_overlap(self._latest, grid))
        self._origin_bounds, self._latest = self._extend_bounds(grid), grid
        self._frame_count += 1

    def save(self) -> list[str]:
        """Write the largest segment as `MAP_NAME`. Return messages about what it lacks."""
        self._finish_segment()
        if not self._largest:
            return [f"{MAP_NAME}.yaml is not written, because no cell of the map is known"]
        write_map(self._output_directory / MAP_NAME, *self._largest.grid)
        causes = {
            f"the pose was lost or jumped in {self._loss_count} frames": self._loss_count,
            f"the map exceeded the limit of {MAX_MAP_CELLS:,} cells (see --map-resolution)": self._overflow_count,
        }
        consequence = f"{MAP_NAME}.yaml is the largest segment; others of two or more frames are in {SEGMENT_DIRECTORY}"
        return [f"{cause}: {consequence}" for cause, count in causes.items() if count]

    def _start_segment(self) -> None:
        self._accumulator, self._frame_count, self._start_ns = MapAccumulator(), 0, 0
        self._latest, self._origin_bounds = None, np.zeros((0, 2))

    def _extend_bounds(self, grid: Map) -> np.ndarray:
        """Return the (2, 2) minimum and maximum of the segment's window origins, including that of `grid`."""
        return np.sort(np.vstack([self._origin_bounds, grid.origin]), axis=0)[[0, -1]]

    def _is_over_size_limit(self, grid: Map) -> bool:
        sides = np.ptp(self._extend_bounds(grid), axis=0) / grid.resolution + grid.occupancy.shape[::-1]
        return bool(sides.prod() > MAX_MAP_CELLS)

    def _finish_segment(self) -> None:
        """Keep the larger of the current and the largest segment, and write the other."""
        if self._latest:
            self._accumulator.add_map(self._latest)
        occupancy, origin, resolution = self._accumulator.build_occupancy()
        if occupancy.size:
            is_known = occupancy != UNKNOWN
            x, y, width, height = cv2.boundingRect(is_known.view(np.uint8))
            grid = occupancy[y : y + height, x : x + width], origin + resolution * np.array([x, y]), resolution
            segment = MapSegment(int(np.count_nonzero(is_known)), self._frame_count, self._start_ns, grid)
            *others, self._largest = sorted(filter(None, [segment, self._largest]), key=lambda entry: entry[0])
            for other in others:
                if other.frame_count > 1:  # while the pose stays lost, every frame is a segment
                    write_map(self._output_directory / SEGMENT_DIRECTORY / str(other.start_ns), *other.grid)
        self._start_segment()


def _mask_overlap(previous: Map, current: Map) -> Map:
    """Return the cells of `previous` that have left the window. The others may yet be retracted, as a false hit is."""
    start = np.rint((current.origin - previous.origin) / previous.resolution).astype(int)[::-1]
    (top, left), (bottom, right) = np.maximum([start, start + current.occupancy.shape], 0)
    occupancy = previous.occupancy.copy()
    occupancy[top:bottom, left:right] = UNKNOWN
    return replace(previous, occupancy=occupancy)
