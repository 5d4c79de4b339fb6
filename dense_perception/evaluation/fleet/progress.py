"""The progress bar of a fleet run, in frames."""

import sys
import threading
from typing import Any

from tqdm import tqdm

from .plan import RecordingPlan, Shard


class FleetProgress:
    """The total frame count grows as recordings are planned."""

    def __init__(self, recording_count: int) -> None:
        self._bar = tqdm(total=0, unit="frame", mininterval=0.5, smoothing=0.05)
        self._recording_count, self._finished_count = recording_count, 0
        self._shards: dict[str, tuple[int, int]] = {}  # by directory: total and processed frame counts
        self._lock = threading.Lock()  # events arrive on Dask's thread

    def add_shard(self, plan: RecordingPlan, shard: Shard) -> None:
        with self._lock:
            frame_count = round(plan.expected_frame_count / len(plan.shards))
            self._shards[str(shard.directory)] = frame_count, 0
            self._bar.total = (self._bar.total or 0) + frame_count

    def handle_event(self, event: tuple[float, Any]) -> None:
        """Apply a worker's progress event."""
        self._advance_shard(event[1]["shard"], event[1]["fraction"])

    def finish_shard(self, shard: Shard) -> None:
        self._advance_shard(str(shard.directory), 1)
        with self._lock:
            del self._shards[str(shard.directory)]

    def finish_recording(self) -> None:
        self._finished_count += 1
        self._bar.set_postfix_str(f"{self._finished_count} of {self._recording_count} recordings", refresh=False)
        self._bar.update(0)

    def print_message(self, text: str) -> None:
        self._bar.write(text, file=sys.stderr)

    def close(self) -> None:
        self._bar.close()

    def _advance_shard(self, directory: str, fraction: float) -> None:
        with self._lock:
            if directory in self._shards:
                frame_count, previous_count = self._shards[directory]
                self._shards[directory] = (
                    frame_count,
                    (processed_count := max(round(fraction * frame_count), previous_count)),
                )
                self._bar.update(processed_count - previous_count)
