"""Multi-object tracking: Hungarian assignment, a Kalman filter per track, and confirmation over several frames."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..config import TrackingConfig
from ..geometry.pose import Pose
from .candidates import compute_bounding_box
from .detector import Detection
from .kalman import Gaussian, correct_state, merge_gaussians, predict_state

CONFIG = TrackingConfig()
ALLOWED_MISS_COUNT = 1  # consecutive frames, regardless of the timeouts; an unconfirmed track gets no more
SIZE_SMOOTHING = 0.4  # the weight of a new size measurement
ID_RANGE = range(1, 2**31)  # a marker's id is a signed 32-bit integer
UNKNOWN_MATRIX = np.broadcast_to(np.nan, (3, 3))


class MovingObject(NamedTuple):
    """A confirmed track, in the left camera's optical frame: x right, y down, z forward."""

    id: int  # constant while the object is tracked
    position: np.ndarray  # (3,) metres: the centre of the bounding box of the visible part
    size: np.ndarray  # (3,) metres, of that box
    velocity: np.ndarray  # (3,) m/s, without the ego-motion; NaN while it is too uncertain
    ttc: float  # seconds until the near side reaches the camera's plane, at constant velocities; infinite if receding
    age: float  # seconds since the first detection
    # The defaults are for an object that is read from a message without these fields.
    filtered_velocity: np.ndarray = UNKNOWN_MATRIX[0]  # (3,) m/s: like `velocity`, but however uncertain it is
    velocity_covariance: np.ndarray = UNKNOWN_MATRIX  # (3, 3)
    position_covariance: np.ndarray = UNKNOWN_MATRIX
    label: int = 0  # from the label image; zero if unlabelled


class TrackMeasurement(NamedTuple):
    """An object's position and velocity in one frame."""

    state: Gaussian
    size: np.ndarray
    points: np.ndarray
    parts: Sequence[Detection]

    @classmethod
    def from_parts(cls, parts: Sequence[Detection]) -> "TrackMeasurement":
        points = np.vstack([part.points for part in parts])
        (centre, size), depth_error = compute_bounding_box(points), parts[0].relative_depth_sigma
        # Consecutive multi-frame measurements overlap, so a covariance is inflated by the frame count.
        velocity, velocity_covariance = merge_gaussians(
            [Gaussian(part.velocity.value, part.velocity.covariance * part.velocity.frame_count) for part in parts],
            [len(part.points) for part in parts],
        )
        mean = np.concatenate([centre, velocity])
        position_sigmas = CONFIG.centre_error_fraction * size + CONFIG.min_centre_sigma_m
        speed_sigma = CONFIG.speed_error_fraction * np.linalg.norm(velocity)
        # An error in depth scales both the position and the velocity.
        covariance = np.diag(np.append(position_sigmas, [speed_sigma] * 3) ** 2) + depth_error**2 * np.outer(mean, mean)
        covariance[3:, 3:] += velocity_covariance
        return cls(Gaussian(mean, covariance), size, points, parts)

    @property
    def area(self) -> float:
        """The visible frontal area, in units of a cell's at a depth of 1 m."""
        return float(np.square(self.points[:, 2]).sum())

    @property
    def motion_score(self) -> float:
        return max(part.velocity.motion_score for part in self.parts)

    @property
    def is_evidence(self) -> bool:
        """Whether motion or a label shows an object here, which a surface at rest alone does not."""
        return bool(self.motion_score or self.parts[0].label)

    def is_attached_to(self, state: Gaussian, size: np.ndarray) -> bool:
        """Return whether this is a part, such as a limb, of the object with `state` and a bounding box of `size`."""
        offset, velocities = self.state.mean - state.mean, np.array([self.state.mean[3:], state.mean[3:]])
        gaps = np.abs(offset[:3]) - (self.size + size) / 2
        max_difference = CONFIG.max_part_speed_ratio * np.linalg.norm(velocities, axis=1).max()
        is_touching = (gaps < np.sqrt(np.diag(self.state.covariance + state.covariance)[:3])).all()
        return bool(is_touching and np.linalg.norm(offset[3:]) < max_difference)


