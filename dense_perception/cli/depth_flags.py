"""The flags that select a recording's true depth, shared by `train` and `adapt`."""

import argparse
from typing import TYPE_CHECKING

from .options import parse_positive_float

if TYPE_CHECKING:
    from ..training.recordings.frames import DepthOptions


def add_depth_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the true depth")
    group.add_argument(
        "--depth", metavar="SOURCE", help="its topic, directory or 'pattern*.png', if not detected; none to ignore it"
    )
    group.add_argument(
        "--depth-unit",
        type=parse_positive_float,
        metavar="METRES",
        help="of the files' values; by default 0.001 for integers, and 1 for floating point",
    )
    group.add_argument(
        "--depth-grid", choices=("raw", "rectified"), help="the left image that it is registered to, for raw images"
    )


def build_depth_options(options: argparse.Namespace) -> "DepthOptions | None":
    from ..training.recordings.frames import DepthOptions

    return None if options.depth == "none" else DepthOptions(options.depth, options.depth_unit, options.depth_grid)
