"""Latency and dropped frames of a node that ran while a bag was recorded, over all frames."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from ..io.messages.synchronization import NS_PER_S
from ..io.recordings.recording import RecordedMessage
from ..io.recordings.replay import RecordedFrame
from .metric_accumulator import FrameScore, MetricAccumulator

RECORDED_METHOD = "recorded"


class NodeHealth:
    def __init__(self, accumulator: MetricAccumulator, measures_latency: bool) -> None:
        """`measures_latency` requires that results and images share a clock, that is, are in the same bag."""
        self._accumulator, self._measures_latency, self._frame_count = accumulator, measures_latency, 0
        self._latencies: dict[str, list[float]] = {}
        self._result_counts = Counter[str]()

    def add_frame(self, frame: RecordedFrame, seconds: float, recorded: Mapping[str, RecordedMessage | None]) -> None:
        self._frame_count += 1
        for name, entry in recorded.items():
            self._result_counts[name] += entry is not None
            if entry and self._measures_latency:
                latency = 1000 * (entry.time_ns - frame.time_ns) / NS_PER_S
                self._latencies.setdefault(name, []).append(latency)
                self._accumulator.add_frame(
                    "recorded node", "", seconds, {RECORDED_METHOD: FrameScore({f"{name} latency (ms)": latency})}
                )

    def write_totals(self, epoch_count: int) -> None:
        """Add the loss rates and latency percentiles. `epoch_count` is the number of time jumps plus one."""
        totals = self._accumulator.totals["recorded node"] if self._result_counts else {}
        for name, result_count in self._result_counts.items():
            # The first frame of every epoch has no flow.
            expected_count = max(self._frame_count - epoch_count * (name == "optical_flow"), 1)
            totals[f"{name} lost %"] = {RECORDED_METHOD: max(100 * (1 - result_count / expected_count), 0)}
        for name, latencies in self._latencies.items():
            totals[f"{name} latency p99 (ms)"] = {RECORDED_METHOD: float(np.percentile(latencies, 99))}
