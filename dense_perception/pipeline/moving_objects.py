"""The stages from optical flow to independently moving objects."""

import numpy as np

from ..camera.projector import PatternFreeImage
from ..core.results import Flow
from ..depth.verification import upsample_disparity
from ..geometry.segmentation import segment_motion
from ..inference.shared_estimator import SharedEstimator
from ..mapping.ground_plane import Floor
from ..regions.labels import GridLabels
from ..settings import Settings
from ..tracking.moving_objects import MovingObjectDetector, MovingObjectResult
from .orientation import rotate_floor
from .stereo import StereoResult

OBJECT_OUTPUTS = {"objects", "moving"}
MIN_DISPARITY_PX = 1e-3  # keeps the depth finite


def track_objects(
    estimator: SharedEstimator,
    stereo: StereoResult | None,
    flow: Flow | None,
    pattern_free: PatternFreeImage | None,
    labels: np.ndarray | None,
    detector: MovingObjectDetector,
) -> MovingObjectResult:
    """Update `detector` with this frame. A frame without a calibrated `stereo` result ends all tracks."""
    if stereo is None or stereo.pair.corners is None:
        detector.reset()
        return MovingObjectResult()
    pair = stereo.pair.rectified_pair
    # Velocities need this frame's disparity at the image's resolution, without the temporal filter.
    verified = upsample_disparity(estimator, stereo.pair.verified, pair.size)
    frame = stereo.pair.corners.frame.attach_colour_images(pair, pattern_free, verified.disparity)
    result = detector.update(
        frame, stereo.ego_motion.relative_pose, flow, verified.disparity_max - verified.disparity_min, labels
    )
    return result if flow else result._replace(mask=None)


def select_object_labels(
    moved: GridLabels | None, stereo: StereoResult | None, floor: Floor | None, settings: Settings
) -> np.ndarray | None:
    """Return the `(h, w, 2)` label and instance of the cells on objects. The ground would join them to the rest."""
    if stereo is None or moved is None:
        return None
    labels, instances, grid = moved
    pair, is_object = stereo.pair.rectified_pair, np.isin(labels, settings.object_labels) | (not settings.object_labels)
    if floor and pair.camera:
        (x, y), disparity = grid.pixels.transpose(2, 0, 1), stereo.filtered.dense_disparity[grid.slices]
        points = pair.camera.left.unproject_pixels(x, y, pair.camera.focal_baseline / disparity.clip(MIN_DISPARITY_PX))
        is_object &= (
            floor.height - points @ rotate_floor(floor, pair.image_rotation).down > settings.min_obstacle_height
        )
    return np.dstack([labels * is_object, instances])


def segment_flow(estimator: SharedEstimator, flow: Flow) -> MovingObjectResult:
    """Return the monocular result: only a mask of the pixels whose flow deviates from the dominant rigid motion."""
    labels = segment_motion(flow, estimator.get_downscale_factor("flow", flow.flow.shape[:2])).labels
    return MovingObjectResult(mask=np.uint8(255) * (labels > 0))
