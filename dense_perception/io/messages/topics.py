"""Defines the output topics and builds their messages from a `SceneResult`."""

import functools
from collections.abc import Callable, Collection
from operator import attrgetter
from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy.linalg import block_diag

from ...core.colormaps import colorize_disparity, colorize_flow, draw_superpixels
from ...pipeline.request import MONO_OUTPUTS, get_required_estimates
from ...scene import Scene
from .map import OCCUPANCY_TOPIC, build_elevation_fields, build_occupancy_fields, list_map_transforms
from .motion import (
    build_marker_fields,
    build_odometry_fields,
    build_transform,
    get_odometry,
    pack_objects,
)
from .result import SceneResult
from .scan_limit import compute_range_limits
from .serialization import (
    MessageFactory,
    attach_field_names,
    build_camera_info_fields,
    build_cloud_fields,
    build_header,
    build_image_fields,
    build_roi,
    pack_coloured_points,
)
from .synchronization import get_stamp_ns
from .transforms import BODY_FROM_OPTICAL

MessageFields = dict[str, Any]
MAIN_TOPICS = ("disparity", "optical_flow", "superpixels")
INVALID_DISPARITY = -1.0  # DisparityImage marks invalid pixels with values below `min_disparity`, not with NaN
DISPARITY_STEP_PX = 1 / 16  # the value that stereo_image_proc publishes
# Nav2 holds a scan until TF reaches 50 ms past its stamp, so its transform is repeated this much later. The value is no
# multiple of a frame period, because tf2 keeps only one transform for a stamp.
TF_LEAD_NS = 53_700_001
REGION_COLOURS = np.array([(0, 220, 0), (255, 30, 30), (90, 90, 90)], np.uint8)  # traversable, not, and without depth


class TopicSpec(NamedTuple):
    message_type: str
    output: str | None  # the output to request from `Rig.step`
    build_fields: Callable[[MessageFactory, SceneResult], MessageFields | None]  # None if the scene lacks the output
    needs_calibration: bool = False  # applies to a stereo pair only


def _define_image_topic(
    output: str | None, get_image: Callable[[Scene], np.ndarray | None], needs_calibration: bool = False
) -> TopicSpec:
    def build_fields(_: MessageFactory, result: SceneResult) -> MessageFields | None:
        image = get_image(result.scene)
        return None if image is None else build_image_fields(result.header, image)

    return TopicSpec("sensor_msgs/Image", output, build_fields, needs_calibration)


def _define_cloud_topic(
    output: str, get_points: Callable[[SceneResult], np.ndarray | None], field_names: str = ""
) -> TopicSpec:
    """`get_points` returns a structured array, or columns for `field_names`."""

    def build_fields(factory: MessageFactory, result: SceneResult) -> MessageFields | None:
        if (points := get_points(result)) is None:
            return None
        return build_cloud_fields(
            factory, result.header, attach_field_names(points, field_names) if field_names else points
        )

    return TopicSpec("sensor_msgs/PointCloud2", output, build_fields, needs_calibration=True)


def _build_disparity_fields(factory: MessageFactory, result: SceneResult) -> MessageFields | None:
    scene, camera = result.scene, result.scene.camera
    if scene.disparity is None:
        return None
    values = cv2.patchNaNs(scene.disparity.copy(), INVALID_DISPARITY)
    return {
        "header": result.header,
        "image": factory("sensor_msgs/Image", **build_image_fields(result.header, values)),
        "f": camera.focal if camera else np.nan,
        "t": camera.baseline if camera else np.nan,
        "valid_window": build_roi(factory, *values.shape),
        "min_disparity": 0.0,
        "max_disparity": float(scene.max_disparity),
        "delta_d": DISPARITY_STEP_PX,
    }


def _build_time_reference_fields(_: MessageFactory, result: SceneResult) -> MessageFields | None:
    if result.scene.flow is None:
        return None
    return {"header": result.header, "time_ref": result.previous_header.stamp, "source": "previous frame"}


def _build_depth_info_fields(factory: MessageFactory, result: SceneResult) -> MessageFields | None:
    """Build the CameraInfo fields of the rectified left camera, with binning and ROI already applied."""
    scene = result.scene
    if scene.camera is None:
        return None
    return build_camera_info_fields(
        factory, result.header, scene.image.shape, np.pad(scene.camera.left.matrix, ((0, 0), (0, 1)))
    )


