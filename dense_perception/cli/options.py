"""Flags that several commands share."""

import argparse
import contextlib
import math
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from ..camera.formats import FORMAT_NAMES
from ..camera.layout import LAYOUTS
from ..core.errors import InputError
from ..core.files import validate_model
from ..core.images import Size, check_size
from ..perception import Perception
from ..settings import ModelSettings, Settings, get_choices


def add_command(commands: Any, name: str, run: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
    """Add a subcommand that calls `run`. The docstring of `run` is its help text."""
    parser: argparse.ArgumentParser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(run=run)
    return parser


def add_model_flags(parser: Any, names: Collection[str] = tuple(ModelSettings.model_fields)) -> None:
    """Add one flag for each setting in `names`."""
    for name in names:
        field = Settings.model_fields[name]
        typed = {"type": type(field.default), "choices": get_choices(name) or None}
        arguments = {"action": "store_true"} if field.annotation is bool else typed
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(flag, default=field.default, help=field.description, **arguments)


def add_rig_flags(parser: Any) -> None:
    """Add the flags that describe a stereo camera."""
    calibration_help = f"as {FORMAT_NAMES} writes it; of two files, the left one first"
    parser.add_argument("--calibration", nargs="+", type=Path, default=[], metavar="FILE", help=calibration_help)
    parser.add_argument(
        "--focal", type=parse_positive_float, default=0, metavar="PIXELS", help="focal length of a rectified pair"
    )
    parser.add_argument(
        "--baseline",
        type=parse_positive_float,
        default=0,
        metavar="METRES",
        help="stereo baseline, for --focal or a calibration file",
    )
    parser.add_argument(
        "--layout",
        choices=LAYOUTS,
        help="arrangement of both views in one image, if the calibration does not determine it",
    )
    parser.add_argument(
        "--rectify",
        action=argparse.BooleanOptionalAction,
        help="by default, a stereo pair is rectified if detected as raw",
    )


def parse_positive_float(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above zero")


def build_model_settings(options: argparse.Namespace, **overrides: str) -> ModelSettings:
    values = {name: value for name, value in vars(options).items() if name in ModelSettings.model_fields}
    return validate_model(ModelSettings, values | overrides, "flag")


def build_perception(options: argparse.Namespace, **overrides: str) -> Perception:
    """Create the `Perception` that the model flags and `overrides` describe."""
    return Perception(**build_model_settings(options, **overrides).get_perception_arguments())


def parse_image_size(text: str) -> Size:
    if not (match := re.fullmatch(r"\s*(\d+)\s*[xX×]\s*(\d+)\s*", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not WIDTHxHEIGHT, such as 640x480")
    try:
        check_size(int(match[2]), int(match[1]), "the size")
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return int(match[2]), int(match[1])
