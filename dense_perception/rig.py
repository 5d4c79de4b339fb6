"""The pipeline from camera images to a metric scene."""

import dataclasses
import math
from collections.abc import Collection
from functools import cache, partial
from typing import Any

import numpy as np

from .camera.calibration import Calibration
from .camera.drift import correct_misalignment
from .camera.raw_detection import check_accepts_rectified
from .camera.rectified_pair import RectifiedPair, rectify_pair
from .core.errors import InputError
from .core.files import validate_model
from .core.results import Frame
from .core.threads import open_scheduler
from .mapping.local_map import LocalMap
from .odometry.motion_prior import MotionPrior
from .perception import Perception, check_request
from .pipeline.free_space import FREE_SPACE_OUTPUTS, FreeSpace, detect_obstacles
from .pipeline.moving_objects import OBJECT_OUTPUTS, segment_flow, select_object_labels, track_objects
from .pipeline.orientation import restore_orientation, rotate_motion
from .pipeline.preparation import (
    build_probe_frame,
    prepare_depth,
    prepare_objects,
    prepare_odometry,
    prepare_regions,
    prepare_scan,
)
from .pipeline.regions import FrameLabels, describe_regions, track_labels
from .pipeline.request import DEFAULT_OUTPUTS, build_request, check_outputs, get_required_estimates
from .pipeline.state import RigState
from .pipeline.stereo import EgoMotion, InputFrame, StereoResult, process_pair
from .regions.labels import LabelImage
from .scene import Scene
from .settings import ModelSettings, Settings
from .tracking.moving_objects import MovingObjectResult