class Track:
    """An object's position and velocity, on the current camera axes."""

    def __init__(self, measurement: TrackMeasurement, stamp: float) -> None:
        self.id: int | None = None  # None until the track is confirmed
        self.state, self.size, self.first_stamp = measurement.state, measurement.size, stamp
        self.label, self._area, self._hit_count, self._total_score = 0, measurement.area, 0, 0.0
        self._record_hit(measurement, stamp)

    def _record_hit(self, measurement: TrackMeasurement, stamp: float) -> None:
        self.parts, self.last_stamp = measurement.parts, stamp  # `parts` is empty in a frame without a detection
        self.last_points = measurement.points  # where the object was last seen, in the current frame
        self.position_noise = measurement.state.covariance[:3, :3]
        self.relative_depth_sigma = measurement.parts[0].relative_depth_sigma
        self.label = measurement.parts[0].label or self.label
        self._hit_count, self._miss_count = self._hit_count + 1, 0
        self._total_score += min(measurement.motion_score, 1)

    @property
    def position(self) -> np.ndarray:
        return self.state.mean[:3].copy()

    @property
    def velocity(self) -> np.ndarray:
        return self.state.mean[3:].copy()

    @property
    def has_moved(self) -> bool:
        return self._total_score >= CONFIG.confirmation_score

    @property
    def is_confirmable(self) -> bool:
        min_hit_count = (
            CONFIG.confirmation_hit_count
            if self.is_velocity_sigma_below(CONFIG.confirmation_sigma_fraction)
            else CONFIG.uncertain_confirmation_hit_count
        )
        return bool(self.label) or (self._hit_count >= min_hit_count and self.has_moved)

    def is_velocity_sigma_below(self, fraction: float) -> bool:
        """Return whether the velocity's standard deviation is below `fraction` of the speed."""
        return bool(np.trace(self.state.covariance[3:, 3:]) < np.square(fraction * self.velocity).sum())

    def is_detected_within(self, timeout_s: float, stamp: float) -> bool:
        return self._miss_count <= ALLOWED_MISS_COUNT or stamp - self.last_stamp <= timeout_s

    def is_reported(self, stamp: float) -> bool:
        """A track is extrapolated only if enough detections have measured its velocity."""
        is_extrapolated = self._hit_count >= CONFIG.confirmation_hit_count
        return bool(
            self.id and (self.parts or (is_extrapolated and self.is_detected_within(CONFIG.report_timeout_s, stamp)))
        )

    def predict(self, relative_pose: Pose, interval: float) -> None:
        self.state = predict_state(self.state, relative_pose, interval)
        self.last_points = relative_pose.inverse.transform_points(self.last_points)
        self.parts, self._miss_count = (), self._miss_count + 1

    def _add_extent_noise(self, measurement: TrackMeasurement) -> Gaussian:
        """A part's centre is off by up to half of the missing extent, and a small part may be a swinging limb."""
        missing_fraction = max(1 - measurement.area / self._area, 0)
        speed = max(np.linalg.norm(self.velocity), np.linalg.norm(measurement.state.mean[3:]))
        speed_sigma = CONFIG.part_speed_fraction * missing_fraction**2 * speed
        sigmas = np.append((self.size - measurement.size) / 2, [speed_sigma] * 3)
        return Gaussian(measurement.state.mean, measurement.state.covariance + np.diag(sigmas**2))

    def compute_cost(self, measurement: TrackMeasurement) -> float:
        """Return the assignment cost; infinite outside the gate. A confirmed track may change velocity abruptly."""
        mean, noise = self._add_extent_noise(measurement)
        innovation, covariance, gate = mean - self.state.mean, noise + self.state.covariance, CONFIG.chi_square_gate
        position_distance, velocity_distance = (
            float(innovation[block] @ np.linalg.solve(covariance[block, block], innovation[block]))
            for block in (np.s_[:3], np.s_[3:])
        )
        is_fragment = measurement.area < CONFIG.min_coverage * self._area
        if is_fragment or position_distance > gate or (velocity_distance > gate and self.id is None):
            return np.inf
        # Without the determinant of the likelihood, the least certain measurement would be the nearest.
        log_determinant = np.linalg.slogdet(covariance)[1]
        return position_distance + min(velocity_distance, gate) + log_determinant + (0 if self.id else gate)

    def correct(self, measurement: TrackMeasurement, stamp: float) -> None:
        self.state = correct_state(self.state, self._add_extent_noise(measurement))
        if measurement.is_evidence:  # otherwise it was cut out with this size
            self.size = self.size + SIZE_SMOOTHING * (measurement.size - self.size)
            self._area += SIZE_SMOOTHING * (measurement.area - self._area)
        self._record_hit(measurement, stamp)


class Tracker:
    def __init__(self) -> None:
        self.tracks: list[Track] = []
        self._last_id = 0

    def predict(self, relative_pose: Pose, interval: float) -> None:
        """Propagate all tracks by `interval` seconds, in which the camera moved by `relative_pose`."""
        for track in self.tracks:
            track.predict(relative_pose, interval)

    def correct(self, detections: Sequence[Detection], stamp: float) -> None:
        new_tracks = []
        for measurement, track in self._group_detections(detections):
            if track:
                track.correct(measurement, stamp)
            elif measurement.is_evidence:
                new_tracks.append(Track(measurement, stamp))
        self.tracks = [
            track for track in self.tracks if track.is_detected_within(CONFIG.track_timeout_s if track.id else 0, stamp)
        ] + new_tracks
        for track in self.tracks:
            if track.id is None and track.is_confirmable:
                track.id = self._last_id = ID_RANGE[self._last_id % len(ID_RANGE)]

    def _group_detections(self, detections: Sequence[Detection]) -> list[tuple[TrackMeasurement, Track | None]]:
        """Return each object's measurement and track. A detection without a confirmed track may be part of another."""
        measurements = [TrackMeasurement.from_parts([detection]) for detection in detections]
        assigned = self._assign_measurements(measurements)
        is_confirmed = {index: bool(track.id) for index, track in assigned.items()}
        groups: dict[int, TrackMeasurement] = {}
        for index in sorted(range(len(detections)), key=lambda i: (not is_confirmed.get(i), -measurements[i].area)):
            part = measurements[index]
            for key, group in () if is_confirmed.get(index) else groups.items():
                owner = assigned[key] if is_confirmed.get(key) else group
                if part.parts[0].label in (0, group.parts[0].label) and (
                    part.is_attached_to(group.state, group.size) or part.is_attached_to(owner.state, owner.size)
                ):
                    groups[key] = TrackMeasurement.from_parts([*group.parts, *part.parts])
                    break
            else:
                groups[index] = part
        return [(group, assigned.get(key)) for key, group in groups.items()]

    def _assign_measurements(self, measurements: Sequence[TrackMeasurement]) -> dict[int, Track]:
        """Return the track of each assigned measurement, keyed by the measurement's index."""
        from scipy.optimize import linear_sum_assignment  # scipy is slow to import

        pairs = itertools.product(measurements, self.tracks)
        costs = np.reshape(
            [track.compute_cost(measurement) for measurement, track in pairs], (len(measurements), len(self.tracks))
        )
        rows, columns = linear_sum_assignment(np.minimum(costs, 2 * CONFIG.chi_square_gate))
        return {
            row: self.tracks[column] for row, column in zip(rows, columns, strict=True) if costs[row, column] < np.inf
        }
