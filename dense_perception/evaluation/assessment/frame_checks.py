"""Per-frame checks of the cameras and of the outputs."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..recording import image_quality
from ..recording.evaluator import BLIND, EXPOSURE, RIG_FAULT
from ..recording.log import FALSE_NEGATIVE, FALSE_POSITIVE, FrameRecord, MethodRecord
from ..recording.metrics import get_drift_metrics
from .findings import CheckFinding, CheckResult, Episode, format_episodes, format_sentence, merge_episodes

MAX_SKEW_MS = 2.0  # equals 0.4 px of disparity at a focal length of 400 px and 0.5 rad/s
MAX_VERTICAL_DISPARITY_PX = 1.0
MIN_DENSITY_PERCENT = 30.0
UNREACHABLE_FRACTION = 2.0
MAX_REPORTED_CAUSES = 3  # per check

FrameMeasurement = tuple[float, str | None]
"""The measured value of a frame, and the failure cause if the frame fails."""


@dataclass(frozen=True, kw_only=True)
class FrameCheck:
    topic: str
    rule: str
    metric: str
    measure_frame: Callable[[FrameRecord, MethodRecord], FrameMeasurement | None]  # None if not measurable
    advice: str
    tolerated_fraction: float = 0.0  # fraction of the frames that may fail
    critical_fraction: float = UNREACHABLE_FRACTION  # failed fraction at which the recording is unfit

    def evaluate_frames(self, frames: Sequence[FrameRecord], method: str) -> CheckResult:
        empty_record = MethodRecord()
        measurements = [
            (frame.seconds, *measurement)
            for frame in frames
            if (measurement := self.measure_frame(frame, frame.methods.get(method, empty_record)))
        ]
        failures_by_cause = defaultdict[str, list[tuple[float, float, str]]](list)
        for seconds, value, cause in measurements:
            if cause:
                failures_by_cause[re.sub(r"-?[\d.]+", "", cause)].append((seconds, value, cause))
        failure_groups = sorted(failures_by_cause.values(), key=len, reverse=True)
        failed_fraction = sum(map(len, failure_groups)) / max(len(measurements), 1)
        findings = [
            self._build_finding(
                failures, len(failures) / len(measurements), is_critical=failed_fraction >= self.critical_fraction
            )
            for failures in (failure_groups[:MAX_REPORTED_CAUSES] if failed_fraction > self.tolerated_fraction else ())
        ]
        quota = f", in {1 - self.tolerated_fraction:.0%} of the frames" if self.tolerated_fraction else ""
        return CheckResult(
            topic=self.topic,
            rule=self.rule + quota,
            is_measured=bool(measurements),
            findings=findings,
            metric=self.metric,
            series=[(seconds, value) for seconds, value, _ in measurements] if findings else (),
        )

    def _build_finding(
        self, failures: Sequence[tuple[float, float, str]], failed_fraction: float, is_critical: bool
    ) -> CheckFinding:
        episodes = merge_episodes([Episode(seconds, seconds, 1) for seconds, _, _ in failures])
        _, _, cause = max(failures, key=lambda failure: failure[1])
        time_description = "throughout" if failed_fraction == 1 and len(failures) > 1 else format_episodes(episodes)
        return CheckFinding(
            message=format_sentence(f"{time_description}, {cause}"),
            advice=self.advice,
            affected_fraction=failed_fraction,
            is_critical=is_critical,
            episodes=episodes,
        )


def _make_binary_measurement(cause: str | None) -> FrameMeasurement:
    return float(bool(cause)), cause


def _has_image_fault(frame: FrameRecord) -> bool:
    """Return whether the images show a root cause, whose effects must not become separate findings."""
    return bool(frame.blindness or frame.bad_exposure or frame.unusable)


def _check_usability(frame: FrameRecord, _: MethodRecord) -> FrameMeasurement | None:
    if frame.left_brightness is None and not frame.unusable:
        return None
    return _make_binary_measurement(frame.unusable and f"frames cannot be used: {frame.unusable}")


def _check_blindness(frame: FrameRecord, _: MethodRecord) -> FrameMeasurement | None:
    return None if frame.left_brightness is None else _make_binary_measurement(frame.blindness)


def _check_exposure(frame: FrameRecord, _: MethodRecord) -> FrameMeasurement | None:
    levels = [level for level in (frame.left_brightness, frame.right_brightness) if level is not None]
    return (max(levels, key=lambda level: abs(level - 128)), frame.bad_exposure) if levels else None


def _check_skew(frame: FrameRecord, _: MethodRecord) -> FrameMeasurement | None:
    if (skew := frame.skew_ms) is None:
        return None
    return skew, f"the two cameras' stamps have a skew of up to {skew:.1f} ms" if skew > MAX_SKEW_MS else None


def _check_time_jump(frame: FrameRecord, _: MethodRecord) -> FrameMeasurement:
    return _make_binary_measurement("the stamps jump" if frame.is_time_jump else None)


def _check_rig_fault(frame: FrameRecord, record: MethodRecord) -> FrameMeasurement | None:
    if not frame.methods or frame.skew_ms is None:
        return None
    return _make_binary_measurement(
        f"there is no depth: {record.fault}" if record.fault and not _has_image_fault(frame) else None
    )


def _check_drift(frame: FrameRecord, record: MethodRecord) -> FrameMeasurement | None:
    drift_by_axis = {
        name.split()[0]: abs(drift) for name, drift in get_drift_metrics(record).items() if drift is not None
    }
    if not drift_by_axis or record.fault:
        return None
    axis = max(drift_by_axis, key=drift_by_axis.__getitem__)
    cause = f"the right camera has drifted by up to {drift_by_axis[axis]:.2f}° of {axis}, which the rig corrects"
    return drift_by_axis[axis], cause if record.is_corrected else None


def _check_vertical_disparity(frame: FrameRecord, record: MethodRecord) -> FrameMeasurement | None:
    if (vertical_disparity := frame.rows_apart) is None or _has_image_fault(frame):
        return None
    _, drift_cause = _check_drift(frame, record) or (0, None)
    is_unexplained = vertical_disparity > MAX_VERTICAL_DISPARITY_PX and not record.fault and not drift_cause
    cause = f"the rows of the two images are misaligned by up to {vertical_disparity:.1f} px (vertical disparity)"
    return vertical_disparity, cause if is_unexplained else None


def _check_mounting(_: FrameRecord, record: MethodRecord) -> FrameMeasurement | None:
    return None if record.density_percent is None else _make_binary_measurement(record.warning)


def _check_density(frame: FrameRecord, record: MethodRecord) -> FrameMeasurement | None:
    if (density := record.density_percent) is None or record.fault or _has_image_fault(frame):
        return None
    is_sparse = density < MIN_DENSITY_PERCENT
    return density, f"under {MIN_DENSITY_PERCENT:.0f}% of the pixels have a valid depth" if is_sparse else None


def _check_odometry(frame: FrameRecord, record: MethodRecord) -> FrameMeasurement | None:
    if record.is_lost is None or record.fault or _has_image_fault(frame):
        return None
    return _make_binary_measurement("the odometry is lost" if record.is_lost else None)


def _check_false_positives(_: FrameRecord, record: MethodRecord) -> FrameMeasurement | None:
    cell_count = record.phantom_cells
    cause = "phantom obstacles (false positives) lie on the driven path" if cell_count else None
    return None if cell_count is None else (cell_count, cause)


def _check_false_negatives(_: FrameRecord, record: MethodRecord) -> FrameMeasurement | None:
    cell_count = record.missed_cells
    cause = "obstacle cells are reported as free (false negatives)" if cell_count else None
    return None if cell_count is None else (cell_count, cause)


RECALIBRATION_ADVICE = "Tighten the camera mount, and recalibrate the stereo pair."
CAMERA_CHECKS = (
    FrameCheck(
        topic="unusable frames",
        rule="each image can be decoded and matches its calibration",
        metric="unusable",
        measure_frame=_check_usability,
        advice="Record again with a supported encoding, or pass the matching --calibration.",
        tolerated_fraction=0.01,
        critical_fraction=0.2,
    ),
    FrameCheck(
        topic=BLIND,
        rule="no camera is covered or frozen",
        metric="blind",
        measure_frame=_check_blindness,
        advice="Check the lens, the cable and the driver, and that there is light.",
        critical_fraction=0.1,
    ),
    FrameCheck(
        topic=RIG_FAULT,
        rule="the node would report no fault",
        metric="fault",
        measure_frame=_check_rig_fault,
        advice="Check --left, --right and the calibration; docs/troubleshooting.md has each fault's remedy.",
        critical_fraction=0.1,
    ),
    FrameCheck(
        topic=EXPOSURE,
        rule=f"under {image_quality.MAX_CLIPPED_FRACTION:.0%} of an image is saturated, "
        f"its mean is over {image_quality.MIN_BRIGHTNESS} grey levels, "
        f"and the cameras' brightness ratio is under {image_quality.MAX_BRIGHTNESS_RATIO}",
        metric="mean grey level of the camera further from mid-grey",
        measure_frame=_check_exposure,
        advice="Enable the driver's automatic exposure, with one exposure and gain for both cameras.",
        tolerated_fraction=0.01,
        critical_fraction=0.5,
    ),
    FrameCheck(
        topic="skew",
        rule=f"the stamps of a pair differ by {MAX_SKEW_MS:g} ms at most",
        metric="skew (ms)",
        measure_frame=_check_skew,
        advice="Trigger both cameras from one signal, or enable the driver's synchronisation.",
        tolerated_fraction=0.01,
    ),
    FrameCheck(
        topic="time jumps",
        rule="the stamps advance with the recorder's clock",
        metric="time jump",
        measure_frame=_check_time_jump,
        advice="Let the clock synchronise before the camera's driver starts, and slew it from then on.",
    ),
    FrameCheck(
        topic="drift",
        rule="the right camera's rotation needs no online correction",
        metric="maximum drift (deg)",
        measure_frame=_check_drift,
        advice=RECALIBRATION_ADVICE,
        tolerated_fraction=0.05,
    ),
    FrameCheck(
        topic="rows",
        rule=f"the vertical disparity is at most {MAX_VERTICAL_DISPARITY_PX:g} px",
        metric="row misalignment (px)",
        measure_frame=_check_vertical_disparity,
        advice=RECALIBRATION_ADVICE,
        tolerated_fraction=0.05,
    ),
    FrameCheck(
        topic="mounting",
        rule="the node would report no warning, such as a mounting that disagrees with the ground plane",
        metric="warning",
        measure_frame=_check_mounting,
        advice="Set --camera-height and --camera-pitch, or TF, to the measured values.",
        tolerated_fraction=0.05,
    ),
)
OUTPUT_CHECKS = (
    FrameCheck(
        topic="density",
        rule=f"{MIN_DENSITY_PERCENT:.0f}% of the pixels have a valid depth",
        metric="density %",
        measure_frame=_check_density,
        advice="Add light or texture, or train on this recording with dense-perception adapt.",
        tolerated_fraction=0.1,
    ),
    FrameCheck(
        topic="odometry",
        rule="visual odometry tracks the camera's motion",
        metric="lost",
        measure_frame=_check_odometry,
        advice="Shorten the exposure or raise the frame rate, so that corners can be tracked.",
        tolerated_fraction=0.1,
    ),
    FrameCheck(
        topic=FALSE_NEGATIVE,
        rule="no cell is reported as free where a closer view shows a static obstacle",
        metric="missed cells",
        measure_frame=_check_false_negatives,
        advice="Inspect the example images of the misses, and lower --max-range to the obstacles' detection range.",
        tolerated_fraction=0.05,
    ),
    FrameCheck(
        topic=FALSE_POSITIVE,
        rule="no cell that the robot later drives through is reported as occupied",
        metric="phantom cells",
        measure_frame=_check_false_positives,
        advice="Inspect the example images of the phantoms. "
        "Lower --max-obstacle-height if the robot passes under them, "
        "raise --min-obstacle-height if it drives over them, and set --body-mask if they are parts of the robot.",
        tolerated_fraction=0.05,
    ),
)
