"""The overall assessment of a recording, and the summary messages at the top of its report."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from ..recording.log import RecordingLog, get_method_records
from ..recording.metrics import (
    FALSE_NEGATIVE_RATE,
    FALSE_POSITIVE_RATE,
    PLANNER_SECTION,
    SCORED_FRAME_COUNT,
    SPEED_SECTION,
    UNKNOWN_BEAM_RATE,
    compute_planner_metrics,
    find_main_unknown_reason,
)
from .findings import CheckFinding, CheckResult
from .frame_checks import CAMERA_CHECKS, OUTPUT_CHECKS
from .recording_checks import run_recording_checks
from .speed import PresetSelection

CHECKS_ANCHOR = "checks"  # HTML anchor of the table of checks
MAX_SUMMARY_FINDINGS = 4


class AssessmentStatus(str, enum.Enum):
    FIT = "fit for use"
    DEGRADED = "usable, with reservations"
    UNFIT = "not fit for use"


class SummaryMessage(NamedTuple):
    text: str
    anchor: str  # HTML anchor of the supporting section of the report


class Assessment(NamedTuple):
    status: AssessmentStatus
    messages: list[SummaryMessage]
    check_results: list[CheckResult]  # including the checks that passed
    method: str  # the method whose outputs were checked

    @property
    def findings(self) -> list[tuple[CheckResult, CheckFinding]]:
        return _rank_findings(self.check_results)


def assess_recording(
    log: RecordingLog, source: str, selection: PresetSelection | None = None, model_flags: str = ""
) -> Assessment:
    """Run all checks on `log` and summarise their results.

    `source` and `model_flags` are the command-line arguments for the recording and the selected method. Without a
    `selection`, the first method is assessed and the speed message is omitted.
    """
    method = selection.method if selection else log.methods[0]
    rig_results = [check.evaluate_frames(log.frames, log.methods[0]) for check in CAMERA_CHECKS]
    rig_results += run_recording_checks(log, method)
    output_results = [check.evaluate_frames(log.frames, method) for check in OUTPUT_CHECKS]
    check_results = rig_results + output_results
    findings = _rank_findings(check_results)
    if any(finding.is_critical for _, finding in findings):
        status = AssessmentStatus.UNFIT
    else:
        status = AssessmentStatus.DEGRADED if _rank_findings(rig_results) else AssessmentStatus.FIT

    caveat = ", but some output checks failed" if status is AssessmentStatus.FIT and findings else ""
    device = "rig" if log.is_stereo else "camera"
    messages = [SummaryMessage(f"This {device} and recording are {status.value}{caveat}.", CHECKS_ANCHOR)]
    messages += [SummaryMessage(finding.message, result.anchor) for result, finding in findings[:MAX_SUMMARY_FINDINGS]]
    if omitted_count := len(findings[MAX_SUMMARY_FINDINGS:]):
        messages.append(
            SummaryMessage(f"The report has {omitted_count} more finding{'s' * (omitted_count > 1)}.", CHECKS_ANCHOR)
        )
    if selection:
        messages.append(SummaryMessage(selection.message, SPEED_SECTION))
    if log.is_metric:
        messages.append(SummaryMessage(_describe_planner_metrics(log, method), PLANNER_SECTION))
        messages += [SummaryMessage(text, PLANNER_SECTION) for text in _describe_unknown_beams(log, method)]
    messages.append(_suggest_next_step(findings, selection, f"dense-perception bag {source} {model_flags}".rstrip()))
    return Assessment(status, messages, check_results, method)


def _rank_findings(check_results: Sequence[CheckResult]) -> list[tuple[CheckResult, CheckFinding]]:
    """Sort critical findings first, and otherwise keep the order of the checks: causes before effects."""
    findings = [(result, finding) for result in check_results for finding in result.findings]
    return sorted(findings, key=lambda pair: not pair[1].is_critical)


def _describe_planner_metrics(log: RecordingLog, method: str) -> str:
    metrics = compute_planner_metrics(get_method_records(log.frames, method))
    if not metrics[SCORED_FRAME_COUNT]:
        return "The planner's outputs could not be scored: the robot must drive 0.5 m into the field of view."
    return (
        f"Of {metrics[SCORED_FRAME_COUNT]} frames scored against later observations, {method} has a phantom in "
        f"{metrics[FALSE_POSITIVE_RATE]:.0f}% and a miss in {metrics[FALSE_NEGATIVE_RATE]:.0f}%."
    )


def _describe_unknown_beams(log: RecordingLog, method: str) -> list[str]:
    records = get_method_records(log.frames, method)
    percent, reason = compute_planner_metrics(records)[UNKNOWN_BEAM_RATE], find_main_unknown_reason(records)
    cause = f", mainly because {reason}" if reason else ""
    return [] if percent is None else [f"{percent:.0f}% of the scan's beams are unknown{cause}."]


def _suggest_next_step(
    findings: Sequence[tuple[CheckResult, CheckFinding]], selection: PresetSelection | None, command: str
) -> SummaryMessage:
    if findings:
        result, finding = findings[0]
        return SummaryMessage(f"Next: {finding.advice[0].lower()}{finding.advice[1:]}", result.anchor)
    video_flags = "--format video --output preview"
    if selection and selection.max_rate:
        text = f"Next: set max_rate to {selection.max_rate:g}, or use smaller images or a GPU. To watch the result, run"
        return SummaryMessage(f"{text} {command} --max-rate {selection.max_rate:g} {video_flags}", SPEED_SECTION)
    return SummaryMessage(
        f"Next: watch the result with {command} {video_flags}", SPEED_SECTION if selection else CHECKS_ANCHOR
    )
