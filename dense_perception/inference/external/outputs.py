"""Conversion of an external model's outputs to a field in pixels."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

import numpy as np

from ...core.images import Size
from ..backends.base import TensorMap
from ..resizing import resize_array
from .source import FieldUnit, Sidecar

MAX_CHANNEL_COUNT = 4  # a longer axis is treated as spatial


@dataclass(frozen=True)
class OutputConvention:
    name: str
    channels: tuple[int, ...]  # the indices of the x and, for flow, the y component
    sign: int
    unit: FieldUnit

    def decode_field(self, outputs: TensorMap, working_size: Size) -> np.ndarray:
        """Return `(h, w, 1)` disparity or `(h, w, 2)` flow in pixels of `working_size`; NaN where out of range."""
        planes = convert_to_planes(outputs[self.name])
        assert planes is not None
        input_size, output_size = np.array(working_size[::-1]), np.array(planes.shape[1::-1])
        pixels_per_unit = {
            "input_pixels": np.ones(2),
            "output_pixels": input_size / output_size,
            "image": input_size,
            "half_image": input_size / 2,
        }
        factors = (self.sign * pixels_per_unit[self.unit][: len(self.channels)]).astype(np.float32)
        values = planes[..., self.channels]
        field = np.where(np.abs(values) < max(working_size) / np.abs(factors), values, np.float32(np.nan)) * factors
        return np.atleast_3d(resize_array(np.ascontiguousarray(field), working_size))


def convert_to_planes(output: np.ndarray) -> np.ndarray | None:
    """Return `output` as `(h, w, C)` float32, or None if it is not a map. Of stacked refinements, use the last."""
    values = np.squeeze(output)
    if values.ndim < 2 or values.dtype.kind not in "fiu":
        return None
    if values.ndim == 2:
        values = values[..., None]
    elif values.shape[-1] > MAX_CHANNEL_COUNT:
        values = np.moveaxis(values, -3, -1)[..., -MAX_CHANNEL_COUNT:]
    planes = values.reshape(-1, *values.shape[-3:])[-1]
    return planes.astype(np.float32, copy=False) if min(planes.shape[:2]) > MAX_CHANNEL_COUNT else None


def enumerate_output_conventions(outputs: TensorMap, axis_count: int, sidecar: Sidecar) -> Iterator[OutputConvention]:
    """Yield the conventions for a field with `axis_count` components that `sidecar` allows, most common first."""
    signs, units = [sidecar.sign] if sidecar.sign else [1, -1], [sidecar.unit] if sidecar.unit else get_args(FieldUnit)
    for name in [sidecar.output] if sidecar.output else reversed(list(outputs)):
        if (planes := convert_to_planes(outputs[name])) is not None:
            for channels in itertools.permutations(range(planes.shape[2]), axis_count):
                yield from (OutputConvention(name, channels, sign, unit) for unit in units for sign in signs)
