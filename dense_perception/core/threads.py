"""The threads of the work outside the estimator."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2

ALL_CORES = -1  # OpenCV's value for no limit


def limit_threads(count: int) -> None:
    """Limit OpenCV to `count` threads in the whole process. Zero removes the limit."""
    cv2.setNumThreads(count or ALL_CORES)


@contextlib.contextmanager
def open_scheduler(is_concurrent: bool) -> Iterator[Callable[[Callable[[], Any]], Callable[[], Any]]]:
    """Yield a function that schedules a call, and returns a getter of its result.

    If `is_concurrent`, calls run in order on one other thread. Otherwise each runs when its result is first read.
    """
    with ThreadPoolExecutor(1, "inference") as executor:
        yield (lambda call: executor.submit(call).result) if is_concurrent else functools.cache
