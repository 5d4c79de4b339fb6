"""The fleet report: recordings, robots and incidents, ranked by severity."""

import heapq
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..assessment.summary import AssessmentStatus
from ..gate import Requirement
from ..pages import render_page
from ..tables import escape_unprintable
from .comparison import compare_methods
from .output_directory import REPORT_FILE, TABLE_FILE, write_if_changed
from .robots import identify_robots
from .scheduling import FleetRunResult
from .summary import SUMMARY_FILE, Incident, RecordingSummary
from .table import concatenate_tables

MAX_FLEET_INCIDENTS = 20
STATUSES_BY_SEVERITY = (AssessmentStatus.UNFIT, AssessmentStatus.DEGRADED, AssessmentStatus.FIT)


class RobotSummary(NamedTuple):
    name: str
    recordings: list[str]  # worst first
    status_counts: list[int]  # recording counts, in the order of `STATUSES_BY_SEVERITY`
    mean_severity: float  # over its recordings
    topic_counts: list[tuple[str, int]]  # (check topic, number of recordings that fail the check)


class FleetReport:
    def __init__(
        self,
        output_directory: Path,
        paths: Mapping[str, Path],
        run_result: FleetRunResult,
        requirements: Sequence[Requirement],
        robot_pattern: re.Pattern[str] | None,
    ) -> None:
        self._output_directory, self._recording_count = output_directory, len(paths)
        summaries: dict[str, RecordingSummary] = {}
        self._incidents: list[tuple[str, Incident]] = []
        for name in sorted(run_result.summarised):
            summary = summaries[name] = RecordingSummary.model_validate_json(
                (output_directory / name / SUMMARY_FILE).read_bytes()
            )
            # To bound memory, retain only the images that the report shows.
            incidents, summary.moments = [*self._incidents, *((name, incident) for incident in summary.moments)], []
            self._incidents = heapq.nlargest(MAX_FLEET_INCIDENTS, incidents, key=lambda pair: pair[1].urgency)
        self._summaries = dict(sorted(summaries.items(), key=lambda pair: _get_sort_key(pair[1])))
        self._robots = identify_robots(paths, {name: summary.rig for name, summary in summaries.items()}, robot_pattern)
        self.failures: dict[str, list[str]] = {}
        """By recording: processing errors, read errors and violated requirements."""
        for name in paths:
            messages = sorted(run_result.failures.get(name, []))
            if name in summaries:
                messages += summaries[name].damage
                for requirement in requirements:
                    messages += map(escape_unprintable, requirement.find_violations(summaries[name].scores))
            if messages:
                self.failures[name] = messages

    def format_summary(self) -> list[str]:
        """Return the recording count per status, and the first finding of the worst recording."""
        status_counts = Counter(summary.fitness for summary in self._summaries.values())
        descriptions = [
            f"{status_counts[status]} {status.value}" for status in STATUSES_BY_SEVERITY if status_counts[status]
        ]
        descriptions += (
            [f"{missing_count} without results"]
            if (missing_count := self._recording_count - len(self._summaries))
            else []
        )
        messages = [f"{self._recording_count} recording{'s' * (self._recording_count > 1)}: {'; '.join(descriptions)}."]
        worst = next(iter(self._summaries), None)
        if worst and self._summaries[worst].sentences:
            messages.append(f"Inspect {worst} ({self._robots[worst]}) first. {self._summaries[worst].sentences[0]}")
        return messages

    def write(self, methods: Sequence[str]) -> None:
        summaries = self._summaries
        page = render_page(
            "evaluation/fleet/report.html",
            title=self._output_directory.name,
            messages=self.format_summary(),
            status=AssessmentStatus.UNFIT if self.failures else next(iter(summaries.values())).fitness,
            failures=self.failures,
            summaries=summaries,
            robot_by_recording=self._robots,
            robots=self._rank_robots(),
            incidents=self._incidents,
            methods=methods,
            comparisons=compare_methods({name: summary.scores for name, summary in summaries.items()}, methods),
        )
        write_if_changed(self._output_directory / REPORT_FILE, page)
        tables = ((self._output_directory / name / TABLE_FILE, self._robots[name]) for name in sorted(summaries))
        concatenate_tables(self._output_directory / TABLE_FILE, tables, methods)

    def _rank_robots(self) -> list[RobotSummary]:
        recordings = defaultdict[str, list[str]](list)
        for name in self._summaries:
            recordings[self._robots[name]].append(name)
        robots = []
        for robot, names in recordings.items():
            summaries = [self._summaries[name] for name in names]
            count_by_status = Counter(summary.fitness for summary in summaries)
            status_counts = [count_by_status[status] for status in STATUSES_BY_SEVERITY]
            mean_severity = statistics.fmean(summary.attention for summary in summaries)
            topic_counts = Counter(topic for summary in summaries for topic in summary.topics).most_common()
            robots.append(RobotSummary(robot, names, status_counts, mean_severity, topic_counts))
        return sorted(
            robots,
            key=lambda robot: (
                [-count / len(robot.recordings) for count in robot.status_counts[:2]],
                -robot.mean_severity,
            ),
        )


def _get_sort_key(summary: RecordingSummary) -> tuple[int, float]:
    return STATUSES_BY_SEVERITY.index(summary.fitness), -summary.attention
