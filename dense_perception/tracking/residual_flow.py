"""Residual flow on a sparse grid: the measured flow minus the flow of the ego-motion.

Residuals are accumulated along the flow, so that slow or head-on motion becomes detectable while noise averages out.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ..camera.pinhole import MIN_PROJECTION_DEPTH_M, StereoCamera
from ..config import ResidualFlowConfig
from ..core.results import Flow
from ..geometry.pose import Pose
from ..geometry.sampling import MIN_MATCH_CONFIDENCE, SampleGrid, build_sample_grid, compute_match_noise
from ..inference.shared_estimator import SharedEstimator
from ..odometry.stereo_frame import StereoFrame

GRID_CELL_COUNT = 20_000
CONFIG = ResidualFlowConfig()
MAX_FIT_CELL_COUNT = 150

CellIndices = tuple[np.ndarray, np.ndarray]  # rows and columns of the grid


class ResidualSample(NamedTuple):
    """The values of a `ResidualFlowField` in N cells."""

    camera: StereoCamera
    tolerance: float
    disparity: np.ndarray  # (N,)
    static_points: np.ndarray  # (3, N)
    residual: np.ndarray  # (3, N)
    tracked_time_s: np.ndarray  # (N,): the exponentially decayed sum of the intervals over which a cell was tracked


@dataclass(frozen=True, eq=False, kw_only=True)
class ResidualFlowField:
    """Arrays are float32 on the grid. The three planes of `residual` hold x, y and disparity, in pixels."""

    grid: SampleGrid
    camera: StereoCamera
    tolerance: float  # pixels: the error of a correct match
    disparity: np.ndarray  # (h, w), or NaN
    is_tracked: np.ndarray  # (h, w) bool: whether the depth and the flow are reliable
    static_points: np.ndarray  # (3, h, w) metres: each point in the previous frame, if it is static
    residual: np.ndarray  # (3, h, w): its observed minus its static projection there, averaged over recent frames
    score: np.ndarray  # (h, w): above 1 where the residual exceeds the noise
    sums: np.ndarray  # (5, h, w): decayed sums of the three residuals, the interval and the expected flow error

    def unproject_cells(self, cells: CellIndices) -> np.ndarray:
        """Return the (N, 3) points of `cells`, in metres."""
        x, y = self.grid.pixels[cells].T
        return self.camera.left.unproject_pixels(x, y, self.camera.focal_baseline / self.disparity[cells])

    def sample_cells(self, cells: CellIndices) -> ResidualSample:
        rows, columns = subsample_cells(cells)
        return ResidualSample(
            camera=self.camera,
            tolerance=self.tolerance,
            disparity=self.disparity[rows, columns],
            static_points=self.static_points[:, rows, columns].astype(float),
            residual=self.residual[:, rows, columns],
            tracked_time_s=self.sums[3, rows, columns],
        )


def subsample_cells(cells: CellIndices) -> CellIndices:
    """Return at most `MAX_FIT_CELL_COUNT` evenly spaced `cells`, which suffice to fit a plane or a motion."""
    stride = math.ceil(len(cells[0]) / MAX_FIT_CELL_COUNT)
    return cells[0][::stride], cells[1][::stride]


def project_points(points: np.ndarray, camera: StereoCamera) -> np.ndarray:
    """Project (3, ...) `points` in metres to (3, ...) x, y and disparity in pixels."""
    inverse_depth, left = 1 / np.maximum(points[2], MIN_PROJECTION_DEPTH_M), camera.left
    x, y = points[0] * inverse_depth * left.fx + left.cx, points[1] * inverse_depth * left.fy + left.cy
    return np.array([x, y, inverse_depth * camera.focal_baseline])


def compute_residual_flow(
    estimator: SharedEstimator,
    flow: Flow,
    relative_pose: Pose,
    previous_frame: StereoFrame,
    frame: StereoFrame,
    previous_field: ResidualFlowField | None,
) -> ResidualFlowField:
    """Accumulate the residual flow of `frame` onto `previous_field`, the result for `previous_frame`."""
    camera, (height, width) = frame.camera, frame.disparity.shape
    tolerance = compute_match_noise(estimator.get_downscale_factor("flow", (height, width)))
    grid = previous_field.grid if previous_field else build_sample_grid((height, width), GRID_CELL_COUNT)
    disparity, grid_flow = np.ascontiguousarray(frame.disparity[grid.slices]), flow.flow[grid.slices]
    origins = grid.pixels - grid_flow
    is_tracked = (disparity >= CONFIG.min_disparity_px) & (flow.confidence[grid.slices] >= MIN_MATCH_CONFIDENCE)
    is_tracked &= cv2.inRange(origins, (0, 0), (width - 1, height - 1)).astype(bool)
    previous_disparity = cv2.remap(
        previous_frame.disparity, origins, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    inputs = {
        "disparity": np.fmax(disparity, -1),
        "previous_disparity": np.fmax(previous_disparity, -1),
        "flow_x": grid_flow[..., 0],
        "flow_y": grid_flow[..., 1],
        "is_tracked": is_tracked.view(np.uint8),
        "previous_sums": previous_field.sums if previous_field else np.zeros((5, *disparity.shape), np.float32),
        "camera": np.array([*vars(camera.left).values(), camera.focal_baseline], np.float32),
        "pose": np.column_stack(relative_pose).astype(np.float32).ravel(),
        "parameters": np.array(
            [grid.stride, grid.stride // 2, frame.stamp - previous_frame.stamp, tolerance], np.float32
        ),
    }
    outputs = estimator.run_stage("residual_flow", inputs)
    return ResidualFlowField(
        grid=grid,
        camera=camera,
        tolerance=tolerance,
        disparity=disparity,
        is_tracked=is_tracked,
        static_points=outputs["static_points"],
        residual=outputs["residual"],
        score=outputs["score"],
        sums=outputs["sums"],
    )
