"""The progress bar of a stage, which ends at its step count or its time limit, whichever comes first."""

import math
import statistics
import time
from collections import deque

from tqdm import tqdm

from .recipe import TrainingStage
from .state import StageProgress

TIMED_STEP_COUNT = 30  # a multiple of the three steps in which the presets alternate


class StageProgressBar:
    def __init__(self, stage: TrainingStage, progress: StageProgress, deadline: float, is_hidden: bool) -> None:
        """`deadline` is the `time.monotonic()` at which the run pauses."""
        self._stage, self._progress, self._deadline = stage, progress, deadline
        self._step_durations_s = deque[float](maxlen=TIMED_STEP_COUNT)
        self._elapsed_s = 0.0
        layout = "{desc} {percentage:3.0f}%|{bar}| {unit}{postfix}"
        self.display = tqdm(
            desc=stage.task, total=1, unit="", bar_format=layout, disable=is_hidden, mininterval=1, miniters=0
        )

    def add_step(self, duration_s: float) -> None:
        self._step_durations_s.append(duration_s)
        self._elapsed_s += duration_s
        remaining_s = self.estimate_remaining_seconds()
        self.display.unit = f"step {self._progress.steps}, {tqdm.format_interval(remaining_s)} left"
        self.display.n = self._elapsed_s / ((self._elapsed_s + remaining_s) or 1)
        self.display.update(0)

    def estimate_remaining_seconds(self) -> float:
        limits_s = (
            (self._stage.steps - self._progress.steps) * statistics.fmean(self._step_durations_s),
            60 * (self._stage.minutes or math.inf) - self._progress.seconds,
            self._deadline - time.monotonic(),
        )
        return max(min(limits_s), 0)
