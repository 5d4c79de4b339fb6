"""The reference scene, with known disparity and flow, on which backends are tested and timed."""

import cv2
import numpy as np

from ...core.images import Size
from ...core.results import Frame
from ...inference.backends.probe import generate_probe_texture

FRAME_COUNT = 4
DISPARITY_FRACTION = 1 / 32  # of the width
MOTION_FRACTION = 1 / 100  # of the width, to the right in each frame
LENS_BLUR_PX = 2.0  # without blur, superpixels split into four times as many components as on real images
MARGIN_DIVISOR = 8  # the errors exclude a margin of 1 / MARGIN_DIVISOR at each image edge


def _compute_displacements(size: Size) -> tuple[int, int]:
    """Return the disparity and the motion per frame, in pixels."""
    return max(round(DISPARITY_FRACTION * size[1]), 1), max(round(MOTION_FRACTION * size[1]), 1)


def render_wall_frames(size: Size) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return stereo pairs of a textured wall that translates to the right."""
    (height, width), (disparity, motion) = size, _compute_displacements(size)
    wall = cv2.GaussianBlur(
        generate_probe_texture(height, width + disparity + FRAME_COUNT * motion), (0, 0), LENS_BLUR_PX
    )
    offsets = range((FRAME_COUNT - 1) * motion, -1, -motion)
    return [(wall[:, x : x + width].copy(), wall[:, x + disparity : x + disparity + width].copy()) for x in offsets]


def compute_errors(frame: Frame, reference: Frame | None) -> dict[str, float]:
    """Return the 90th-percentile errors of `frame` in pixels, against the ground truth and against `reference`.

    The superpixel error is the fraction of boundary pixels with no boundary of `reference` within 1 px.
    """
    assert frame.flow
    assert frame.disparity
    assert frame.superpixels
    height, width = frame.disparity.disparity.shape
    interior = np.s_[
        height // MARGIN_DIVISOR : -height // MARGIN_DIVISOR, width // MARGIN_DIVISOR : -width // MARGIN_DIVISOR
    ]
    disparity, motion = _compute_displacements((height, width))
    differences = {"disparity_px": frame.disparity.disparity - disparity, "flow_px": frame.flow.flow - (motion, 0)}
    errors = {}
    if reference and reference.flow and reference.disparity and reference.superpixels:
        differences["disparity_from_cpu_px"] = frame.disparity.disparity - reference.disparity.disparity
        differences["flow_from_cpu_px"] = frame.flow.flow - reference.flow.flow
        boundaries, reference_boundaries = (
            _find_boundaries(superpixels.labels) for superpixels in (frame.superpixels, reference.superpixels)
        )
        near_reference = cv2.dilate(reference_boundaries.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
        errors["borders_from_cpu"] = float((boundaries & ~near_reference).sum()) / max(int(boundaries.sum()), 1)
    errors |= {name: float(np.percentile(np.abs(difference[interior]), 90)) for name, difference in differences.items()}
    return {name: round(value, 3) for name, value in errors.items()}


def _find_boundaries(labels: np.ndarray) -> np.ndarray:
    return (labels[1:, 1:] != labels[1:, :-1]) | (labels[1:, 1:] != labels[:-1, 1:])
