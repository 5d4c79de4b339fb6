"""Detection and tracking of independently moving objects over a frame sequence."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from ..config import ResidualFlowConfig, TrackingConfig
from ..core.results import Flow
from ..geometry.pose import IDENTITY_POSE, Pose
from ..inference.resizing import resize_array
from ..inference.shared_estimator import SharedEstimator
from ..odometry.stereo_frame import StereoFrame
from .candidates import (
    find_resting_cells,
    is_foreground,
    is_same_surface,
    project_track,
    segment_labels,
    segment_residual_flow,
)
from .detector import Candidate, Detection, PastFrame, verify_candidates
from .residual_flow import ResidualFlowField, compute_residual_flow
from .tracker import MovingObject, Track, Tracker

CONFIG = TrackingConfig()
RESIDUAL_FLOW_CONFIG = ResidualFlowConfig()
MIN_HISTORY_INTERVAL_S = 0.08  # between the frames of the history, except for the previous frame


class MovingObjectResult(NamedTuple):
    mask: np.ndarray | None = None  # (H, W) uint8: 255 on moving objects
    objects: list[MovingObject] | None = None  # confirmed tracks; None if the ego-motion is unknown
    points: np.ndarray | None = None  # (N, 7) float32, on `objects`: x, y, z, vx, vy, vz, time to contact


class MovingObjectDetector:
    """Holds the frame history and the tracks of one stereo camera."""

    def __init__(self, estimator: SharedEstimator) -> None:
        self._estimator, self._tracker = estimator, Tracker()
        self._previous: StereoFrame | None = None
        self._history: list[PastFrame] = []
        self._residual_flow: ResidualFlowField | None = None

    def reset(self) -> None:
        """Clear the history and the tracks. Ids are not reused, so that consumers cannot confuse two objects."""
        self._previous, self._history, self._residual_flow, self._tracker.tracks = None, [], None, []

    def update(
        self,
        frame: StereoFrame,
        relative_pose: Pose | None,
        flow: Flow | None,
        interval_width: np.ndarray,
        labels: np.ndarray | None = None,
    ) -> MovingObjectResult:
        """Process `frame`. `relative_pose` and `flow` are from the previous frame to it.

        `interval_width` is the width of the disparity interval in pixels, and `labels` is the input of
        `segment_labels`. Both have any resolution.
        """
        previous, self._previous = self._previous, frame
        mask = np.zeros(frame.disparity.shape, np.uint8)
        if previous is None:
            return MovingObjectResult(mask, None, None)
        interval = frame.stamp - previous.stamp
        self._tracker.predict(relative_pose or IDENTITY_POSE, interval)
        if relative_pose is None or flow is None:
            self._history, self._residual_flow = [], None
            self._tracker.correct([], frame.stamp)
            return MovingObjectResult(mask, None, None)

        if not np.array_equal(previous.correction, frame.correction):  # older depths used another correction
            self._history, self._residual_flow = [], None
        self._update_history(previous, relative_pose, frame.stamp)
        self._residual_flow = field = compute_residual_flow(
            self._estimator, flow, relative_pose, previous, frame, self._residual_flow
        )
        candidates = self._iter_candidates(field, labels, frame.stamp)
        interval_width = resize_array(interval_width, field.disparity.shape, cv2.INTER_NEAREST_EXACT)
        self._tracker.correct(verify_candidates(candidates, field, frame, self._history, interval_width), frame.stamp)

        objects, points = [], [np.zeros((0, 7), np.float32)]
        camera_velocity = relative_pose.step @ relative_pose.rotation / interval
        for track in self._tracker.tracks:
            moving_parts = [part for part in track.parts if part.velocity.motion_score]
            for part in moving_parts:
                if track.id or part.velocity.motion_score > CONFIG.unconfirmed_mask_score:
                    _draw_detection(mask, part, field, frame.disparity)
            if track.is_reported(frame.stamp):
                closing_velocity = camera_velocity - track.velocity
                objects.append(moving_object := _build_moving_object(track, closing_velocity, frame.stamp))
                for part in moving_parts:
                    velocities = np.tile(moving_object.velocity, (len(part.points), 1))
                    points.append(np.c_[part.points, velocities, _compute_ttc(part.points[:, 2], closing_velocity[2])])
        return MovingObjectResult(mask, objects, np.vstack(points).astype(np.float32))

    def _iter_candidates(
        self, field: ResidualFlowField, labels: np.ndarray | None, stamp: float
    ) -> Iterator[Candidate]:
        """Yield labelled surfaces; regions of residual flow; each track where it is predicted; and then at rest."""
        if labels is not None:
            for cells, label in segment_labels(
                resize_array(labels, field.disparity.shape, cv2.INTER_NEAREST_EXACT), field
            ):
                yield Candidate(cells, may_rest=True, label=label)
        yield from map(Candidate, itertools.islice(segment_residual_flow(field), CONFIG.max_candidate_count))
        for track in self._tracker.tracks:
            cells = project_track(track.last_points + (stamp - track.last_stamp) * track.velocity, field)
            if is_foreground(field.disparity, cells):
                yield Candidate(cells)
        for track in self._tracker.tracks:
            resting_cells = track.id and track.has_moved and find_resting_cells(track.last_points, track.size, field)
            if resting_cells and is_foreground(field.disparity, resting_cells):
                yield Candidate(resting_cells, may_rest=True)

    def _update_history(self, previous: StereoFrame, relative_pose: Pose, stamp: float) -> None:
        older = [
            PastFrame(past_frame, pose.compose(relative_pose))
            for past_frame, pose in self._history
            if stamp - past_frame.stamp <= RESIDUAL_FLOW_CONFIG.time_constant_s
        ]
        if len(older) > 1 and older[0].frame.stamp - older[1].frame.stamp < MIN_HISTORY_INTERVAL_S:
            del older[0]
        self._history = [PastFrame(previous, relative_pose), *older]


def _build_moving_object(track: Track, closing_velocity: np.ndarray, stamp: float) -> MovingObject:
    """Successive frames share their errors of depth and outline, so those are added to the filter's covariance."""
    assert track.id
    # The depth's error scales the velocity, and its change over time looks like motion along the line of sight.
    errors = track.relative_depth_sigma * np.array([closing_velocity, track.position / CONFIG.depth_error_time_s])
    return MovingObject(
        id=track.id,
        position=track.position,
        size=track.size.copy(),
        velocity=track.velocity
        if track.is_velocity_sigma_below(CONFIG.max_velocity_sigma_fraction)
        else np.full(3, np.nan),
        ttc=float(_compute_ttc(track.position[2] - track.size[2] / 2, closing_velocity[2])),
        age=stamp - track.first_stamp,
        filtered_velocity=track.velocity,
        velocity_covariance=track.state.covariance[3:, 3:] + errors.T @ errors,
        position_covariance=track.state.covariance[:3, :3] + track.position_noise,
        label=track.label,
    )


