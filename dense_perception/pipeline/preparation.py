"""Compilation of the post-processing stages before the first frame, by running them on a synthetic pair."""

import importlib

import numpy as np

from ..camera.drift import ZERO_MISALIGNMENT
from ..camera.pinhole import Pinhole, StereoCamera
from ..camera.rectified_pair import RectifiedPair, rectify_pair
from ..core.images import Size
from ..core.results import Flow
from ..depth.image_features import compute_image_features
from ..depth.temporal_filter import TemporalFilter
from ..depth.verification import VerifiedDisparity, upsample_disparity, verify_disparity
from ..geometry.pose import IDENTITY_POSE
from ..inference.backends.probe import generate_probe_pair
from ..inference.shared_estimator import SharedEstimator
from ..inference.superpixels.temporal_prior import build_superpixel_prior
from ..mapping.ground_plane import Floor, fit_ground_plane
from ..mapping.ground_surface import estimate_ground_surface
from ..mapping.laser_scan import build_laser_scan
from ..mapping.local_map import LocalMap, Placement
from ..mapping.observation import observe_obstacles
from ..mapping.obstacle_cloud import build_obstacle_cloud
from ..mapping.polar_grid import TraversalLimits
from ..mapping.range_image import build_range_image
from ..odometry.pose_solver import MIN_INLIER_COUNT, Correspondences, estimate_motion
from ..odometry.stereo_frame import StereoFrame
from ..regions.identity import RegionIdentifier
from ..regions.statistics import build_region_table
from ..regions.traversability import find_traversable_regions
from ..tracking.candidates import MIN_CELL_COUNT, is_foreground
from ..tracking.photometric_verification import compile_patch_aligner
from ..tracking.residual_flow import compute_residual_flow

MIN_CONFIDENCE = 0.5
BASELINE_M = 0.1
FLOOR = Floor(height=0.5, pitch=0, roll=0)
LIMITS = TraversalLimits(min_height=0.1, max_height=2.0, max_slope=0.1, max_range=10.0)


def build_probe_frame(size: Size) -> tuple[RectifiedPair, StereoCamera]:
    """Return a pair of `size`, and a camera for it, on which the stages are compiled."""
    pair = rectify_pair(*generate_probe_pair(*size), None, raw=False)
    camera = StereoCamera(Pinhole(size[1], size[1], size[1] / 2, size[0] / 2), BASELINE_M)
    return pair, camera


def prepare_scan(pair: RectifiedPair, camera: StereoCamera, has_regions: bool) -> None:
    rows = np.indices(pair.size, np.float32)[0]
    disparity = (rows - np.float32(camera.left.cy)).clip(0) * np.float32(BASELINE_M / FLOOR.height)
    verified = VerifiedDisparity(disparity, np.zeros(pair.size, np.uint8), disparity, disparity, disparity)
    fit_ground_plane(disparity, camera, FLOOR, downscale=1)
    rays = build_range_image(verified, pair.size, camera, FLOOR)
    observation = observe_obstacles(rays, estimate_ground_surface(rays, pair.grey_images[0], LIMITS), LIMITS, 1)
    stored, _ = LocalMap(size=1).update(observation, Placement(np.eye(4), np.eye(3)), loss=None, needs_map=True)
    build_laser_scan(observation, stored, min_range=0.1)
    build_obstacle_cloud(observation, stored, voxel_size=0.1)
    if has_regions:
        find_traversable_regions(observation, np.zeros(pair.size, np.int32), 1)


def prepare_regions(estimator: SharedEstimator, pair: RectifiedPair, count: int) -> None:
    superpixels, zeros, identifier = np.zeros(pair.size, np.int32), np.zeros(pair.size, np.float32), RegionIdentifier()
    flow = Flow(np.dstack([zeros, zeros]), zeros)
    table, samples = build_region_table(estimator, superpixels, count, pair.left, flow, None)
    build_superpixel_prior(superpixels, flow.flow, pair.size)
    for _ in range(2):
        identifier.assign_ids(superpixels, samples, table)


def prepare_depth(estimator: SharedEstimator, pair: RectifiedPair, camera: StereoCamera) -> None:
    features, estimate = compute_image_features(estimator, pair), estimator.estimate_disparity(*pair.images)
    verified = verify_disparity(estimator, estimate, features, MIN_CONFIDENCE, body_mask="")
    grey = pair.grey_images[0]
    TemporalFilter(estimator).filter_disparity(verified, estimate.confidence, MIN_CONFIDENCE, grey, camera, None)
    upsample_disparity(estimator, verified, pair.size)


def prepare_odometry(pair: RectifiedPair, camera: StereoCamera) -> None:
    generator = np.random.default_rng(0)  # coincident points would make the normal equations singular
    pixels = generator.uniform(0, pair.size[::-1], (MIN_INLIER_COUNT, 2))
    inverse_depth = generator.uniform(0.2, 1, MIN_INLIER_COUNT)
    rays = camera.left.unproject_pixels(pixels[:, 0], pixels[:, 1], inverse_depth)
    estimate_motion(Correspondences(camera, rays, inverse_depth, pixels), IDENTITY_POSE, inverse_depth > 0)


def prepare_objects(estimator: SharedEstimator, pair: RectifiedPair, camera: StereoCamera) -> None:
    importlib.import_module("scipy.optimize")
    (left, right), ones = pair.grey_images, np.ones(pair.size, np.float32)
    previous, current = (
        StereoFrame(
            stamp=stamp,
            camera=camera,
            left=left,
            right=right,
            high_pass_images=(),
            colour_images=(),
            disparity=10 * ones,
            disparity_at_infinity=0,
            correction=ZERO_MISALIGNMENT,
        )
        for stamp in (0.0, 1.0)
    )
    compute_residual_flow(estimator, Flow(np.dstack([ones, ones]), ones), IDENTITY_POSE, previous, current, None)
    is_foreground(ones, (np.arange(MIN_CELL_COUNT) % 2,) * 2)
    compile_patch_aligner()
