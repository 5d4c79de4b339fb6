"""Selection of the best preset that sustains the camera's frame rate."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..recording.log import RecordingLog, estimate_frame_period, get_method_records
from ..recording.metrics import FRAME_TIME, compute_speed_metrics
from .findings import format_list

MAX_LOAD_FRACTION = 0.8  # suggested rate limit, as a fraction of the measured throughput


class PresetSelection(NamedTuple):
    method: str  # the best method that sustains the frame rate, otherwise the fastest
    message: str
    max_rate: float | None = None  # suggested limit in Hz, if `method` cannot sustain the frame rate


def select_preset(log: RecordingLog, methods: Sequence[str], max_rate: float) -> PresetSelection:
    """Select from `methods`, which are sorted best first. `max_rate` is the configured limit in Hz, or 0."""
    measured = {method: compute_speed_metrics(get_method_records(log.frames, method))[FRAME_TIME] for method in methods}
    frame_times = {method: milliseconds for method, milliseconds in measured.items() if milliseconds}
    period = estimate_frame_period(log.frames)
    if not frame_times or not period:
        return PresetSelection(methods[0], "Too few frames have a result to determine which preset keeps up.")
    is_limited = 0 < max_rate < 1 / period
    rate = max_rate if is_limited else 1 / period
    rate_description = f"{'the --max-rate of' if is_limited else 'the camera at'} {rate:.3g} Hz"
    time_description = format_list(
        [f"{milliseconds:.0f} ms with {method}" for method, milliseconds in frame_times.items()]
    )
    if real_time_methods := [method for method, milliseconds in frame_times.items() if milliseconds <= 1000 / rate]:
        subject = f"{format_list(real_time_methods)} keep{'s' * (len(real_time_methods) == 1)}"
        return PresetSelection(
            real_time_methods[0],
            f"On this machine {subject} up with {rate_description}: a frame takes {time_description}.",
        )
    fastest = min(frame_times, key=frame_times.__getitem__)
    sustainable_rate = MAX_LOAD_FRACTION * 1000 / frame_times[fastest]
    rate_limit = math.floor(sustainable_rate) if sustainable_rate >= 1 else float(f"{sustainable_rate:.1g}")
    message = (
        f"On this machine no preset that was tried keeps up with {rate_description}: a frame takes {time_description}."
    )
    return PresetSelection(fastest, message, rate_limit)
