"""The recent values of a stream of stamped messages."""

import bisect
import math
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ...core.errors import InputError
from .synchronization import NS_PER_S

HISTORY_NS = 10 * NS_PER_S  # as in tf2
MAX_GAP_NS = NS_PER_S // 2  # between two samples that are interpolated; a larger step back in time is a restart

_get_stamp = attrgetter("stamp_ns")


class Sample(NamedTuple):
    stamp_ns: int
    value: Any


class SampleBuffer:
    def __init__(self, history_ns: int = HISTORY_NS) -> None:
        self.samples: list[Sample] = []  # sorted by stamp
        self._history_ns = history_ns

    def add_sample(self, stamp_ns: int, value: Any) -> None:
        """Insert a sample, or replace the one with its stamp."""
        if self.get_lag_ns(stamp_ns) < -MAX_GAP_NS:
            self.samples.clear()
        start, stop = self._count_before(stamp_ns), self._count_before(stamp_ns + 1)
        self.samples[start:stop] = [Sample(stamp_ns, value)]
        del self.samples[: self._count_before(stamp_ns - self._history_ns)]

    def get_lag_ns(self, stamp_ns: int) -> float:
        """Return the time by which the newest sample precedes `stamp_ns`; infinite without a sample."""
        return stamp_ns - self.samples[-1].stamp_ns if self.samples else math.inf

    def get_latest(self, stamp_ns: int) -> Sample | None:
        """Return the newest sample that is not after `stamp_ns`."""
        return self.samples[count - 1] if (count := self._count_before(stamp_ns + 1)) else None

    def get_span(self, start_ns: int, stop_ns: int, name: str) -> list[Sample]:
        """Return the fewest samples that enclose an interval. Raises InputError, with their `name`, if none do."""
        first, last = self._count_before(start_ns + 1) - 1, self._count_before(stop_ns)
        # The messages hold no stamp, so that the log and the summary of `bag` can merge repetitions.
        if first < 0 or last == len(self.samples):
            raise InputError(f"every {name} is {'newer' if first < 0 else 'older'} than the image")
        span = self.samples[first : last + 1]
        if (np.diff([sample.stamp_ns for sample in span]) > MAX_GAP_NS).any():
            raise InputError(f"the {name} has a gap of over {MAX_GAP_NS / NS_PER_S:g} s at the image's stamp")
        return span

    def _count_before(self, stamp_ns: int) -> int:
        return bisect.bisect_left(self.samples, stamp_ns, key=_get_stamp)
