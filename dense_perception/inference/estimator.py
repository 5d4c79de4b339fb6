"""The interface between the networks and the rest of the package."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from ..core.images import Size
from ..core.results import Frame

OUTPUTS = ("flow", "disparity", "superpixels")
# In pixels. Rounding a working size down to the network's stride does not count as downscaling.
STRIDE_ROUNDING_TOLERANCE = 0.1


class EstimateRequest(NamedTuple):
    """The inputs for one frame. Images are `(H, W, 3)` uint8 RGB."""

    outputs: Collection[str]
    left: np.ndarray
    right: np.ndarray | None = None  # required for disparity
    superpixel_count: int = 0
    flow_state: Any = None  # from the previous frame's `EstimateResult`; required for flow
    frame_id: object = None  # consecutive requests with the same object share a left image, which is encoded once
    finishes_superpixels: bool = True  # otherwise they are `SuperpixelCells`

    @property
    def size(self) -> Size:
        return self.left.shape[0], self.left.shape[1]


class EstimateResult(NamedTuple):
    frame: Frame  # its disparity is in image pixels, sampled on the grid of the working size
    flow_state: Any  # input for the next frame's flow. The caller stores it, so streams can share an estimator.


class Estimator(ABC):
    """A model that reports its outputs, working size and search range. Sizes are `(height, width)`."""

    outputs: tuple[str, ...]
    """The supported subset of `OUTPUTS`."""

    @abstractmethod
    def get_working_size(self, output: str, size: Size) -> Size:
        """Return the resolution at which `output` is computed for an image of `size`."""

    @abstractmethod
    def max_disparity(self, size: Size) -> float:
        """Return the upper limit of the disparity search, in pixels of an image of `size`."""

    def get_downscale_factor(self, output: str, size: Size) -> int:
        """Return the ratio of the image width to the working width for `output`, rounded up."""
        return max(math.ceil(size[1] / self.get_working_size(output, size)[1] - STRIDE_ROUNDING_TOLERANCE), 1)

    def can_match_textureless_surfaces(self, size: Size) -> bool:
        """Return whether, at `size`, a textureless bar or board is known to get the disparity of its edges."""
        return False

    @abstractmethod
    def prepare(self, output: str, size: Size, count: int) -> None:
        """Compile the models for `output`, with `count` superpixels. Other threads may call `estimate` meanwhile."""

    @abstractmethod
    def is_prepared(self, output: str, size: Size, count: int) -> bool:
        """Return whether `prepare` would return immediately."""

    @abstractmethod
    def estimate(self, request: EstimateRequest) -> EstimateResult:
        """Compute the requested outputs, compiling any model that has not been prepared."""
