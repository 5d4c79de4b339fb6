"""The disk cache of compiled engines. An entry that fails any check is rebuilt."""

import contextlib
import hashlib
import json
import logging
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import platformdirs

from ...core.errors import BackendError, InputError
from ...core.files import write_atomically
from .base import GraphSpec, log, wrap_backend_errors

Loaded = TypeVar("Loaded")
DIGEST_LENGTH = 64  # a cache file contains the engine's hexadecimal SHA-256, followed by the engine
MAX_CACHED_ENGINES = 200
CACHE_VARIABLE = "DENSE_PERCEPTION_CACHE"


def get_cache_directory() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("dense_perception"))


def require_cache_directory(directory: Path, purpose: str) -> None:
    """Create `directory` in the cache. Raise InputError, naming `purpose`, if it is not writable."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise InputError(
            f"{purpose} needs {directory} ({error.strerror}): set {CACHE_VARIABLE} to a writable directory"
        ) from None


def compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def get_engine_filename(graph: GraphSpec, *key_values: object) -> str:
    """Return a file name that hashes the shapes, `key_values` and the graph (weights, preset and subgraph)."""
    key = json.dumps([graph.digest, graph.shapes, *key_values], sort_keys=True)
    return f"{graph.file.stem[:100]}_{compute_digest(key.encode())[:20]}.engine"


def load_or_build(
    path: Path, builds: Sequence[Callable[[], bytes]], load: Callable[[bytes], Loaded], log_level: int = logging.WARNING
) -> Loaded:
    """Try the engine cached at `path`, then each of `builds` in order. `load` raises for an invalid engine.

    The reason for each build is logged at `log_level`.
    """
    try:
        with wrap_backend_errors("the cached engine cannot be loaded"):
            return load(_read_engine(path))
    except BackendError as error:
        reason = str(error)
    for build in builds:
        log.log(log_level, "building %s, because %s", path.name, reason)
        try:
            with wrap_backend_errors("the build failed"):
                engine = build()
                loaded = load(engine)
        except BackendError as error:
            reason = str(error)
            continue
        _store_engine(path, engine)
        return loaded
    raise BackendError(f"no working engine can be built for {path.stem}: {reason}")


def _read_engine(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError:
        raise BackendError("no engine is cached for this device, runtime version, weights, preset and size") from None
    if content[:DIGEST_LENGTH] != compute_digest(content[DIGEST_LENGTH:]).encode():
        raise BackendError("the cached engine is damaged")
    with contextlib.suppress(OSError):  # the cache may be read-only
        os.utime(path)  # eviction is by modification time
    return content[DIGEST_LENGTH:]


def _store_engine(path: Path, engine: bytes) -> None:
    try:
        write_atomically(path, compute_digest(engine).encode() + engine)
        for stale_path in sorted(path.parent.glob("*.engine"), key=lambda file: file.stat().st_mtime)[
            :-MAX_CACHED_ENGINES
        ]:
            stale_path.unlink(missing_ok=True)
    except OSError as error:
        log.warning("the engine cannot be cached (%s): set %s to a writable directory", error, CACHE_VARIABLE)
