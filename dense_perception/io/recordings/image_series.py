"""Groups image files by camera, based on their names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from pathlib import Path

from ...core.errors import InputError
from .listing import list_files
from .names import NON_CAMERA_PATTERN, find_stereo_pairs

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".pgm", ".ppm", ".webp")
# cam1.0007 is a camera index and a frame number, whereas 1.05 is one decimal time.
NUMBER_PATTERN = re.compile(r"(?<=cam)[0-9](?=\.)|[0-9]+(?:\.[0-9]+)?")
CAMERA_PREFIX_PATTERN = re.compile(r"(cam|camera|image|sensor)_?$", re.IGNORECASE)
VIEW_PREFIXES = ("im", "cam", "view")  # followed by a single number, these name simultaneous views, as in Middlebury
MAX_CAMERA_COUNT = 6
MIN_SERIES_FRACTION = 0.5  # minimum length of a camera's series, relative to the longest series

SeriesByPattern = dict[str, list[Path]]
"""Image paths keyed by their name pattern, such as `I1_*`."""


def parse_filename_numbers(path: Path) -> tuple[Decimal, ...]:
    return tuple(map(Decimal, NUMBER_PATTERN.findall(path.stem)))


def list_image_files(directory: Path) -> list[Path]:
    return sort_naturally(list_files(directory, IMAGE_SUFFIXES))


def filter_image_files(paths: Iterable[Path]) -> list[Path]:
    return sort_naturally(
        path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES and path.name[0] != "." and path.is_file()
    )


def sort_naturally(images: Iterable[Path]) -> list[Path]:
    """Sort by numeric value: 10 follows 9, and 0.1 follows 0.05."""
    return sorted(
        images, key=lambda path: (NUMBER_PATTERN.split(path.stem, 1)[0], parse_filename_numbers(path), path.name)
    )


def group_by_camera(images: Sequence[Path]) -> list[list[Path]]:
    """Return the frames of one or two cameras, without unrelated images. Raises InputError for more cameras."""
    series = _group_into_series(images)
    series = {name: paths for name, paths in series.items() if not NON_CAMERA_PATTERN.search(name)} or series
    max_length = max(map(len, series.values()))
    candidates = [
        name
        for name, paths in series.items()
        if len(paths) >= MIN_SERIES_FRACTION * max_length and (len(paths) > 1 or max_length == 1)
    ]
    pairs = [pair for pair in find_stereo_pairs(series) if set(pair) & set(candidates)] or _find_numbered_pair(
        candidates
    )
    if len(pairs) == 1:
        return [_drop_rare_formats(series[name]) for name in pairs[0]]
    if not pairs and max_length == 1:
        return [list(images)]
    if len(candidates) > 1:
        raise InputError(
            f"{images[0].parent} contains the images of several cameras, so choose with --left and --right among "
            + ", ".join(f"'{name}'" if name.endswith(IMAGE_SUFFIXES) else f"'{name}.*'" for name in candidates[:10])
        )
    return [_drop_rare_formats(series[candidates[0]])]


def has_image_series(images: Sequence[Path]) -> bool:
    """Return whether at least two file names differ only in their numbers."""
    return len({tuple(NUMBER_PATTERN.split(path.stem)) for path in images}) < len(images)


def _drop_rare_formats(images: list[Path]) -> list[Path]:
    """Drop the images of a minority format, such as `2024.jpg` among numbered PNG files."""
    suffixes = [path.suffix.lower().replace("jpeg", "jpg") for path in images]
    counts = Counter(suffixes)
    min_count = MIN_SERIES_FRACTION * max(counts.values())
    return [path for path, suffix in zip(images, suffixes, strict=True) if counts[suffix] >= min_count]


def _group_into_series(images: Sequence[Path]) -> SeriesByPattern:
    """Group `images` by name pattern. The suffix is part of the pattern only if two images have the same stem."""
    has_duplicate_stems = len({path.stem for path in images}) < len(images)
    by_template: dict[tuple[tuple[str, ...], str], list[Path]] = defaultdict(list)
    for path in images:
        by_template[tuple(NUMBER_PATTERN.split(path.stem)), path.suffix.lower() if has_duplicate_stems else ""].append(
            path
        )
    series: SeriesByPattern = {}
    for (literals, suffix), paths in by_template.items():
        series |= {
            name + suffix: camera_paths for name, camera_paths in _split_by_camera_index(literals, paths).items()
        }
    return series


def _split_by_camera_index(literals: Sequence[str], paths: list[Path]) -> SeriesByPattern:
    """Split `paths`, whose names alternate `literals` and numbers, by the number that is a camera index, if any."""
    numbers = [NUMBER_PATTERN.findall(path.stem) for path in paths]
    fields = sorted(range(len(literals) - 1), key=lambda field: len({row[field] for row in numbers}))
    for field in fields:
        series: SeriesByPattern = defaultdict(list)
        frame_keys = defaultdict(set)
        for path, row in zip(paths, numbers, strict=True):
            name = f"{'*'.join(literals[: field + 1])}{row[field]}{'*'.join(literals[field + 1 :])}"
            series[name].append(path)
            frame_keys[name].add((*row[:field], *row[field + 1 :]))
        is_short_number = all(
            len(row[field]) <= 1 + bool(CAMERA_PREFIX_PATTERN.search(literals[field])) for row in numbers
        )
        if not is_short_number or not 2 <= len(series) <= MAX_CAMERA_COUNT:
            continue
        shared_count = len(set.intersection(*frame_keys.values()))
        has_shared_frames = shared_count > 1 and shared_count >= MIN_SERIES_FRACTION * min(
            map(len, frame_keys.values())
        )
        has_stereo_names = (
            len(series) == 2 and find_stereo_pairs(series) and (len(fields) > 1 or literals[0] in VIEW_PREFIXES)
        )
        if has_shared_frames or has_stereo_names:
            return series
    return {"*".join(literals): paths}


def _find_numbered_pair(names: Sequence[str]) -> list[tuple[str, str]]:
    """Return the pair if there are two `names` that differ only in one consecutive digit, such as `*_0` and `*_1`."""
    if len(names) != 2 or len(names[0]) != len(names[1]):
        return []
    left, right = sorted(names)
    differences = [a + b for a, b in zip(left, right, strict=True) if a != b]
    return [(left, right)] if differences in (["01"], ["12"], ["23"]) else []