def _compute_ttc(depth: np.ndarray, closing_speed: float) -> np.ndarray:
    """Return the time in seconds until points at `depth` reach the camera's plane, for `closing_speed` in m/s."""
    return np.maximum(depth, 0) / closing_speed if closing_speed > 0 else np.full(np.shape(depth), np.inf)


def _draw_detection(mask: np.ndarray, detection: Detection, field: ResidualFlowField, disparity: np.ndarray) -> None:
    """Set `mask` at the pixels in and next to the cells of `detection` that have the disparity of those cells."""
    stride, cell_disparity = field.grid.stride, np.zeros(field.disparity.shape, np.float32)
    cell_disparity[detection.cells] = field.disparity[detection.cells]
    box = tuple(slice(max(indices.min() - 1, 0), indices.max() + 2) for indices in detection.cells)
    pixels = tuple(slice(span.start * stride, span.stop * stride) for span in box)
    upsampled = cv2.resize(cell_disparity[box], None, fx=stride, fy=stride, interpolation=cv2.INTER_NEAREST)
    upsampled = np.where(upsampled > 0, upsampled, cv2.dilate(upsampled, np.ones((stride | 1, stride | 1), np.uint8)))
    height, width = np.minimum(upsampled.shape, mask[pixels].shape)
    overlap = np.s_[:height, :width]
    is_object = (upsampled[overlap] > 0) & is_same_surface(upsampled[overlap], disparity[pixels][overlap])
    mask[pixels][overlap][is_object] = 255
