"""The flags that control how a recording is read, shared by `bag`, `eval`, `fleet`, `train` and `adapt`."""

import argparse
import math
import sys
from typing import TYPE_CHECKING

from ..core.errors import InputError
from ..core.files import validate_model
from ..io.messages.robot_inputs import SENSOR_TYPES
from ..settings import ModelSettings, Settings
from .options import add_model_flags, add_rig_flags

if TYPE_CHECKING:
    from ..io.recordings.recording import Recording
    from ..io.recordings.replay import Replay

INPUT_HELP = "a bag, a video, an image directory, or a data set's sequence; or give files as --left and --right"
RIG_SETTING_NAMES = [name for name in Settings.model_fields if name not in (*ModelSettings.model_fields, "rectify")]


def _parse_rate(text: str) -> float:
    if not 0.001 <= float(text) <= 10_000:
        raise argparse.ArgumentTypeError(f"{text} is not a rate from 0.001 to 10000 frames per second")
    return float(text)


def add_recording_flags(parser: argparse.ArgumentParser, setting_names: list[str] = RIG_SETTING_NAMES) -> None:
    group = parser.add_argument_group("the recording")
    for side in ("left", "right"):
        images_help = f"the {side} camera's topic, if not detected; or its video, directory or 'pattern*.png'"
        group.add_argument(f"--{side}", metavar="IMAGES", help=images_help)
        group.add_argument(f"--{side}-info", metavar="TOPIC", help=f"the {side} camera's CameraInfo topic")
    add_rig_flags(group)
    group.add_argument("--start", type=float, default=0, metavar="SECONDS", help="offset from the first message")
    group.add_argument("--duration", type=float, default=math.inf, metavar="SECONDS")
    group.add_argument(
        "--rate", type=_parse_rate, metavar="HZ", help="frame rate of a video, or of images without timestamps (10)"
    )
    add_model_flags(parser.add_argument_group("the node's settings"), setting_names)


def add_sensor_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("optional inputs; by default those with the node's topic names, and '' for none")
    for key, message_type in SENSOR_TYPES.items():
        group.add_argument(f"--{key.replace('_', '-')}", metavar="TOPIC", help=message_type)


def open_input_recording(options: argparse.Namespace) -> "Recording":
    """Open the recording at `options.input`, or the files that --left and --right name."""
    from ..io.recordings.factory import open_cameras, open_recording

    if options.right and not options.left:
        raise InputError("--right needs --left")
    if _has_camera_files(options):
        return open_cameras(list(filter(None, (options.left, options.right))), options.input, options.rate)
    if options.input is None:
        raise InputError("give a recording, or each camera's files as --left and --right")
    return open_recording(options.input, options.rate)


def _has_camera_files(options: argparse.Namespace) -> bool:
    """Return whether --left is a video, a directory or a glob pattern, and not a topic."""
    from ..io.recordings.factory import resolve_media_files

    if not options.left or options.input is None:
        return bool(options.left)
    return options.input.is_dir() and bool(resolve_media_files(options.left, options.input))


def build_and_announce_replay(recording: "Recording", options: argparse.Namespace) -> tuple["Replay", Settings]:
    """Call `build_replay`, and print the detected cameras to stderr."""
    replay, settings = build_replay(recording, options)
    cameras = replay.cameras
    description = ", ".join([cameras.description, *replay.sensor_topics.values()])
    print(f"reading {description}{', and rectifying' if settings.rectify else ''}", file=sys.stderr)
    if len(cameras.image_topics) == 2 and not cameras.is_calibrated:
        print("there is no calibration, so the images are assumed rectified and no output is metric", file=sys.stderr)
    return replay, settings


def build_replay(recording: "Recording", options: argparse.Namespace) -> tuple["Replay", Settings]:
    """Return a replay of the frames that the flags select, and the settings to process them with."""
    from ..io.recordings.cameras import CameraOptions, find_cameras
    from ..io.recordings.input_reader import find_sensor_topics
    from ..io.recordings.mounting import apply_tf_extrinsics
    from ..io.recordings.replay import Replay

    camera_options = CameraOptions(
        image_topics=(None, None) if _has_camera_files(options) else (options.left, options.right),
        info_topics=(options.left_info, options.right_info),
        calibration_files=options.calibration,
        focal=options.focal,
        baseline=options.baseline,
        layout=options.layout,
    )
    cameras = find_cameras(recording, camera_options)
    replay = Replay(recording, cameras, options.start, options.duration)
    values = {name: value for name, value in vars(options).items() if name in RIG_SETTING_NAMES}
    tolerance_s = validate_model(Settings, values, "flag").sync_tolerance
    rectify = replay.is_raw(tolerance_s) if options.rectify is None else options.rectify
    if rectify and not cameras.is_calibrated:
        raise InputError("rectifying needs each camera's calibration: give --calibration")
    left_topic = cameras.image_topics[0]
    replay.settings = apply_tf_extrinsics(
        validate_model(Settings, values | {"rectify": rectify}, "flag"), recording, left_topic
    )
    names = {key: name for key, name in vars(options).items() if key in SENSOR_TYPES}
    replay.sensor_topics = find_sensor_topics(recording, names, left_topic)
    return replay, replay.settings
