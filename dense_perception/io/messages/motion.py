"""Builds the messages for odometry and moving objects."""

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from ...odometry.result import Odometry
from .result import SceneResult
from .serialization import MessageFactory

OBJECT_FIELDS = (
    "x y z size_x size_y size_z vx vy vz ttc age id label filtered_vx filtered_vy filtered_vz "
    "cov_x_x cov_x_y cov_x_z cov_y_y cov_y_z cov_z_z cov_vx_vx cov_vx_vy cov_vx_vz cov_vy_vy cov_vy_vz cov_vz_vz"
)
OBJECT_DTYPE = np.dtype([(name, {"id": "<u4", "label": "<i4"}.get(name, "<f4")) for name in OBJECT_FIELDS.split()])
MARKER_ARROW, MARKER_CUBE = 0, 1  # Marker.type
MARKER_ADD, MARKER_DELETE_ALL = 0, 3  # Marker.action
ARROW_HORIZON_S = 1.0  # an arrow ends at the position predicted this far ahead
ARROW_SCALE_M = np.array([0.08, 0.2, 0.0])  # shaft diameter, head diameter, head length (0: the viewer's default)
MIN_BOX_SIZE_M = 0.05  # RViz warns about a box with a zero dimension
BOX_COLOUR, ARROW_COLOUR = (1.0, 0.55, 0.0, 0.5), (1.0, 0.9, 0.1, 1.0)
MARKER_LIFETIME_S = 1  # markers expire if the node stops


def get_odometry(result: SceneResult) -> tuple[Odometry, str, str] | None:
    """Return the odometry of `base_frame`, or else of the camera, with the names of its parent and child frames."""
    odometry, base_frame = result.scene.odometry, result.settings.base_frame.lstrip("/")
    if odometry and result.base_frames:
        return result.base_frames.convert_odometry(odometry), result.odom_frame or f"{base_frame}_start", base_frame
    return (
        (odometry, f"{result.header.frame_id}_start", result.header.frame_id) if odometry and not base_frame else None
    )


def build_odometry_fields(factory: MessageFactory, result: SceneResult) -> dict[str, Any] | None:
    """Build nav_msgs/Odometry fields. If tracking is lost, the twist is zero with a variance that filters ignore."""
    if not (named_odometry := get_odometry(result)):
        return None
    odometry, parent_frame, child_frame = named_odometry
    linear, angular = (
        _build_xyz(factory, "Vector3", np.nan_to_num(velocity))
        for velocity in (odometry.velocity, odometry.angular_velocity)
    )
    return {
        "header": factory("std_msgs/Header", stamp=result.header.stamp, frame_id=parent_frame),
        "child_frame_id": child_frame,
        "pose": factory(
            "geometry_msgs/PoseWithCovariance",
            pose=build_pose(factory, odometry.position, odometry.rotation),
            covariance=odometry.pose_covariance.flatten(),
        ),
        "twist": factory(
            "geometry_msgs/TwistWithCovariance",
            twist=factory("geometry_msgs/Twist", linear=linear, angular=angular),
            covariance=odometry.twist_covariance.flatten(),
        ),
    }


def pack_objects(result: SceneResult) -> np.ndarray | None:
    """Return a structured array of `OBJECT_DTYPE`."""
    if (objects := result.scene.objects) is None:
        return None
    upper = np.triu_indices(3)
    rows = [
        (
            *(*track.position, *track.size, *track.velocity, track.ttc, track.age, track.id, track.label),
            *(*track.filtered_velocity, *track.position_covariance[upper], *track.velocity_covariance[upper]),
        )
        for track in objects
    ]
    return np.array(rows, OBJECT_DTYPE)


def build_marker_fields(factory: MessageFactory, result: SceneResult) -> dict[str, Any] | None:
    """Build MarkerArray fields. The first marker deletes the markers of the previous frame."""
    if (objects := result.scene.objects) is None:
        return None
    markers = [_build_marker(factory, result.header, action=MARKER_DELETE_ALL)]
    for moving_object in objects:
        box = dict(
            pose=build_pose(factory, moving_object.position),
            scale=_build_xyz(factory, "Vector3", np.maximum(moving_object.size, MIN_BOX_SIZE_M)),
        )
        markers.append(_build_marker(factory, result.header, ns="boxes", id=moving_object.id, type=MARKER_CUBE, **box))
        endpoints = [
            _build_xyz(factory, "Point", moving_object.position + time_s * moving_object.filtered_velocity)
            for time_s in (0, ARROW_HORIZON_S)
        ]
        arrow = dict(
            points=endpoints,
            scale=_build_xyz(factory, "Vector3", ARROW_SCALE_M),
            color=_build_colour(factory, ARROW_COLOUR),
        )
        markers.append(
            _build_marker(factory, result.header, ns="arrows", id=moving_object.id, type=MARKER_ARROW, **arrow)
        )
    return {"markers": markers}


def _build_marker(factory: MessageFactory, header: Any, **fields: Any) -> Any:
    """Build a Marker with every field set, because rosbags message classes have no defaults."""
    empty_data = np.zeros(0, np.uint8)
    defaults = dict(
        header=header,
        ns="",
        id=0,
        type=MARKER_CUBE,
        action=MARKER_ADD,
        pose=build_pose(factory, np.zeros(3)),
        scale=_build_xyz(factory, "Vector3", np.ones(3)),
        color=_build_colour(factory, BOX_COLOUR),
        lifetime=factory("builtin_interfaces/Duration", sec=MARKER_LIFETIME_S, nanosec=0),
        frame_locked=False,
        points=[],
        colors=[],
        texture_resource="",
        texture=factory("sensor_msgs/CompressedImage", header=header, format="", data=empty_data),
        uv_coordinates=[],
        text="",
        mesh_resource="",
        mesh_file=factory("visualization_msgs/MeshFile", filename="", data=empty_data),
        mesh_use_embedded_materials=False,
    )
    return factory("visualization_msgs/Marker", **defaults | fields)


def _build_xyz(factory: MessageFactory, type_name: str, values: np.ndarray) -> Any:
    return factory(f"geometry_msgs/{type_name}", **dict(zip("xyz", values.tolist(), strict=True)))


def _build_colour(factory: MessageFactory, values: tuple[float, ...]) -> Any:
    return factory("std_msgs/ColorRGBA", **dict(zip("rgba", values, strict=True)))


def build_pose(factory: MessageFactory, position: np.ndarray, rotation: np.ndarray | None = None) -> Any:
    x, y, z, w = (0.0, 0.0, 0.0, 1.0) if rotation is None else Rotation.from_matrix(rotation).as_quat().tolist()
    orientation = factory("geometry_msgs/Quaternion", x=x, y=y, z=z, w=w)
    return factory("geometry_msgs/Pose", position=_build_xyz(factory, "Point", position), orientation=orientation)


def build_transform(factory: MessageFactory, header: Any, child_frame_id: str, matrix: np.ndarray) -> Any:
    """Build a TransformStamped from the child's (4, 4) pose in the frame of `header`."""
    transform = factory(
        "geometry_msgs/Transform",
        translation=_build_xyz(factory, "Vector3", matrix[:3, 3]),
        rotation=build_pose(factory, matrix[:3, 3], matrix[:3, :3]).orientation,
    )
    return factory("geometry_msgs/TransformStamped", header=header, child_frame_id=child_frame_id, transform=transform)
