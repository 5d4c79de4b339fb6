"""Host side of the temporal disparity filter."""

import numpy as np

from ..camera.pinhole import StereoCamera
from ..geometry.pose import Pose
from ..inference.resizing import resize_array
from ..inference.shared_estimator import SharedEstimator
from .verification import VerifiedDisparity


class TemporalFilter:
    """Holds the previous frame of one stereo camera."""

    def __init__(self, estimator: SharedEstimator) -> None:
        self._estimator = estimator
        self._previous: dict[str, np.ndarray] = {}

    def reset(self) -> None:
        self._previous = {}

    def filter_disparity(
        self,
        verified: VerifiedDisparity,
        confidence: np.ndarray,
        min_confidence: float,
        grey: np.ndarray,
        camera: StereoCamera,
        motion: Pose | None,
    ) -> VerifiedDisparity:
        """Fuse `verified` with the previous result, warped by the camera's `motion` since the last call.

        If `motion` is None, the history restarts at this frame. `grey` is the left image. `verified` and `confidence`
        are on the estimator's grid.
        """
        grid_size = verified.validity.shape
        if motion and self._previous and self._previous["previous_history"].shape == grid_size:
            previous, warp = self._previous, _compute_warp(camera, motion, np.divide(grid_size, grey.shape))
        else:
            zeros = np.zeros(grid_size, np.float32)
            previous, warp = {"previous_disparity": zeros, "previous_history": zeros}, np.zeros((3, 4))
        inputs = {
            "dense_disparity": verified.dense_disparity,
            "disparity_min": verified.disparity_min,
            "disparity_max": verified.disparity_max,
            "validity": verified.validity,
            "confidence": confidence,
            "grey": resize_array(grey, grid_size),
            "parameters": np.append(min_confidence, warp).astype(np.float32),
        }
        outputs = self._estimator.run_stage("temporal_filter", inputs | previous)
        self._previous = {"previous_disparity": outputs["dense_disparity"], "previous_history": outputs.pop("history")}
        return VerifiedDisparity(**outputs)


def _compute_warp(camera: StereoCamera, motion: Pose, scale: np.ndarray) -> np.ndarray:
    """Return the stage's 3×4 warp matrix. `scale` is the grid's cells per pixel, vertically and horizontally."""
    scale_y, scale_x = scale
    to_grid = np.array([[scale_x, 0, (scale_x - 1) / 2], [0, scale_y, (scale_y - 1) / 2], [0, 0, 1]])
    matrix = to_grid @ camera.left.matrix
    rotation = matrix @ motion.rotation @ np.linalg.inv(matrix)
    return np.column_stack([rotation, matrix @ motion.step / camera.focal_baseline])
