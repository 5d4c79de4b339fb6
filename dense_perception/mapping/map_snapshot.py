"""The map as a caller receives it, and the union of many."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ..core.errors import InputError

UNKNOWN, FREE, OCCUPIED = -1, 0, 100  # as in nav_msgs/OccupancyGrid
TILE_CELLS = 128


@dataclass(frozen=True, eq=False)
class Map:
    """A grid in the world frame. Arrays are `(rows, columns)`, with rows along y, and belong to the caller."""

    occupancy: np.ndarray  # int8: `UNKNOWN`, `FREE` or `OCCUPIED`
    elevation: np.ndarray  # float32 world z of the ground, or of the top of what stands on it; NaN where unknown
    variance: np.ndarray  # of `elevation`, in m²
    clearance: np.ndarray  # metres from the ground to an overhang; zero in other occupied cells, infinite in free ones
    resolution: float  # metres
    origin: np.ndarray  # world x and y of the outer corner of cell [0, 0]
    pose: np.ndarray  # (4, 4): from the left optical frame to the world, in the newest frame

    @cached_property
    def distance(self) -> np.ndarray:
        """float32 metres to the nearest occupied cell, and infinite if there is none."""
        if not (self.occupancy == OCCUPIED).any():
            return np.full(self.occupancy.shape, np.inf, np.float32)
        cells = cv2.distanceTransform((self.occupancy != OCCUPIED).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        return cells * np.float32(self.resolution)


class MapAccumulator:
    """Collects the occupancy of a whole drive. Each cell keeps its last known value, in a byte."""

    def __init__(self) -> None:
        self._tiles: dict[tuple[int, int], np.ndarray] = {}
        self._resolution = 0.0

    def add_map(self, grid: Map) -> None:
        if self._resolution not in (0, grid.resolution):
            raise InputError(f"the map's resolution is {grid.resolution} m, and earlier ones had {self._resolution} m")
        self._resolution = grid.resolution
        first_tile, offset = np.divmod(np.rint(grid.origin[::-1] / grid.resolution).astype(int), TILE_CELLS)
        padding = np.column_stack([offset, -(offset + grid.occupancy.shape) % TILE_CELLS])
        padded = np.pad(grid.occupancy, padding, constant_values=UNKNOWN)
        tiles = padded.reshape(-1, TILE_CELLS, padded.shape[1] // TILE_CELLS, TILE_CELLS).swapaxes(1, 2)
        for index in np.argwhere((tiles != UNKNOWN).any((2, 3))):
            tile = tiles[tuple(index)]
            np.copyto(self._tiles.setdefault(tuple(first_tile + index), tile.copy()), tile, where=tile != UNKNOWN)

    def build_occupancy(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the `occupancy`, `origin` and `resolution` of all known cells, as in a `Map`. It may be empty."""
        if not self._tiles:
            return np.zeros((0, 0), np.int8), np.zeros(2), self._resolution
        indices = np.array(list(self._tiles))
        occupancy = np.full((np.ptp(indices, axis=0) + 1) * TILE_CELLS, UNKNOWN, np.int8)
        for (row, column), tile in zip((indices - indices.min(0)) * TILE_CELLS, self._tiles.values(), strict=True):
            occupancy[row : row + TILE_CELLS, column : column + TILE_CELLS] = tile
        return occupancy, indices.min(0)[::-1] * TILE_CELLS * self._resolution, self._resolution
