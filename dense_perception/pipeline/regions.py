"""The stages from superpixels and the user's labels to the table of regions."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ..camera.rectified_pair import RectifiedPair
from ..core.results import Frame
from ..inference.resizing import resize_array
from ..inference.shared_estimator import SharedEstimator
from ..mapping.observation import Observation
from ..regions.identity import RegionIdentifier
from ..regions.labels import GridLabels, LabelImage, LabelTracker, snap_labels
from ..regions.statistics import POSITION_FIELDS, build_region_table, read_fields
from ..regions.traversability import find_traversable_regions
from ..settings import Settings
from .stereo import StereoResult


class FrameLabels(NamedTuple):
    """The user's labels on the current frame."""

    by_superpixel: np.ndarray | None = None  # (N,) int32; None without labels, like the next three
    superpixels: np.ndarray | None = None  # (h, w), on the grid of `cells`
    cells: np.ndarray | None = None  # (h, w) int32: the moved labels, and the snapped ones where those are zero
    moved: GridLabels | None = None
    warnings: Sequence[str] = ()

    def build_mask(self, selection: Collection[int], pair: RectifiedPair) -> np.ndarray | None:
        """Return an `(H, W)` mask of the labels in `selection`, with a margin of one cell, or None without any."""
        if self.cells is None or not (mask := np.isin(self.cells, list(selection)).view(np.uint8)).any():
            return None
        return resize_array(cv2.dilate(mask, np.ones((3, 3), np.uint8)), pair.size, cv2.INTER_NEAREST).view(bool)


def track_labels(
    stamp: float, pair: RectifiedPair, estimate: Frame, labels: LabelImage | None, tracker: LabelTracker
) -> FrameLabels:
    moved, warnings = tracker.update(stamp, pair, estimate.flow, labels)
    if not (moved and estimate.superpixels):
        return FrameLabels(warnings=warnings)
    snapped, superpixels = (
        snap_labels(moved, estimate.superpixels.labels),
        estimate.superpixels.labels[moved.grid.slices],
    )
    return FrameLabels(
        snapped, superpixels, np.where(moved.labels, moved.labels, snapped[superpixels]), moved, warnings
    )


def describe_regions(
    estimator: SharedEstimator,
    pair: RectifiedPair,
    estimate: Frame,
    stereo: StereoResult | None,
    observation: Observation | None,
    labels: FrameLabels,
    identifier: RegionIdentifier,
    settings: Settings,
) -> np.ndarray:
    """Return the table of regions. Without an `observation`, no height is known and nothing is traversable."""
    assert estimate.superpixels
    superpixels = estimate.superpixels.labels
    depth = (stereo.filtered.disparity, pair.camera) if stereo and pair.camera else None
    table, samples = build_region_table(
        estimator, superpixels, settings.superpixel_count, pair.left, estimate.flow, depth
    )
    table["id"] = identifier.assign_ids(superpixels, samples, table)
    if observation and (floor := observation.rays.floor).height:
        table["height"] = floor.height - read_fields(table, POSITION_FIELDS) @ floor.down
        table["traversable"] = find_traversable_regions(observation, superpixels, len(table))
    if labels.superpixels is not None and labels.cells is not None:
        table["label"] = labels.by_superpixel
        table["traversable"][labels.superpixels[np.isin(labels.cells, settings.untraversable_labels)]] = 0
    return table
