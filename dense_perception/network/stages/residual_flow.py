"""The residual flow: where each cell was seen in the previous frame, minus where a static point would have been.

It is accumulated along the flow, so that slow or head-on motion adds up while noise does not.
"""

import torch
from torch import Tensor

from ...config import ResidualFlowConfig
from .operators import make_range, read_pixels
from .verification import Tensors

MIN_DEPTH_M = 1e-3  # metres; a point behind the camera is projected as if at this depth


def accumulate_residual_flow(inputs: Tensors, config: ResidualFlowConfig) -> Tensors:
    """Return `static_points` and `residual` as `(3, h, w)`, `score` as `(h, w)`, and `sums` for the next frame.

    `disparity`, `previous_disparity`, `flow_x`, `flow_y`: `(h, w)` pixels, sampled on a sparse grid. Unknown
    disparities are −1, and the previous one is read where the flow starts. `is_tracked`: `(h, w)` uint8.
    `previous_sums`: `(5, h, w)` decayed sums of the residual's x, y and disparity, the time, and the flow's noise.
    `camera`: fx, fy, cx, cy, and fx times the baseline. `pose`: the row-major 3×4 transform to the previous frame.
    `parameters`: the grid's stride and first pixel, the interval in seconds, and a good match's tolerance in pixels.
    """
    stride, origin, interval, tolerance = (inputs["parameters"][index] for index in range(4))
    flow_x, flow_y, is_tracked = inputs["flow_x"], inputs["flow_y"], inputs["is_tracked"].float()
    disparity = inputs["disparity"].clamp(min=config.min_disparity_px)
    columns, rows = make_range(disparity.shape[1], disparity), make_range(disparity.shape[0], disparity)[:, None]
    x, y = origin + stride * columns, origin + stride * rows
    static_points, (static_x, static_y, static_disparity) = _move_static_points(x, y, disparity, inputs)
    change = inputs["previous_disparity"] - static_disparity
    is_same_surface = (inputs["previous_disparity"] >= 0) & (change.abs() < config.other_surface_fraction * disparity)
    latest = [x - flow_x - static_x, y - flow_y - static_y, change * is_same_surface]
    flow_noise = config.flow_noise_fraction * (flow_x * flow_x + flow_y * flow_y).sqrt()

    # Disoccluded cells must not inherit an object's motion, so a sum restarts where the residual changes.
    previous = _interpolate(inputs["previous_sums"], columns - flow_x / stride, rows - flow_y / stride)
    to_mean, variance = interval / torch.maximum(previous[3], interval), (tolerance + flow_noise) ** 2
    is_continued = (latest[0] - to_mean * previous[0]) ** 2 + (latest[1] - to_mean * previous[1]) ** 2 < variance
    decay = (-interval / config.time_constant_s).exp() * is_continued
    sums = [term + decay * previous[index] for index, term in enumerate((*latest, interval, flow_noise))]

    # A sum of disparity changes has the noise of its first and its last frame alone.
    frame_count = sums[3] / interval
    disparity_noise = config.disparity_noise_px + config.disparity_noise_fraction * disparity
    latest_score = (latest[0] ** 2 + latest[1] ** 2) / variance + (latest[2] / disparity_noise) ** 2
    summed_score = (sums[0] ** 2 + sums[1] ** 2) / (tolerance * frame_count.sqrt() + sums[4]) ** 2
    summed_score = summed_score + (sums[2] / disparity_noise) ** 2
    is_instant = latest_score > config.instant_score**2
    residual = [torch.where(is_instant, latest[axis], sums[axis] / frame_count) for axis in range(3)]
    return {
        "static_points": torch.stack(static_points),
        "residual": torch.stack(residual) * is_tracked,
        "score": torch.maximum(latest_score, summed_score).sqrt() * is_tracked,
        "sums": torch.stack(sums) * is_tracked,
    }


def _move_static_points(x: Tensor, y: Tensor, disparity: Tensor, inputs: Tensors) -> tuple[list[Tensor], list[Tensor]]:
    """Return each point's coordinates in the previous frame, in metres, and its x, y and disparity there."""
    fx, fy, cx, cy, focal_baseline = (inputs["camera"][index] for index in range(5))
    pose, ray_x, ray_y, depth = inputs["pose"], (x - cx) / fx, (y - cy) / fy, focal_baseline / disparity
    points = [
        (pose[row] * ray_x + (pose[row + 1] * ray_y + pose[row + 2])) * depth + pose[row + 3] for row in (0, 4, 8)
    ]
    inverse_depth = 1 / points[2].clamp(min=MIN_DEPTH_M)
    return points, [
        points[0] * inverse_depth * fx + cx,
        points[1] * inverse_depth * fy + cy,
        inverse_depth * focal_baseline,
    ]


def _interpolate(planes: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Read `(C, h, w)` planes bilinearly at `(h, w)` positions. Borders are replicated."""
    left, top = x.floor(), y.floor()
    upper, lower = (
        read_pixels(planes, row, left) * (left + 1 - x) + read_pixels(planes, row, left + 1) * (x - left)
        for row in (top, top + 1)
    )
    return upper + (y - top) * (lower - upper)
