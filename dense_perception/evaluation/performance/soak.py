"""Overloads a node for a long time, with a camera that restarts and sends corrupt frames."""

import itertools
import re
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np

from ...core.images import Size
from ...io.messages.synchronization import NS_PER_S
from ...io.messages.topics import MAIN_TOPICS
from ...io.recordings.sequences import build_ideal_projections
from ...ros.client import NodeClient, build_image_message, start_node
from ...settings import ModelSettings
from .timing import load_bench_frames

SOAK_TOPICS = (*MAIN_TOPICS, "scan", "obstacle_points", "moving_points")
CORRUPTION_INTERVAL_FRAMES = 53
RESTART_INTERVAL_S, RESTART_DURATION_S = 45, 1
WARM_UP_FRACTION = 0.1  # initial part of the run, excluded from the memory growth
MAX_MEMORY_GROWTH_FRACTION, MAX_AGE_RATIO = 0.05, 2.5


def run_soak_test(settings: ModelSettings, size: Size, sequence: Path | None, minutes: float) -> dict[str, Any]:
    frames, projections = load_bench_frames(size, sequence), build_ideal_projections(*size, focal=size[1], baseline=0.1)
    pairs = itertools.cycle([*frames, *frames[-2:0:-1]])
    with start_node(settings.model_dump(), SOAK_TOPICS) as client:
        client.send_calibration(projections, *size)
        client.send_pair(*next(pairs), stamp_ns := time.time_ns())
        client.receive_results(stamp_ns, first=True)
        monitor, restart_time = SoakMonitor(client), time.monotonic()
        start_time = next_frame_time = time.monotonic()
        for frame_number in itertools.count(1):
            monitor.spin_until(next_frame_time)
            if next_frame_time - start_time > 60 * minutes:
                break
            if next_frame_time - restart_time > RESTART_INTERVAL_S:
                client.restart_cameras()
                monitor.spin_until(restart_time := next_frame_time + RESTART_DURATION_S)
            _publish_pair(client, next(pairs), corrupt=frame_number % CORRUPTION_INTERVAL_FRAMES == 0)
            next_frame_time = max(next_frame_time + monitor.estimate_processing_time() / 2, time.monotonic())
        drop_counts = {entry.key: int(entry.value) for entry in client.status.values if entry.key.startswith("dropped")}
    return {"minutes": minutes, "frames sent": frame_number - 1, **monitor.compute_metrics(), **drop_counts}


def _publish_pair(client: NodeClient, pair: tuple[np.ndarray, np.ndarray], corrupt: bool) -> None:
    stamp_ns = time.time_ns()
    for publisher, image in zip(client.image_publishers, pair, strict=True):
        message = build_image_message(image, stamp_ns)
        if corrupt:
            del message.data[100:]
        publisher.publish(message)


class SoakMonitor:
    def __init__(self, client: NodeClient) -> None:
        self._client, self._status = client, None
        self._processing_times_s: list[float] = []  # the medians that the node reports, one per second
        self._memory_mb: list[float] = []
        self._ages: list[tuple[float, int]] = []  # per result: age in seconds, index into `_processing_times_s`

    def estimate_processing_time(self) -> float:
        return statistics.median(self._processing_times_s[-5:] or [0.1])

    def spin_until(self, deadline: float) -> None:
        client = self._client
        while True:
            client.spin(max(deadline - time.monotonic(), 0))
            while client.results:
                self._ages.append(
                    ((time.time_ns() - client.results.popitem()[0]) / NS_PER_S, len(self._processing_times_s))
                )
            if client.status is not self._status and (milliseconds := client.get_diagnostic("processing time (ms)")):
                self._status = client.status
                self._processing_times_s.append(float(milliseconds) / 1000)
                process_status = Path(f"/proc/{client.process.pid}/status").read_text()
                self._memory_mb.append(int(re.findall(r"VmRSS:\s*(\d+)", process_status)[0]) / 1024)
            if time.monotonic() >= deadline:
                return

    def compute_metrics(self) -> dict[str, Any]:
        """Return the metrics. Ages are relative to the adjacent processing times, since a shared CPU's speed varies."""
        settled_mb = self._memory_mb[round(WARM_UP_FRACTION * len(self._memory_mb)) :]
        window_size = max(len(settled_mb) // 10, 1)
        early_mb, late_mb = statistics.median(settled_mb[:window_size]), statistics.median(settled_mb[-window_size:])
        ratios = [
            age / max(self._processing_times_s[max(sample_index - 1, 0) : sample_index + 1])
            for age, sample_index in self._ages
        ]
        return {
            "outputs received": len(ratios),
            "processing time (ms)": round(1000 * statistics.median(self._processing_times_s), 1),
            "median age (processing times)": round(statistics.median(ratios), 2),
            "greatest age (processing times)": round(max(ratios), 2),
            "memory early (MB)": round(early_mb),
            "memory late (MB)": round(late_mb),
            "passed": abs(late_mb / early_mb - 1) <= MAX_MEMORY_GROWTH_FRACTION and max(ratios) <= MAX_AGE_RATIO,
        }