class Rig:
    """Processes the image sequence of a stereo pair or a single camera. It is not thread-safe.

    Without a `calibration`, pairs are assumed rectified and there are no metric outputs. `perception` is an estimator
    to share with other rigs, and `shared_map` a map. `settings` are the node's parameters. Unless `rectify` is set, raw
    images are detected from their content. `calibration` may be replaced between steps.
    """

    def __init__(
        self,
        calibration: Calibration | None,
        perception: Perception | None = None,
        shared_map: LocalMap | None = None,
        **settings: Any,
    ) -> None:
        if not isinstance(calibration, Calibration | None):
            raise InputError(f"the calibration is a {type(calibration).__name__}: see Calibration.load")
        if not isinstance(perception, Perception | None):
            raise InputError(
                f"the second argument is {perception!r}, and must be a Perception: pass settings by keyword"
            )
        if not isinstance(shared_map, LocalMap | None):
            raise InputError(f"shared_map is {shared_map!r}, and must be a LocalMap")
        if perception and (model_keys := settings.keys() & ModelSettings.model_fields):
            raise InputError(f"{min(model_keys)} belongs to the Perception that was given, and cannot be set again")
        self.calibration = calibration
        self.settings = validate_model(Settings, settings, "setting")
        self.perception = perception or Perception(**self.settings.get_perception_arguments())
        self._state = RigState(self.perception.estimator, shared_map)
        self._prepared_key: object = None

    def step(
        self,
        left: np.ndarray,
        right: np.ndarray | None,
        stamp: float,
        outputs: Collection[str] = DEFAULT_OUTPUTS,
        pose: np.ndarray | None = None,
        motion_prior: MotionPrior | None = None,
        labels: np.ndarray | LabelImage | None = None,
    ) -> Scene:
        """Process the images captured at `stamp`, in seconds. `right` is None for a single camera.

        `pose` is the 4×4 transform from the left optical frame to a world frame with z up, in which the map is built.
        `motion_prior` is the camera's motion since the previous call, from wheels or an IMU. `labels` are integers from
        a detector, at any resolution; a `LabelImage` holds those of an earlier frame. Only the stages that `outputs`
        require are run. Raises InputError for an invalid image, and CalibrationError if the calibration does not fit.
        The rig remains usable after either error.
        """
        request = build_request(stamp, outputs, pose, motion_prior, labels)
        estimator, state, settings = self.perception.estimator, self._state, self.settings
        estimates = get_required_estimates(outputs, stereo=right is not None)
        if has_labels := bool(request.labels) or state.label_tracker.is_active(stamp):
            estimates |= {"flow", "superpixels"}
            if not OBJECT_OUTPUTS.isdisjoint(outputs):  # the ground is removed from a labelled object
                request = request._replace(outputs=request.outputs | {"floor"})
        if "regions" not in outputs:
            state.region_identifier.reset()

        prior = rotate_motion(request.prior, self.calibration.turn) if request.prior and self.calibration else None
        state.advance_clock(stamp, prior)
        uncorrected_pair = self._rectify_images(left, right, estimates)
        check_request(estimates, settings.superpixel_count, uncorrected_pair.size)
        pair = correct_misalignment(uncorrected_pair, state.online_calibrator.correction)

        # Host work overlaps with inference, unless `threads` limits the cores or no disparity is requested.
        has_disparity = "disparity" in estimates
        with state.streams.reset_on_error(), open_scheduler(has_disparity and not self.perception.threads) as schedule:
            get_disparity = schedule(partial(state.streams.estimate_disparity, pair)) if has_disparity else None
            frame = InputFrame(stamp, uncorrected_pair, pair, state.pattern_filter.filter_image(pair.left, stamp))
            superpixel_arguments = settings.superpixel_count, state.region_identifier.previous_superpixels
            get_monocular = schedule(
                partial(state.streams.estimate_monocular, pair, frame.pattern_free, estimates, *superpixel_arguments)
            )
            get_labels = cache(lambda: track_labels(stamp, pair, get_monocular(), request.labels, state.label_tracker))
            stereo, free_space = None, FreeSpace()
            if get_disparity:
                if has_labels and settings.dynamic_labels:
                    get_disparity()  # the streams need this order; odometry then waits for the flow
                    frame = frame._replace(excluded_mask=get_labels().build_mask(settings.dynamic_labels, pair))
                stereo = process_pair(estimator, frame, get_disparity, state, settings)
                free_space = detect_obstacles(estimator, stereo, request, frame.excluded_mask, state, settings)
            estimate = dataclasses.replace(get_monocular(), disparity=stereo.pair.estimate if stereo else None)

        tracking_input = None if OBJECT_OUTPUTS.isdisjoint(outputs) else stereo
        object_labels = select_object_labels(get_labels().moved, tracking_input, free_space.floor, settings)
        moving = track_objects(
            estimator, tracking_input, estimate.flow, frame.pattern_free, object_labels, state.object_detector
        )
        if right is None and "moving" in outputs and estimate.flow:
            moving = segment_flow(estimator, estimate.flow)
        regions = None
        if "regions" in outputs:
            observation, identifier = free_space.observation, state.region_identifier
            regions = describe_regions(
                estimator, pair, estimate, stereo, observation, get_labels(), identifier, settings
            )
        scene = self._build_scene(frame, estimate, stereo, free_space, moving, get_labels(), regions)
        state.stamp = stamp
        return restore_orientation(scene, pair.image_rotation)

    def prepare(self, height: int, width: int, outputs: Collection[str] = DEFAULT_OUTPUTS, stereo: bool = True) -> None:
        """Compile for this image size ahead of the first frame."""
        check_outputs(outputs)
        if self.calibration:
            height, width = self.calibration.turn.rotate_size((height, width))
        estimator, requested = self.perception.estimator, get_required_estimates(outputs, stereo)
        prepare_network = partial(self.perception.prepare, height, width, requested, self.settings.superpixel_count)
        key = height, width, stereo, frozenset(outputs), self.perception.backend, self.settings.superpixel_count
        if "regions" in outputs and key != self._prepared_key:
            prepare_regions(estimator, build_probe_frame((height, width))[0], self.settings.superpixel_count)
        if "disparity" not in requested or key == self._prepared_key:
            prepare_network()
            self._prepared_key = key
            return
        # The network compiles in the background meanwhile, since only `prepare_depth` needs it.
        prepare_network(wait=bool(self.perception.threads))
        pair, camera = build_probe_frame((height, width))
        prepare_odometry(pair, camera)
        if not FREE_SPACE_OUTPUTS.isdisjoint(outputs):
            prepare_scan(pair, camera, "regions" in outputs)
        if not OBJECT_OUTPUTS.isdisjoint(outputs):
            prepare_objects(estimator, pair, camera)
        prepare_depth(estimator, pair, camera)
        prepare_network()
        self._prepared_key = key

    def due(self, stamp: float) -> bool:
        """Return whether `max_rate` admits a frame at `stamp`. Call it once per frame, and skip the frame if False."""
        return not self.settings.max_rate or self._state.try_accept_frame(stamp, 1 / self.settings.max_rate)

    def configure(self, **settings: Any) -> None:
        """Change settings from the next step on. The `ModelSettings` are immutable."""
        if model_keys := settings.keys() & ModelSettings.model_fields:
            raise InputError(f"{min(model_keys)} cannot change after the rig is constructed")
        self.settings = validate_model(Settings, self.settings.model_dump(exclude_unset=True) | settings, "setting")

    def reset(self, keep_pose: bool = False) -> None:
        """Clear the temporal state, except the drift. Without `keep_pose`, the odometry returns to its origin.

        To the map, that is a lost pose, unless `step` is given one.
        """
        self._state.reset(keep_pose)

    def _rectify_images(self, left: np.ndarray, right: np.ndarray | None, requested: Collection[str]) -> RectifiedPair:
        state, raw = self._state, self.settings.rectify
        if "rectify" not in self.settings.model_fields_set:
            raw = state.raw_detector.is_raw(left, right, self.calibration)
            if self.calibration and not raw and "disparity" in requested:
                check_accepts_rectified(self.calibration, (left.shape[0], left.shape[1]))
        pair = rectify_pair(
            left, right if "disparity" in requested else None, self.calibration, raw, state.intensity_range
        )
        state.update_camera(pair)
        return pair

    def _build_scene(
        self,
        frame: InputFrame,
        estimate: Frame,
        stereo: StereoResult | None,
        free_space: FreeSpace,
        moving: MovingObjectResult,
        labels: FrameLabels,
        regions: np.ndarray | None,
    ) -> Scene:
        ego_motion, previous_stamp = stereo.ego_motion if stereo else EgoMotion(), self._state.stamp
        return Scene(
            stamp=frame.stamp,
            interval=None if previous_stamp is None else frame.stamp - previous_stamp,
            image=frame.rectified_pair.left,
            camera=frame.rectified_pair.camera,
            raw_estimate=estimate,
            max_disparity=self.perception.estimator.max_disparity(frame.rectified_pair.size) if stereo else math.nan,
            faults=[fault.message for fault in stereo.faults] if stereo else [],
            warnings=[*(ego_motion.drift.warnings if ego_motion.drift else ()), *free_space.warnings, *labels.warnings],
            disparity=stereo.filtered.disparity if stereo else None,
            validity=stereo.filtered.validity if stereo else None,
            raw_interval=stereo.disparity_interval if stereo else None,
            odometry=ego_motion.odometry,
            camera_motion=ego_motion.relative_pose,
            drift=ego_motion.drift,
            floor=free_space.floor,
            scan=free_space.scan,
            obstacles=free_space.obstacles,
            map=free_space.map,
            objects=moving.objects,
            moving_mask=moving.mask,
            moving_points=moving.points,
            regions=regions,
            superpixel_labels=labels.by_superpixel,
        )
