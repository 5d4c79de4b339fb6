"""Label images from the user's detector, moved along the flow to the current frame."""

import functools
import math
import numbers
from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from ..camera.rectification import Rectifier
from ..camera.rectified_pair import RectifiedPair
from ..config import RegionConfig
from ..core.errors import InputError
from ..core.results import Flow
from ..geometry.components import label_components
from ..geometry.sampling import SampleGrid, build_sample_grid

CONFIG = RegionConfig()
GRID_CELL_COUNT, MAX_LABEL = 40_000, 2**31 - 1
STAMP_TOLERANCE_S = 1e-3
MAX_EXPANSION_CELLS = 2  # two cells that are farther apart cannot come from one
MAP_CACHE_SIZE = 8  # one entry per rig in the process

_get_grid = functools.lru_cache(MAP_CACHE_SIZE)(build_sample_grid)


class LabelImage(NamedTuple):
    """Labels for an earlier frame."""

    image: np.ndarray  # (h, w) integers that cover the left input image; zero is unlabelled
    stamp: float  # seconds: of the image that the detector saw


class FlowRecord(NamedTuple):
    stamp: float
    colours: np.ndarray  # (h, w, 3) uint8, on the grid
    flow: np.ndarray | None  # (h, w, 2) pixels, since the previous record


class GridLabels(NamedTuple):
    labels: np.ndarray  # (h, w) int32
    instances: np.ndarray  # (h, w) int32: the connected area of the label image that each cell came from
    grid: SampleGrid


def convert_labels(labels: object, stamp: float) -> LabelImage:
    """Return a checked int32 copy of `labels`. A plain array gets `stamp`."""
    image, stamp = labels if isinstance(labels, LabelImage) else (labels, stamp)
    if not isinstance(stamp, numbers.Real) or not math.isfinite(stamp):
        raise InputError(f"the labels' stamp is {stamp!r}, and must be a number of seconds")
    if not isinstance(image, np.ndarray) or image.ndim != 2 or not image.size or image.dtype.kind not in "biu":
        found = f"{image.dtype} of shape {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
        raise InputError(f"the labels are {found}, and must be an (H, W) array of integers")
    if not 0 <= int(image.min()) <= int(image.max()) <= MAX_LABEL:
        raise InputError(f"the labels range from {image.min()} to {image.max()}, and must be 0 to {MAX_LABEL}")
    return LabelImage(image.astype(np.int32), stamp)


class LabelTracker:
    """Holds the newest label image, and the flow of the frames that a late one may belong to."""

    def __init__(self) -> None:
        self._history: deque[FlowRecord] = deque()
        self._labels: LabelImage | None = None
        self._arrival_stamp = -math.inf

    def is_active(self, stamp: float) -> bool:
        """Return whether labels have arrived so recently that the frame at `stamp` needs its flow."""
        return 0 <= stamp - self._arrival_stamp <= CONFIG.label_timeout_s

    def update(
        self, stamp: float, pair: RectifiedPair, flow: Flow | None, labels: LabelImage | None
    ) -> tuple[GridLabels | None, list[str]]:
        """Record a frame and any new `labels`. Return the newest labels on this frame, and the warnings."""
        history, grid, warnings = self._history, _get_grid(pair.size, GRID_CELL_COUNT), []
        if not flow:
            history.clear()
        grid_flow = _read_nearest(flow.flow, grid.pixels) if flow else None
        history.append(FlowRecord(stamp, _read_nearest(pair.left, grid.pixels), grid_flow))
        while len(history) > 1 and history[1].stamp <= stamp - CONFIG.label_timeout_s:
            history.popleft()
        oldest = max(history[0].stamp, stamp - CONFIG.label_timeout_s)
        if self._labels and self._labels.stamp < oldest - STAMP_TOLERANCE_S:
            self._labels = None
        if labels:
            self._arrival_stamp = stamp
            if not oldest - STAMP_TOLERANCE_S <= labels.stamp <= stamp + STAMP_TOLERANCE_S:
                age, max_age = stamp - labels.stamp, stamp - oldest
                warnings.append(f"labels with an age of {age:.2f} s are ignored: the flow covers 0 to {max_age:.2f} s")
            elif not self._labels or labels.stamp >= self._labels.stamp:
                self._labels = labels
        return self._labels and self._move_labels(self._labels, pair, grid), warnings

    def _move_labels(self, labels: LabelImage, pair: RectifiedPair, grid: SampleGrid) -> GridLabels:
        """Trace each cell back to the labels' stamp, which may lie between two frames."""
        origins, records = grid.pixels, list(self._history)
        for record, earlier in zip(records[:0:-1], records[-2::-1], strict=True):
            if record.stamp <= labels.stamp + STAMP_TOLERANCE_S:
                break
            fraction = (
                1 if labels.stamp <= earlier.stamp else (record.stamp - labels.stamp) / (record.stamp - earlier.stamp)
            )
            assert record.flow is not None
            origins = origins - np.float32(fraction) * _read_nearest(record.flow, _convert_to_cells(origins, grid))
        source = _read_input_image(labels.image, grid.pixels, pair)
        instances = label_components(source[:, 1:] == source[:, :-1], source[1:] == source[:-1]).astype(np.int32)
        if origins is grid.pixels:
            return GridLabels(source, instances, grid)
        is_inside = cv2.inRange(origins, (-0.5, -0.5), (pair.size[1] - 0.5, pair.size[0] - 0.5)) > 0
        moved, cells = _read_input_image(labels.image, origins, pair) * is_inside, _convert_to_cells(origins, grid)
        past = min(records, key=lambda record: abs(record.stamp - labels.stamp))
        _clear_disocclusions(moved, cells, records[-1].colours, past.colours)
        return GridLabels(moved, _read_nearest(instances, cells), grid)


