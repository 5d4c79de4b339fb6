"""The `check` command."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.files import write_atomically
from .options import add_command, add_model_flags, build_model_settings, parse_image_size

MIN_SIDE_PX = 128  # required by the reference scene


def register_commands(commands: Any) -> None:
    parser = add_command(commands, "check", run_check)
    parser.add_argument(
        "--size", type=parse_image_size, default=(576, 960), metavar="WxH", help="the image size; by default 960x576"
    )
    parser.add_argument("--output", type=Path, help="a JSON file for the full report, to attach to bug reports")
    add_model_flags(parser, ("preset", "backend", "weights", "threads", "gpu"))


def run_check(options: argparse.Namespace) -> None:
    """Check this machine's environment, and test and time each backend."""
    from ..evaluation.system_check.report import build_machine_report

    if min(options.size) < MIN_SIDE_PX:
        raise InputError(f"--size is {options.size[1]}x{options.size[0]}, and must be at least {MIN_SIDE_PX} px a side")
    print("testing each backend; building TensorRT's engines can take minutes", file=sys.stderr)
    report = build_machine_report(build_model_settings(options), options.size)
    print(*_format_report(report), sep="\n")
    if options.output:
        write_atomically(options.output, json.dumps(report, indent=1).encode())
    if not report["ready"]:
        sys.exit(1)


def _format_report(report: dict[str, Any]) -> Iterator[str]:
    def format_line(level: str, subject: str, text: str) -> str:
        return f"{level:8}{subject:11}{text}"

    yield f"{report['preset']} at {report['size']} on {report['machine']}"
    for name, result in report["backends"].items():
        if result["works"]:
            subgraph_times = ", ".join(f"{subgraph} {time_ms:.1f}" for subgraph, time_ms in result["part_ms"].items())
            times = f"{result['frame_ms']:.1f} ms per frame, {result['depth_ms']:.1f} ms for depth alone"
            yield format_line("ok", name, f"{result['description']}: {times} (subgraphs: {subgraph_times})")
        else:
            yield format_line("fault" if name == report["backend"] else "unused", name, result["reason"])
    if report["host_ms"] is not None:
        frame_time, depth_time = (
            f"{report[key]:.1f} ms ({report[key] / report['sgbm_ms']:.1%} of SGBM's time)"
            for key in ("host_ms", "host_depth_ms")
        )
        yield format_line(
            "", "host", f"{frame_time} of CPU time per GPU frame, {depth_time} for depth alone; {report['host_method']}"
        )
    yield from (format_line(finding["level"], finding["subject"], finding["text"]) for finding in report["findings"])
    yield f"ready, on the {report['backend']} backend" if report["ready"] else "not ready: fix the faults above"
