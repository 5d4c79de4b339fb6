"""A scene and the metadata needed to build its messages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...scene import Scene
from ...settings import Settings
from .base_odometry import BaseFrames


@dataclass(frozen=True, kw_only=True)
class SceneResult:
    scene: Scene
    settings: Settings  # the settings used to compute `scene`
    header: Any  # header of the left image
    previous_header: Any = None  # header of the flow's source frame
    calibration_fault: str | None = None  # why a requested stereo match was not possible
    is_suppressed: bool = False  # omit scans and obstacles: a costmap detects a fault only if its inputs stop
    publishes_tf: bool = False  # this package publishes the transform of the scan frame
    odom_frame: str = ""  # the TF frame of the rig's poses; empty while the map's world is the visual odometry's
    base_frames: BaseFrames | None = None  # with `base_frame`, once TF has the camera
    optical_parent: str = ""  # the image's frame, if the frame of `header` is derived from it
    notices: Sequence[str] = ()  # about the odometry and the optional inputs; they hold no value that varies by frame
    colour_image: np.ndarray | None = None  # (H, W, 3) uint8 RGB that colours the cloud instead of the left image

    @property
    def failure_reason(self) -> str | None:
        """The reason why the requested disparity is not valid, or None."""
        return self.calibration_fault or "; ".join(self.scene.faults) or None