def _read_input_image(image: np.ndarray, pixels: np.ndarray, pair: RectifiedPair) -> np.ndarray:
    """Read `image`, which covers the left input image at any resolution, at the rectified `pixels`."""
    (height, width), input_size = image.shape, pair.input_images[0].shape[:2]
    positions = _read_nearest(_build_input_positions(pair.rectifier), pixels) if pair.rectifier else pixels
    scale = np.array([width / input_size[1], height / input_size[0]], np.float32)
    columns, rows = ((positions + 0.5) * scale).clip(0, (width - 1, height - 1)).astype(np.int32).transpose(2, 0, 1)
    return image[rows, columns]


def _clear_disocclusions(
    labels: np.ndarray, origins: np.ndarray, colours: np.ndarray, past_colours: np.ndarray
) -> None:
    """The background that an object uncovers has the object's origin too. The more similar cell keeps the label."""
    rows, columns = np.nonzero(labels)
    differences = cv2.absdiff(colours, _read_nearest(past_colours, origins))
    errors = cv2.blur(differences, (3, 3))[rows, columns].sum(1)
    order = np.argsort(errors, kind="stable")
    rows, columns = rows[order], columns[order]
    keys = origins[rows, columns].round().astype(np.int64) @ (1, 2**20)
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    is_distant = np.maximum(*(np.abs(axis - axis[first][inverse]) for axis in (rows, columns))) > MAX_EXPANSION_CELLS
    labels[rows[is_distant], columns[is_distant]] = 0


def snap_labels(labels: GridLabels, superpixels: np.ndarray) -> np.ndarray:
    """Return the label that covers most of each superpixel, which may be zero."""
    keys, counts = np.unique(superpixels[labels.grid.slices].astype(np.int64) << 32 | labels.labels, return_counts=True)
    keys = keys[np.argsort(-counts, kind="stable")]
    rows, first = np.unique(keys >> 32, return_index=True)
    snapped = np.zeros(superpixels.max() + 1, np.int32)
    snapped[rows] = keys[first] & MAX_LABEL
    return snapped


def _convert_to_cells(pixels: np.ndarray, grid: SampleGrid) -> np.ndarray:
    return (pixels - grid.stride // 2) / np.float32(grid.stride)


def _read_nearest(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return cv2.remap(values, positions, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)


@functools.lru_cache(MAP_CACHE_SIZE)
def _build_input_positions(rectifier: Rectifier) -> np.ndarray:
    """Return the `(H, W, 2)` x and y in the input image of each rectified pixel."""
    return rectifier(np.dstack(list(np.indices(rectifier.size, np.float32)[::-1])))
