"""The ranges of `scan/limit`. Every beam has one, because a collision monitor reads NaN and -inf as free."""

import numpy as np

from ...mapping.laser_scan import Scan, UnknownReason


def compute_range_limits(scan: Scan, baseline: float) -> np.ndarray:
    """Return the distance to each beam's obstacle or to the end of its free space, and `range_min` if it has none.

    The other camera cannot see a strip beside every obstacle and at the image's border. So unknown beams that span less
    than the parallax of their nearer neighbour take its range; otherwise no robot could drive.
    """
    free, beam_angle = np.pad(scan.free, 1, constant_values=np.inf), scan.angles[1] - scan.angles[0]
    for start, stop in np.flatnonzero(np.diff(np.isnan(free))).reshape(-1, 2) + 1:
        distance = min(free[start - 1], free[stop])
        is_occluded = (stop - start) * beam_angle * distance <= baseline
        free[start:stop] = distance if is_occluded else 0
    free = np.where(np.isnan(scan.free) & (scan.reasons == UnknownReason.OUT_OF_VIEW), 0, free[1:-1])
    return np.fmin(free, scan.ranges).clip(scan.range_min).astype(np.float32)