def _build_coloured_points(result: SceneResult) -> np.ndarray | None:
    scene = result.scene
    colour = scene.image if result.colour_image is None else result.colour_image
    return None if scene.points is None else pack_coloured_points(scene.points, colour)


def _get_range_limits(scene: Scene) -> np.ndarray | None:
    return compute_range_limits(scene.scan, scene.camera.baseline) if scene.scan and scene.camera else None


def _build_scan_fields(
    factory: MessageFactory, result: SceneResult, get_ranges: Callable[[Scene], Any] = attrgetter("scan.ranges")
) -> MessageFields | None:
    scan = result.scene.scan
    if scan is None or result.is_suppressed:
        return None
    return {
        "header": factory("std_msgs/Header", stamp=result.header.stamp, frame_id=_get_scan_frame_id(result)),
        "angle_min": float(scan.angles[0]),
        "angle_max": float(scan.angles[-1]),
        "angle_increment": float(scan.angles[1] - scan.angles[0]),
        "time_increment": 0.0,
        "scan_time": float(result.scene.interval or 0),
        "range_min": float(scan.range_min),
        "range_max": float(scan.range_max),
        "ranges": get_ranges(result.scene),
        "intensities": np.zeros(0, np.float32),
    }


def _get_scan_frame_id(result: SceneResult) -> str:
    """Return `scan_frame`, or derive the name of an x-forward frame; a frame with other axes is never used.

    Drivers name the x-forward counterpart of an optical frame by dropping `_optical`.
    """
    if result.settings.scan_frame:
        return result.settings.scan_frame
    optical_frame = result.header.frame_id
    link_frame = optical_frame.replace("_optical", "") if "_optical" in optical_frame else f"{optical_frame}_link"
    is_rotated = result.publishes_tf or result.settings.camera_pitch or result.settings.camera_roll
    return f"{link_frame}_level" if is_rotated else link_frame


def build_tf_message(factory: MessageFactory, result: SceneResult, odometry_only: bool = False) -> Any | None:
    """Build the TFMessage with the children of the image's frame, and with `publish_odom_tf` the base's pose."""
    children, scan = [(result.header, *child) for child in list_map_transforms(result)], result.scene.scan
    stamp_ns = get_stamp_ns(result)
    stamps_ns = stamp_ns, stamp_ns + TF_LEAD_NS
    # A configured `scan_frame` has its own publisher, and may be a parent frame.
    if scan is not None and not result.is_suppressed and not result.settings.scan_frame:
        headers = (build_header(factory, stamp, result.header.frame_id) for stamp in stamps_ns)
        children[:0] = [(header, _get_scan_frame_id(result), block_diag(scan.floor.level.T, 1)) for header in headers]
    if result.optical_parent:
        headers = (build_header(factory, stamp, result.optical_parent) for stamp in stamps_ns)
        children += [(header, result.header.frame_id, BODY_FROM_OPTICAL.matrix) for header in headers]
    children = [] if odometry_only else children
    if result.settings.publish_odom_tf and (named_odometry := get_odometry(result)):
        odometry, parent_frame, child_frame = named_odometry
        # A held pose would tell a controller that the robot stands still. Without a transform, it stops.
        if odometry.has_restarted or not odometry.is_lost:
            pose = odometry.pose.matrix
            children.append((build_header(factory, stamp_ns, parent_frame), child_frame, pose))
    transforms = [build_transform(factory, *child) for child in children]
    return factory("tf2_msgs/TFMessage", transforms=transforms) if transforms else None


def _draw_disparity_image(scene: Scene) -> np.ndarray | None:
    return None if scene.disparity is None else colorize_disparity(scene.disparity, live=True)


def _draw_flow_image(scene: Scene) -> np.ndarray | None:
    return None if scene.flow is None else colorize_flow(scene.flow, live=True)


def _draw_superpixel_image(scene: Scene) -> np.ndarray | None:
    return None if scene.superpixels is None else draw_superpixels(scene.superpixels, scene.image)


def _draw_region_image(scene: Scene) -> np.ndarray | None:
    if scene.regions is None or scene.superpixels is None:
        return None
    colour_indices = np.where(scene.regions["traversable"] > 0, 0, 1 + np.isnan(scene.regions["z"]))
    tinted = cv2.addWeighted(scene.image, 0.5, REGION_COLOURS[colour_indices].take(scene.superpixels, 0), 0.5, 0)
    return draw_superpixels(scene.superpixels, tinted)


