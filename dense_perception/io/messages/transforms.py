"""Derives the camera's pose and the camera-to-ground extrinsics from TF messages."""

from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from ...core.errors import InputError
from ...geometry.pose import OPTICAL_AXES, Pose
from ...mapping.ground_plane import MAX_ABSOLUTE_PITCH_RAD, MAX_PITCH_UP_RAD, Floor
from ...settings import Settings
from .samples import SampleBuffer
from .synchronization import OpticalFrame, StereoMessagePair, get_stamp_ns

TF_TOPIC, TF_STATIC_TOPIC, TF_MESSAGE_TYPE = "/tf", "/tf_static", "tf2_msgs/TFMessage"
MAX_BODY_ROLL_RAD = 0.05  # of a frame with x forward that is pitched down
BODY_FROM_OPTICAL = Pose(OPTICAL_AXES, np.zeros(3))


def parse_vector(message: Any) -> tuple[float, float, float]:
    return message.x, message.y, message.z


def parse_pose(position: Any, orientation: Any) -> Pose | None:
    """Convert a Point or Vector3 and a Quaternion. Return None if they are not finite, or the quaternion is zero."""
    values = np.array([*parse_vector(position), *parse_vector(orientation), orientation.w], float)
    is_valid = np.isfinite(values).all() and 0 < values[3:] @ values[3:] < np.inf
    return Pose(Rotation.from_quat(values[3:]).as_matrix(), values[:3]) if is_valid else None


class _Link(NamedTuple):
    parent: str
    is_static: bool
    buffer: SampleBuffer  # of geometry_msgs/Transform


class TransformTree:
    """The TF tree, with the recent transforms of every frame."""

    def __init__(self) -> None:
        self._links: dict[str, _Link] = {}  # by child frame
        self._optical_frames: dict[str, OpticalFrame] = {}  # by the image's frame
        self._derived_frames: set[str] = set()

    def add_message(self, message: Any, is_static: bool = False) -> None:
        """Store the transforms of a tf2_msgs/TFMessage."""
        for stamped in message.transforms:
            child, parent = map(_normalize_frame_id, (stamped.child_frame_id, stamped.header.frame_id))
            link = self._links.get(child)
            if is_static or not link or link.parent != parent:
                link = self._links[child] = _Link(parent, is_static, SampleBuffer())
            link.buffer.add_sample(get_stamp_ns(stamped), stamped.transform)

    def resolve_optical_frame(self, frame: str, base_frame: str) -> OpticalFrame:
        """Return the image's `frame`, or a child with optical axes if TF shows that it has x forward and z up."""
        if base_frame and frame not in self._optical_frames:
            try:
                x_up, y_up, z_up = self.compute_pose(frame, base_frame)[2, :3]
            except InputError:
                return OpticalFrame(frame)
            # With optical axes, the camera would face the zenith, or lie on its side and face above the ground.
            is_pitched_down = abs(y_up) < MAX_BODY_ROLL_RAD and x_up < 0 and z_up > np.sin(MAX_PITCH_UP_RAD)
            is_body_frame = is_pitched_down or z_up > np.sin(MAX_ABSOLUTE_PITCH_RAD)
            name = f"{_normalize_frame_id(frame)}_optical"
            if is_derived := bool(is_body_frame and name not in self._links):
                self._links[name] = _Link(_normalize_frame_id(frame), True, SampleBuffer())
                self._derived_frames.add(name)
            self._optical_frames[frame] = OpticalFrame(name if is_body_frame else frame, frame if is_derived else "")
        return self._optical_frames.get(frame, OpticalFrame(frame))

    def compute_pose(self, frame: str, reference: str, stamp_ns: int | None = None) -> np.ndarray:
        """Return the `(4, 4)` transform from `frame` to `reference` at `stamp_ns`, or the latest one.

        It is never extrapolated. Raises InputError if the frames are not connected at that time.
        """
        chains = [self._list_ancestors(_normalize_frame_id(name)) for name in (reference, frame)]
        ancestor = next((name for name in chains[1] if name in chains[0]), None)
        if ancestor is None:
            raise InputError(
                f"TF does not connect {reference!r} to {frame!r}: "
                f"the chains {' < '.join(chains[0])} and {' < '.join(chains[1])} have no common frame"
            )
        poses = [np.eye(4), np.eye(4)]
        for index, chain in enumerate(chains):
            for child in chain[: chain.index(ancestor)]:
                poses[index] = self._interpolate_link(child, stamp_ns).matrix @ poses[index]
        return np.linalg.inv(poses[0]) @ poses[1]

    def attach_pose(self, pair: StereoMessagePair, odom_frame: str) -> StereoMessagePair:
        """Return `pair` with the left camera's `pose` in `odom_frame`, or with a `pose_error`."""
        frame = pair.optical_frame.name if pair.optical_frame else pair.left.header.frame_id
        try:
            return pair._replace(pose=self.compute_pose(frame, odom_frame, get_stamp_ns(pair.left)))
        except InputError as error:
            return pair._replace(pose_error=f"the pose of {frame!r} in {odom_frame!r} is lost: {error}")

    def compute_ground_extrinsics(self, settings: Settings, image_frame: str) -> dict[str, float]:
        """Return `camera_height`, `camera_pitch` and `camera_roll`, assuming that `base_frame` is on the ground plane.

        A configured `camera_height` takes precedence. Raises InputError if the frames are not connected.
        """
        pose = self.compute_pose(self.resolve_optical_frame(image_frame, settings.base_frame).name, settings.base_frame)
        floor = Floor.from_plane(-pose[2, :3])
        # A base frame at or above the camera gives no information about the ground height.
        height = settings.camera_height or max(float(pose[2, 3]), 0.0)
        return {"camera_height": height, "camera_pitch": floor.pitch, "camera_roll": floor.roll}

    def _list_ancestors(self, frame: str) -> list[str]:
        """Return `frame` and its ancestors up to the root. A cycle is traversed once."""
        chain = [frame]
        while chain[-1] in self._links and (parent := self._links[chain[-1]].parent) not in chain:
            chain.append(parent)
        return chain

    def _interpolate_link(self, child: str, stamp_ns: int | None) -> Pose:
        """Return the transform from `child` to its parent."""
        if child in self._derived_frames:
            return BODY_FROM_OPTICAL
        parent, is_static, buffer = self._links[child]
        if is_static or stamp_ns is None:
            stamp_ns = buffer.samples[-1].stamp_ns
        name = f"transform from {parent!r} to {child!r}"
        span = buffer.get_span(stamp_ns, stamp_ns, name)
        before, after = (parse_pose(span[index].value.translation, span[index].value.rotation) for index in (0, -1))
        if not (before and after):
            raise InputError(f"TF has no valid {name}")
        fraction = (stamp_ns - span[0].stamp_ns) / (span[-1].stamp_ns - span[0].stamp_ns or 1)
        return before.compose(Pose.from_vector(fraction * before.inverse.compose(after).vector))


def _normalize_frame_id(frame: str) -> str:
    """Strip the leading slash that is common in ROS 1 and that TF ignores."""
    return frame.lstrip("/")
