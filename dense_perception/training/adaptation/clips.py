"""The training data of an adaptation: pairs of consecutive frames, evenly spaced over the recording."""

import sys
from typing import NamedTuple

import cv2
import numpy as np

from ...core.errors import InputError
from ..recordings.frames import FrameReader, LabelledFrame
from ..recordings.true_disparity import select_verified_frames, verify_true_disparity

MIN_CLIP_COUNT = 6
HELD_OUT_FRACTION = 0.2


class Clip(NamedTuple):
    earlier: LabelledFrame
    later: LabelledFrame


def collect_clips(reader: FrameReader, max_count: int) -> list[Clip]:
    """Return up to `max_count` clips in order. Raises InputError if there are too few, or if the depth is invalid."""
    clips = [Clip(*frames) for frames in reader.iter_runs(max_count, length=2)]
    if len(clips) < MIN_CLIP_COUNT:
        cause = f"adapting needs {MIN_CLIP_COUNT} pairs of frames, and there are {len(clips)}"
        raise InputError("; ".join([cause, *reader.list_exclusion_causes()]))
    if reader.depth_source:
        frames = {id(frame): frame for clip in clips for frame in clip}.values()
        labelled = [(frame.images, frame.true_disparity) for frame in frames if frame.true_disparity is not None]
        if not labelled:
            raise reader.make_missing_depth_error()
        verify_true_disparity(select_verified_frames(labelled), reader.depth_source.name)
        print(f"{len(labelled)} frames have true depth from {reader.depth_source.name}", file=sys.stderr)
    reader.print_exclusion_causes()
    return clips


def split_clips(clips: list[Clip]) -> tuple[list[Clip], list[Clip]]:
    """Return the training clips and the held-out clips. One clip between them is dropped, so they share no frame."""
    held_out_count = max(round(HELD_OUT_FRACTION * len(clips)), 2)
    return clips[: -held_out_count - 1], clips[-held_out_count:]


def estimate_camera_noise(clips: list[Clip]) -> float:
    """Return the per-channel noise sigma for intensities in 0..1, using a filter that suppresses most texture."""
    kernel = np.outer([1, -2, 1], [1, -2, 1]) / 6
    medians = [np.median(np.abs(cv2.filter2D(clip.later.images[0], cv2.CV_32F, kernel))) for clip in clips]
    return float(np.median(medians)) / 0.6745 / 255
