"""The statistics of each superpixel. TensorRT has no scatter-reduce, so each one gathers a fixed number of pixels."""

import torch
from torch import Tensor

from ...config import RegionConfig
from .verification import Tensors

EPSILON = 1e-6


def pool_regions(inputs: Tensors, config: RegionConfig) -> Tensors:
    """Return `statistics`, with a row for each of N regions.

    Its columns are the mean flow (2), the number of samples with a depth, their centroid (3), their
    plane's unit normal (3), and their RMS distance from it. The normal is zero where they are collinear.
    `samples`: `(N, K)` int32 flat pixel indices, and `columns` and `rows` their float32 coordinates; OpenVINO's integer
    arithmetic is inexact. `flow`: `(H, W, 2)`.
    `disparity`: `(H, W)`, and NaN where unknown. `camera`: fx, fy, cx, cy, and fx times the baseline.
    """
    samples = inputs["samples"]
    fx, fy, cx, cy, focal_baseline = (inputs["camera"][index] for index in range(5))

    flow = inputs["flow"].reshape(-1, 2).index_select(0, samples.t().flatten())
    flow = flow.view(samples.shape[1], -1).mean(0).view(-1, 2)
    disparity = inputs["disparity"].flatten().index_select(0, samples.flatten()).view_as(samples)
    is_valid = ~disparity.isnan() & (disparity > config.min_disparity_px)  # on OpenVINO, NaN compares as greater
    disparity, count = torch.where(is_valid, disparity, 1), is_valid.float().sum(1, keepdim=True)
    weights = is_valid / count.clamp(min=1)

    def average(values: Tensor) -> Tensor:
        return (weights * values).sum(1, keepdim=True)

    # A plane is linear in disparity, where the noise is uniform too.
    x, y, depth = inputs["columns"] - cx, inputs["rows"] - cy, focal_baseline / disparity
    mean_x, mean_y, mean_disparity = average(x), average(y), average(disparity)
    dx, dy, dd = x - mean_x, y - mean_y, disparity - mean_disparity
    xx, xy, yy, xd, yd = (
        average(first * second) for first, second in ((dx, dx), (dx, dy), (dy, dy), (dx, dd), (dy, dd))
    )
    determinant = xx * yy - xy * xy
    has_plane = determinant > config.min_plane_width_px**2 / 12 * (xx + yy)
    slope_x, slope_y = (
        (yy * xd - xy * yd) / determinant.clamp(min=EPSILON),
        (xx * yd - xy * xd) / determinant.clamp(min=EPSILON),
    )
    plane = [slope_x * fx, slope_y * fy, mean_disparity - slope_x * mean_x - slope_y * mean_y]
    norm = (plane[0] ** 2 + plane[1] ** 2 + plane[2] ** 2).sqrt().clamp(min=EPSILON)
    roughness = average((depth * (dd - slope_x * dx - slope_y * dy)) ** 2).sqrt() / norm
    centroid = [average(depth * x) / fx, average(depth * y) / fy, average(depth)]
    columns = [count, *centroid, *(-term / norm * has_plane for term in plane), roughness * has_plane]
    return {"statistics": torch.cat([flow, *columns], 1)}
