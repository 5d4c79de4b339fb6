"""Parses nanosecond timestamps from image file names."""

import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from ..messages.synchronization import NS_PER_S
from .image_series import NUMBER_PATTERN

UNIX_TIME_RANGE_S = range(10**9, 2**31)  # from the year 2001 to the maximum of a ROS stamp
MIN_INTERVAL_NS = NS_PER_S // 500  # numbers with a smaller spacing are frame counters
FRACTION_PATTERN = r"(?:([-_.,]?)(\d+))?"
DATE_PATTERN = re.compile(
    rf"(?<!\d)(20\d\d)[-_.]?(\d\d)[-_.]?(\d\d)[-_T ]?(\d\d)[-_.:]?(\d\d)[-_.:]?(\d\d){FRACTION_PATTERN}"
)
UNIX_SECONDS_PATTERN = re.compile(rf"(?<!\d)(\d{{10}})(?!\d){FRACTION_PATTERN}")
SUBSECOND_DIGIT_COUNTS = (3, 6, 9)  # milliseconds, microseconds, nanoseconds
MAX_COUNTER_DIGITS = 4  # of a frame counter without leading zeros
MIN_NANOSECOND_DIGITS = 18  # a number this long is a timestamp even if its clock does not use the Unix epoch


class ParsedStamp(NamedTuple):
    """The components of a timestamp in a file name."""

    seconds: int
    separator: str
    fraction: str  # the digits after the separator


def parse_filename_stamps(paths: Sequence[Path], allow_dates: bool = True) -> list[int] | None:
    """Return the stamps of one camera's naturally sorted `paths`, or None unless all have distinct timestamps."""
    names = [path.stem for path in paths]
    for parse in (_parse_date, _parse_unix_seconds) if allow_dates else (_parse_unix_seconds,):
        parsed = list(filter(None, itertools.takewhile(bool, map(parse, names))))
        if len(parsed) == len(names) and (
            candidates := list(filter(_has_plausible_intervals, _iter_fraction_candidates(parsed)))
        ):
            return min(candidates, key=_compute_jitter)
    return next(filter(_has_plausible_intervals, _iter_numeric_candidates(names)), None)


def parse_unix_time_ns(number: str) -> int | None:
    """Parse an integer Unix time in milliseconds, microseconds or nanoseconds. None if `number` is not one."""
    if not number.isdecimal():
        return None
    if len(number) >= MIN_NANOSECOND_DIGITS:
        return int(number) if int(number) // NS_PER_S < UNIX_TIME_RANGE_S.stop else None
    return next(
        (
            time_ns
            for ns_per_unit in (10**6, 10**3)
            if (time_ns := int(number) * ns_per_unit) // NS_PER_S in UNIX_TIME_RANGE_S
        ),
        None,
    )


def _parse_date(name: str) -> ParsedStamp | None:
    if not (match := DATE_PATTERN.search(name)):
        return None
    year, month, day, hour, minute, second = map(int, match.groups()[:6])
    try:
        seconds = int(datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc).timestamp())
    except ValueError:
        return None
    return ParsedStamp(seconds, match[7] or "", match[8] or "") if seconds in UNIX_TIME_RANGE_S else None


def _parse_unix_seconds(name: str) -> ParsedStamp | None:
    match = next(
        (candidate for candidate in UNIX_SECONDS_PATTERN.finditer(name) if int(candidate[1]) in UNIX_TIME_RANGE_S), None
    )
    return ParsedStamp(int(match[1]), match[2] or "", match[3] or "") if match else None


def _iter_fraction_candidates(parsed: Sequence[ParsedStamp]) -> Iterator[list[int]]:
    """Yield stamps for each interpretation of the subsecond digits. Integer nanoseconds often lack leading zeros."""
    fractions = [stamp.fraction for stamp in parsed]
    lengths = set(map(len, fractions))
    max_length, has_leading_zero = max(lengths), any(len(digits) > 1 and digits[0] == "0" for digits in fractions)
    is_decimal = all(stamp.separator in ".," for stamp in parsed) or max_length > MAX_COUNTER_DIGITS
    if is_decimal or lengths <= set(SUBSECOND_DIGIT_COUNTS) or (len(lengths) > 1 and has_leading_zero):
        yield [stamp.seconds * NS_PER_S + int(stamp.fraction.ljust(9, "0")[:9]) for stamp in parsed]
    else:
        yield [stamp.seconds * NS_PER_S for stamp in parsed]
    if len(lengths) > 1 and max_length in SUBSECOND_DIGIT_COUNTS and not has_leading_zero:
        yield [stamp.seconds * NS_PER_S + int(stamp.fraction or 0) * 10 ** (9 - max_length) for stamp in parsed]


def _iter_numeric_candidates(names: Sequence[str]) -> Iterator[list[int]]:
    """Yield stamps for each numeric field of `names` that holds Unix times or ascending decimal seconds."""
    for column in zip(*map(NUMBER_PATTERN.findall, names), strict=False):
        times_ns = list(itertools.takewhile(lambda time_ns: time_ns is not None, map(parse_unix_time_ns, column)))
        if len(times_ns) == len(column):
            yield [time_ns or 0 for time_ns in times_ns]
        elif any("." in number for number in column):
            decimals = [round(Decimal(number) * NS_PER_S) for number in column]
            if decimals == sorted(decimals) and decimals[-1] < UNIX_TIME_RANGE_S.stop * NS_PER_S:
                yield decimals


def _compute_intervals(times_ns: Sequence[int]) -> list[int]:
    return [later - earlier for earlier, later in itertools.pairwise(sorted(times_ns))]


def _has_plausible_intervals(times_ns: Sequence[int]) -> bool:
    intervals = _compute_intervals(times_ns)
    return not intervals or (all(intervals) and statistics.median_low(intervals) >= MIN_INTERVAL_NS)


def _compute_jitter(times_ns: Sequence[int]) -> float:
    """Return the summed absolute deviation of the intervals from their median, divided by the median."""
    intervals = _compute_intervals(times_ns) or [1]
    median = statistics.median_low(intervals)
    return sum(abs(interval - median) for interval in intervals) / median
