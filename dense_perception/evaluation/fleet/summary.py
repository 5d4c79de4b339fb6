"""The per-recording summary that the fleet report is built from."""

from collections.abc import Iterator, Sequence

from pydantic import BaseModel, ConfigDict

from ..assessment.findings import CheckFinding, CheckResult
from ..assessment.frame_checks import OUTPUT_CHECKS
from ..assessment.summary import Assessment, AssessmentStatus
from ..metric_accumulator import Scores
from ..recording.log import RecordingLog, get_method_records
from ..recording.metrics import DENSITY, compute_mean_density, compute_scores

SUMMARY_FILE = "summary.json"
MAX_RECORDING_INCIDENTS = 3
MIN_FINDING_SEVERITY = 0.01  # lower bound on a finding's contribution, however short it is
OUTPUT_CHECK_TOPICS = {check.topic for check in OUTPUT_CHECKS}


class Incident(BaseModel):
    """The longest episode of a finding."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    topic: str
    anchor: str  # HTML anchor in the recording's report
    sentence: str
    start: float  # seconds
    end: float
    urgency: tuple[bool, bool, float]  # sort key: (is critical, is a rig check, duration in seconds)
    pictures: list[bytes]


class RecordingSummary(BaseModel):
    fitness: AssessmentStatus
    attention: float  # severity: the sum of the findings' affected fractions
    sentences: list[str]  # the findings' messages, critical first
    topics: list[str]  # the findings' check topics
    moments: list[Incident]
    scores: Scores
    damage: list[str]
    rig: str  # the left camera's topic, and a hash of the calibration

    @classmethod
    def from_assessment(cls, log: RecordingLog, assessment: Assessment, rig: str) -> "RecordingSummary":
        findings, scores = assessment.findings, compute_scores(log)
        if log.is_stereo:
            scores["disparity"] = {
                DENSITY: {
                    method: compute_mean_density(get_method_records(log.frames, method)) for method in log.methods
                }
            }
        incidents = sorted(_find_incidents(log, findings), key=lambda incident: incident.urgency, reverse=True)
        return cls(
            fitness=assessment.status,
            attention=sum(max(finding.affected_fraction, MIN_FINDING_SEVERITY) for _, finding in findings),
            sentences=[finding.message for _, finding in findings],
            topics=list(dict.fromkeys(result.topic for result, _ in findings)),
            moments=incidents[:MAX_RECORDING_INCIDENTS],
            scores=scores,
            damage=log.damage,
            rig=rig,
        )


def _find_incidents(log: RecordingLog, findings: Sequence[tuple[CheckResult, CheckFinding]]) -> Iterator[Incident]:
    for result, finding in findings:
        if not finding.episodes:
            continue
        examples = [
            example
            for example in log.exhibits
            if example.kind == result.topic and example.method in ("", log.methods[0])
        ]
        start, end, _ = max(finding.episodes, key=lambda episode: episode.frame_count)
        yield Incident(
            topic=result.topic,
            anchor=result.anchor,
            sentence=finding.message,
            start=start,
            end=end,
            urgency=(finding.is_critical, result.topic not in OUTPUT_CHECK_TOPICS, end - start),
            pictures=next((example.pictures for example in examples if start <= example.seconds <= end), []),
        )
