"""Buffers the optional colour image that colours the point cloud."""

import dataclasses
from collections import deque
from typing import Any

from ...core.errors import InputError
from ...core.images import IntensityRange, convert_to_rgb
from .decoding import decode_image_message
from .result import SceneResult
from .synchronization import NS_PER_S, SYNC_QUEUE_SIZE, get_stamp_ns
from .video import VideoStreamDecoder

COLOUR_IMAGE_NAME = "the colour image"


class ColourImageBuffer:
    def __init__(self) -> None:
        self._messages: deque[Any] = deque(maxlen=SYNC_QUEUE_SIZE)
        self._intensity_range: IntensityRange | None = None
        self._stream = VideoStreamDecoder()

    def add_message(self, message: Any) -> None:
        self._messages.extend(self._stream.add_message(message))

    def attach_colour(self, result: SceneResult) -> SceneResult:
        """Attach the colour image within `sync_tolerance` of the stamp, if any. Raises InputError if it is invalid."""
        by_skew = {abs(get_stamp_ns(message) - get_stamp_ns(result)): message for message in self._messages.copy()}
        if not by_skew or min(by_skew) > result.settings.sync_tolerance * NS_PER_S:
            return result
        decoded = decode_image_message(by_skew[min(by_skew)], COLOUR_IMAGE_NAME)
        (image,), self._intensity_range = convert_to_rgb([(COLOUR_IMAGE_NAME, decoded)], self._intensity_range)
        if image.shape != result.scene.image.shape:
            raise InputError(
                f"{COLOUR_IMAGE_NAME} is {image.shape[1]}x{image.shape[0]}, "
                f"but the left image's size is {result.scene.image.shape[1]}x{result.scene.image.shape[0]}"
            )
        return dataclasses.replace(result, colour_image=image)
