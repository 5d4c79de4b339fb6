"""The log of a recording's evaluation. None means not measured.

The field names are stored formats: keys of a shard's log.json, and Parquet columns.
"""

import itertools
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ...io.messages.synchronization import NS_PER_S

FALSE_POSITIVE, FALSE_NEGATIVE = "phantom", "miss"
MAP_EXAMPLE = "map"
MAX_EXAMPLE_COUNT = 3  # per kind and method
MIN_EXAMPLE_SPACING_S = 2.0  # closer examples would show the same event
CLOCK_TOLERANCE_S = 0.5  # a stamp gap that exceeds the recorder's gap by more is a time jump, not a loss


@dataclass(kw_only=True, slots=True)
class MethodRecord:
    """The measurements of one method on one frame."""

    milliseconds: float | None = None
    fault: str | None = None
    warning: str | None = None
    density_percent: float | None = None
    is_lost: bool | None = None  # visual odometry
    speed: float | None = None  # m/s, over the last half second
    turn_rate: float | None = None  # deg/s about any axis, over the same interval
    recorded_speed: float | None = None  # from the recording's odometry topic
    recorded_turn_rate: float | None = None
    pitch_drift: float | None = None  # rotation of the right camera relative to its calibration, in degrees
    yaw_drift: float | None = None
    roll_drift: float | None = None
    is_corrected: bool | None = None  # whether the rig corrects the drift
    phantom_cells: int | None = None
    missed_cells: int | None = None
    open_percent: float | None = None  # percentage of the subsequently driven path that was reported as free
    unknown_percent: float | None = None  # percentage of the scan's beams
    unknown_reason: str | None = None  # the most frequent one among those beams


@dataclass(kw_only=True, slots=True)
class FrameRecord:
    """The measurements of one stereo pair, or of one monocular image."""

    seconds: float  # from the recording's first message
    stamp: int  # of the left image, in nanoseconds
    skew_ms: float | None = None
    unpaired: int = 0  # unpaired images of either camera since the previous frame
    lost_before: int = 0  # frames dropped since the previous frame
    is_time_jump: bool = False
    unusable: str | None = None  # why the images cannot be decoded or do not match the calibration
    left_brightness: float | None = None  # mean grey level
    right_brightness: float | None = None
    blindness: str | None = None
    bad_exposure: str | None = None
    rows_apart: float | None = None  # vertical disparity in pixels
    methods: dict[str, MethodRecord] = field(default_factory=dict)  # empty if no method ran on the frame


@dataclass(frozen=True, kw_only=True)
class FailureExample:
    """Images that illustrate one failure."""

    kind: str  # `FALSE_POSITIVE`, `FALSE_NEGATIVE`, `MAP_EXAMPLE`, or the topic of a check
    method: str  # empty for a camera fault
    seconds: float
    weight: float  # severity, where higher is worse; for a map, its known cells
    captions: list[str]
    pictures: list[bytes]  # JPEG


@dataclass(kw_only=True)
class RecordingLog:
    frames: list[FrameRecord]
    exhibits: list[FailureExample]
    methods: list[str]  # excludes SGBM; the camera checks use the first method's rig
    end: float  # seconds: the end of the recording, or of the requested time range
    is_stereo: bool
    is_metric: bool  # whether the cameras are a calibrated stereo pair
    odometry_topic: str | None
    damage: list[str]
    why_empty: str | None = None  # the reason if `frames` is empty


def get_method_records(frames: Iterable[FrameRecord], method: str) -> list[MethodRecord]:
    return [frame.methods[method] for frame in frames if method in frame.methods]


def estimate_frame_period(frames: Sequence[FrameRecord]) -> float | None:
    """Return the median positive interval between stamps, in seconds."""
    intervals = [later.stamp - earlier.stamp for earlier, later in itertools.pairwise(frames)]
    positive_intervals = [interval for interval in intervals if interval > 0]
    return statistics.median_low(positive_intervals) / NS_PER_S if positive_intervals else None


def mark_gaps(frames: Sequence[FrameRecord]) -> None:
    """Set `lost_before` and `is_time_jump`. A stamp gap is a loss only if the recorder's clock also shows it."""
    period = estimate_frame_period(frames)
    for earlier, later in itertools.pairwise(frames):
        interval = (later.stamp - earlier.stamp) / NS_PER_S
        gap = interval - (period or 0)
        later.is_time_jump = interval < 0 or gap > later.seconds - earlier.seconds + CLOCK_TOLERANCE_S
        later.lost_before = max(round(gap / period), 0) if period and not later.is_time_jump else 0


def select_worst_examples(examples: Iterable[FailureExample]) -> list[FailureExample]:
    """Return the `MAX_EXAMPLE_COUNT` worst distinct examples per kind and method, worst first."""
    selected: list[FailureExample] = []
    for example in sorted(examples, key=lambda example: (-example.weight, example.seconds)):
        if is_among_worst_examples(selected, example.kind, example.method, example.seconds, example.weight):
            selected.append(example)
    return selected


def is_among_worst_examples(
    examples: Iterable[FailureExample], kind: str, method: str, seconds: float, weight: float
) -> bool:
    """Return whether `select_worst_examples` would select such an example, to avoid rendering it needlessly."""
    worse = [
        example for example in examples if (example.kind, example.method) == (kind, method) and example.weight >= weight
    ]
    return len(worse) < MAX_EXAMPLE_COUNT and all(
        abs(example.seconds - seconds) >= MIN_EXAMPLE_SPACING_S for example in worse
    )
