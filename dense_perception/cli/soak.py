"""The `soak` command."""

import argparse
import json
from pathlib import Path
from typing import Any

from ..core.errors import InputError, PerceptionError
from ..core.extras import require_ros
from .options import add_command, add_model_flags, build_model_settings, parse_image_size


def register_commands(commands: Any) -> None:
    parser = add_command(commands, "soak", run_soak)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--size", type=parse_image_size, default=(480, 640), metavar="WxH")
    parser.add_argument("--input", type=Path, help="a KITTI sequence to play; by default a translating texture")
    add_model_flags(parser)


def run_soak(options: argparse.Namespace) -> None:
    """Overload the node with a camera that restarts and sends corrupt frames; fail if memory or latency grows."""
    require_ros("the soak test")
    from ..evaluation.performance import soak

    if not options.minutes >= 0.1:
        raise InputError(f"--minutes is {options.minutes:g}, and must be at least 0.1")
    metrics = soak.run_soak_test(build_model_settings(options), options.size, options.input, options.minutes)
    print(json.dumps(metrics, indent=1))
    if not metrics["passed"]:
        raise PerceptionError(
            f"memory must stay within {soak.MAX_MEMORY_GROWTH_FRACTION:.0%}, "
            f"and result ages within {soak.MAX_AGE_RATIO} processing times"
        )
