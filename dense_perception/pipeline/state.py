"""The state that a rig keeps between frames."""

import math

from ..camera.health import RigHealthMonitor
from ..camera.pinhole import StereoCamera
from ..camera.projector import PatternFilter
from ..camera.raw_detection import RawImageDetector
from ..camera.rectified_pair import RectifiedPair
from ..config import OdometryConfig
from ..core.images import IntensityRange
from ..depth.temporal_filter import TemporalFilter
from ..geometry.pose import PoseWithCovariance
from ..inference.shared_estimator import SharedEstimator
from ..mapping.ground_extrinsics import GroundExtrinsics
from ..mapping.local_map import LocalMap
from ..mapping.world_pose import WorldPoseTracker
from ..odometry.online_calibration import OnlineCalibrator
from ..odometry.synchronization import SynchronizationMonitor
from ..odometry.visual_odometry import VisualOdometer
from ..regions.identity import RegionIdentifier
from ..regions.labels import LabelTracker
from ..tracking.moving_objects import MovingObjectDetector
from .streams import EstimatorStreams

CONFIG = OdometryConfig()
JITTER_FRACTION = 0.1  # of the period, by which a frame may arrive early and still be accepted


class RigState:
    def __init__(self, estimator: SharedEstimator, shared_map: LocalMap | None = None) -> None:
        # The map outlives a reset, because an obstacle that is out of view must not become free space.
        self.shared_map, self.world_pose = shared_map, WorldPoseTracker()
        self.own_map: LocalMap | None = None
        self.streams = EstimatorStreams(estimator)  # they hold the estimator's encoding of the previous image
        self.raw_detector = RawImageDetector()
        self.object_detector, self.temporal_filter = MovingObjectDetector(estimator), TemporalFilter(estimator)
        self.online_calibrator = OnlineCalibrator()  # not reset after a gap, because a decalibration persists
        self.odometer = VisualOdometer()
        self.region_identifier = RegionIdentifier()
        self._next_due_stamp = -math.inf
        self._calibrator_key: object = None  # the layout and the camera that the calibrator belongs to
        self._layout: object = None
        self._camera: StereoCamera | None = None
        self.reset()

    def reset(self, keep_pose: bool = False) -> None:
        """Clear the state that links the next frame to earlier ones."""
        if not keep_pose:
            # A correction must be verified against the keyframe, or it could outlive its cause.
            self._restart_odometry(keep_keyframe=bool(self.online_calibrator.correction.any()))
        self.streams.reset()
        self.region_identifier.reset()
        self.pattern_filter, self.label_tracker = PatternFilter(), LabelTracker()
        self.stamp: float | None = None  # of the previous frame
        self.intensity_range: IntensityRange | None = None  # of images deeper than 8 bits
        self._reset_geometry()

    def _restart_odometry(self, keep_keyframe: bool) -> None:
        self.odometer.restart(keep_keyframe)
        self.world_pose.restart_odometry()

    def _reset_geometry(self) -> None:
        self.temporal_filter.reset()
        self.object_detector.reset()
        self.health, self.synchronization = RigHealthMonitor(), SynchronizationMonitor()
        self.ground_extrinsics = GroundExtrinsics()
        self.blind_since = math.inf  # the stamp from which every scan has been blind

    def advance_clock(self, stamp: float, prior: PoseWithCovariance | None) -> None:
        """Start a frame. The pose outlives a gap and a frame out of order, but not a new time line."""
        interval = 0 if self.odometer.stamp is None else stamp - self.odometer.stamp
        if not 0 <= interval <= CONFIG.max_frame_gap_s:
            self.reset(keep_pose=True)
        if interval < -CONFIG.max_reordering_s:
            self._restart_odometry(keep_keyframe=True)
        self.odometer.advance(stamp, prior)

    def update_camera(self, pair: RectifiedPair) -> None:
        """Reset the state that was measured with another image size, rectifier or calibration than that of `pair`."""
        layout = pair.size, pair.rectifier
        if layout != self._layout:
            self.reset()
        if (layout, pair.camera) != (self._layout, self._camera):
            self._reset_geometry()
            self._restart_odometry(keep_keyframe=False)
        if pair.camera and (layout, pair.camera) != self._calibrator_key:
            self.online_calibrator, self._calibrator_key = OnlineCalibrator(), (layout, pair.camera)
        self._layout, self._camera, self.intensity_range = layout, pair.camera, pair.intensity_range

    def try_accept_frame(self, stamp: float, period: float) -> bool:
        """Return whether a frame is accepted at a mean interval of `period` seconds. If so, advance the schedule."""
        remaining_s = self._next_due_stamp - stamp
        if JITTER_FRACTION * period < remaining_s <= (1 + JITTER_FRACTION) * period:
            return False
        # After a gap or a backward time jump, the schedule restarts.
        is_on_schedule = -period < remaining_s <= JITTER_FRACTION * period
        self._next_due_stamp = (self._next_due_stamp if is_on_schedule else stamp) + period
        return True
