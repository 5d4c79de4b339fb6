"""The table of regions: sampling of each superpixel, and the statistics that the pooling stage returns."""

import numpy as np

from ..camera.pinhole import StereoCamera
from ..config import RegionConfig
from ..core.jit import compile_kernel
from ..core.results import Flow
from ..inference.shared_estimator import SharedEstimator
from ..inference.superpixels.regions import relabel_borders
from ..inference.superpixels.run_length import LabelRuns, encode_runs, find_adjacent_runs

CONFIG = RegionConfig()
POSITION_FIELDS, NORMAL_FIELDS = ("x", "y", "z"), ("normal_x", "normal_y", "normal_z")
COLOUR_FIELDS, FLOW_FIELDS = ("red", "green", "blue"), ("flow_x", "flow_y")
REGION_DTYPE = np.dtype(
    [
        *((name, "<f4") for name in POSITION_FIELDS),
        ("id", "<u4"),
        ("pixel_count", "<u4"),
        *((name, "<f4") for name in (*NORMAL_FIELDS, "roughness", "height", *COLOUR_FIELDS, *FLOW_FIELDS)),
        ("label", "<i4"),
        ("traversable", "<f4"),
    ]
)
# Each sample has another offset within its stratum, so that the samples do not align in a few columns.
SAMPLE_QUANTILES = (
    np.arange(CONFIG.sample_count) + np.arange(CONFIG.sample_count) * 0.618034 % 1
) / CONFIG.sample_count


def build_region_table(
    estimator: SharedEstimator,
    superpixels: np.ndarray,
    max_count: int,
    image: np.ndarray,
    flow: Flow | None,
    depth: tuple[np.ndarray, StereoCamera] | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a `REGION_DTYPE` row for each superpixel, and the `(N, K)` flat indices of the pooled pixels.

    `depth` is the disparity and its camera. `height` is NaN, and `id`, `label` and `traversable` are zero.
    """
    # The stage has `max_count` rows, so that it is compiled once.
    runs = encode_runs(superpixels)
    pixel_counts, samples = _sample_runs(*runs, max_count, SAMPLE_QUANTILES)
    count = int(np.count_nonzero(pixel_counts))
    rows = samples // superpixels.shape[1]
    inputs = {
        "samples": samples,
        "columns": (samples - rows * superpixels.shape[1]).astype(np.float32),
        "rows": rows.astype(np.float32),
        "flow": flow.flow if flow else np.zeros((*superpixels.shape, 2), np.float32),
        "disparity": depth[0] if depth else np.zeros(superpixels.shape, np.float32),
        "camera": np.array([*vars(depth[1].left).values(), depth[1].focal_baseline] if depth else [1] * 5, np.float32),
    }
    statistics = estimator.run_stage("region_pooling", inputs)["statistics"][:count].T.copy()
    mean_flow, valid_count, centroid, plane = np.split(statistics, [2, 3, 6])
    # Texture varies too much within a region for a sample, and the host has the image.
    colour = _sum_colours(*runs, np.ascontiguousarray(image).reshape(len(image), -1), count).T / pixel_counts[:count]
    has_depth = valid_count[0] >= CONFIG.min_valid_fraction * CONFIG.sample_count
    centroid[:, ~has_depth] = plane[:, ~(has_depth & plane.any(0))] = np.nan

    table = np.zeros(count, REGION_DTYPE)
    table["pixel_count"], table["height"] = pixel_counts[:count], np.nan
    write_fields(
        table, (*COLOUR_FIELDS, *POSITION_FIELDS, *NORMAL_FIELDS, "roughness"), np.vstack([colour, centroid, plane]).T
    )
    write_fields(table, FLOW_FIELDS, mean_flow.T if flow else np.full((count, 2), np.nan))
    return table, samples[:count]


def find_adjacent_regions(superpixels: np.ndarray) -> np.ndarray:
    """Return the `(M, 2)` int32 pairs of labels that share an edge, in ascending order."""
    runs = LabelRuns(*encode_runs(superpixels))
    return np.unique(relabel_borders(find_adjacent_runs(*runs)[1], runs.labels.view(np.uint32)), axis=0).astype(
        np.int32
    )


def read_fields(table: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
    return np.column_stack([table[name] for name in names])


def write_fields(table: np.ndarray, names: tuple[str, ...], values: np.ndarray) -> None:
    for name, column in zip(names, values.T, strict=True):
        table[name] = column


@compile_kernel
def _sum_colours(
    labels: np.ndarray, ends: np.ndarray, row_offsets: np.ndarray, rows: np.ndarray, count: int
) -> np.ndarray:
    """Return each label's `(count, 3)` sums. `rows` is the `(H, 3·W)` uint8 image."""
    sums = np.zeros((count, 3), np.int64)
    for y, row in enumerate(rows):
        start = 0
        for run in range(row_offsets[y], row_offsets[y + 1]):
            red = green = blue = 0
            for index in range(3 * start, 3 * ends[run], 3):
                red, green, blue = red + row[index], green + row[index + 1], blue + row[index + 2]
            for channel, total in enumerate((red, green, blue)):
                sums[labels[run], channel] += total
            start = ends[run]
    return sums


@compile_kernel
def _sample_runs(
    labels: np.ndarray, ends: np.ndarray, row_offsets: np.ndarray, count: int, quantiles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each label's pixel count, and the flat indices of its pixels at the ascending `quantiles`."""
    totals, starts = np.zeros(count, np.int64), np.empty(len(ends) + 1, np.int64)
    starts[0] = 0
    for y in range(len(row_offsets) - 1):
        for run in range(row_offsets[y], row_offsets[y + 1]):
            starts[run + 1] = y * ends[-1] + ends[run]
            totals[labels[run]] += starts[run + 1] - starts[run]
    samples, (seen_counts, sample_counts) = np.zeros((count, len(quantiles)), np.int32), np.zeros((2, count), np.int64)
    for run, label in enumerate(labels):
        length = starts[run + 1] - starts[run]
        while sample_counts[label] < len(quantiles):
            offset = int(quantiles[sample_counts[label]] * totals[label]) - seen_counts[label]
            if offset >= length:
                break
            samples[label, sample_counts[label]] = starts[run] + offset
            sample_counts[label] += 1
        seen_counts[label] += length
    return totals, samples
