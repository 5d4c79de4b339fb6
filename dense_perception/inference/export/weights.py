"""A set of weights, and the ONNX graphs that were exported from it."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ...core.errors import InputError
from ...core.files import check_file_size
from ..backends.engine_cache import compute_digest
from .manifest import RANGES_FILE, Manifest, get_graph_filename, read_manifest

SHIPPED_WEIGHTS_DIRECTORY = Path(__file__).parents[2] / "weights"
WEIGHTS_FILE = "model.safetensors"


@dataclass(frozen=True)
class Weights:
    file: Path
    graph_directory: Path  # contains the graphs and their manifest
    manifest: Manifest

    @cached_property
    def is_shipped(self) -> bool:
        """Whether these are the weights that ship with the package, or a copy of them."""
        shipped = read_manifest(SHIPPED_WEIGHTS_DIRECTORY)
        return shipped is not None and shipped.weights == self.manifest.weights

    def get_verified_path(self, name: str) -> Path:
        """Return the path of the file `name`. Raise InputError if its hash differs from the manifest's."""
        path = self.graph_directory / name
        if compute_digest(check_file_size(path, "weights").read_bytes()) != self.manifest.files.get(name):
            raise InputError(
                f"{path} does not match its hash in the manifest: copy the directory again, or export again"
            )
        return path

    def get_graph_path(self, preset: str, subgraph: str) -> Path:
        return self.get_verified_path(get_graph_filename(preset, subgraph))

    def read_activation_ranges(self) -> dict[str, list[float]]:
        """Return the minimum and maximum input of each convolution that may run in int8."""
        return json.loads(self.get_verified_path(RANGES_FILE).read_bytes())


def resolve_weights_file(path: str | os.PathLike[str] | None) -> Path:
    """Resolve `path`, a safetensors file or its directory. The default is the shipped weights."""
    file = Path(path).expanduser() if path else SHIPPED_WEIGHTS_DIRECTORY
    file = file / WEIGHTS_FILE if file.is_dir() else file
    if not file.is_file():
        raise InputError(f"there are no weights at {file}")
    return check_file_size(file, "weights")
