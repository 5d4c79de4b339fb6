"""Tracks the camera-to-ground extrinsics, which distinguish the floor from a table top or the ground below a dock."""

import math
from collections.abc import Callable
from dataclasses import replace

from .ground_plane import Floor

# A plane is the floor if the camera height above it is within the larger of these tolerances of the estimate.
HEIGHT_TOLERANCE_M, HEIGHT_REL_TOL = 0.05, 0.08
TILT_TOLERANCE_RAD = math.radians(2)  # between two configurations that count as equal
MAX_RAMP_START_HEIGHTS = 2.0  # distance, in camera heights, up to which a ramp can start and fill the nearest rows
MAX_TILT_RAD = math.radians(10)  # of a chassis that brakes or stands at the foot of a ramp
LEARNING_RATE = 0.2  # of the height estimate, per frame
# Consecutive frames in motion after which another height is adopted. No robot approaches a table for that long.
MAX_MISMATCH_FRAMES = 20
UNCONFIGURED_FLOOR = Floor(height=0, pitch=0, roll=0)  # from the default settings
WARNING_DELAY_S = 5.0  # since the measured floor last matched the configured one


class GroundExtrinsics:
    def __init__(self) -> None:
        self.has_new_height = False
        """Whether the last frame changed the height or `rolled_plane`, so that earlier obstacles may be floor."""
        self.rolled_plane: Floor | None = None
        """A plane that is the ground only with another `camera_roll`. While it is set, the scan is unknown."""
        self._has_found_floor = False
        self._configured: Floor | None = None
        self._estimate = UNCONFIGURED_FLOOR
        self._mismatch_count = 0  # consecutive frames in motion that measured another height
        self._last_match_stamp = -math.inf

    def update_floor(self, measured: Floor | None, configured: Floor, has_moved: bool, stamp: float) -> Floor:
        """Return the floor to use in this frame. Its height is zero until one is configured or measured."""
        self.has_new_height = False
        if self._configured is None or _has_changed(configured, self._configured):
            self._configured = configured
            self._replace_estimate(configured)
            self._mismatch_count, self._last_match_stamp = 0, -math.inf
            self.rolled_plane, self._has_found_floor = None, False
        if measured is None:
            return self._estimate
        is_height_consistent = not configured.height or _has_same_height(measured, configured)
        if is_height_consistent and measured.angle_to(configured) < MAX_TILT_RAD:
            self._last_match_stamp = stamp
        is_confirmed = configured.height and math.isfinite(self._last_match_stamp)
        if not self._estimate.height or (self._mismatch_count >= MAX_MISMATCH_FRAMES and not is_confirmed):
            self._replace_estimate(measured)
        if not _has_same_height(measured, self._estimate):
            # The measured plane is not the floor, but it is parallel to it.
            self._mismatch_count += has_moved
            return replace(measured, height=self._estimate.height)
        height = self._estimate.height + LEARNING_RATE * (measured.height - self._estimate.height)
        self._estimate, self._mismatch_count = replace(measured, height=height), 0
        self.rolled_plane, self._has_found_floor = None, True
        return measured

    def check_roll(self, fit_rolled_plane: Callable[[], Floor | None]) -> None:
        """Set `rolled_plane`, unless the floor has been found. It is not adopted, since it may be a side wall."""
        if self._has_found_floor or self.rolled_plane or not (plane := fit_rolled_plane()):
            return
        if not self._estimate.height or _has_same_height(plane, replace(plane, height=self._estimate.height)):
            self.rolled_plane, self.has_new_height = plane, True

    def _replace_estimate(self, floor: Floor) -> None:
        height = self._estimate.height
        self.has_new_height |= height > 0 and abs(floor.height - height) > HEIGHT_TOLERANCE_M
        self._estimate = floor

    def get_warnings(self, measured: Floor | None, stamp: float) -> list[str]:
        """Return a message for a `rolled_plane`, or if the configured floor is unmatched for `WARNING_DELAY_S`."""
        if plane := self.rolled_plane:
            return [
                f"the scan is unknown, since the only plane that can be the ground has a roll of {plane.roll:.2f} rad: "
                "set camera_roll to that, or set camera_height if the plane is a wall"
            ]
        configured, elapsed_s = self._configured, stamp - self._last_match_stamp
        if not measured or not configured or configured == UNCONFIGURED_FLOOR or elapsed_s < WARNING_DELAY_S:
            return []
        actual, expected = (
            f"{floor.height:.2f} m, pitch {round(floor.pitch, 2) + 0:.2f} and roll {round(floor.roll, 2) + 0:.2f}"
            for floor in (measured, configured)
        )
        return [
            "the configured mounting disagrees with the measured floor: "
            f"the camera's height is {actual}, and not {expected}"
        ]


def _has_changed(current: Floor, previous: Floor) -> bool:
    """Compare with a tolerance, since extrinsics from TF jitter if the chain includes a joint."""
    return abs(current.height - previous.height) > HEIGHT_TOLERANCE_M or current.angle_to(previous) > TILT_TOLERANCE_RAD


def _has_same_height(measured: Floor, reference: Floor) -> bool:
    """The tolerance grows with the tilt, since the plane of a ramp passes below the camera at another height."""
    tilt = min(measured.angle_to(reference), MAX_TILT_RAD)
    ramp_offset = MAX_RAMP_START_HEIGHTS * reference.height * tilt
    tolerance = max(HEIGHT_TOLERANCE_M, HEIGHT_REL_TOL * reference.height) + ramp_offset
    return abs(measured.height - reference.height) <= tolerance
