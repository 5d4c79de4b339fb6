"""Decodes H.264 and H.265 in sensor_msgs/CompressedImage. Each message holds one frame of an Annex B stream."""

import re
import statistics
from collections import deque
from importlib.util import find_spec
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...core.extras import format_pip_command
from .decoding import LazyImage
from .h264 import NAL_IDR_SLICE, FrameGapDetector
from .synchronization import get_stamp_ns

CODEC_PATTERNS = {
    "h264": re.compile(r"[hx]\.?264|\bavc", re.IGNORECASE),
    "hevc": re.compile(r"[hx]\.?265|hevc", re.IGNORECASE),
}
UNSUPPORTED_CODEC_PATTERN = re.compile("av1|vp[89]|mpeg[124]", re.IGNORECASE)
MAX_REORDER_FRAMES = 16  # upper bound on the frames that a decoder buffers for reordering
# A stamp gap above this many median intervals counts as frame loss: after a long gap, `frame_num` can match by chance.
MAX_GAP_INTERVALS = 2.5
AWAITING_KEY_FRAME = "cannot be decoded until the next key frame of its video stream"


def convert_video_frame(frame: Any) -> np.ndarray:
    """Convert a PyAV frame to an RGB or grey array of uint8 or uint16."""
    is_high_bit_depth, is_grey = frame.format.components[0].bits > 8, frame.format.name.startswith("gray")
    format_8_bit, format_16_bit = ("gray", "gray16le") if is_grey else ("rgb24", "rgb48le")
    return np.ascontiguousarray(frame.to_ndarray(format=format_16_bit if is_high_bit_depth else format_8_bit))


def _wrap_decoded_frame(message: Any, frame: Any) -> LazyImage:
    return LazyImage(message.header, message.data, (frame.height, frame.width), lambda _: convert_video_frame(frame))


def _wrap_decode_error(message: Any, reason: str) -> LazyImage:
    def raise_error(name: str) -> np.ndarray:
        raise InputError(f"{name} {reason}")

    return LazyImage(message.header, message.data, None, raise_error)


class VideoStreamDecoder:
    """Decodes one topic. Frames reference earlier frames, so every message must be added, in order."""

    def __init__(self) -> None:
        self._codec: str | None = None
        self._decoder: Any = None
        self._gap_detector = FrameGapDetector()
        self._packet_count = 0
        self._pending: dict[int, Any] = {}  # packet index -> message whose frame is still in the decoder
        self._last_error_index = 1  # last packet that was corrupt or followed a lost packet
        self._last_key_frame_index = 0
        self._last_stamp_ns: int | None = None
        self._intervals_ns: deque[int] = deque(maxlen=9)

    def add_message(self, message: Any) -> list[Any]:
        """Return the images now ready for `decode_image_message`. A non-video message is returned unchanged."""
        image_format = getattr(message, "format", "")
        codec = next((name for name, pattern in CODEC_PATTERNS.items() if pattern.search(image_format)), None)
        if codec is None and UNSUPPORTED_CODEC_PATTERN.search(image_format):
            return [_wrap_decode_error(message, f"is {image_format} video, and only H.264 and H.265 are decoded")]
        if codec is None:
            return [message]
        if codec != self._codec and find_spec("av") is None:
            return [
                _wrap_decode_error(
                    message, f"is {image_format} video, which needs PyAV: run {format_pip_command('av')}"
                )
            ]
        import av

        from .checked_decoder import FIRST_NON_SLICE_TYPE, CheckedDecoder, list_nal_headers

        if codec != self._codec:
            context = av.CodecContext.create(codec, "r")
            context.thread_count = 1
            self._codec, self._decoder = codec, CheckedDecoder(context)
        content, self._packet_count = bytes(message.data), self._packet_count + 1
        if codec == "h264" and not self._gap_detector.is_consecutive(content):
            self._last_error_index = self._packet_count
        try:
            packet = av.Packet(content or b"\0")  # an empty packet would signal the end of the stream
            packet.pts = self._packet_count
            frames = self._decoder.decode_packet(packet)
        except av.FFmpegError:
            headers = list_nal_headers(content)
            if headers and all(
                header & 0x1F > NAL_IDR_SLICE if codec == "h264" else header >> 1 >= FIRST_NON_SLICE_TYPE
                for header in headers
            ):
                return []  # only parameter sets
            self._last_error_index = self._packet_count
            return [_wrap_decode_error(message, AWAITING_KEY_FRAME)]
        self._pending[self._packet_count] = message
        self._pending.pop(self._packet_count - MAX_REORDER_FRAMES, None)
        return self._wrap_frames(frames)

    def flush(self) -> list[Any]:
        """Return the images still buffered in the decoder at the end of the stream."""
        if self._decoder is None:
            return []
        decoder, self._codec, self._decoder = self._decoder, None, None
        return self._wrap_frames(decoder.decode_packet(None))

    def _wrap_frames(self, frames: list[tuple[Any, bool]]) -> list[Any]:
        images = []
        for frame, is_intact in frames:
            if (message := self._pending.pop(frame.pts, None)) is None:
                continue
            if not self._is_stamp_continuous(get_stamp_ns(message)) or not is_intact:
                self._last_error_index = max(self._last_error_index, frame.pts)
            if frame.key_frame and is_intact:
                self._last_key_frame_index = frame.pts
            has_valid_references = self._last_key_frame_index >= self._last_error_index
            images.append(
                _wrap_decoded_frame(message, frame)
                if has_valid_references and is_intact
                else _wrap_decode_error(message, AWAITING_KEY_FRAME)
            )
        return images

    def _is_stamp_continuous(self, stamp_ns: int) -> bool:
        previous_ns, self._last_stamp_ns = self._last_stamp_ns, stamp_ns
        if previous_ns is None:
            return True
        median_interval_ns = statistics.median_low(self._intervals_ns) if self._intervals_ns else stamp_ns - previous_ns
        self._intervals_ns.append(stamp_ns - previous_ns)
        return 0 <= stamp_ns - previous_ns <= MAX_GAP_INTERVALS * median_interval_ns
