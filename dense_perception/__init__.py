"""Optical flow, disparity and superpixels from one small network, and what a planner needs from them."""

from .camera.calibration import Calibration
from .camera.drift import Drift
from .core.errors import BackendError, CalibrationError, InputError, PerceptionError
from .core.results import Disparity, Flow, Frame, Matches, Motions, Superpixels
from .core.validity import Validity
from .mapping.ground_plane import Floor
from .mapping.laser_scan import Scan, UnknownReason
from .mapping.local_map import LocalMap
from .mapping.map_snapshot import Map, MapAccumulator
from .odometry.motion_prior import MotionPrior
from .odometry.result import Odometry, OdometrySource
from .perception import Perception, Stream
from .regions.labels import LabelImage
from .rig import Rig
from .scene import Scene
from .tracking.tracker import MovingObject

__all__ = [
    "BackendError",
    "Calibration",
    "CalibrationError",
    "Disparity",
    "Drift",
    "Floor",
    "Flow",
    "Frame",
    "InputError",
    "LabelImage",
    "LocalMap",
    "Map",
    "MapAccumulator",
    "Matches",
    "MotionPrior",
    "Motions",
    "MovingObject",
    "Odometry",
    "OdometrySource",
    "Perception",
    "PerceptionError",
    "Rig",
    "Scan",
    "Scene",
    "Stream",
    "Superpixels",
    "UnknownReason",
    "Validity",
]
