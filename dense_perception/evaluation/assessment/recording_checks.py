"""Checks that apply to a recording as a whole."""

import itertools

from ..recording.log import RecordingLog, estimate_frame_period, get_method_records
from ..recording.metrics import SCALE, compute_odometry_metrics
from .findings import CheckFinding, CheckResult, Episode, format_episodes, format_sentence, merge_episodes

TOLERATED_LOSS_FRACTION, CRITICAL_LOSS_FRACTION = 0.01, 0.25  # of the frames
MAX_FRAME_GAP_S = 0.5
MAX_TRAILING_GAP_S = 2.0  # from the last frame to the end of the recording
MAX_INITIAL_UNPAIRED_COUNT = 3  # images; a recorder does not subscribe to both topics simultaneously
SCALE_REL_TOL = 0.05


def run_recording_checks(log: RecordingLog, method: str) -> list[CheckResult]:
    return [_check_damage(log), _check_calibration(log), _check_lost_frames(log), _check_scale(log, method)]


def _check_damage(log: RecordingLog) -> CheckResult:
    advice = "Copy the recording again, and stop the recorder before the robot is switched off."
    findings = [
        CheckFinding(message=f"The recording is damaged: {error}.", advice=advice, affected_fraction=0)
        for error in log.damage
    ]
    return CheckResult(topic="damage", rule="the entire recording can be read", findings=findings)


def _check_calibration(log: RecordingLog) -> CheckResult:
    finding = CheckFinding(
        message="The pair has no calibration, so there is no metric depth and no planner output.",
        advice="Record both CameraInfo topics, or pass --calibration, or --focal and --baseline.",
        affected_fraction=1,
    )
    findings = [finding] if log.is_stereo and not log.is_metric else []
    return CheckResult(
        topic="calibration", rule="the stereo pair is calibrated", is_measured=log.is_stereo, findings=findings
    )


def _check_lost_frames(log: RecordingLog) -> CheckResult:
    rule = f"under {TOLERATED_LOSS_FRACTION:.0%} of the frames are lost, and no gap reaches {MAX_FRAME_GAP_S:g} s"
    if log.why_empty:
        advice = "Synchronise the cameras, check that both topics were recorded, or raise --sync-tolerance."
        finding = CheckFinding(
            message=f"No two images pair up: {log.why_empty}.", advice=advice, affected_fraction=1, is_critical=True
        )
        return CheckResult(topic="lost frames", rule=rule, findings=[finding])
    if (period := estimate_frame_period(log.frames)) is None:
        return CheckResult(topic="lost frames", rule=rule, is_measured=False)
    gaps = _find_gaps(log, period)
    lost_count = sum(gap.frame_count for gap in gaps)
    lost_fraction = lost_count / (lost_count + len(log.frames))
    findings = []
    if lost_fraction >= TOLERATED_LOSS_FRACTION or any(gap.frame_count * period >= MAX_FRAME_GAP_S for gap in gaps):
        # A dropped image leaves one unpaired image, whereas excessive skew leaves two.
        is_skew = sum(frame.unpaired for frame in log.frames) > 1.5 * lost_count
        cause = ", because the two cameras' stamps are too far apart to pair" if is_skew else ""
        episodes = merge_episodes(gaps)
        subject = f"{lost_count} of {lost_count + len(log.frames)} frames {'is' if lost_count == 1 else 'are'}"
        finding = CheckFinding(
            message=format_sentence(f"{subject} lost {format_episodes(episodes)}{cause}"),
            advice="Synchronise the cameras, or raise --sync-tolerance."
            if is_skew
            else "Check the cameras' cables and the recorder's load; record compressed images, or fewer topics.",
            affected_fraction=lost_fraction,
            is_critical=lost_fraction >= CRITICAL_LOSS_FRACTION,
            episodes=episodes,
        )
        findings.append(finding)
    series = [(frame.seconds, float(frame.lost_before)) for frame in log.frames]
    return CheckResult(
        topic="lost frames", rule=rule, findings=findings, metric="frames lost since the previous frame", series=series
    )


def _find_gaps(log: RecordingLog, period: float) -> list[Episode]:
    """Return one episode per gap, from the time of its first missing frame to that of its last."""
    first, last = log.frames[0], log.frames[-1]
    gaps = []
    for earlier, later in itertools.pairwise(log.frames):
        if later.lost_before:
            end = max(later.seconds - period, earlier.seconds)
            gaps.append(Episode(min(earlier.seconds + period, end), end, later.lost_before))
    if first.unpaired > MAX_INITIAL_UNPAIRED_COUNT:
        missing_count = max(min(first.unpaired, round(first.seconds / period)), 1)
        gaps.insert(0, Episode(max(first.seconds - missing_count * period, 0), first.seconds, missing_count))
    if log.end - last.seconds > MAX_TRAILING_GAP_S + period:
        gaps.append(Episode(last.seconds + period, log.end, round((log.end - last.seconds) / period)))
    return gaps


def _check_scale(log: RecordingLog, method: str) -> CheckResult:
    scale = compute_odometry_metrics(get_method_records(log.frames, method))[SCALE]
    findings = []
    if scale is not None and abs(scale - 1) > SCALE_REL_TOL:
        deviation = f"{abs(scale - 1):.0%} {'longer' if scale > 1 else 'shorter'}"
        finding = CheckFinding(
            message=f"The distance measured by visual odometry is {deviation} than that on {log.odometry_topic}.",
            advice="Drive a known distance. A wrong visual scale affects all depths: check the baseline.",
            affected_fraction=1,
        )
        findings.append(finding)
    return CheckResult(
        topic="scale",
        rule=f"visual odometry distances are within {SCALE_REL_TOL:.0%} of the recorded odometry",
        is_measured=scale is not None,
        findings=findings,
        metric="estimated minus recorded speed (m/s)",
        series=[
            (frame.seconds, record.speed - record.recorded_speed)
            for frame in log.frames
            if (record := frame.methods.get(method)) and record.speed is not None and record.recorded_speed is not None
        ],
    )
