"""Decodes stereo message pairs and passes them to a `Rig`."""

import contextlib
import copy
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ...camera.calibration import Calibration
from ...camera.camera_model import Camera
from ...camera.raw_detection import check_accepts_rectified
from ...camera.rectified_pair import RectifiedPair, rectify_pair
from ...core.errors import CalibrationError, InputError
from ...core.faults import Fault, FaultType
from ...core.images import Size
from ...odometry.result import OdometrySource
from ...pipeline.free_space import FREE_SPACE_OUTPUTS
from ...regions.labels import LabelImage
from ...rig import Rig
from ...scene import Scene
from .base_odometry import OdometryAnchor
from .calibration import build_calibration
from .decoding import decode_image_message
from .labels import decode_label_message
from .result import SceneResult
from .synchronization import NS_PER_S, StereoMessagePair, convert_time_to_ns, get_stamp_ns
from .topics import get_topic_outputs, needs_right_image

LEFT_IMAGE_NAME, RIGHT_IMAGE_NAME = "the left image", "the right image"
# After a fault begins, "unknown" is published for this long, so that subscribers discard the last valid scan.
FAULT_PUBLISH_DURATION_S = 0.25
ODOMETRY_OUTPUTS = {"odometry", "map", "objects", "moving"}  # for which a lost odometry is reported
LABEL_OUTPUTS = ODOMETRY_OUTPUTS | {"regions", "scan", "obstacles"}
ODOMETRY_NOTICES = {
    OdometrySource.NONE: "the odometry is lost: the view is dark, textureless or ambiguous, or the rig has a fault",
    OdometrySource.PRIOR: "the camera has lost track, and the odometry follows wheel_odometry",
}


