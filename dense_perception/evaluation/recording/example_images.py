"""Example images of a false positive or negative: the frame, a top view, and a later, closer frame."""

from collections.abc import Sequence

import cv2
import numpy as np

from ...io.messages.top_view import FREE_COLOUR, OCCUPIED_COLOUR, PATH_COLOUR, RANGE_MARGIN_FACTOR, TopViewCanvas
from ..metric_accumulator import THUMBNAIL_WIDTH_PX, encode_thumbnail
from .log import FailureExample
from .observation import FrameObservation
from .occupancy_prediction import OccupancyPrediction, to_xy

ERROR_COLOUR = (255, 0, 255)
MIN_VIEW_RANGE_M = 3.0  # of the top view
RANGE_RING_COUNT = 3  # approximate
CLOSE_UP_RANGE_FRACTION = 0.55  # preferred range of a cell in the later frame, relative to its initial range
MARKER_TOP_M = 0.4  # height above the camera of the vertical line that marks a cell
MIN_MARKER_DISTANCE_M = 0.2  # in front of the camera
MARKER_OPACITY = 0.35


def render_example(
    error_type: str,
    method: str,
    error_cells: np.ndarray,
    current: FrameObservation,
    later: Sequence[FrameObservation],
    driven_path: np.ndarray,
) -> FailureExample:
    """Render an example. `error_cells` and `driven_path` are complex positions relative to `current`."""
    assert current.frame
    nearest = error_cells[np.abs(error_cells).argmin()]

    def compute_view_cost(observation: FrameObservation) -> tuple[bool, float]:
        position = observation.transform_from(current, np.array([nearest]))
        range_error = abs(abs(position[0]) - CLOSE_UP_RANGE_FRACTION * abs(nearest))
        return not observation.predictions[method].is_in_view(position)[0], range_error

    best_view = min(later, key=compute_view_cost)
    return FailureExample(
        kind=error_type,
        method=method,
        seconds=current.frame.seconds,
        weight=len(error_cells),
        captions=[f"{abs(nearest):.1f} m away", "top view", f"{best_view.stamp - current.stamp:.1f} s later"],
        pictures=[
            _draw_markers(current, error_cells),
            _draw_top_view(current.predictions[method], error_cells, driven_path),
            _draw_markers(best_view, best_view.transform_from(current, error_cells)),
        ],
    )


def _draw_markers(observation: FrameObservation, error_cells: np.ndarray) -> bytes:
    image = cv2.imdecode(np.frombuffer(observation.thumbnail, np.uint8), cv2.IMREAD_COLOR)
    assert image is not None
    image, ground_plane = cv2.cvtColor(image, cv2.COLOR_BGR2RGB), observation.ground_plane
    positions = to_xy(error_cells[error_cells.real > MIN_MARKER_DISTANCE_M])
    bottom_pixels, top_pixels = (
        observation.camera.left.project_points(np.c_[positions, np.full(len(positions), height)] @ ground_plane.level)
        * THUMBNAIL_WIDTH_PX
        / observation.image_width
        for height in (-ground_plane.height, MARKER_TOP_M)
    )
    overlay = image.copy()
    cv2.polylines(
        overlay, list(np.stack([bottom_pixels, top_pixels], 1).round().astype(np.int32)), False, ERROR_COLOUR, 2
    )
    return encode_thumbnail(cv2.addWeighted(image, 1 - MARKER_OPACITY, overlay, MARKER_OPACITY, 0))


def _draw_top_view(prediction: OccupancyPrediction, error_cells: np.ndarray, driven_path: np.ndarray) -> bytes:
    view_range = max(MIN_VIEW_RANGE_M, 1.3 * float(np.abs(error_cells).max()))
    canvas = TopViewCanvas((THUMBNAIL_WIDTH_PX, 3 * THUMBNAIL_WIDTH_PX // 4), RANGE_MARGIN_FACTOR * view_range)
    beam_ends = prediction.free_ranges * np.exp(1j * prediction.angles)
    canvas.draw_polyline(to_xy(np.column_stack([0 * beam_ends, beam_ends]).ravel()), FREE_COLOUR)
    canvas.draw_range_rings(round(view_range / RANGE_RING_COUNT))
    canvas.draw_polyline(to_xy(driven_path), PATH_COLOUR)
    for cells, colour, radius in ((prediction.occupied_cells, OCCUPIED_COLOUR, 2), (error_cells, ERROR_COLOUR, 3)):
        for point in to_xy(cells):
            canvas.draw_dot(point, colour, radius)
    return encode_thumbnail(canvas.image)
