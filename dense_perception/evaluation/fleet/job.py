"""The configuration that all tasks of a run share."""

import functools
import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ...core.errors import InputError
from ...inference.backends.engine_cache import compute_digest
from ...inference.export.manifest import MANIFEST_FILE
from ...inference.export.weights import resolve_weights_file
from ...inference.external.source import read_model_source
from ...io.recordings.recording import Recording
from ...io.recordings.replay import Replay
from ...perception import Perception
from ...settings import ModelSettings, Settings

PACKAGE_DIRECTORY = Path(__file__).parents[2]
_load_lock = threading.Lock()


class RecordingOpener(Protocol):
    """Opens recordings with the user's options."""

    def open_recording(self, path: Path) -> Recording: ...

    def open_replay(self, path: Path) -> tuple[Replay, Settings]: ...

    def format_arguments(self, path: Path) -> str:
        """Return the command-line arguments that open the recording at `path` with the same options."""


@dataclass(frozen=True, kw_only=True)
class FleetJob:
    run_id: str  # unique per run
    reader: RecordingOpener
    models: Mapping[str, ModelSettings]  # one or two, keyed by the method name in the reports
    fingerprint: str  # `compute_fingerprint` of `models`, on the machine that started the run
    topics: Sequence[str] | None  # topics to write; None for the default
    odometry_topic: str | None
    shard_duration_s: float

    def load_perceptions(self) -> dict[str, Perception]:
        """Return a `Perception` per method. A worker caches them until it receives a job with different models."""
        with _load_lock:
            return dict(zip(self.models, _load_perceptions(tuple(self.models.values()), self.fingerprint), strict=True))


def compute_fingerprint(models: Sequence[ModelSettings]) -> str:
    """Return a hash of the source code, the presets and the contents of the model files."""
    files = sorted([*PACKAGE_DIRECTORY.rglob("*.py"), *PACKAGE_DIRECTORY.glob("stage_graphs/*")])
    inputs: list[object] = []
    for model in models:
        weights_file = resolve_weights_file(model.weights)
        files += [weights_file, *weights_file.parent.glob(MANIFEST_FILE)]
        sources = [path and read_model_source(path) for path in (model.stereo_model, model.flow_model)]
        inputs += [
            model.preset,
            model.backend,
            *(source and (source.digest, source.sidecar.model_dump()) for source in sources),
        ]
    return compute_digest(json.dumps([inputs, [compute_digest(file.read_bytes()) for file in files]]).encode())


@functools.lru_cache(maxsize=1)
def _load_perceptions(models: tuple[ModelSettings, ...], fingerprint: str) -> list[Perception]:
    if compute_fingerprint(models) != fingerprint:
        raise InputError("a worker's dense_perception version or weights differ from those that started the run")
    return [Perception(**model.get_perception_arguments()) for model in models]
