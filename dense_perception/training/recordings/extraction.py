"""Extracts a recording's frames with true depth to files, from which training reads at random in constant memory."""

import sys
from pathlib import Path

from ...core.errors import InputError
from ...core.image_files import write_image
from ...io.recordings.benchmarks import BenchmarkCase
from ...io.recordings.fields import write_field
from ..datasets import verify_cases
from .frames import FrameReader


def extract_cases(reader: FrameReader, max_count: int, directory: Path) -> list[BenchmarkCase]:
    """Write up to `max_count` evenly spaced frames to `directory`. Raises InputError without valid true depth."""
    if not reader.depth_source:
        raise InputError(f"{reader.replay.recording.path} has no depth topic or depth files: set --depth")
    cases = list[BenchmarkCase]()
    for (frame,) in reader.iter_runs(max_count, length=1):
        if frame.true_disparity is not None:
            left, right, disparity = (directory / f"{len(cases)}{name}" for name in ("l.bmp", "r.bmp", ".npy"))
            write_image(left, frame.images[0])
            write_image(right, frame.images[1])
            write_field(disparity, frame.true_disparity, "disparity")
            cases.append(BenchmarkCase("recording", "disparity", (left, right), disparity))
    if not cases:
        raise reader.make_missing_depth_error()
    verify_cases(cases, reader.depth_source.name)
    reader.print_exclusion_causes()
    print(f"{len(cases)} frames have true depth from {reader.depth_source.name}", file=sys.stderr)
    return cases