TOPICS = {
    "disparity": TopicSpec("stereo_msgs/DisparityImage", "disparity", _build_disparity_fields),
    "disparity/confidence": _define_image_topic("disparity", lambda scene: scene.disparity_confidence),
    "disparity/color": _define_image_topic("disparity", _draw_disparity_image),
    "depth/image": _define_image_topic("depth", lambda scene: scene.depth, needs_calibration=True),
    "depth/min": _define_image_topic("depth", lambda scene: scene.depth_min, needs_calibration=True),
    "depth/max": _define_image_topic("depth", lambda scene: scene.depth_max, needs_calibration=True),
    "depth/camera_info": TopicSpec("sensor_msgs/CameraInfo", "depth", _build_depth_info_fields, needs_calibration=True),
    "scan": TopicSpec("sensor_msgs/LaserScan", "scan", _build_scan_fields, needs_calibration=True),
    "scan/free": TopicSpec(
        "sensor_msgs/LaserScan",
        "scan",
        functools.partial(_build_scan_fields, get_ranges=attrgetter("scan.free")),
        needs_calibration=True,
    ),
    "scan/limit": TopicSpec(
        "sensor_msgs/LaserScan",
        "scan",
        functools.partial(_build_scan_fields, get_ranges=_get_range_limits),
        needs_calibration=True,
    ),
    "obstacle_points": _define_cloud_topic(
        "obstacles", lambda result: None if result.is_suppressed else result.scene.obstacles, "x y z"
    ),
    OCCUPANCY_TOPIC: TopicSpec("nav_msgs/OccupancyGrid", "map", build_occupancy_fields, needs_calibration=True),
    "map/elevation": TopicSpec("sensor_msgs/PointCloud2", "map", build_elevation_fields, needs_calibration=True),
    "points2": _define_cloud_topic("points", _build_coloured_points, "x y z rgb"),
    "optical_flow": _define_image_topic("flow", lambda scene: scene.flow),
    "optical_flow/confidence": _define_image_topic("flow", lambda scene: scene.flow_confidence),
    "optical_flow/color": _define_image_topic("flow", _draw_flow_image),
    "optical_flow/reference": TopicSpec("sensor_msgs/TimeReference", "flow", _build_time_reference_fields),
    "superpixels": _define_image_topic("superpixels", lambda scene: scene.superpixels),
    "superpixels/color": _define_image_topic("superpixels", _draw_superpixel_image),
    "regions": _define_cloud_topic("regions", lambda result: result.scene.regions)._replace(needs_calibration=False),
    "regions/color": _define_image_topic("regions", _draw_region_image),
    "moving_mask": _define_image_topic("moving", lambda scene: scene.moving_mask, needs_calibration=True),
    "moving_points": _define_cloud_topic("moving", lambda result: result.scene.moving_points, "x y z vx vy vz ttc"),
    "odometry": TopicSpec("nav_msgs/Odometry", "odometry", build_odometry_fields, needs_calibration=True),
    "objects": _define_cloud_topic("objects", pack_objects),
    "objects/markers": TopicSpec(
        "visualization_msgs/MarkerArray", "objects", build_marker_fields, needs_calibration=True
    ),
    "rectified/image": _define_image_topic(None, lambda scene: scene.image),
}
MONO_TOPICS = [
    name for name, topic in TOPICS.items() if topic.output in (*MONO_OUTPUTS, None) and name != "moving_points"
]


def list_output_topics(stereo: bool) -> list[str]:
    """Return the topics available for a stereo pair, or for one camera."""
    return list(TOPICS if stereo else MONO_TOPICS)


def get_topic_outputs(topics: Collection[str]) -> set[str]:
    """Return the outputs to request from `Rig.step` for `topics`."""
    return {output for name in topics if (output := TOPICS[name].output)}


def get_topic_estimates(topics: Collection[str], stereo: bool) -> set[str]:
    """Return the subset of flow, disparity and superpixels that `topics` depend on."""
    return get_required_estimates(get_topic_outputs(topics), stereo)


def needs_right_image(topics: Collection[str], stereo: bool) -> bool:
    return "disparity" in get_topic_estimates(topics, stereo)


def build_topic_message(name: str, result: SceneResult, factory: MessageFactory) -> Any | None:
    """Build the message of topic `name`. None if `result` lacks its input, such as flow on the first frame."""
    topic = TOPICS[name]
    fields = topic.build_fields(factory, result)
    return factory(topic.message_type, **fields) if fields else None
