"""Detection of the faults that prevent a stereo pair from measuring depth."""

import math
from typing import NamedTuple

import numpy as np

from ..config import HealthConfig
from ..core.faults import Fault, FaultType
from ..core.results import Disparity
from ..inference.resizing import resize_array
from .epipolar_check import measure_alignment
from .liveness import ImageChange, has_sensor_noise, is_duplicate_image, measure_change, sample_rows
from .rectified_pair import RectifiedPair

CONFIG = HealthConfig()


class HealthReport(NamedTuple):
    faults: tuple[Fault, ...]  # the most likely cause first
    has_moved: bool  # whether the left image differs significantly from the previous one


class RigHealthMonitor:
    """Monitors one stereo pair with one calibration over time."""

    def __init__(self) -> None:
        self._has_moved = True  # unknown without a previous image
        self._checked_at = -math.inf
        self._misalignment: Fault | None = None
        self._samples: list[np.ndarray] = []
        self._sampled_at = -math.inf
        self._may_repeat_until = math.inf
        self._frozen_fault: FaultType | None = None

    def check_pair(self, pair: RectifiedPair, estimate: Disparity, min_confidence: float, stamp: float) -> HealthReport:
        assert pair.right is not None
        samples = [sample_rows(image) for image in pair.input_images]
        self._update_liveness(samples, pair, estimate, stamp)
        has_low_confidence = np.mean(estimate.confidence < min_confidence) > CONFIG.max_low_confidence_fraction
        if (
            has_low_confidence
            or self._misalignment
            or abs(stamp - self._checked_at) >= CONFIG.alignment_check_interval_s
        ):
            # A pair without enough matches does not clear the fault.
            alignment = measure_alignment(pair.left, pair.right)
            self._checked_at, self._misalignment = stamp, alignment.fault if alignment else self._misalignment
        faults = (
            Fault(FaultType.NO_PARALLAX) if is_duplicate_image(*samples) else None,
            self._misalignment
            or (Fault(FaultType.LOW_CONFIDENCE, (CONFIG.max_low_confidence_fraction,)) if has_low_confidence else None),
            self._frozen_fault and Fault(self._frozen_fault),
        )
        return HealthReport(tuple(fault for fault in faults if fault), self._has_moved)

    def _update_liveness(
        self, samples: list[np.ndarray], pair: RectifiedPair, estimate: Disparity, stamp: float
    ) -> None:
        """Compare each camera's image with its previous one, and update the motion and frozen states."""
        assert pair.right is not None
        if stamp == self._sampled_at:  # a repeated stamp, as from a duplicate message
            return
        previous, self._samples, self._sampled_at = self._samples, samples, stamp
        if not previous:
            self._may_repeat_until = stamp + CONFIG.initial_repeat_timeout_s
            return
        left, right = map(measure_change, previous, samples)
        self._has_moved = left.has_moved
        if not (left.is_identical and right.is_identical):
            self._may_repeat_until, self._frozen_fault = -math.inf, self._find_frozen_camera(left, right)
        elif not self._frozen_fault and stamp > self._may_repeat_until:
            # A sensor never produces identical images, but a simulator at rest does.
            raw_disparity = resize_array(estimate.disparity, pair.size)
            self._frozen_fault = (
                FaultType.BOTH_FROZEN if has_sensor_noise(pair.left, pair.right, raw_disparity) else None
            )
            self._may_repeat_until = math.inf  # identical images would give the same result

    def _find_frozen_camera(self, left: ImageChange, right: ImageChange) -> FaultType | None:
        for fault, change, opposite_change in (
            (FaultType.LEFT_FROZEN, left, right),
            (FaultType.RIGHT_FROZEN, right, left),
        ):
            was_frozen = self._frozen_fault in (fault, FaultType.BOTH_FROZEN)
            if change.is_frozen_beside(opposite_change) or (was_frozen and change.is_identical):
                return fault
        return None
