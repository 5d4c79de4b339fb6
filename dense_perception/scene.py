"""The result of a rig for one frame."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from .camera.drift import Drift
from .camera.pinhole import StereoCamera
from .core.results import Frame
from .depth.interval import DisparityInterval
from .depth.projection import compute_depth, unproject_depth
from .geometry.pose import Pose
from .inference.resizing import resize_frame
from .mapping.ground_plane import Floor
from .mapping.laser_scan import Scan
from .mapping.map_snapshot import Map
from .odometry.result import Odometry
from .regions.statistics import find_adjacent_regions
from .tracking.tracker import MovingObject


@dataclass(eq=False, kw_only=True)
class Scene:
    """The outputs of a rig for one frame.

    Arrays are on the pixels of `image`, and points in its optical frame: x right, y down, z forward. Unknown values are
    NaN. An output is None if not requested or unavailable.
    """

    stamp: float
    image: np.ndarray  # (H, W, 3) uint8 RGB: the rectified left image
    raw_estimate: Frame  # like `estimate`, but with the disparity at the estimator's resolution
    camera: StereoCamera | None  # the rectified pair, if it is calibrated
    max_disparity: float = math.nan  # the stereo search range in pixels; NaN without stereo
    faults: list[str] = field(default_factory=list)  # the rig's fault messages; with any, no disparity is valid
    warnings: list[str] = field(default_factory=list)  # problems to fix that do not invalidate the results
    drift: Drift | None = None  # of a calibrated pair, since its calibration
    interval: float | None = None  # seconds since the previous frame, which the flow starts from
    disparity: np.ndarray | None = None  # (H, W) float32: x_l − x_r − (cx_l − cx_r), in pixels
    validity: np.ndarray | None = None  # (H, W) uint8: `Validity.KNOWN`, or why the pixel is unknown
    raw_interval: DisparityInterval | None = None  # the source of `disparity_min` and `disparity_max`
    floor: Floor | None = None  # the ground plane fitted to the nearest rows, if one is found
    scan: Scan | None = None
    obstacles: np.ndarray | None = None  # (N, 3) float32: a point for each occupied voxel
    map: Map | None = None  # in the world frame
    camera_motion: Pose | None = None  # the relative pose over `interval`
    odometry: Odometry | None = None
    objects: list[MovingObject] | None = None  # the confirmed tracks
    moving_mask: np.ndarray | None = None  # (H, W) uint8: 255 on moving objects; 0 is static or unknown
    moving_points: np.ndarray | None = None  # (N, 7) float32: x, y, z, vx, vy, vz and the time to contact
    regions: np.ndarray | None = None  # (N,) of `REGION_DTYPE`: row k describes superpixel k
    superpixel_labels: np.ndarray | None = None  # (N,) int32: the source of `labels`

    @cached_property
    def estimate(self) -> Frame:
        """The estimator's dense fields and their confidences, before validation."""
        return resize_frame(self.raw_estimate, self.image.shape[:2])

    @cached_property
    def depth(self) -> np.ndarray | None:
        """`(H, W)` float32 metres, and infinite where the disparity is zero."""
        return self._convert_to_depth(self.disparity)

    @cached_property
    def disparity_min(self) -> np.ndarray | None:
        """`(H, W)` float32 pixels: the 1% quantile of the true disparity, or zero. It is never NaN."""
        return self.raw_interval.upsample_min() if self.raw_interval else None

    @cached_property
    def disparity_max(self) -> np.ndarray | None:
        """`(H, W)` float32 pixels: the 99% quantile of the true disparity, or infinity. It is never NaN."""
        return self.raw_interval.upsample_max() if self.raw_interval else None

    @cached_property
    def depth_min(self) -> np.ndarray | None:
        """`(H, W)` float32 metres: the 1% quantile of the true depth, or zero if it is unbounded. It is never NaN."""
        return self._convert_to_depth(self.disparity_max)

    @cached_property
    def depth_max(self) -> np.ndarray | None:
        """`(H, W)` float32 metres: the 99% quantile of the true depth, or infinity. It is never NaN."""
        return self._convert_to_depth(self.disparity_min)

    @cached_property
    def points(self) -> np.ndarray | None:
        """`(H, W, 3)` float32 metres, and NaN where there is no finite depth."""
        return None if self.depth is None or self.camera is None else unproject_depth(self.depth, self.camera.left)

    @property
    def flow(self) -> np.ndarray | None:
        """`(H, W, 2)` float32 pixels: pixel `p` came from `p − flow` in the previous frame."""
        return self.raw_estimate.flow.flow if self.raw_estimate.flow else None

    @property
    def flow_confidence(self) -> np.ndarray | None:
        """`(H, W)` float32 in 0..1. `flow` is not masked by it."""
        return self.raw_estimate.flow.confidence if self.raw_estimate.flow else None

    @property
    def disparity_confidence(self) -> np.ndarray | None:
        """`(H, W)` float32 in 0..1."""
        return self.estimate.disparity.confidence if self.estimate.disparity else None

    @property
    def superpixels(self) -> np.ndarray | None:
        """`(H, W)` int32: 0 to N−1, each 4-connected."""
        return self.raw_estimate.superpixels.labels if self.raw_estimate.superpixels else None

    @cached_property
    def region_adjacency(self) -> np.ndarray | None:
        """`(M, 2)` int32: the rows of each two `regions` that touch, the lower first."""
        return None if self.regions is None or self.superpixels is None else find_adjacent_regions(self.superpixels)

    @cached_property
    def labels(self) -> np.ndarray | None:
        """`(H, W)` int32: the newest labels that the rig was given, moved to this frame and snapped to superpixels."""
        return None if self.superpixel_labels is None else self.superpixel_labels[self.superpixels]

    def _convert_to_depth(self, disparity: np.ndarray | None) -> np.ndarray | None:
        return None if disparity is None or self.camera is None else compute_depth(disparity, self.camera)
