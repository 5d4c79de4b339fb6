"""Distinguishes a reflection in a glossy floor from a negative obstacle. Both appear below the ground plane."""

import numpy as np

from .range_image import RangeImage

DISTANCE_REL_TOL = 0.15  # between an object and its reflection
MIN_REFLECTED_FRACTION = 0.8  # of a sector's points below the ground, for a glossy floor to explain them
MIN_SAMPLE_COUNT, MIN_CORRELATION = 100, 0.2  # a lower correlation over this many samples rules out a reflection
MAX_GRADIENT = 4  # grey levels between adjacent sectors; clipped so that no single corner dominates the correlation


def find_reflective_sectors(
    range_image: RangeImage,
    grey: np.ndarray,
    beams: np.ndarray,
    is_below_ground: np.ndarray,
    distance: np.ndarray,
    source_height: np.ndarray,
) -> np.ndarray:
    """Return a `(sectors,)` mask of where the points below the ground may be reflections.

    A reflection has a source of similar appearance at the same `distance` and at `source_height`. These two and
    `is_below_ground` are `(rows, sectors)`, sampled at the lowest rows and `beams` of `range_image`.
    `grey` is the left image.
    """
    top_rows = len(range_image.slopes) - 1 - range_image.is_inside[::-1, beams].argmax(0)
    source_rows = np.searchsorted(range_image.slopes, source_height / distance)
    is_in_view, source_rows = source_rows <= top_rows, np.minimum(source_rows, top_rows)
    distance_error = np.abs(range_image.distance[source_rows, beams] - distance)
    has_source = is_below_ground & (distance_error < DISTANCE_REL_TOL * distance)

    # A wall that extends down behind stairs passes the geometric test too, but its texture is not mirrored.
    is_compared = has_source & is_in_view
    is_compared = is_compared[:, 1:] & is_compared[:, :-1]
    if np.count_nonzero(is_compared) >= MIN_SAMPLE_COUNT:
        reflection_rows = np.broadcast_to(np.arange(len(distance))[:, None], source_rows.shape)
        brightness = range_image.sample_brightness(grey, np.vstack([reflection_rows, source_rows]), beams)
        gradients = np.diff(brightness).clip(-MAX_GRADIENT, MAX_GRADIENT)
        below, above = (half[is_compared] for half in np.split(gradients, 2))
        if below @ above < MIN_CORRELATION * np.linalg.norm(below) * np.linalg.norm(above):
            return np.zeros(len(beams), bool)
    return has_source.sum(0) >= MIN_REFLECTED_FRACTION * is_below_ground.sum(0)
