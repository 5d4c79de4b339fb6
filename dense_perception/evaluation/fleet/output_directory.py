"""Locking of the output directory, and the assignment of subdirectory names to recordings."""

import contextlib
import fcntl
import itertools
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...core.errors import InputError
from ...core.files import check_new_directory, write_atomically
from ..tables import escape_unprintable

NAMES_FILE, LOCK_FILE, REPORT_FILE, TABLE_FILE = "recordings.json", ".fleet", "report.html", "frames.parquet"
MAX_NAME_BYTES = 200  # well below the file name limit of common file systems


@contextlib.contextmanager
def lock_output_directory(output_directory: Path) -> Iterator[None]:
    """Create `output_directory`, or reuse that of an earlier run, and hold an exclusive lock on it.

    Raises InputError if the directory has unrelated content or another run holds the lock.
    """
    if not (output_directory / LOCK_FILE).is_file():
        check_new_directory(output_directory)
        output_directory.mkdir(parents=True, exist_ok=True)
    with (output_directory / LOCK_FILE).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another run is writing to {output_directory}") from None
        yield


class RecordingIdentity(NamedTuple):
    """Identifies the recording that a subdirectory name is assigned to."""

    path: Path
    signature: str  # size and modification time, which a move preserves

    @classmethod
    def from_path(cls, path: Path) -> "RecordingIdentity":
        try:
            return cls(path, f"{path.stat().st_size} {path.stat().st_mtime_ns}")
        except OSError:
            return cls(path, "")

    def has_moved_to(self, candidate: "RecordingIdentity") -> bool:
        is_same_file = (self.path.name, self.signature) == (candidate.path.name, candidate.signature)
        return bool(self.signature) and is_same_file and not os.path.exists(self.path)


def assign_names(recordings: Sequence[Path], output_directory: Path) -> dict[str, Path]:
    """Return the recordings keyed by subdirectory name.

    Assigned names persist across runs, so that no recording takes over the results of another. A base name that is in
    use, or shared by several new recordings, is prefixed with the name of the parent directory.
    """
    identities = _load_identities(output_directory / NAMES_FILE)
    names = {identity.path: name for name, identity in identities.items()}
    new_identities = [RecordingIdentity.from_path(path) for path in dict.fromkeys(recordings) if path not in names]
    base_name_counts = Counter(_get_base_name(recording.path).casefold() for recording in new_identities)
    used_names = {name.casefold() for name in (NAMES_FILE, REPORT_FILE, TABLE_FILE, *identities)}
    unmatched_identities = dict(identities)
    for recording in new_identities:
        base_name = _get_base_name(recording.path)
        qualified_name = _sanitize_name(f"{recording.path.parent.name}_{base_name}")
        numbered_names = (f"{qualified_name}_{suffix}" for suffix in itertools.count(2))
        candidates = itertools.chain(
            [base_name] if base_name_counts[base_name.casefold()] == 1 else [], [qualified_name], numbered_names
        )
        previous_name = next(
            (name for name, identity in unmatched_identities.items() if identity.has_moved_to(recording)), None
        )
        name = names[recording.path] = previous_name or next(
            name for name in candidates if name.casefold() not in used_names
        )
        unmatched_identities.pop(name, None)
        used_names.add(name.casefold())
    identities |= {names[path]: RecordingIdentity.from_path(path) for path in recordings}
    entries = {name: {"path": str(identity.path), "mark": identity.signature} for name, identity in identities.items()}
    write_if_changed(output_directory / NAMES_FILE, json.dumps(entries, indent=1).encode())
    return {names[path]: path for path in recordings}


def write_if_changed(path: Path, content: bytes) -> None:
    if not path.is_file() or path.read_bytes() != content:
        write_atomically(path, content)


def _load_identities(file: Path) -> dict[str, RecordingIdentity]:
    try:
        entries = json.loads(file.read_bytes()) if file.exists() else {}
        return {
            _sanitize_name(name): RecordingIdentity(Path(entry["path"]), entry["mark"])
            for name, entry in entries.items()
        }
    except (ValueError, AttributeError, TypeError, KeyError):
        raise InputError(f"{file} is damaged: delete it, and pass the same recordings as before") from None


def _get_base_name(path: Path) -> str:
    return _sanitize_name(path.name if os.path.isdir(path) else Path(path.name.removesuffix(".zstd")).stem)


def _sanitize_name(name: str) -> str:
    """Convert `name` to a valid directory name that is not hidden."""
    sanitized = escape_unprintable(name).replace("/", "_").lstrip(".")
    return sanitized.encode()[:MAX_NAME_BYTES].decode(errors="ignore") or "recording"
