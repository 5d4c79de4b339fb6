"""The command-line arguments that select a recording, for the commands that a report suggests."""

import argparse
import shlex
from pathlib import Path

from ..io.messages.robot_inputs import SENSOR_TYPES
from ..settings import Settings
from .recording_flags import RIG_SETTING_NAMES

CAMERA_OPTIONS = ("left", "right", "left_info", "right_info", "calibration", "focal", "baseline", "layout", "rate")


def format_source_arguments(recording: Path | None, options: argparse.Namespace) -> str:
    """Return the path of `recording` and all non-default camera and rig flags, quoted for a shell."""
    values = vars(options)
    flags = {name: values[name] for name in CAMERA_OPTIONS if values[name]}
    flags |= {name: values[name] for name in SENSOR_TYPES if values.get(name) is not None}
    flags |= {name: values[name] for name in RIG_SETTING_NAMES if values[name] != Settings.model_fields[name].default}
    arguments = [f"./{recording}" if str(recording).startswith("-") else str(recording)] if recording else []
    for name, value in flags.items():
        flag_values = [] if value is True else value if isinstance(value, list) else [value]
        arguments += [f"--{name.replace('_', '-')}", *map(str, flag_values)]
    if options.rectify is not None:
        arguments.append("--rectify" if options.rectify else "--no-rectify")
    return shlex.join(arguments)