class MessageProcessor:
    def __init__(self, rig: Rig, stereo: bool = True, calibrated: bool = True, offered: Collection[str] = ()) -> None:
        """`stereo=False` selects one camera. With `calibrated=False`, pairs are matched as received, in pixel units.

        The models for all `offered` topics are compiled at the first image, so that a later request never blocks.
        """
        self.rig, self.is_stereo, self._is_calibrated, self._advertised_topics = rig, stereo, calibrated, offered
        self.compiled_size: Size | None = None  # image size of the last finished compilation
        self.compiling_size: Size | None = None  # image size of the compilation in progress
        self._epoch, self._last_valid_stamp_s = 0, -math.inf
        self._previous_header: Any = None
        self._previous_labels: Any = None
        self._anchor, self._had_odometry = OdometryAnchor(), False

    def reset_odometry(self) -> None:
        """Start the odometry anew at the next frame."""
        self.rig.reset()
        self._anchor, self._had_odometry = OdometryAnchor(), False

    def process_pair(
        self, pair: StereoMessagePair, cameras: Sequence[Camera | None], topics: Collection[str]
    ) -> SceneResult:
        """Compute the outputs that `topics` need. `cameras` holds the left and right models, None while unknown.

        With an invalid calibration, topics that need only the left image are still computed. Raises InputError for an
        invalid image.
        """
        rig, stamp_s = self.rig, get_stamp_ns(pair.left) / NS_PER_S
        settings = rig.settings
        if pair.epoch != self._epoch:
            rig.reset(keep_pose=True)
            self._epoch = pair.epoch
        left = decode_image_message(pair.left, LEFT_IMAGE_NAME)
        size = left.shape[0], left.shape[1]
        self.compiling_size = None if size == self.compiled_size else size
        try:
            rig.prepare(*size, get_topic_outputs(self._advertised_topics), self.is_stereo)
        finally:
            self.compiling_size = None
        self.compiled_size = size

        scene, fault, notices, pose, labels = None, None, list[str](), pair.pose, None
        # Labels make the rig compute flow and superpixels, so they are passed only if an output uses them.
        if pair.labels is not self._previous_labels and get_topic_outputs(topics) & LABEL_OUTPUTS:
            self._previous_labels = pair.labels
            try:
                labels = pair.labels and decode_label_message(pair.labels)
            except InputError as error:
                notices.append(f"labels is not used: {error}")
        if pair.right is not None and needs_right_image(topics, self.is_stereo):
            right = decode_image_message(pair.right, RIGHT_IMAGE_NAME)
            try:
                rig.calibration = (
                    _build_stereo_calibration(cameras, left, settings.rectify) if self._is_calibrated else None
                )
                if settings.publish_odom_tf and not self._anchor.is_fixed:
                    pose = pair.base_from_camera  # the rig continues it with its odometry
                if not pair.is_stalled:
                    scene, stereo_notices = self._step_stereo(
                        pair, (left, right), pose, labels, get_topic_outputs(topics)
                    )
                    notices += stereo_notices
            except CalibrationError as error:
                fault = str(error)
        if scene is None:
            rig.calibration = _build_mono_calibration(cameras, self.compiled_size, settings.rectify)
            mono_topics = [name for name in topics if not needs_right_image([name], self.is_stereo)]
            scene = rig.step(left, None, stamp_s, get_topic_outputs(mono_topics), labels=labels)
            scene.faults += [Fault(FaultType.STALLED_STAMPS).message] if pair.is_stalled else []

        if scene.faults or fault:
            is_suppressed = not 0 <= stamp_s - self._last_valid_stamp_s <= FAULT_PUBLISH_DURATION_S
        else:
            is_suppressed, self._last_valid_stamp_s = False, stamp_s
        header, previous_header = pair.left.header, self._previous_header
        if pair.optical_frame and pair.optical_frame.name != header.frame_id:
            notices.append(
                f"the image's frame {header.frame_id!r} has x forward and z up in TF, instead of z forward: "
                f"the outputs are in {pair.optical_frame.name!r}"
            )
            header = copy.copy(header)
            header.frame_id = pair.optical_frame.name
        self._previous_header, self._had_odometry, base_frames = header, bool(scene.odometry), None
        if scene.odometry and pair.base_from_camera is not None:
            base_frames = self._anchor.update_frames(scene.odometry, pose, pair.base_from_camera)
        return SceneResult(
            scene=scene,
            settings=settings,
            header=header,
            previous_header=previous_header,
            calibration_fault=fault,
            is_suppressed=is_suppressed,
            odom_frame=settings.odom_frame.lstrip("/"),
            base_frames=base_frames,
            optical_parent=pair.optical_frame.parent if pair.optical_frame else "",
            notices=notices,
        )

    def _step_stereo(
        self,
        pair: StereoMessagePair,
        images: Sequence[np.ndarray],
        pose: np.ndarray | None,
        labels: LabelImage | None,
        outputs: set[str],
    ) -> tuple[Scene, list[str]]:
        """Return the scene and the notices about its odometry."""
        settings, previous = self.rig.settings, self._previous_header
        prior, notices = pair.compute_prior(previous and convert_time_to_ns(previous.stamp))
        scene = self.rig.step(images[0], images[1], get_stamp_ns(pair.left) / NS_PER_S, outputs, pose, prior, labels)
        if scene.odometry and scene.odometry.has_restarted:
            self._anchor = OdometryAnchor()
            if self._had_odometry and outputs & ODOMETRY_OUTPUTS:
                notices.append("the odometry is reset, because the time stepped back or the camera changed")
        elif scene.odometry and self._had_odometry and outputs & ODOMETRY_OUTPUTS:
            notices += filter(None, [ODOMETRY_NOTICES.get(scene.odometry.source)])
        # Without the pose, the map is in the visual odometry's world, or has drifted from `odom_frame`.
        if settings.odom_frame and pose is None and not (settings.publish_odom_tf and self._anchor.is_fixed):
            scene.map = None
        if pair.pose_error and outputs & FREE_SPACE_OUTPUTS:
            scene.warnings.append(pair.pose_error)
        return scene, notices


def _build_stereo_calibration(cameras: Sequence[Camera | None], left: np.ndarray, rectify: bool) -> Calibration:
    calibration = build_calibration(cameras)
    if not rectify:
        check_accepts_rectified(calibration, (left.shape[0], left.shape[1]))
    return calibration


def _build_mono_calibration(cameras: Sequence[Camera | None], size: Size, rectify: bool) -> Calibration | None:
    """Return the calibration for a left-only step. A vertical pair keeps its rotation, so that flow is continuous."""
    with contextlib.suppress(CalibrationError):
        if (calibration := build_calibration(cameras)).turn:
            calibration.stereo_camera(size, size)
            return calibration
    return build_calibration(cameras[:1]) if rectify else None


def decode_rectified_pair(pair: StereoMessagePair, cameras: Sequence[Camera | None] | None, raw: bool) -> RectifiedPair:
    """Return the images that a rig would match, as input for other methods. `cameras` is None if uncalibrated.

    Raises InputError for an invalid image or calibration.
    """
    left = decode_image_message(pair.left, LEFT_IMAGE_NAME)
    if pair.right is None:
        return rectify_pair(left, None, build_calibration(cameras[:1]) if cameras and raw else None, raw)
    right = decode_image_message(pair.right, RIGHT_IMAGE_NAME)
    return rectify_pair(left, right, build_calibration(cameras) if cameras else None, raw)
