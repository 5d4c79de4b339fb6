"""Formatting of results as Markdown tables."""

from collections.abc import Sequence
from typing import Any

from .metric_accumulator import Scores

TIMING_COLUMNS = ("all", "flow", "disparity", "superpixels", "DIS", "SGBM", "SLIC")


def format_bench_table(report: dict[str, Any]) -> str:
    rows = [
        [
            run["preset"],
            run["size"],
            *(_format_percentiles(run["ms"][method]) for method in TIMING_COLUMNS),
            f"{run['ms']['all']['p50'] / (run['ms']['DIS']['p50'] + run['ms']['SGBM']['p50']):.2f}",
            f"{run['ms']['disparity']['p50'] / run['ms']['SGBM']['p50']:.2f}",
            run["startup_s"],
            run["peak_mb"],
        ]
        for run in report["runs"]
    ]
    backends = ", ".join(sorted({run["backend"] for run in report["runs"]}))
    text = f"{report['machine']}, {backends} backend. Times are of `Rig.step`, p50 / p99 in ms.\n\n"
    text += _format_table(
        ["Preset", "Size", *TIMING_COLUMNS, "all ÷ (DIS + SGBM)", "disparity ÷ SGBM", "Start-up, s", "Peak MB"], rows
    )
    if timed_runs := [run for run in report["runs"] if "node_ms" in run]:
        rows = []
        for run in timed_runs:
            node, api, echo = (run["node_ms"][name] for name in ("node", "API", "echo"))
            node_overhead = f"{node['p50'] - api['p50'] - echo['p50']:.1f}"
            rows.append([run["preset"], run["size"], *map(_format_percentiles, (node, api, echo)), node_overhead])
        text += "\n" + _format_table(["Preset", "Size", "Node", "`Rig.step`", "Echo node", "Added by the node"], rows)
    if timed_runs := [run for run in report["runs"] if "topic_ms" in run]:
        rows = [[run["preset"], run["size"], *map(_format_percentiles, run["topic_ms"].values())] for run in timed_runs]
        text += "\n" + _format_table(["Preset", "Size", *timed_runs[0]["topic_ms"]], rows)
    return text


def format_score_table(scores: Scores) -> str:
    rows = [([dataset, metric], values) for dataset, metrics in scores.items() for metric, values in metrics.items()]
    methods = list(dict.fromkeys(method for _, values in rows for method in values))
    return _format_table(
        ["Data set", "Metric", *methods],
        [
            [*names, *("" if values.get(method) is None else values[method] for method in methods)]
            for names, values in rows
        ],
    )


def escape_unprintable(text: str) -> str:
    """Escape control characters, which a terminal would otherwise interpret in a name read from a bag."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _format_percentiles(times: dict[str, float]) -> str:
    return f"{times['p50']} / {times['p99']}"


def _format_table(header: Sequence[object], rows: Sequence[Sequence[object]]) -> str:
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (header, ["---"] * len(header), *rows))
