"""The stages from a disparity map to the ground plane, the map, the laser scan and the obstacle cloud."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..config import MappingConfig
from ..depth.verification import build_fault_disparity
from ..inference.shared_estimator import SharedEstimator
from ..mapping.ground_plane import Floor, fit_ground_plane, fit_rolled_plane
from ..mapping.ground_surface import estimate_ground_surface
from ..mapping.laser_scan import Scan, build_laser_scan, is_scan_blind
from ..mapping.local_map import LocalMap
from ..mapping.map_snapshot import FREE, UNKNOWN, Map
from ..mapping.observation import Observation, find_hits_in_mask, observe_obstacles
from ..mapping.obstacle_cloud import build_obstacle_cloud
from ..mapping.polar_grid import TraversalLimits
from ..mapping.range_image import build_range_image
from ..settings import Settings
from .orientation import rotate_floor, rotate_odometry
from .request import StepRequest
from .state import RigState
from .stereo import StereoResult

CONFIG = MappingConfig()
FREE_SPACE_OUTPUTS = {"floor", "scan", "obstacles", "map", "regions"}
MAX_POSE_TILT_RAD = math.radians(45)  # between the world's z axis and the ground's normal


class FreeSpace(NamedTuple):
    floor: Floor | None = None  # the measured ground plane, on the unrotated camera's axes
    scan: Scan | None = None
    obstacles: np.ndarray | None = None
    map: Map | None = None
    warnings: tuple[str, ...] = ()
    observation: Observation | None = None


def detect_obstacles(
    estimator: SharedEstimator,
    stereo: StereoResult,
    request: StepRequest,
    dynamic_mask: np.ndarray | None,
    state: RigState,
    settings: Settings,
) -> FreeSpace:
    """Compute those of `FREE_SPACE_OUTPUTS` that are in `request`. All require a calibration.

    The map does not remember the obstacles in `dynamic_mask`.
    """
    pair, odometry = stereo.pair.rectified_pair, stereo.ego_motion.odometry
    camera, rotation, stamp, outputs = pair.camera, pair.image_rotation, request.stamp, request.outputs
    if camera is None or odometry is None:
        return FreeSpace()
    odometry = rotate_odometry(odometry, rotation.inverse)
    state.world_pose.update_pose(request.pose, odometry, stereo.has_moved, stamp, request.up)
    if FREE_SPACE_OUTPUTS.isdisjoint(outputs):
        return FreeSpace()

    downscale = estimator.get_downscale_factor("disparity", pair.size)
    configured = Floor(height=settings.camera_height, pitch=settings.camera_pitch, roll=settings.camera_roll)

    def fit_plane(fit: Callable[..., Floor | None]) -> Floor | None:
        plane = fit(stereo.filtered.disparity, camera, rotate_floor(configured, rotation), downscale)
        return plane and rotate_floor(plane, rotation.inverse)

    measured = fit_plane(fit_ground_plane)
    # The measured plane may be a table top, so the known extrinsics decide which plane is the ground.
    floor = state.ground_extrinsics.update_floor(measured, configured, stereo.has_moved, stamp)
    state.ground_extrinsics.check_roll(lambda: fit_plane(fit_rolled_plane))
    warnings = state.ground_extrinsics.get_warnings(measured, stamp)
    local_map = _select_map(state, settings)
    if state.ground_extrinsics.has_new_height:
        local_map.clear()
    if FREE_SPACE_OUTPUTS & outputs == {"floor"}:
        return FreeSpace(measured, warnings=tuple(warnings))

    limits = TraversalLimits(
        settings.min_obstacle_height, settings.max_obstacle_height, settings.max_slope, settings.max_range
    )
    verified = stereo.filtered_grid
    if state.ground_extrinsics.rolled_plane:
        verified = build_fault_disparity(verified.validity.shape, verified.validity.shape)
    rays = build_range_image(verified, pair.size, camera, rotate_floor(floor, rotation))
    observation = observe_obstacles(rays, estimate_ground_surface(rays, pair.grey_images[0], limits), limits, downscale)
    if FREE_SPACE_OUTPUTS & outputs <= {"floor", "regions"}:
        return FreeSpace(measured, warnings=tuple(warnings), observation=observation)

    is_dynamic = None if dynamic_mask is None else find_hits_in_mask(observation, dynamic_mask)
    placement, loss = state.world_pose.update_placement(floor)
    stored, grid = local_map.update(observation, placement, loss, "map" in outputs, is_dynamic)
    if grid and stereo.faults:
        grid = replace(grid, occupancy=np.where(grid.occupancy == FREE, np.int8(UNKNOWN), grid.occupancy))
    if state.shared_map and local_map is not state.shared_map:
        warnings.append("the shared map is not updated until a pose is given")
    if measured and (tilt := math.acos(np.clip(placement.rotation[2, 2], -1, 1))) > MAX_POSE_TILT_RAD:
        warnings.append(f"the pose's z axis is {math.degrees(tilt):.0f}° from the ground's normal, and must point up")

    scan = build_laser_scan(observation, stored, camera.focal_baseline / estimator.max_disparity(pair.size))
    is_blind = not (stereo.faults or state.ground_extrinsics.rolled_plane) and is_scan_blind(scan, observation.ground)
    state.blind_since = min(state.blind_since, stamp) if is_blind else math.inf
    if stamp - state.blind_since >= CONFIG.blind_warning_s:
        warnings.append(f"the scan is blind: {scan.unknown_reason.message}")
    return FreeSpace(
        measured,
        scan if "scan" in outputs else None,
        build_obstacle_cloud(observation, stored, settings.voxel_size) if "obstacles" in outputs else None,
        grid,
        tuple(warnings),
        observation,
    )


def _select_map(state: RigState, settings: Settings) -> LocalMap:
    """A rig's own odometry has no frame in common with other rigs, so it then writes into a map of its own."""
    if state.shared_map and state.world_pose.is_given:
        return state.shared_map
    size = LocalMap.compute_default_size(settings.max_range, settings.map_resolution)
    if not state.own_map or (state.own_map.size, state.own_map.resolution) != (size, settings.map_resolution):
        state.own_map = LocalMap(size, settings.map_resolution)
    return state.own_map
