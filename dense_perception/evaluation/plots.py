"""Rendering of SVG plots."""

import io
from collections.abc import Mapping, Sequence

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

MARGINS = dict(left=0.13, right=0.97, bottom=0.19, top=0.88)  # an automatic layout would draw each plot twice


def render_plot(
    title: str,
    series: Mapping[str, Sequence[tuple[float, float]]],
    labels: Mapping[str, str],
    colours: Mapping[str, str],
    x_label: str,
    shaded_spans: Sequence[tuple[float, float]] = (),
) -> bytes:
    """Return an SVG plot. `series`, `labels` and `colours` are keyed by method; `shaded_spans` are x intervals."""
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"}):
        figure = Figure((5, 2.6))
        axes = figure.subplots(gridspec_kw=MARGINS)
        plotted_methods = [method for method, points in series.items() if points]
        style = "o" if x_label == "image" else ".-"
        lines = [
            axes.plot(*zip(*series[method], strict=True), style, color=colours[method], lw=1, ms=4)[0]
            for method in plotted_methods
        ]
        axes.set(title=title, xlabel=x_label)
        if x_label == "px":
            axes.set_xscale("log", base=2)
            axes.xaxis.set_major_formatter("{x:g}")
        else:
            axes.set_ylim(bottom=min(0, *(value for points in series.values() for _, value in points)))
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=x_label == "image"))
        for start, end in shaded_spans:
            axes.axvspan(start, end, color="C3", alpha=0.2, lw=2)
        axes.grid(alpha=0.3)
        if any(labels.values()):
            # A weights path may contain a dollar sign, which would start mathtext.
            axes.legend(lines, [labels[method].replace("$", r"\$") for method in plotted_methods], fontsize=8)
        figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None})
    return content.getvalue()
