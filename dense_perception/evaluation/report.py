"""The evaluation report: a self-contained HTML page, and the same metrics as JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.files import write_atomically
from .metric_accumulator import CLASSICAL, MetricAccumulator
from .pages import render_page
from .plots import render_plot
from .recording.log import MAP_EXAMPLE, FailureExample

if TYPE_CHECKING:
    from .assessment.findings import CheckResult
    from .assessment.summary import Assessment

# Keyed by the last word of a section's name.
BASELINE_NAMES = {"flow": "DIS", "superpixels": "SLIC", "labels": "SLIC"} | dict.fromkeys(
    ("disparity", "scan", "planner"), "SGBM"
)
MAX_SECTION_PLOTS = 5  # a benchmark section has only one, because its images are unordered
TIMELINE_BIN_COUNT, MAX_SHADED_EPISODES = 200, 100


@dataclass(frozen=True, kw_only=True)
class EvaluationReport:
    """A report on a recording has an `assessment`, and its x values are seconds; otherwise they are image numbers."""

    title: str
    accumulator: MetricAccumulator
    notes: Sequence[str]
    errors: Sequence[str] = ()  # the reasons why metrics are missing
    assessment: "Assessment | None" = None
    examples: Sequence[FailureExample] = ()

    def write(self, stem: Path, failures: Sequence[str]) -> None:
        """Write `stem`.html and `stem`.json. `failures` are shown first, in red."""
        check_results = self.assessment.check_results if self.assessment else []
        page = render_page(
            "evaluation/report.html",
            **vars(self),
            failures=failures,
            sections=self._build_sections(),
            timelines={
                result.anchor: _render_timeline(result) for result in check_results if result.findings and result.series
            },
        )
        write_atomically(Path(f"{stem}.html"), page)
        write_atomically(Path(f"{stem}.json"), json.dumps(self._build_json(), indent=1).encode())

    def _build_json(self) -> Mapping[str, object]:
        scores = self.accumulator.compute_scores()
        if not self.assessment:
            return scores
        findings = [
            {
                "check": result.topic,
                "sentence": finding.message,
                "advice": finding.advice,
                "grave": finding.is_critical,
                "episodes": [[round(episode.start, 3), round(episode.end, 3)] for episode in finding.episodes],
            }
            for result, finding in self.assessment.findings
        ]
        messages = [message.text for message in self.assessment.messages]
        assessment = {"fitness": self.assessment.status.value, "sentences": messages, "findings": findings}
        return {"verdict": assessment, **scores, "per frame": self.accumulator.series, "notes": self.notes}

    def _build_sections(self) -> list[dict[str, Any]]:
        accumulator, scores, sections = self.accumulator, self.accumulator.compute_scores(), []
        all_methods = (method for metrics in scores.values() for values in metrics.values() for method in values)
        colours = {method: f"C{index}" for index, method in enumerate(dict.fromkeys(all_methods))}
        x_label, max_plot_count = ("seconds", MAX_SECTION_PLOTS) if self.assessment else ("image", 1)
        # For a recording, the sections with totals come first, since the assessment refers to them.
        for name in sorted(scores, key=lambda name: bool(self.assessment) and name not in accumulator.totals):
            metrics = scores[name]
            methods = dict.fromkeys(method for values in metrics.values() for method in values)
            labels = {method: BASELINE_NAMES[name.split()[-1]] if method == CLASSICAL else method for method in methods}
            series = [
                (metric, points)
                for metric, points in accumulator.series.get(name, {}).items()
                if _has_nonzero_value(points)
            ]
            plots = {
                metric: render_plot(metric, points, labels, colours, x_label)
                for metric, points in series[:max_plot_count]
            }
            for curve, metric_names in accumulator.curves.get(name, {}).items():
                points = {
                    method: [
                        (x, y)
                        for x, metric in metric_names.items()
                        if (y := metrics.get(metric, {}).get(method)) is not None
                    ]
                    for method in methods
                }
                if any(points.values()):
                    plots[curve] = render_plot(curve, points, labels, colours, "px")
            examples = [example for method in methods for example in self.examples if example.method == method]
            examples = examples if name == "planner" else []
            section = dict(
                name=name,
                anchor=name.replace(" ", "-"),
                metrics=metrics,
                labels=labels,
                plots=plots,
                worst_frames=accumulator.worst_frames.get(name),
                legend=accumulator.legends.get(name),
                examples=[example for example in examples if example.kind != MAP_EXAMPLE],
                maps=[example for example in examples if example.kind == MAP_EXAMPLE],
            )
            sections.append(section)
        return sections


def _has_nonzero_value(series: Mapping[str, Sequence[tuple[float, float]]]) -> bool:
    """Return whether any point of any method is non-zero."""
    return any(value for points in series.values() for _, value in points)


def _render_timeline(result: "CheckResult") -> bytes:
    """Plot a check's series. A long one is reduced to the minimum and maximum of every bin."""
    series = np.array(result.series)
    bins = np.array_split(series, min(TIMELINE_BIN_COUNT, len(series)))
    points = sorted({tuple(rows[index]) for rows in bins for index in (rows[:, 1].argmin(), rows[:, 1].argmax())})
    episodes = sorted(
        (episode for finding in result.findings for episode in finding.episodes),
        key=lambda episode: -episode.frame_count,
    )
    shaded_spans = [(episode.start, episode.end) for episode in episodes[:MAX_SHADED_EPISODES]]
    return render_plot(result.metric, {"": points}, {"": ""}, {"": "C0"}, "seconds", shaded_spans)
