"""Evenly spaced frames of a recording, rectified and at the working size, with their labels."""

import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from ...camera.epipolar_check import measure_alignment
from ...core.errors import InputError
from ...depth.body_mask import load_body_mask
from ...io.messages.processor import decode_rectified_pair
from ...io.messages.synchronization import get_stamp_ns
from ...io.recordings.replay import RecordedFrame, Replay
from ...network.presets import PRESETS
from ...settings import Settings
from .depth_sources import DepthLoader, open_depth_source
from .true_disparity import convert_depth_to_disparity

BODY_MARGIN_PX = 4  # an estimate this near to the robot is mixed with it


@dataclass(frozen=True)
class DepthOptions:
    source: str | None = None  # a topic, a directory or a pattern; None to detect it
    unit_m: float | None = None  # of the files' values; None for the default of their type
    grid: Literal["raw", "rectified"] | None = None  # required if the images are raw


class LabelledFrame(NamedTuple):
    images: list[np.ndarray]  # uint8 RGB: the left image, and the right one if there is one
    true_disparity: np.ndarray | None = None  # (H, W), NaN where unknown
    body_mask: np.ndarray | None = None  # (H, W) bool


class FrameReader:
    def __init__(self, replay: Replay, settings: Settings, depth: DepthOptions | None) -> None:
        """With `depth=None`, true depth is ignored. Raises InputError if the depth is not usable."""
        self.replay, self._settings, self._faults = replay, settings, Counter[str]()
        self.depth_source = depth and open_depth_source(replay, depth.source, depth.unit_m, settings.sync_tolerance)
        if depth and self.depth_source and settings.rectify and not depth.grid:
            raise InputError(
                f"the images are raw, so set --depth-grid to the left image that {self.depth_source.name} is "
                "registered to: raw or rectified"
            )
        self._is_depth_raw = bool(depth and depth.grid == "raw")
        if self._is_depth_raw and not settings.rectify and any(c and c.is_raw for c in replay.cameras.calibrations):
            raise InputError("--depth-grid raw needs the raw images, and these are already rectified")

    def iter_runs(self, max_count: int, length: int) -> Iterator[list[LabelledFrame]]:
        """Yield `length` consecutive frames from each of `max_count` equal intervals, beginning at one with depth."""
        start_count, next_interval = max(self.replay.expected_frame_count - length + 1, 1), 0
        run: list[LabelledFrame] = []
        run_key: object = None
        for index, (frame, load_depth) in enumerate(self._iter_frames()):
            interval, following_interval = (position * max_count // start_count for position in (index, index + 1))
            is_start = next_interval <= interval < max_count and (
                load_depth or not self.depth_source or following_interval > interval
            )
            if not (run or is_start):
                continue
            next_interval = interval + 1 if is_start else next_interval
            try:
                labelled = self._label_frame(frame, load_depth)
            except InputError as error:
                self._faults[str(error)] += 1
                run = []
                continue
            previous_key, run_key = run_key, (frame.pair.epoch, labelled.images[0].shape)
            run = [*run, labelled] if run_key == previous_key else [labelled]
            if len(run) == length:
                yield run
                run = run[1:] if is_start else []

    def list_exclusion_causes(self) -> list[str]:
        causes = [f"{count} frames: {fault}" for fault, count in self._faults.most_common(5)]
        causes += [] if self.replay.synchronizer.pair_count else [self.replay.describe_pairing_failure()]
        return causes + self.replay.recording.read_errors

    def print_exclusion_causes(self) -> None:
        for cause in self.list_exclusion_causes():
            print(f"excluded: {cause}", file=sys.stderr)

    def _iter_frames(self) -> Iterator[tuple[RecordedFrame, DepthLoader | None]]:
        frames, previous_stamp_ns = self.replay.iter_frames(self._settings.sync_tolerance), -1
        source = self.depth_source
        for frame in tqdm(frames, "reading", self.replay.expected_frame_count, unit="frame", mininterval=1):
            stamp_ns = get_stamp_ns(frame.pair.left)
            if source and (stamp_ns < previous_stamp_ns or frame.pair.is_stalled):
                source = None  # a stamp no longer identifies one depth image
                self.replay.recording.read_errors.append("the depth after a stamp that does not advance: see --start")
            previous_stamp_ns = stamp_ns
            yield frame, source.find_loader(stamp_ns) if source else None

    def _label_frame(self, frame: RecordedFrame, load_depth: DepthLoader | None) -> LabelledFrame:
        cameras = frame.cameras if self.replay.cameras.is_calibrated else None
        pair = decode_rectified_pair(frame.pair, cameras, self._settings.rectify)
        alignment = measure_alignment(*pair.images) if len(pair.images) == 2 else None
        if fault := alignment and alignment.fault:
            raise InputError(fault.message)
        size = PRESETS["accurate"].compute_working_size(pair.size)
        size = pair.size if size[1] > pair.size[1] - 4 else size

        def resize_labels(values: np.ndarray) -> np.ndarray:
            return cv2.resize(values, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)

        disparity = body_mask = None
        if self.depth_source and load_depth:
            disparity = convert_depth_to_disparity(load_depth(), pair, self._is_depth_raw, self.depth_source.name)
            disparity = resize_labels(disparity) * np.float32(size[1] / pair.size[1])
        if self._settings.body_mask:
            body_mask = load_body_mask(self._settings.body_mask, pair.size, pair.rectifier, BODY_MARGIN_PX)
            body_mask = resize_labels(body_mask.view(np.uint8)).view(bool)
            if disparity is not None:
                disparity[body_mask] = np.nan
        has_labels = disparity is not None and np.isfinite(disparity).any()
        images = [cv2.resize(image, size[::-1]) for image in pair.images]
        return LabelledFrame(images, disparity if has_labels else None, body_mask)

    def make_missing_depth_error(self) -> InputError:
        assert self.depth_source
        cause = f"{self.depth_source.name} has no known depth within --sync-tolerance of a usable frame"
        return InputError("; ".join([cause, *self.list_exclusion_causes()]))
