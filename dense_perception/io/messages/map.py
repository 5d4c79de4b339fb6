"""Builds the messages of the local map."""

from typing import Any

import numpy as np

from ...geometry.pose import IDENTITY_POSE
from ...mapping.map_snapshot import UNKNOWN
from .motion import build_pose, get_odometry
from .result import SceneResult
from .serialization import MessageFactory, attach_field_names, build_cloud_fields

OCCUPANCY_TOPIC = "map/occupancy"
ELEVATION_FIELDS = "x y z variance cost"
UNKNOWN_COST = 50  # between free and occupied; a planner would prefer the occupancy's -1 to free space


def get_map_frame_id(result: SceneResult) -> str:
    """The odometry's `_start` frame has optical axes, so the ground-aligned world needs a name of its own."""
    return result.odom_frame or f"{result.header.frame_id}_map"


def build_occupancy_fields(factory: MessageFactory, result: SceneResult) -> dict[str, Any] | None:
    """Build nav_msgs/OccupancyGrid fields. They are not suppressed during a fault, since subscribers keep the last."""
    if (grid := result.scene.map) is None:
        return None
    info = factory(
        "nav_msgs/MapMetaData",
        map_load_time=result.header.stamp,
        resolution=float(grid.resolution),
        width=grid.occupancy.shape[1],
        height=grid.occupancy.shape[0],
        origin=build_pose(factory, np.append(grid.origin, 0)),
    )
    return {"header": _build_map_header(factory, result), "info": info, "data": grid.occupancy}


def unpack_occupancy(message: Any) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the `occupancy`, `origin` and `resolution` of an OccupancyGrid, as in a `Map`."""
    info, position = message.info, message.info.origin.position
    occupancy = np.frombuffer(message.data, np.int8).reshape(info.height, info.width)
    return occupancy, np.array([position.x, position.y]), info.resolution


def build_elevation_fields(factory: MessageFactory, result: SceneResult) -> dict[str, Any] | None:
    """Build PointCloud2 fields, with a point at the centre of each cell that has an elevation."""
    if (grid := result.scene.map) is None:
        return None
    cells = np.nonzero(np.isfinite(grid.elevation))
    centres = grid.origin + (np.column_stack(cells[::-1]) + 0.5) * grid.resolution
    cost = np.where(grid.occupancy[cells] == UNKNOWN, UNKNOWN_COST, grid.occupancy[cells])
    points = np.column_stack([centres, grid.elevation[cells], grid.variance[cells], cost])
    return build_cloud_fields(factory, _build_map_header(factory, result), attach_field_names(points, ELEVATION_FIELDS))


def list_map_transforms(result: SceneResult) -> list[tuple[str, np.ndarray]]:
    """Return the names and (4, 4) poses, in the image's frame, of the worlds of the map and of the odometry.

    They are children of the image's frame, which may have a parent already. An `odom_frame` is on TF without them.
    """
    grid, named_odometry = result.scene.map, get_odometry(result)
    if grid is None or result.odom_frame:
        return []
    transforms = [(get_map_frame_id(result), np.linalg.inv(grid.pose))]
    if named_odometry:
        odometry, parent_frame, _ = named_odometry
        child_from_camera = result.base_frames.base_from_camera if result.base_frames else IDENTITY_POSE
        transforms.append((parent_frame, odometry.pose.compose(child_from_camera).inverse.matrix))
    return transforms


def _build_map_header(factory: MessageFactory, result: SceneResult) -> Any:
    return factory("std_msgs/Header", stamp=result.header.stamp, frame_id=get_map_frame_id(result))
