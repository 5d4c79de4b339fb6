"""Writes results as an MPEG-4 video."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2

from ..messages.panels import PanelRenderer
from ..messages.result import SceneResult
from ..messages.topics import build_topic_message
from ..recordings.recording import make_message
from .preallocated_file import PreallocatedFile

QUANTISER = "3"  # MPEG-4 quantiser, from 1 (best quality) to 31
FOOTER_BYTES, INDEX_ENTRY_BYTES = 2**18, 64  # upper bounds on what closing writes: fixed, and per frame


class VideoWriter:
    """Tiles the left image with the result panels. Preallocates disk space for each frame and the footer."""

    def __init__(self, output_directory: Path, topics: Sequence[str], rate_hz: float) -> None:
        self._file, self._topics, self._frame_count = PreallocatedFile(output_directory / "results.mp4"), topics, 0
        self._renderer = PanelRenderer()
        self._container = av.open(self._file.stream, "w", format="mp4")
        options = {"qmin": QUANTISER, "qmax": QUANTISER}
        self._video_stream: Any = self._container.add_stream("mpeg4", Fraction(rate_hz).limit_denominator(10), options)

    def write_frame(self, result: SceneResult, time_ns: int) -> None:
        # The panels draw the camera's path, and not the base's.
        result = replace(result, base_frames=None, settings=result.settings.model_copy(update={"base_frame": ""}))
        messages = {name: build_topic_message(name, result, make_message) for name in self._topics}
        scene = result.scene
        image = self._renderer.draw_frame(scene.image, messages, scene.map.pose if scene.map else None)
        self._file.reserve_bytes(image.nbytes + FOOTER_BYTES + INDEX_ENTRY_BYTES * self._frame_count)
        encoder = self._video_stream.codec_context
        if not self._frame_count:
            encoder.height, encoder.width = (side // 2 * 2 for side in image.shape[:2])
        resized: Any = cv2.resize(image, (encoder.width, encoder.height))
        frame = av.VideoFrame.from_ndarray(resized, "rgb24")
        frame.pts = self._frame_count
        self._container.mux(self._video_stream.encode(frame))
        self._frame_count += 1

    def close(self) -> int:
        if self._frame_count:
            self._container.mux(self._video_stream.encode(None))
        self._container.close()
        self._file.close()
        if not self._frame_count:
            self._file.path.unlink()
        return self._frame_count
