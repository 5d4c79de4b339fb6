"""Searches for a stereo calibration file inside or next to a recording."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...camera.camera_model import Camera
from ...camera.formats import CalibrationFormat, detect_format, opencv, read_cameras
from ...camera.formats.document import CalibrationDocument
from ...core.errors import InputError
from .listing import list_entry_names, list_files, list_subdirectories
from .names import find_stereo_pairs

CALIBRATION_SUFFIXES = (".yaml", ".yml", ".json", ".xml", ".txt", ".conf", ".ini")
CALIBRATION_FILE_PATTERN = re.compile(
    r"calib|camchain|camera|stereo|sensor|left|right|trinsics|^ost\b|^SN\d", re.IGNORECASE
)
CALIBRATION_DIRECTORY_PATTERN = re.compile(r"calib(ration)?s?|camera_info", re.IGNORECASE)
NAME_BOUNDARY_PATTERN = re.compile(r"(?![^\W_])(?![-_]\d)")
MAX_FILES_PER_DIRECTORY = 50  # files with a likely name are inspected first


class CalibrationCandidate(NamedTuple):
    files: list[Path]
    cameras: list[Camera]


def find_nearest_calibration(
    path: Path, source_files: Sequence[Path], source_names: Sequence[str], baseline: float
) -> CalibrationCandidate | None:
    """Return the calibration nearest to the recording at `path`, whose cameras are stored in `source_files`.

    `source_names` and `baseline` are passed to `read_cameras`. Raises InputError if the nearest calibration is
    unreadable, or if different calibrations are equally near.
    """
    for files in _iter_search_tiers(path.resolve(), [source.absolute() for source in source_files]):
        candidates = _read_stereo_calibrations(files, source_names, baseline)
        if not all(all(map(Camera.is_close, candidate.cameras, candidates[0].cameras)) for candidate in candidates):
            choices = "; ".join(" ".join(map(str, candidate.files)) for candidate in candidates)
            raise InputError(f"several calibrations match the recording; set --calibration to one of: {choices}")
        if candidates:
            return candidates[0]
    return None


def _iter_search_tiers(path: Path, source_files: Sequence[Path]) -> Iterator[list[Path]]:
    """Yield groups of candidate files of equal priority, nearest first."""
    name = path.name if path.is_dir() else path.name.partition(".")[0]
    if len({source.parent for source in source_files}) == 2:
        directories = [
            source.parent.parent if source.parent.name == "data" else source.parent for source in source_files
        ]
        yield [file for directory in directories for file in _list_candidate_files(directory)]
    if path.is_dir():
        yield _list_candidate_files(path)
        yield [file for directory in _list_calibration_directories(path) for file in _list_candidate_files(directory)]
    if not os.access(path.parent, os.R_OK):
        return
    sibling_files = [
        file
        for directory in (path.parent, *_list_calibration_directories(path.parent))
        for file in _list_candidate_files(directory, name)
    ]
    yield [file for file in sibling_files if _is_named_after(file, name)]
    # KITTI's tracking set has calib/0005.txt for image_02/0005.
    yield [file for file in (path.parent.parent / "calib" / f"{name}.txt",) if file.is_file()]
    other_recordings = [
        entry.partition(".")[0]
        for entry in list_entry_names(path.parent)
        if not entry.lower().endswith(CALIBRATION_SUFFIXES)
    ]
    other_recordings = [stem for stem in other_recordings if not CALIBRATION_FILE_PATTERN.search(stem)]
    likely_files = [
        file for file in sibling_files if file.parent != path.parent or CALIBRATION_FILE_PATTERN.search(file.name)
    ]
    yield [file for file in likely_files if not any(_is_named_after(file, stem) for stem in other_recordings)]


def _is_named_after(file: Path, recording_name: str) -> bool:
    """Return whether `file` starts with the complete recording name, as drive_0019_calib.txt does for drive_0019."""
    return file.name.startswith(recording_name) and bool(NAME_BOUNDARY_PATTERN.match(file.name, len(recording_name)))


def _list_calibration_directories(directory: Path) -> list[Path]:
    return [
        path for name, path in list_subdirectories(directory).items() if CALIBRATION_DIRECTORY_PATTERN.fullmatch(name)
    ]


def _list_candidate_files(directory: Path, recording_name: str = "") -> list[Path]:
    files = list_files(directory, CALIBRATION_SUFFIXES) if os.access(directory, os.R_OK) else []
    return sorted(
        files,
        key=lambda file: not (CALIBRATION_FILE_PATTERN.search(file.name) or _is_named_after(file, recording_name)),
    )[:MAX_FILES_PER_DIRECTORY]


def _read_stereo_calibrations(
    files: Sequence[Path], source_names: Sequence[str], baseline: float
) -> list[CalibrationCandidate]:
    by_format: dict[CalibrationFormat, list[Path]] = {}
    candidates: list[CalibrationCandidate] = []
    errors: list[InputError] = []
    for file in files:
        try:
            if file_format := detect_format(CalibrationDocument(file)):
                by_format.setdefault(file_format, []).append(file)
        except OSError:
            continue
        except InputError as error:
            errors += [error] if file.suffix != ".txt" and CALIBRATION_FILE_PATTERN.search(file.name) else []
    for file_format, paths in by_format.items():
        for group in _group_calibration_files(file_format, paths):
            try:
                candidates.append(CalibrationCandidate(group, read_cameras(group, source_names, baseline)))
            except InputError as error:
                errors.append(error)
    candidates = [candidate for candidate in candidates if len(candidate.cameras) == 2]
    if errors and not candidates:
        raise errors[0]
    return candidates


def _group_calibration_files(file_format: CalibrationFormat, paths: list[Path]) -> list[list[Path]]:
    """Group the `paths` of one format so that each group forms one calibration."""
    if file_format.MAX_FILE_COUNT == 2 and (pairs := find_stereo_pairs([str(path) for path in paths])):
        return [[Path(left), Path(right)] for left, right in pairs]
    is_split = file_format is opencv and len(paths) == 2 and all("trinsics" in path.name.lower() for path in paths)
    return [paths] if is_split else [[path] for path in paths]
