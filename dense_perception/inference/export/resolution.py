"""Lookup of the graphs for a weights file, with an export if there are none."""

import contextlib
import os
from pathlib import Path

from ...core.errors import InputError
from ...core.extras import require_extra
from ..backends.engine_cache import compute_digest, get_cache_directory, require_cache_directory
from .manifest import MANIFEST_VERSION, read_manifest
from .weights import Weights, resolve_weights_file


def find_weights(path: str | os.PathLike[str] | None) -> Weights:
    """Use the graphs in the weights' directory. If they are missing or stale, export into the cache."""
    file = resolve_weights_file(path)
    weights_digest = compute_digest(file.read_bytes())
    if adjacent := _load_export(file, weights_digest, file.parent):
        return adjacent
    directory = get_cache_directory() / "graphs" / f"{weights_digest[:16]}_{MANIFEST_VERSION}"
    with contextlib.suppress(InputError):  # a corrupt export in the cache is regenerated
        if cached := _load_export(file, weights_digest, directory):
            return cached
    require_extra("train", f"{file} has no current ONNX files beside it, and exporting them")
    require_cache_directory(directory, f"exporting {file}")
    from .onnx_export import export_graphs

    return Weights(file, directory, export_graphs(file, directory))


def _load_export(file: Path, weights_digest: str, directory: Path) -> Weights | None:
    """Return None unless `directory` holds a complete export of `file`. Raise InputError on a hash mismatch."""
    manifest = read_manifest(directory)
    if not manifest or manifest.weights != weights_digest:
        return None
    if not all((directory / name).is_file() for name in manifest.files):
        return None
    weights = Weights(file, directory, manifest)
    for name in manifest.files:
        weights.get_verified_path(name)
    return weights
