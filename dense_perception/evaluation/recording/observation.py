"""Frame observations on a 2-D map, registered to each other by visual odometry."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...camera.image_rotation import ImageRotation
from ...camera.pinhole import StereoCamera
from ...geometry.pose import Pose
from ...mapping.ground_plane import Floor
from ...scene import Scene
from ..metric_accumulator import encode_thumbnail
from .log import FrameRecord
from .occupancy_prediction import OccupancyPrediction, project_to_plane


class Pose2D(NamedTuple):
    """The pose of the left camera on the map. Positions are complex numbers in metres."""

    position: complex = 0
    heading: complex = 1  # unit magnitude

    def to_map(self, positions: np.ndarray) -> np.ndarray:
        return self.position + self.heading * positions

    def from_map(self, positions: np.ndarray) -> np.ndarray:
        return (positions - self.position) / self.heading

    def apply_motion(self, motion: Pose, previous_plane: Floor, current_plane: Floor) -> "Pose2D":
        translation = project_to_plane(previous_plane.level @ motion.step)
        forward_axis = project_to_plane(previous_plane.level @ motion.rotation @ current_plane.level[0])
        return Pose2D(complex(self.to_map(translation)), self.heading * complex(np.exp(1j * np.angle(forward_axis))))


class ObjectObservation(NamedTuple):
    """A tracked object in map coordinates."""

    position: complex
    velocity: complex  # zero if unknown
    radius: float
    age: float


@dataclass(frozen=True, eq=False, kw_only=True)
class FrameObservation:
    frame: FrameRecord | None  # receives the scores; None if the frame is only lookahead for earlier frames
    stamp: float
    pose: Pose2D
    camera: StereoCamera
    baseline_midpoint: complex  # relative to the left camera
    ground_plane: Floor
    max_range: float  # of the scans, in metres
    image_width: int  # pixels
    thumbnail: bytes  # JPEG
    predictions: Mapping[str, OccupancyPrediction]  # by method
    objects: Mapping[tuple[int, int], ObjectObservation]  # by (reference method index, object id)

    @classmethod
    def from_scenes(
        cls,
        frame: FrameRecord | None,
        pose: Pose2D,
        reference_scenes: Sequence[Scene],
        predictions: Mapping[str, OccupancyPrediction],
        image_rotation: ImageRotation,
    ) -> "FrameObservation":
        scene = reference_scenes[0]
        assert scene.scan
        assert scene.camera
        optical_to_ground = scene.scan.floor.level
        objects = {
            (method_index, tracked.id): ObjectObservation(
                position=complex(pose.to_map(project_to_plane(optical_to_ground @ tracked.position))),
                velocity=pose.heading * complex(project_to_plane(optical_to_ground @ np.nan_to_num(tracked.velocity))),
                radius=abs(complex(project_to_plane(np.abs(optical_to_ground) @ tracked.size))) / 2,
                age=tracked.age,
            )
            for method_index, reference_scene in enumerate(reference_scenes)
            for tracked in reference_scene.objects or ()
        }
        return cls(
            frame=frame,
            stamp=scene.stamp,
            pose=pose,
            camera=scene.camera,
            baseline_midpoint=complex(project_to_plane(optical_to_ground @ image_rotation.matrix[0]))
            * scene.camera.baseline
            / 2,
            ground_plane=scene.scan.floor,
            max_range=scene.scan.range_max,
            image_width=scene.image.shape[1],
            thumbnail=encode_thumbnail(scene.image),
            predictions=predictions,
            objects=objects,
        )

    def transform_from(self, source: "FrameObservation", positions: np.ndarray) -> np.ndarray:
        """Transform `positions` from the camera frame of `source` to that of this observation."""
        return self.pose.from_map(source.pose.to_map(positions))
