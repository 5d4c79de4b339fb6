"""Conversion of an image pair to the input tensors of an external model."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ...core.images import Size
from ..backends.base import DYNAMIC_DIM, TensorSpec
from ..resizing import resize_array
from .source import ModelSource, ValueRange

CHANNEL_COUNTS = (1, 2, 3, 6)  # grey or colour, of one image or of both
# The (offsets, divisors) that normalise uint8 values. ImageNet's are torchvision's mean and std, times 255.
NORMALISATIONS: dict[ValueRange, tuple[tuple[float, ...], tuple[float, ...]]] = {
    "0..255": ((0,), (1,)),
    "0..1": ((0,), (255,)),
    "-1..1": ((127.5,), (127.5,)),
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
}
# For a model with dynamic input shapes:
SIDE_MULTIPLE_PX = 32  # a multiple of the coarsest stride of RAFT-Stereo, FoundationStereo and NeuFlow
MIN_SIDE_PX = 128  # the minimum for RAFT's correlation pyramid
MAX_PIXEL_COUNT = 1280 * 736  # larger images are downscaled, which bounds time and memory


@dataclass(frozen=True)
class ImageInput:
    """One input tensor of the model, which holds one image or both."""

    leading_shape: tuple[int, ...]  # the dimensions before the image's
    channel_count: int
    channels_last: bool
    size: Size  # a side may be `DYNAMIC_DIM`
    dtype: np.dtype

    @property
    def image_count(self) -> int:
        return math.prod(self.leading_shape) * (1 if self.channel_count in (1, 3) else 2)

    def get_shape(self, working_size: Size) -> tuple[int, ...]:
        size = [
            working_side if side == DYNAMIC_DIM else side
            for side, working_side in zip(self.size, working_size, strict=True)
        ]
        return (
            (*self.leading_shape, *size, self.channel_count)
            if self.channels_last
            else (*self.leading_shape, self.channel_count, *size)
        )

    def build_tensor(self, images: list[np.ndarray], value_range: ValueRange, is_bgr: bool) -> np.ndarray:
        """Return the normalised input tensor for uint8 RGB `images` of the working size."""
        shape = self.get_shape(images[0].shape[:2])
        height, width = shape[-3:-1] if self.channels_last else shape[-2:]
        offsets, divisors = NORMALISATIONS[value_range]
        planes = []
        for image in (resize_array(original, (height, width)) for original in images):
            channels = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)] if self.channel_count < 3 else cv2.split(image)
            scaled = [
                (plane.astype(np.float32) - offsets[index % len(offsets)]) / divisors[index % len(divisors)]
                for index, plane in enumerate(channels)
            ]
            planes += scaled[::-1] if is_bgr else scaled
        stack = np.stack(planes).reshape(*self.leading_shape, self.channel_count, height, width)
        return np.ascontiguousarray(np.moveaxis(stack, -3, -1) if self.channels_last else stack, self.dtype)


class InputAdapter:
    """Supports one input for both images, one per image, or one per image at two sizes (as in CREStereo)."""

    def __init__(self, source: ModelSource, specs: dict[str, TensorSpec]) -> None:
        sidecar, description = source.sidecar, ", ".join(f"{name} {spec.shape}" for name, spec in specs.items())
        inputs = {
            name: image_input
            for name, spec in specs.items()
            if (image_input := _parse_image_input(spec, sidecar.layout, len(specs) == 1))
        }
        if len(inputs) < len(specs) or [image_input.image_count for image_input in inputs.values()] not in (
            [2],
            [1] * 2,
            [1] * 4,
        ):
            raise source.make_error(f"it takes {description or 'nothing'}, and must take two images and nothing else")
        self._inputs, self._is_bgr = inputs, sidecar.colours == "BGR"
        self.has_uint8_input = any(image_input.dtype == np.uint8 for image_input in inputs.values())

        declared_size, configured_size = (
            max(image_input.size for image_input in inputs.values()),
            (sidecar.height, sidecar.width),
        )
        if any(
            side and fixed_side not in (DYNAMIC_DIM, side)
            for side, fixed_side in zip(configured_size, declared_size, strict=True)
        ):
            raise source.make_error(f"it takes {description}, which is not the size in its sidecar")
        self._size = [side or fixed_side for side, fixed_side in zip(configured_size, declared_size, strict=True)]

    def get_working_size(self, size: Size) -> Size:
        scale = min(math.sqrt(MAX_PIXEL_COUNT / (size[0] * size[1])), 1)
        height, width = (
            max(round(side * scale / SIDE_MULTIPLE_PX) * SIDE_MULTIPLE_PX, MIN_SIDE_PX)
            if fixed_side == DYNAMIC_DIM
            else fixed_side
            for side, fixed_side in zip(size, self._size, strict=True)
        )
        return height, width

    def get_shapes(self, working_size: Size) -> dict[str, tuple[int, ...]]:
        return {name: image_input.get_shape(working_size) for name, image_input in self._inputs.items()}

    def build_tensors(self, pair: list[np.ndarray], value_range: ValueRange) -> dict[str, np.ndarray]:
        return {
            name: image_input.build_tensor(
                pair if image_input.image_count == 2 else [pair[index % 2]], value_range, self._is_bgr
            )
            for index, (name, image_input) in enumerate(self._inputs.items())
        }


def _parse_image_input(spec: TensorSpec, layout: str | None, is_only_input: bool) -> ImageInput | None:
    """Return the image layout of an input, or None if `spec` does not describe an image."""
    if len(spec.shape) < 3 or not (spec.dtype.kind == "f" or spec.dtype == np.uint8):
        return None
    leading_shape, axes = [1 if length == DYNAMIC_DIM else length for length in spec.shape[:-3]], spec.shape[-3:]
    channels_last = layout == "NHWC" if layout else axes[0] not in CHANNEL_COUNTS and axes[2] in CHANNEL_COUNTS
    channel_count, size = (axes[2], (axes[0], axes[1])) if channels_last else (axes[0], (axes[1], axes[2]))
    if channel_count == DYNAMIC_DIM:
        channel_count = 6 if is_only_input else 3
    if channel_count not in CHANNEL_COUNTS or any(side != DYNAMIC_DIM and side <= max(CHANNEL_COUNTS) for side in size):
        return None
    if is_only_input and channel_count in (1, 3) and math.prod(leading_shape) == 1 and DYNAMIC_DIM in spec.shape[:-3]:
        leading_shape[-1] = 2  # stack both images along the dynamic batch axis
    return ImageInput(tuple(leading_shape), channel_count, channels_last, size, spec.dtype)
