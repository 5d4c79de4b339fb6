"""Selection of the frames of a long recording on which `eval` runs the methods."""

import math

from ...io.messages.synchronization import NS_PER_S, get_stamp_ns
from ...io.recordings.replay import RecordedFrame, Replay

MAX_WINDOW_S = 20.0
MIN_FRAME_INTERVAL_S = 0.09  # between two selected frames


class FrameSelector:
    """Selects the frames in evenly spaced time windows that last `total_duration_s` in total."""

    def __init__(self, replay: Replay, total_duration_s: float) -> None:
        recording_duration_s = (min(replay.stop_ns, replay.recording.end_ns) - replay.start_ns) / NS_PER_S
        window_count = math.ceil(min(total_duration_s, recording_duration_s) / MAX_WINDOW_S)
        self._start, self._slot_s, self._window_s = (
            replay.start_ns,
            recording_duration_s / window_count,
            total_duration_s / window_count,
        )
        self._last_stamp = -math.inf

    def select_frame(self, frame: RecordedFrame) -> bool:
        """Return whether `frame` is selected. Call once per frame.

        Every window is centred in its slot, since a robot is often stationary at the start.
        """
        centre_offset_s = ((frame.time_ns - self._start) / NS_PER_S) % self._slot_s - self._slot_s / 2
        stamp = get_stamp_ns(frame.pair.left) / NS_PER_S
        if abs(centre_offset_s) > self._window_s / 2 or 0 < stamp - self._last_stamp < MIN_FRAME_INTERVAL_S:
            return False
        self._last_stamp = stamp
        return True
