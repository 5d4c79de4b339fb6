"""Candidate regions of independent motion. The thresholds are empirical, from synthetic sequences and KITTI."""

from collections.abc import Iterator

import numpy as np

from ..config import TrackingConfig
from ..core.jit import compile_kernel
from ..geometry.components import label_components
from .residual_flow import CellIndices, ResidualFlowField, project_points

CONFIG = TrackingConfig()
MIN_CELL_COUNT, MAX_COMPONENT_COUNT = 10, 64
# Neighbouring cells are connected if they differ by less than this, plus these fractions of residual and disparity.
SIMILARITY_TOL_PX, RESIDUAL_REL_TOL, DISPARITY_REL_TOL = 0.5, 0.25, 0.04
MIN_BACKGROUND_FRACTION = 0.25  # of a foreground region's neighbourhood, which lies behind the region's plane
BACKGROUND_STEP_PX, BACKGROUND_STEP_FRACTION = 0.4, 0.05  # of disparity, by which it does so
MARGIN_FRACTION, MIN_MARGIN_CELLS = 0.5, 3  # the neighbourhood's width on each side, relative to the region's size
BORDER_FRACTION = 0.35  # of a candidate's cells, which may be background
BOX_OUTLIER_PERCENT = 2  # of an object's points, on each side, that its bounding box excludes
DAMPING = 1e-3  # regularises the plane fit of a single row or column of cells


