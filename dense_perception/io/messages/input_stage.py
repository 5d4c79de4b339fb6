"""Converts camera messages to stereo pairs: decodes video, then synchronizes two topics or splits combined images."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...camera.camera_model import Camera
from ...camera.layout import StereoLayout, detect_layout, split_stereo_image
from .decoding import LazyImage, decode_image_message, get_message_image_size
from .synchronization import StereoMessagePair, StereoSynchronizer
from .video import VideoStreamDecoder

COMBINED_IMAGE_NAME = "the image of both cameras"


class InputStage:
    def __init__(self, tolerance_s: float, layout: StereoLayout | None = None) -> None:
        """With a `layout`, every image on the left topic contains both views."""
        self.synchronizer, self._layout = StereoSynchronizer(tolerance_s), layout
        self._streams = {True: VideoStreamDecoder(), False: VideoStreamDecoder()}  # keyed by `is_left`

    def add_message(
        self, message: Any, is_left: bool, alone: bool = False, cameras: Sequence[Camera | None] = ()
    ) -> list[StereoMessagePair]:
        """Return the pairs that `message` completes. With `alone`, a left image is emitted without a right image.

        Until a right image is received, the calibrated size of two `cameras` is used to detect combined images.
        """
        return self._synchronize_images(self._streams[is_left].add_message(message), is_left, alone, cameras)

    def flush(self, alone: bool = False) -> list[StereoMessagePair]:
        """Return the pairs still buffered in the video decoders at the end of a recording."""
        return [
            pair
            for is_left, stream in self._streams.items()
            for pair in self._synchronize_images(stream.flush(), is_left, alone, ())
        ]

    def _synchronize_images(
        self, images: Sequence[Any], is_left: bool, alone: bool, cameras: Sequence[Camera | None]
    ) -> list[StereoMessagePair]:
        pairs = []
        for image in images:
            layout = self._layout or (self._detect_layout(image, cameras) if is_left else None)
            if pair := self.synchronizer.add_message(image, is_left, alone or bool(layout)):
                pairs.append(_split_combined_image(pair, layout) if layout else pair)
        return pairs

    def _detect_layout(self, image: Any, cameras: Sequence[Camera | None]) -> StereoLayout | None:
        if self.synchronizer.right.received_count or len(cameras) < 2 or not (cameras[0] and cameras[1]):
            return None
        size = get_message_image_size(image)
        return detect_layout(size, cameras[0]) if size else None


def _split_combined_image(pair: StereoMessagePair, layout: StereoLayout) -> StereoMessagePair:
    combined = pair.left

    @functools.cache
    def decode_views() -> list[np.ndarray]:
        return split_stereo_image(decode_image_message(combined, COMBINED_IMAGE_NAME), layout, COMBINED_IMAGE_NAME)

    left = LazyImage(combined.header, combined.data, None, lambda _: decode_views()[0])
    return pair._replace(left=left, right=left._replace(load_pixels=lambda _: decode_views()[1]))
