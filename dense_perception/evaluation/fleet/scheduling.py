"""Submits the tasks of every recording to Dask: planning, the unfinished shards, then aggregation."""

import contextlib
import functools
import queue
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from distributed import Client, Future, KilledWorker

from ...core.errors import PerceptionError
from ..tables import escape_unprintable
from .aggregation import aggregate_shards, is_aggregated
from .job import FleetJob
from .plan import RecordingPlan, Shard, plan_recording, read_key
from .progress import FleetProgress
from .shard import process_shard

POLL_INTERVAL_S, NO_WORKER_TIMEOUT_S = 2.0, 60.0
SHORT_TASK_PRIORITY = 10**9  # above any shard, whose priority is its frame count


@dataclass
class FleetRunResult:
    summarised: set[str] = field(default_factory=set)  # names of the recordings with an up-to-date summary
    failures: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # messages by recording name
    skipped_count: int = 0  # recordings that an earlier run completed


class FleetRun:
    def __init__(self, client: Client, job: FleetJob, recordings: Mapping[str, Path], output_directory: Path) -> None:
        self._client, self._job, self._recordings, self._output_directory = client, job, recordings, output_directory
        self._result, self._progress = FleetRunResult(), FleetProgress(len(recordings))
        # By task key: the future, the recording's name and the completion callback.
        self._pending: dict[Any, tuple[Future, str, Callable[[Future], None]]] = {}
        self._completed = queue.SimpleQueue[Future]()
        self._remaining_shard_counts: dict[str, int] = {}

    def run_tasks(self) -> FleetRunResult:
        with contextlib.closing(self._progress):
            self._client.subscribe_topic(self._job.run_id, self._progress.handle_event)
            for name, path in self._recordings.items():
                self._submit_task(
                    name,
                    functools.partial(self._on_planned, name),
                    SHORT_TASK_PRIORITY,
                    plan_recording,
                    path,
                    self._output_directory / name,
                )
            while self._pending and (future := self._wait_for_task()):
                _, _, callback = self._pending.pop(future.key)
                callback(future)
            for name in dict.fromkeys(name for _, name, _ in self._pending.values()):
                self._record_failure(name, "not finished: the cluster has no worker, or its scheduler is unreachable")
        return self._result

    def _wait_for_task(self) -> Future | None:
        """Return the next completed task, or None if the scheduler is lost or `NO_WORKER_TIMEOUT_S` expires."""
        workers_seen_at = time.monotonic()
        while time.monotonic() - workers_seen_at < NO_WORKER_TIMEOUT_S:
            try:
                future = self._completed.get(timeout=POLL_INTERVAL_S)
                return future if self._client.status == "running" else None
            except queue.Empty:
                with contextlib.suppress(OSError, RuntimeError):
                    workers_seen_at = time.monotonic() if self._client.nthreads() else workers_seen_at
        return None

    def _submit_task(
        self,
        name: str,
        callback: Callable[[Future], None],
        priority: int,
        task: Callable[..., object],
        *arguments: object,
    ) -> None:
        # A partial keeps the arguments opaque; Dask would otherwise traverse them in search of nested tasks.
        call = functools.partial(task, self._job, *arguments)
        future = self._client.submit(call, pure=False, priority=priority)
        self._pending[future.key] = future, name, callback
        future.add_done_callback(self._completed.put)

    def _on_planned(self, name: str, future: Future) -> None:
        if self._has_failed(name, future):
            self._progress.finish_recording()
            return
        plan: RecordingPlan = future.result()
        remaining_shards = [shard for shard in plan.shards if not plan.is_done(shard.directory)]
        if not remaining_shards and is_aggregated(plan):
            self._result.skipped_count += 1
            self._on_aggregated(name, future)
            return
        if any(read_key(shard.directory) for shard in remaining_shards):
            self._progress.print_message(
                f"{name}: the weights, settings, recording or program have changed, so it is processed again"
            )
        self._remaining_shard_counts[name] = len(remaining_shards)
        for shard in remaining_shards:
            self._progress.add_shard(plan, shard)
            callback = functools.partial(self._on_shard_processed, name, plan, shard)
            self._submit_task(name, callback, plan.expected_frame_count // len(plan.shards), process_shard, plan, shard)
        self._aggregate_if_ready(name, plan)

    def _on_shard_processed(self, name: str, plan: RecordingPlan, shard: Shard, future: Future) -> None:
        self._progress.finish_shard(shard)
        self._has_failed(name, future, f"{shard}: ")
        self._remaining_shard_counts[name] -= 1
        self._aggregate_if_ready(name, plan)

    def _aggregate_if_ready(self, name: str, plan: RecordingPlan) -> None:
        if self._remaining_shard_counts[name]:
            return
        failures = sorted(self._result.failures.get(name, []))
        if len(failures) == len(plan.shards):
            self._progress.finish_recording()
        else:
            self._submit_task(
                name,
                functools.partial(self._on_aggregated, name),
                SHORT_TASK_PRIORITY,
                aggregate_shards,
                plan,
                failures,
            )

    def _on_aggregated(self, name: str, future: Future) -> None:
        if not self._has_failed(name, future):
            self._result.summarised.add(name)
        self._progress.finish_recording()

    def _has_failed(self, name: str, future: Future, message_prefix: str = "") -> bool:
        """Return whether the task raised, and record its error. An exception affects no other task."""
        try:
            future.result()
        except Exception as error:
            self._record_failure(name, message_prefix + _describe_error(error))
            return True
        return False

    def _record_failure(self, name: str, message: str) -> None:
        self._result.failures[name].append(escape_unprintable(message))
        self._progress.print_message(f"{name}: {escape_unprintable(message)}")


def _describe_error(error: Exception) -> str:
    if isinstance(error, KilledWorker):
        return "every worker that ran the task was killed or crashed"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) if isinstance(error, PerceptionError) else f"{type(error).__name__}: {error}"
