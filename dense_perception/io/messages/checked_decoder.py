"""A video decoder that reports corrupt frames.

FFmpeg decodes the padding after a truncated H.265 slice as if it were data, and reports no error. So a second decoder
gets each packet with other padding: only a slice that is read past its end then gives a different frame.
"""

import re
from typing import Any

import av
import numpy as np

from ...core.images import MAX_PIXEL_COUNT

PADDING = b"\xaa" * 8
FIRST_NON_SLICE_TYPE = 32  # of H.265's NAL units


class CheckedDecoder:
    def __init__(self, context: Any) -> None:
        """`context` is an unopened PyAV decoder."""
        # With an `hvcC` header, whose first byte is 1, each NAL unit states its length and FFmpeg checks that.
        is_annex_b_hevc = context.name == "hevc" and not (context.extradata or b"").startswith(b"\1")
        self._context = context
        self._second_context: Any = None
        if is_annex_b_hevc:
            self._second_context = av.CodecContext.create("hevc", "r")
            self._second_context.extradata, self._second_context.thread_count = context.extradata, context.thread_count
        for decoder in filter(None, (context, self._second_context)):
            decoder.options = {"err_detect": "explode", "max_pixels": str(MAX_PIXEL_COUNT)}

    def decode_packet(self, packet: Any) -> list[tuple[Any, bool]]:
        """Return the frames that are ready, each with whether it is intact. None flushes. Raises av.FFmpegError."""
        if self._second_context is None:
            return [(frame, not frame.is_corrupt) for frame in self._context.decode(packet)]
        try:
            references = self._second_context.decode(None if packet is None else av.Packet(_pad_slice(bytes(packet))))
        except av.FFmpegError:
            references = []
        return [
            (frame, not frame.is_corrupt and any(_has_same_pixels(frame, reference) for reference in references))
            for frame in self._context.decode(packet)
        ]


def list_nal_headers(content: bytes) -> list[int]:
    """Return the first byte of each NAL unit of an Annex B stream, which holds the unit's type."""
    return [header[0] for header in re.findall(rb"\x00\x00\x01(.)", content, re.DOTALL)]


def _pad_slice(content: bytes) -> bytes:
    ends_in_slice = any(header >> 1 < FIRST_NON_SLICE_TYPE for header in list_nal_headers(content)[-1:])
    return content + PADDING if ends_in_slice else content


def _has_same_pixels(frame: Any, reference: Any) -> bool:
    sample_bytes = 2 if frame.format.components[0].bits > 8 else 1

    def view_plane(plane: Any) -> np.ndarray:
        return np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width * sample_bytes]

    return all(map(np.array_equal, map(view_plane, frame.planes), map(view_plane, reference.planes)))
