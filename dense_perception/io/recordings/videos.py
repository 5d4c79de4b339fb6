"""Reads a video file as one camera topic, with the timestamps of its frames."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from ...core.errors import InputError
from ...core.images import check_size
from ..messages.checked_decoder import CheckedDecoder
from ..messages.serialization import build_header, build_image_fields
from ..messages.synchronization import NS_PER_S
from ..messages.video import convert_video_frame
from .recording import IMAGE_TYPE, make_message
from .stamps import DEFAULT_RATE_HZ

VIDEO_SUFFIXES = (".mp4", ".avi", ".mkv", ".mov", ".webm", ".m4v", ".mpg", ".ts", ".h264", ".h265", ".hevc")
MIN_READABLE_FRACTION = 0.95  # of the declared frame count, which some containers only estimate
MAX_MISSING_PERIODS = 2  # at the end of a Matroska file, whose last packets may have no duration
CORRUPT_MESSAGE = "is corrupt; the frames from the error to the next key frame are skipped"


class VideoFileSource:
    """Frames keep the sensor's pixel grid, like image files: rotation metadata is ignored."""

    message_type = IMAGE_TYPE

    def __init__(self, path: Path, rate_hz: float | None) -> None:
        """Frames are evenly spaced if `rate_hz` is set or the file has no timestamps."""
        self.source_file = path
        path.open("rb").close()  # raises OSError for an unreadable file
        try:
            with self._open_stream() as stream:
                check_size(stream.codec_context.height, stream.codec_context.width, str(path))
                # AVI has no timestamps: every frame has a fixed time slot, and a dropped frame leaves it empty.
                is_avi = stream.container.format.name == "avi"
                packets = [
                    (packet.dts if is_avi else packet.pts, packet.is_keyframe)
                    for packet in _iter_packets(stream.container, stream)
                ]
                self._time_base, declared_count = Fraction(stream.time_base or 1), stream.frames
                nominal_rate_hz = float(stream.guessed_rate or DEFAULT_RATE_HZ)
                is_reordered = stream.codec_context.has_b_frames
        except (av.FFmpegError, IndexError, OSError):
            packets = []
        if not packets:
            raise InputError(f"{path} is empty, corrupt or not a video")
        ticks = [tick for tick, _ in packets]
        rate_hz = rate_hz or (nominal_rate_hz if None in ticks else None)
        stamps_ns = [
            round(index * NS_PER_S / rate_hz) if rate_hz else self._convert_ticks_to_ns(tick)
            for index, tick in enumerate(ticks)
        ]
        self.stamps_ns = sorted(stamp_ns for stamp_ns in stamps_ns if stamp_ns >= 0)
        if not self.stamps_ns:
            raise InputError(f"{path} has no frame with a non-negative timestamp")
        self._is_stamped_by_index = is_avi or bool(rate_hz)
        readable_count = ticks[-1] + 1 if is_avi and None not in ticks else len(ticks)
        self._readable_part = (
            f"{readable_count} of its {declared_count} frames"
            if readable_count < MIN_READABLE_FRACTION * declared_count
            else self._find_readable_duration(1 / nominal_rate_hz)
        )
        # B-frames after a key frame may reference earlier frames; seeking would drop them and offset the index.
        can_seek = not (self._is_stamped_by_index and is_reordered)
        self._key_frame_stamps_ns = {
            index: stamps_ns[index] for index, (_, is_key) in enumerate(packets) if is_key and can_seek
        }

    def iter_frames(self, start_ns: int, read_errors: list[str]) -> Iterator[tuple[int, Callable[[], Any]]]:
        index = max(
            (index for index, stamp_ns in self._key_frame_stamps_ns.items() if 0 < stamp_ns <= start_ns), default=0
        )
        has_valid_references = True
        with self._open_stream() as stream:
            decoder = CheckedDecoder(stream.codec_context)
            for packet in itertools.chain(
                itertools.islice(_iter_packets(stream.container, stream), index, None), [None]
            ):
                try:
                    frames = decoder.decode_packet(packet)
                except av.FFmpegError:
                    index, has_valid_references, frames = index + 1, False, []
                    self._report_error(read_errors, CORRUPT_MESSAGE)
                for frame, is_intact in frames:
                    use_index = self._is_stamped_by_index or frame.pts is None
                    stamp_ns = (
                        self.stamps_ns[min(index, len(self.stamps_ns) - 1)]
                        if use_index
                        else self._convert_ticks_to_ns(frame.pts)
                    )
                    index, has_valid_references = index + 1, is_intact and (has_valid_references or frame.key_frame)
                    if not is_intact:
                        self._report_error(read_errors, CORRUPT_MESSAGE)
                    if has_valid_references and stamp_ns >= start_ns:
                        yield stamp_ns, functools.partial(_build_frame_message, frame, stamp_ns)
        if self._readable_part:
            self._report_error(read_errors, f"is truncated, and only {self._readable_part} can be read")

    def _find_readable_duration(self, period_s: float) -> str | None:
        """Compare the packets of all streams with the declared duration, since Matroska declares no frame count."""
        with self._open_stream() as stream:
            container = stream.container
            if "matroska" not in container.format.name or not container.duration:
                return None
            packets, declared_s = _iter_packets(container, *container.streams), container.duration / av.time_base
            end_s = max(float(((packet.pts or 0) + (packet.duration or 0)) * packet.time_base) for packet in packets)
        return f"{end_s:.1f} of its {declared_s:.1f} s" if end_s < declared_s - MAX_MISSING_PERIODS * period_s else None

    @contextlib.contextmanager
    def _open_stream(self) -> Iterator[Any]:
        # Pass a file object and allow no protocols: FFmpeg treats a name as a URL, and some formats link other files.
        with self.source_file.open("rb") as file, av.open(file, options={"protocol_whitelist": "none"}) as container:
            yield container.streams.video[0]

    def _convert_ticks_to_ns(self, ticks: int) -> int:
        return round(ticks * self._time_base * NS_PER_S)

    def _report_error(self, read_errors: list[str], text: str) -> None:
        if (message := f"{self.source_file.name} {text}") not in read_errors:
            read_errors.append(message)


def _iter_packets(container: Any, *streams: Any) -> Iterator[Any]:
    """Yield the non-empty packets up to the first demuxing error."""
    with contextlib.suppress(av.FFmpegError):
        yield from (packet for packet in container.demux(*streams) if packet.size)


def _build_frame_message(frame: Any, stamp_ns: int) -> Any:
    return make_message(
        IMAGE_TYPE, **build_image_fields(build_header(make_message, stamp_ns), convert_video_frame(frame))
    )
