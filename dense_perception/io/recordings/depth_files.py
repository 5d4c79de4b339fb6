"""Finds the depth files of a recording, and assigns them to its frames."""

import glob
import re
from pathlib import Path

from ...core.errors import InputError
from .fields import DEPTH_SUFFIXES
from .filename_stamps import parse_filename_stamps
from .image_series import sort_naturally
from .listing import list_files, list_subdirectories
from .media import FileSequenceSource, MediaRecording
from .names import DEPTH_PATTERN, find_stereo_pairs
from .recording import Recording
from .stamps import build_frame_keys


def resolve_depth_files(name: str, directory: Path) -> list[Path]:
    """Return the files of the directory or pattern `name`, which is relative to `directory` first."""
    for root in (directory, Path()):
        path = root / Path(name).expanduser()
        if path.is_dir():
            files = list_files(path / "data" if (path / "data").is_dir() else path, DEPTH_SUFFIXES)
        else:
            matches = glob.glob(re.sub(r"%\d*d", "[0-9]*", str(Path(name).expanduser())), root_dir=root)
            files = [root / match for match in matches if match.lower().endswith(DEPTH_SUFFIXES)]
        if files:
            return sort_naturally(files)
    return []


def detect_depth_files(recording: Recording) -> list[Path]:
    """Return the left camera's files that have `depth` in their name or their directory's. Raises if ambiguous."""
    if not recording.source_files:
        return []
    directory = recording.path if recording.path.is_dir() else recording.path.parent
    names = [name for name in list_subdirectories(directory) if DEPTH_PATTERN.search(name)]
    right_names = [right for _, right in find_stereo_pairs(list_subdirectories(directory))]
    names = [name for name in names if name not in right_names and "right" not in name.lower()]
    if len(names) > 1:
        raise InputError(f"{directory} has several depth directories: set --depth to one of {', '.join(names)}")
    if names:
        return resolve_depth_files(names[0], directory)
    return sort_naturally(path for path in list_files(directory, DEPTH_SUFFIXES) if DEPTH_PATTERN.search(path.name))


def assign_depth_stamps(paths: list[Path], recording: Recording, left_topic: str) -> dict[int, Path]:
    """Return `paths` by stamp: the time in their names, else that of the left image with their number."""
    source = recording.sources[left_topic] if isinstance(recording, MediaRecording) else None
    images = [path for _, path in source.files] if isinstance(source, FileSequenceSource) else []
    stamps_ns = parse_filename_stamps(paths)
    if stamps_ns and (not source or (images and source.stamps_ns == parse_filename_stamps(images))):
        return dict(zip(stamps_ns, paths, strict=True))
    if source and images:
        image_keys, depth_keys = build_frame_keys([images, paths])
        stamps_by_key = dict(zip(image_keys, source.stamps_ns, strict=True))
        return {stamps_by_key[key]: path for key, path in zip(depth_keys, paths, strict=True) if key in stamps_by_key}
    if source and len(source.stamps_ns) == len(paths):
        return dict(zip(source.stamps_ns, paths, strict=True))
    requirement = f"number {len(source.stamps_ns)}, as the video's frames do" if source else "be named by their stamps"
    raise InputError(f"the {len(paths)} depth files such as {paths[0]} must {requirement}")
