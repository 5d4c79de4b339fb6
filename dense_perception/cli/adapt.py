"""The `adapt` command."""

import argparse
import sys
from pathlib import Path
from typing import Any

from ..core.errors import InputError, PerceptionError
from ..core.extras import require_extra
from ..core.files import lock_new_directory, validate_model
from ..evaluation.tables import format_score_table
from ..inference.export.weights import resolve_weights_file
from .depth_flags import add_depth_flags, build_depth_options
from .options import add_command
from .recording_flags import INPUT_HELP, add_recording_flags, build_and_announce_replay, open_input_recording

MAX_FRAME_COUNT = 1000


def register_commands(commands: Any) -> None:
    parser = add_command(commands, "adapt", run_adapt)
    parser.add_argument("input", nargs="?", type=Path, help=INPUT_HELP)
    parser.add_argument("--output", type=Path, default=Path("adapted"), metavar="DIRECTORY", help="a new directory")
    parser.add_argument("--minutes", type=float, help="training time; by default 12, plus a few for validation")
    parser.add_argument("--geometry", help="the epipolar loss: none, sampson, low_rank or subspaces")
    parser.add_argument("--weights", help="the initial weights; by default the shipped weights")
    parser.add_argument("--recipe", default="adapt", help="a YAML file, or a shipped recipe's name")
    parser.add_argument("--frames", type=int, default=60, help="the maximum number of frame pairs")
    teacher_help = "an ONNX stereo or flow model, or larger weights, that labels the recording; may be repeated"
    parser.add_argument("--teacher", type=Path, action="append", default=[], metavar="MODEL", help=teacher_help)
    add_depth_flags(parser)
    add_recording_flags(parser, ["sync_tolerance", "body_mask"])


def run_adapt(options: argparse.Namespace) -> None:
    """Fine-tune the weights on a recording, with or without true depth."""
    require_extra("train", "adapting")
    require_extra("recordings", "reading a recording")
    with lock_new_directory(options.output):
        _adapt_to_recording(options)


def _adapt_to_recording(options: argparse.Namespace) -> None:
    from ..training.adaptation import run
    from ..training.adaptation.clips import MIN_CLIP_COUNT, collect_clips
    from ..training.adaptation.teachers import open_teachers
    from ..training.recipe import Recipe, load_recipe
    from ..training.recordings.frames import DepthOptions, FrameReader

    if not MIN_CLIP_COUNT <= options.frames <= MAX_FRAME_COUNT:
        raise InputError(f"--frames is {options.frames}, and must be from {MIN_CLIP_COUNT} to {MAX_FRAME_COUNT}")
    weights, recipe_data = resolve_weights_file(options.weights), load_recipe(options.recipe).model_dump()
    for stage in recipe_data["stages"]:
        stage |= {name: value for name in ("minutes", "geometry") if (value := getattr(options, name)) is not None}
    recipe = validate_model(Recipe, recipe_data, "flag")
    if any(stage.task != "adaptation" or stage.batch % 2 for stage in recipe.stages):
        raise InputError(f"each stage of {options.recipe} must have the task adaptation, and an even batch size")
    if recipe.widths:
        raise InputError(f"{options.recipe} sets widths, which only the train command can change")
    replay, settings = build_and_announce_replay(open_input_recording(options), options)
    teachers = open_teachers(options.teacher)
    if len(replay.cameras.image_topics) == 1 and teachers:
        teachers.pop("disparity", None)
        if not teachers:
            raise InputError("--teacher is a stereo model, and the recording has one camera")
    reader, depth = None, build_depth_options(options)
    try:
        reader = FrameReader(replay, settings, depth)
        clips = collect_clips(reader, options.frames)
    except InputError as error:
        # Depth that was only detected is optional.
        if not depth or depth != DepthOptions() or (reader and not reader.depth_source):
            raise
        clips = collect_clips(FrameReader(replay, settings, None), options.frames)
        print(f"adapting without true depth: {error}", file=sys.stderr)

    outcome = run.adapt_weights(clips, weights, recipe, teachers, options.output)
    print(format_score_table(outcome.scores), end="")
    if outcome.rejection_reasons:
        raise PerceptionError(f"no weights were written, because {'; '.join(outcome.rejection_reasons)}")
    print(f"wrote the weights and ONNX graphs to {options.output}")
