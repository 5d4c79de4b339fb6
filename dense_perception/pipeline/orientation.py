"""A vertical stereo pair is processed as a horizontal one, rotated by 90°. This module rotates its results back."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ..camera.image_rotation import ImageRotation
from ..camera.pinhole import StereoCamera
from ..core.results import Flow, Frame, Superpixels
from ..depth.interval import DisparityInterval
from ..geometry.pose import Pose, PoseWithCovariance
from ..mapping.ground_plane import Floor
from ..odometry.result import Odometry
from ..regions.statistics import FLOW_FIELDS, NORMAL_FIELDS, POSITION_FIELDS, read_fields, write_fields
from ..scene import Scene
from ..tracking.tracker import MovingObject

Value = TypeVar("Value")


def rotate_floor(floor: Floor, rotation: ImageRotation) -> Floor:
    return replace(floor, roll=math.remainder(floor.roll + rotation * math.pi / 2, math.tau)) if rotation else floor


def restore_orientation(scene: Scene, rotation: ImageRotation) -> Scene:
    """Undo `rotation` in `scene`, so that it is on the camera's pixels and axes. `scene.floor` already is."""
    if not rotation:
        return scene
    inverse, size = rotation.inverse, scene.image.shape[:2]

    def rotate_camera(rotated: StereoCamera) -> StereoCamera:
        return replace(rotated, left=inverse.rotate_pinhole(rotated.left, size), is_vertical=True)

    def rotate_moving_points(points: np.ndarray) -> np.ndarray:
        return np.hstack([inverse.rotate_vectors(points[:, :3]), inverse.rotate_vectors(points[:, 3:6]), points[:, 6:]])

    return replace(
        scene,
        image=inverse.rotate_image(scene.image),
        raw_estimate=_rotate_frame(scene.raw_estimate, inverse),
        camera=_map_optional(scene.camera, rotate_camera),
        disparity=_map_optional(scene.disparity, inverse.rotate_image),
        validity=_map_optional(scene.validity, inverse.rotate_image),
        raw_interval=scene.raw_interval and DisparityInterval(*map(inverse.rotate_image, scene.raw_interval)),
        scan=_map_optional(scene.scan, lambda scan: scan._replace(floor=rotate_floor(scan.floor, inverse))),
        obstacles=_map_optional(scene.obstacles, inverse.rotate_vectors),
        camera_motion=_map_optional(scene.camera_motion, lambda pose: _rotate_pose(pose, inverse)),
        odometry=_map_optional(scene.odometry, lambda odometry: rotate_odometry(odometry, inverse)),
        objects=_map_optional(
            scene.objects, lambda objects: [_rotate_object(moving_object, inverse) for moving_object in objects]
        ),
        moving_mask=_map_optional(scene.moving_mask, inverse.rotate_image),
        moving_points=_map_optional(scene.moving_points, rotate_moving_points),
        regions=_map_optional(scene.regions, lambda table: _rotate_regions(table, inverse)),
    )


def _map_optional(value: Value | None, function: Callable[[Value], Value]) -> Value | None:
    return None if value is None else function(value)


def _rotate_regions(table: np.ndarray, rotation: ImageRotation) -> np.ndarray:
    rotated = table.copy()
    for names in (POSITION_FIELDS, NORMAL_FIELDS, FLOW_FIELDS):
        write_fields(rotated, names, rotation.rotate_vectors(read_fields(table, names)))
    return rotated


def _rotate_frame(frame: Frame, rotation: ImageRotation) -> Frame:
    flow, disparity, superpixels = frame.flow, frame.disparity, frame.superpixels
    return Frame(
        flow=flow
        and Flow(rotation.rotate_vectors(rotation.rotate_image(flow.flow)), rotation.rotate_image(flow.confidence)),
        disparity=disparity and disparity.map_arrays(rotation.rotate_image),
        superpixels=superpixels
        and Superpixels(
            rotation.rotate_image(superpixels.labels), _map_optional(superpixels.fine, rotation.rotate_image)
        ),
    )


def _rotate_matrix(values: np.ndarray, rotation: ImageRotation) -> np.ndarray:
    """Change the basis of a (3, 3) rotation matrix, or of the (6, 6) covariance of two vectors."""
    axes = np.kron(np.eye(len(values) // 3), rotation.matrix)
    return axes @ values @ axes.T


def _rotate_pose(pose: Pose, rotation: ImageRotation) -> Pose:
    return Pose(_rotate_matrix(pose.rotation, rotation), rotation.rotate_vectors(pose.step))


def rotate_motion(motion: PoseWithCovariance, rotation: ImageRotation) -> PoseWithCovariance:
    return PoseWithCovariance(_rotate_pose(motion.pose, rotation), _rotate_matrix(motion.covariance, rotation))


def rotate_odometry(odometry: Odometry, rotation: ImageRotation) -> Odometry:
    if not rotation:
        return odometry
    return replace(
        odometry,
        position=rotation.rotate_vectors(odometry.position),
        rotation=_rotate_matrix(odometry.rotation, rotation),
        pose_covariance=_rotate_matrix(odometry.pose_covariance, rotation),
        velocity=rotation.rotate_vectors(odometry.velocity),
        angular_velocity=rotation.rotate_vectors(odometry.angular_velocity),
        twist_covariance=_rotate_matrix(odometry.twist_covariance, rotation),
    )


def _rotate_object(moving_object: MovingObject, rotation: ImageRotation) -> MovingObject:
    return moving_object._replace(
        position=rotation.rotate_vectors(moving_object.position),
        velocity=rotation.rotate_vectors(moving_object.velocity),
        filtered_velocity=rotation.rotate_vectors(moving_object.filtered_velocity),
        size=np.abs(rotation.rotate_vectors(moving_object.size)),
        velocity_covariance=_rotate_matrix(moving_object.velocity_covariance, rotation),
        position_covariance=_rotate_matrix(moving_object.position_covariance, rotation),
    )
