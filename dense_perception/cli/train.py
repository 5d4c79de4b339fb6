"""The `train` command."""

import argparse
import functools
import math
import os
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.errors import InputError
from ..core.extras import require_extra
from ..inference.export.weights import resolve_weights_file
from .depth_flags import add_depth_flags, build_depth_options
from .options import add_command
from .recording_flags import add_recording_flags, build_and_announce_replay, open_input_recording

if TYPE_CHECKING:
    from ..io.recordings.benchmarks import BenchmarkCase


def register_commands(commands: Any) -> None:
    parser = add_command(commands, "train", run_train)
    parser.add_argument("recipe", help="a YAML file, or a shipped recipe's name, such as cpu or gpu")
    parser.add_argument("--output", type=Path, required=True, help="the run directory; an existing run is resumed")
    parser.add_argument("--minutes", type=float, default=math.inf, help="save and stop after this time")
    parser.add_argument("--weights", help="the initial weights; 'shipped' for the packaged weights")
    parser.add_argument("--data", type=Path, default=Path(), help="the root of the recipe's data sets and recordings")
    parser.add_argument("--frames", type=int, default=1000, help="the maximum number of frames from each recording")
    add_depth_flags(parser)
    add_recording_flags(parser, ["sync_tolerance", "body_mask"])


def run_train(options: argparse.Namespace) -> None:
    """Train the network from a recipe."""
    require_extra("train", "training")
    from ..training import loop
    from ..training.recipe import load_recipe

    weights = (
        resolve_weights_file(None if options.weights == "shipped" else options.weights) if options.weights else None
    )
    if options.frames < 1:
        raise InputError(f"--frames is {options.frames}, and must be at least 1")
    recipe, rank = load_recipe(options.recipe), os.environ.get("RANK", "0")
    # The name is fixed, so that a resumed run removes the frames of a killed one.
    frame_directory = options.output / f".frames_{rank}"
    extract = functools.cache(functools.partial(_extract_recording, options, frame_directory))
    shutil.rmtree(frame_directory, ignore_errors=True)
    try:
        is_finished = loop.train(
            recipe, options.output, options.minutes, weights, options.data, extract_recording=extract
        )
    finally:
        shutil.rmtree(frame_directory, ignore_errors=True)
    if rank == "0":
        print(
            f"finished: the weights are in {options.output}"
            if is_finished
            else "paused: run the same command to resume"
        )


def _extract_recording(options: argparse.Namespace, frame_directory: Path, path: Path) -> "list[BenchmarkCase]":
    require_extra("recordings", f"{path} is not a known data set, and reading it as a recording")
    from ..training.recordings.extraction import extract_cases
    from ..training.recordings.frames import FrameReader

    options = argparse.Namespace(**vars(options), input=path)
    replay, settings = build_and_announce_replay(open_input_recording(options), options)
    reader = FrameReader(replay, settings, build_depth_options(options))
    frame_directory.mkdir(parents=True, exist_ok=True)
    return extract_cases(reader, options.frames, Path(tempfile.mkdtemp(dir=frame_directory)))
