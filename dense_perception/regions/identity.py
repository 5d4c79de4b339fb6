"""Region ids that last from frame to frame."""

import numpy as np

from ..config import RegionConfig
from ..core.jit import compile_kernel
from .statistics import FLOW_FIELDS, read_fields

CONFIG = RegionConfig()
MAX_ID = 2**32 - 1


class RegionIdentifier:
    """Gives each region the id of the previous region that most of its pixels came from, if no other has more."""

    def __init__(self) -> None:
        self.previous_superpixels: np.ndarray | None = None
        self._ids, self._issued_count = np.zeros(0, np.uint32), 0

    def reset(self) -> None:
        """End all regions. Their ids are not reused."""
        self.previous_superpixels = None

    def assign_ids(self, superpixels: np.ndarray, samples: np.ndarray, table: np.ndarray) -> np.ndarray:
        """Return the id of each of `superpixels`, given their `(N, K)` flat pixel `samples` and their `table`."""
        ids = np.zeros(len(samples), np.uint32)
        if self.previous_superpixels is not None:
            flow = read_fields(table, FLOW_FIELDS)
            origins, fractions = _vote_for_origins(samples, flow, self.previous_superpixels, len(self._ids))
            order = np.argsort(-fractions * table["pixel_count"], kind="stable")
            order = order[fractions[order] >= CONFIG.min_overlap_fraction]
            successors = order[np.unique(origins[order], return_index=True)[1]]
            ids[successors] = self._ids[origins[successors]]
        (new_rows,) = np.nonzero(ids == 0)
        ids[new_rows] = (self._issued_count + np.arange(len(new_rows))) % MAX_ID + 1
        self.previous_superpixels, self._ids = superpixels.copy(), ids
        self._issued_count += len(new_rows)
        return ids


@compile_kernel
def _vote_for_origins(
    samples: np.ndarray, flow: np.ndarray, previous: np.ndarray, previous_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the most frequent previous label at the origins of each row of `samples`, and its fraction of them."""
    (height, width), (count, sample_count) = previous.shape, samples.shape
    origins, fractions, votes = np.zeros(count, np.int64), np.zeros(count), np.zeros(previous_count, np.int32)
    inverse_width = 1 / width
    for row in range(count):
        for index in samples[row]:
            y = int((index + 0.5) * inverse_width)
            source_x, source_y = index - y * width + 0.5 - flow[row, 0], y + 0.5 - flow[row, 1]
            if 0 <= source_x < width and 0 <= source_y < height:
                label = previous[int(source_y), int(source_x)]
                votes[label] += 1
                if votes[label] > votes[origins[row]]:
                    origins[row] = label
        fractions[row] = votes[origins[row]] / sample_count
        votes.fill(0)
    return origins, fractions
