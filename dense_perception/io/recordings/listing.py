"""Lists non-hidden directory entries. A directory may hold a million images, so only matches become `Path` objects."""

import os
from pathlib import Path


def list_entry_names(directory: Path) -> list[str]:
    return sorted(name for name in os.listdir(directory) if not name.startswith("."))


def list_files(directory: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Return the files that end in one of `suffixes`, case-insensitively, sorted by name."""
    with os.scandir(directory) as entries:
        names = [entry.name for entry in entries if entry.name.lower().endswith(suffixes) and entry.is_file()]
    return [directory / name for name in sorted(names) if not name.startswith(".")]


def list_subdirectories(directory: Path) -> dict[str, Path]:
    """Return the subdirectories, keyed and sorted by name."""
    with os.scandir(directory) as entries:
        names = [entry.name for entry in entries if entry.is_dir()]
    return {name: directory / name for name in sorted(names) if not name.startswith(".")}


def has_files(directory: Path, suffixes: tuple[str, ...]) -> bool:
    with os.scandir(directory) as entries:
        return any(entry.name.lower().endswith(suffixes) and not entry.name.startswith(".") for entry in entries)
