"""The values of a validity map."""

import enum

OUTSIDE = 255  # in a range image, instead of a `Validity`: the ray is outside the image


class Validity(enum.IntEnum):
    """Whether a pixel's disparity is valid, or why not. If several reasons apply, the highest value is used."""

    KNOWN = 0
    EDGE = 1  # a flying pixel: matched, but interpolated between two surfaces at a depth edge
    UNSURE = 2  # its confidence is below `min_confidence`, or below the higher threshold at an edge or a poor match
    BLANK = 3  # in a constant-valued area, as where the sensor saturates, and without high confidence
    OUT_OF_VIEW = 4  # its match lies outside the right image, or the pixel outside the raw left one
    UNMATCHED = 5  # in a wide area where the two images differ at the estimated disparity
    UNPLACED = 6  # on a thin structure that may be nearer than it was estimated
    FAULT = 7  # the rig has a fault, so no pixel is valid
    BODY = 8  # on the robot itself, by `body_mask`
