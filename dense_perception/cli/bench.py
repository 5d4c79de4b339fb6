"""The `bench` command."""

import argparse
import itertools
import json
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..core.extras import require_extra
from ..core.files import write_atomically
from ..core.images import Size
from ..core.machine import describe_processor
from ..core.processes import run_in_subprocess
from ..evaluation.performance import timing
from ..evaluation.tables import format_bench_table
from ..inference.backends.factory import open_backend
from ..network.presets import PRESETS
from .options import add_command, add_model_flags, build_model_settings, parse_image_size

DEFAULT_SIZES = [(240, 320), (480, 640), (375, 1242), (720, 1280), (1080, 1920)]


def register_commands(commands: Any) -> None:
    parser = add_command(commands, "bench", run_bench)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=list(PRESETS))
    parser.add_argument("--sizes", nargs="+", type=parse_image_size, default=DEFAULT_SIZES, metavar="WxH")
    parser.add_argument(
        "--node-sizes",
        nargs="*",
        type=parse_image_size,
        default=[(480, 640)],
        metavar="WxH",
        help="image sizes at which to also time the node and its topics",
    )
    parser.add_argument("--frames", type=int, default=30, help="number of timed frames per measurement")
    parser.add_argument("--input", type=Path, help="a KITTI sequence to play; by default a translating texture")
    parser.add_argument("--output", type=Path, default=Path("bench.json"), help="the JSON file, saved after each size")
    add_model_flags(parser, ("backend", "weights"))


def run_bench(options: argparse.Namespace) -> None:
    """Time each output, the baselines (OpenCV's DIS and SGBM, scikit-image's SLIC) and the node."""
    require_extra("evaluation", "the benchmark")
    if options.node_sizes:
        require_extra("recordings", "timing the topics")
    if options.node_sizes and not find_spec("rclpy"):
        print("ROS 2 is not installed, so the node is not timed", file=sys.stderr)
    runs: list[dict[str, Any]] = []
    source = "KITTI" if options.input else "texture"
    for preset, size in itertools.product(options.presets, options.sizes):
        runs.append(_benchmark_preset(options, preset, size))
        report = {
            "machine": _describe_machine(runs[0]["backend"]),
            "input": source,
            "frames": options.frames,
            "runs": runs,
        }
        write_atomically(options.output, json.dumps(report, indent=1).encode())
    print(format_bench_table(report), end="")


def _benchmark_preset(options: argparse.Namespace, preset: str, size: Size) -> dict[str, Any]:
    settings, size_label = build_model_settings(options, preset=preset), f"{size[1]}x{size[0]}"
    print(f"timing {preset} at {size_label}", file=sys.stderr)
    # Start-up time and peak memory are valid only in a fresh process.
    run_in_subprocess(timing.warm_caches, settings, size)
    start_time = time.time()
    run: dict[str, Any] = run_in_subprocess(timing.measure_outputs, settings, size, options.input, options.frames)
    run["startup_s"] = round(run.pop("ready") - start_time, 2)
    if size in options.node_sizes:
        from ..evaluation.performance.topic_timing import measure_topic_times

        run["topic_ms"] = run_in_subprocess(measure_topic_times, settings, size, options.input, options.frames)
    if size in options.node_sizes and find_spec("rclpy"):
        from ..evaluation.performance.node_latency import measure_node_latency

        run["node_ms"] = run_in_subprocess(measure_node_latency, settings, size, options.input, options.frames)
    return {"preset": preset, "size": size_label, **run}


def _describe_machine(backend: str) -> str:
    processor = describe_processor()
    return processor if backend == "cpu" else f"{open_backend(backend).description} with {processor}"