def is_same_surface(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a mask of where the disparities `first` and `second` may belong to one surface."""
    return np.abs(first - second) < SIMILARITY_TOL_PX + DISPARITY_REL_TOL * first


def segment_residual_flow(field: ResidualFlowField) -> Iterator[CellIndices]:
    """Yield connected foreground regions of similar residual flow and disparity, by descending score."""
    is_outlier, disparity, (residual_x, residual_y, _) = (
        field.score > CONFIG.min_residual_score,
        field.disparity,
        field.residual,
    )
    if np.count_nonzero(is_outlier) < MIN_CELL_COUNT:
        return
    squared_tolerance = np.square(SIMILARITY_TOL_PX + RESIDUAL_REL_TOL * np.sqrt(residual_x**2 + residual_y**2))

    def are_connected(first: tuple[slice, slice], second: tuple[slice, slice]) -> np.ndarray:
        is_similar = (
            np.square(residual_x[first] - residual_x[second]) + np.square(residual_y[first] - residual_y[second])
            < squared_tolerance[first]
        )
        return (
            is_outlier[first] & is_outlier[second] & is_similar & is_same_surface(disparity[first], disparity[second])
        )

    labels = label_components(are_connected(np.s_[:, 1:], np.s_[:, :-1]), are_connected(np.s_[1:, :], np.s_[:-1, :]))
    rows, columns = np.nonzero(is_outlier)
    cell_labels = labels[rows, columns]
    weights = np.bincount(cell_labels, np.log1p(field.score[rows, columns]))
    (large_labels,) = np.nonzero(np.bincount(cell_labels) >= MIN_CELL_COUNT)
    for label in large_labels[np.argsort(-weights[large_labels])][:MAX_COMPONENT_COUNT]:
        is_member = cell_labels == label
        if is_foreground(disparity, cells := (rows[is_member], columns[is_member])):
            yield cells


def segment_labels(label_planes: np.ndarray, field: ResidualFlowField) -> Iterator[tuple[CellIndices, int]]:
    """Yield the surfaces that an `(h, w, 2)` map of labels and instances marks, with their labels, largest first.

    A detector's box includes background, and a label that was moved along the flow leaves fragments on it. So a surface
    must be among its instance's largest, and either be foreground or make up most of the instance.
    """
    labels, disparity = label_planes[..., 0], field.disparity
    rows, columns = np.nonzero((labels > 0) & field.is_tracked)
    if not len(rows):
        return
    surfaces = label_components(
        (labels[:, 1:] == labels[:, :-1]) & is_same_surface(disparity[:, 1:], disparity[:, :-1]),
        (labels[1:] == labels[:-1]) & is_same_surface(disparity[1:], disparity[:-1]),
    )[rows, columns]
    instances = label_planes[rows, columns, 1]
    sizes, instance_sizes, largest_sizes = np.bincount(surfaces), np.bincount(instances), dict[int, int]()
    for surface in np.argsort(-sizes)[: min(np.count_nonzero(sizes >= MIN_CELL_COUNT), MAX_COMPONENT_COUNT)]:
        is_member, size = surfaces == surface, sizes[surface]
        cells, instance = select_cells((rows, columns), is_member), int(np.bincount(instances[is_member]).argmax())
        if size >= CONFIG.min_coverage * largest_sizes.setdefault(instance, size) and (
            size >= CONFIG.min_instance_fraction * instance_sizes[instance] or is_foreground(disparity, cells)
        ):
            yield cells, int(labels[cells][0])


def project_track(points: np.ndarray, field: ResidualFlowField) -> CellIndices:
    """Return the cells that show the (N, 3) `points` at their depth."""
    grid, (height, width) = field.grid, field.disparity.shape
    x, y, disparity = project_points(points.T, field.camera)
    rows, columns = (((coordinate - grid.stride // 2) / grid.stride).round() for coordinate in (y, x))
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    cells = rows[is_inside].astype(int), columns[is_inside].astype(int)
    return select_cells(cells, field.is_tracked[cells] & is_same_surface(disparity[is_inside], field.disparity[cells]))


def find_resting_cells(last_points: np.ndarray, size: np.ndarray, field: ResidualFlowField) -> CellIndices | None:
    """Return the cells in a box of `size` around an object's (N, 3) `last_points`, if most of those are still seen."""
    if len(project_track(last_points, field)[0]) < len(last_points) / 2:
        return None
    centre, focal_baseline = compute_bounding_box(last_points)[0], field.camera.focal_baseline
    depth_tolerance = centre[2] * (DISPARITY_REL_TOL + SIMILARITY_TOL_PX * centre[2] / focal_baseline)
    limits = size / 2 + (CONFIG.rest_margin_m, CONFIG.rest_margin_m, depth_tolerance)
    is_at_depth = np.abs(field.disparity * centre[2] - focal_baseline) < limits[2] * field.disparity
    rows, columns = np.nonzero(field.is_tracked & is_at_depth)
    return select_cells((rows, columns), (np.abs(field.unproject_cells((rows, columns)) - centre) < limits).all(1))


def compute_bounding_box(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centre and the size of a box around all but the outermost of the (N, 3) `points`."""
    low, high = np.percentile(points, (BOX_OUTLIER_PERCENT, 100 - BOX_OUTLIER_PERCENT), axis=0)
    return (low + high) / 2, high - low


def select_cells(cells: CellIndices, selection: np.ndarray) -> CellIndices:
    return cells[0][selection], cells[1][selection]


def is_foreground(disparity: np.ndarray, cells: CellIndices) -> bool:
    """Return whether enough of the neighbourhood of `cells` lies behind their plane.

    This rejects shadows and glare, which are coplanar with the surface that they move over.
    """
    return len(cells[0]) >= MIN_CELL_COUNT and _is_foreground(
        disparity, np.ascontiguousarray(cells[0]), np.ascontiguousarray(cells[1])
    )


@compile_kernel
def _is_foreground(disparity: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> bool:
    count = len(rows)
    mean_row, mean_column, mean_disparity = rows.sum() / count, columns.sum() / count, 0.0
    yy, xx, xy, yd, xd = DAMPING, DAMPING, 0.0, 0.0, 0.0
    is_member = np.zeros(disparity.shape, np.uint8)
    top, bottom, left, right = rows[0], rows[0], columns[0], columns[0]
    for row, column in zip(rows, columns):  # noqa: B905, since Numba lacks `strict`
        y, x, value = row - mean_row, column - mean_column, disparity[row, column]
        yy, xx, xy, yd, xd = yy + y * y, xx + x * x, xy + x * y, yd + y * value, xd + x * value
        top, bottom, left, right = min(top, row), max(bottom, row), min(left, column), max(right, column)
        mean_disparity, is_member[row, column] = mean_disparity + value / count, 1
    determinant = xx * yy - xy * xy
    row_slope, column_slope = (xx * yd - xy * xd) / determinant, (yy * xd - xy * yd) / determinant

    margin, neighbour_count, background_count = max(round(MARGIN_FRACTION * count**0.5), MIN_MARGIN_CELLS), 0, 0
    for row in range(max(top - margin, 0), min(bottom + margin + 1, disparity.shape[0])):
        for column in range(max(left - margin, 0), min(right + margin + 1, disparity.shape[1])):
            if not is_member[row, column] and disparity[row, column] >= 0:
                plane = mean_disparity + row_slope * (row - mean_row) + column_slope * (column - mean_column)
                neighbour_count += 1
                background_count += disparity[row, column] < plane - (
                    BACKGROUND_STEP_PX + BACKGROUND_STEP_FRACTION * mean_disparity
                )
    return background_count > MIN_BACKGROUND_FRACTION * neighbour_count


def select_core_cells(field: ResidualFlowField, cells: CellIndices) -> CellIndices:
    """Return the `cells` with the highest scores. An estimator spreads an object's flow into its background."""
    return select_cells(cells, np.sort(np.argsort(field.score[cells])[int(BORDER_FRACTION * len(cells[0])) :]))


def grow_region(
    field: ResidualFlowField, seed: CellIndices, displacement: np.ndarray, is_assigned: np.ndarray
) -> CellIndices:
    """Return the cells connected to `seed` that its per-frame `displacement` explains better than zero motion."""
    disparity, moved_points = field.disparity, field.static_points - displacement.astype(np.float32)[:, None, None]
    expected = project_points(moved_points, field.camera) - project_points(field.static_points, field.camera)
    model_error, static_error = (
        np.sqrt(np.square(error).sum(0)) for error in (field.residual - expected, field.residual)
    )
    is_inlier = (
        field.is_tracked
        & ~is_assigned
        & (model_error < np.minimum(static_error, field.tolerance + RESIDUAL_REL_TOL * static_error))
    )
    labels = label_components(
        is_inlier[:, 1:] & is_inlier[:, :-1] & is_same_surface(disparity[:, 1:], disparity[:, :-1]),
        is_inlier[1:] & is_inlier[:-1] & is_same_surface(disparity[1:], disparity[:-1]),
    )
    is_seed_label = np.zeros(labels.max() + 1, bool)
    is_seed_label[labels[seed]] = True
    rows, columns = np.nonzero(is_inlier & is_seed_label[labels])
    return rows, columns
