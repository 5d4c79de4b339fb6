"""The evaluation pass over a recording."""

import math
from collections.abc import Mapping, Sequence

from ...camera.epipolar_check import measure_alignment
from ...camera.rectified_pair import SIDES, RectifiedPair
from ...core.errors import InputError
from ...io.messages.processor import decode_rectified_pair
from ...io.messages.result import SceneResult
from ...io.messages.synchronization import NS_PER_S, get_stamp_ns
from ...io.recordings.replay import RecordedFrame, Replay
from ...perception import Perception
from ...settings import Settings
from ..metric_accumulator import CLASSICAL, encode_thumbnail
from .image_quality import ImageQualityCheck
from .log import FailureExample, FrameRecord, RecordingLog, is_among_worst_examples, mark_gaps
from .lookahead_buffer import LookaheadBuffer
from .map_examples import MapExampleCollector
from .method_runner import MethodRunner
from .occupancy_prediction import OccupancyPrediction
from .odometry import RecordedTrajectory

QUALITY_CHECK_INTERVAL_S = 0.19  # for frames on which the methods do not run
EPIPOLAR_CHECK_INTERVAL_S = 0.95
BLIND, EXPOSURE, RIG_FAULT = "blind camera", "exposure", "rig fault"


class RecordingEvaluator:
    def __init__(
        self,
        replay: Replay,
        settings: Settings,
        reference_methods: Mapping[str, Perception],
        additional_methods: Mapping[str, Perception],
        *,
        odometry_topic: str | None,
        with_sgbm: bool = False,
        topics: Sequence[str] = (),
    ) -> None:
        """All methods are scored against the later observations of `reference_methods`.

        Every method computes `topics` in addition to the evaluated topics.
        """
        self._replay, self._settings, self._with_sgbm = replay, settings, with_sgbm
        self._odometry_topic, trajectory = odometry_topic, RecordedTrajectory(replay, odometry_topic)
        self._runners = {
            name: MethodRunner(perception, settings, replay.cameras, trajectory, topics)
            for name, perception in {**reference_methods, **additional_methods}.items()
        }
        self._primary_method = next(iter(reference_methods))
        self._quality_check, self._lookahead = ImageQualityCheck(), LookaheadBuffer(list(reference_methods))
        self._frames: list[FrameRecord] = []
        self._examples: list[FailureExample] = []
        self._map_collectors = {name: MapExampleCollector(name) for name in self._runners}
        self._quality_checked_at = self._epipolar_checked_at = -math.inf
        self._unpaired_count = 0

    def add_frame(
        self, recorded_frame: RecordedFrame, *, follow: bool = True, include_in_log: bool = True
    ) -> dict[str, SceneResult]:
        """Evaluate one frame, and return the result of every method that ran on it.

        If `follow` is False, only the images are checked. If `include_in_log` is False, the frame only updates the
        state of the rigs and serves as lookahead for earlier frames.
        """
        record, results = self._create_record(recorded_frame), dict[str, SceneResult]()
        follow = follow and self._runners[self._primary_method].rig.due(record.stamp / NS_PER_S)
        if follow or record.seconds - self._quality_checked_at >= QUALITY_CHECK_INTERVAL_S:
            try:
                results = self._run_methods(recorded_frame, record) if follow else {}
            except InputError as error:
                record.unusable = str(error)
            pair = self._rectify_images(recorded_frame, record)
            if pair:
                self._check_images(pair, record, include_in_log)
            if results:
                self._buffer_predictions(results, pair, record if include_in_log else None)
        if include_in_log:
            self._frames.append(record)
            for name, result in results.items():
                self._map_collectors[name].add_result(result, record.seconds)
        return results

    def finalize_log(self) -> RecordingLog:
        self._lookahead.flush()
        mark_gaps(self._frames)
        recording, cameras = self._replay.recording, self._replay.cameras
        maps = [example for collector in self._map_collectors.values() for example in collector.list_examples()]
        return RecordingLog(
            frames=self._frames,
            exhibits=self._examples + self._lookahead.examples + maps,
            methods=list(self._runners),
            end=(min(self._replay.stop_ns, recording.end_ns) - recording.start_ns) / NS_PER_S,
            is_stereo=len(cameras.image_topics) == 2,
            is_metric=len(cameras.image_topics) == 2 and cameras.is_calibrated,
            odometry_topic=self._odometry_topic,
            damage=list(recording.read_errors),
            why_empty=None if self._frames else self._replay.describe_pairing_failure(),
        )

    def compute_trajectory_errors(self) -> dict[str, dict[str, float | None]]:
        """Return the errors by method and metric."""
        return {name: runner.trajectory_comparison.compute_metrics() for name, runner in self._runners.items()}

    def _create_record(self, recorded_frame: RecordedFrame) -> FrameRecord:
        left, right, synchronizer = recorded_frame.pair.left, recorded_frame.pair.right, self._replay.synchronizer
        discarded_counts = (
            side.received_count - synchronizer.pair_count - len(side.pending)
            for side in (synchronizer.left, synchronizer.right)
        )
        previous_count, self._unpaired_count = (
            self._unpaired_count,
            sum(max(discarded, 0) for discarded in discarded_counts),
        )
        return FrameRecord(
            seconds=(recorded_frame.time_ns - self._replay.recording.start_ns) / NS_PER_S,
            stamp=get_stamp_ns(left),
            skew_ms=None if right is None else 1000 * abs(get_stamp_ns(left) - get_stamp_ns(right)) / NS_PER_S,
            unpaired=self._unpaired_count - previous_count,
        )

    def _run_methods(self, recorded_frame: RecordedFrame, record: FrameRecord) -> dict[str, SceneResult]:
        results = {}
        for name, runner in self._runners.items():
            results[name], record.methods[name] = runner.process_frame(recorded_frame)
        return results

    def _rectify_images(self, recorded_frame: RecordedFrame, record: FrameRecord) -> RectifiedPair | None:
        cameras = recorded_frame.cameras if self._replay.cameras.is_calibrated else None
        try:
            return decode_rectified_pair(recorded_frame.pair, cameras, self._settings.rectify)
        except InputError as error:
            record.unusable = str(error)
            return None

    def _check_images(self, pair: RectifiedPair, record: FrameRecord, include_in_log: bool) -> None:
        self._quality_checked_at = record.seconds
        statistics, record.blindness, record.bad_exposure = self._quality_check.check_images(pair)
        record.left_brightness = statistics[0].brightness
        if pair.right is not None:
            record.right_brightness = statistics[1].brightness
            if record.seconds - self._epipolar_checked_at >= EPIPOLAR_CHECK_INTERVAL_S:
                alignment, self._epipolar_checked_at = measure_alignment(pair.left, pair.right), record.seconds
                record.rows_apart = alignment.vertical_disparity if alignment else None
        fault = record.methods[self._primary_method].fault if self._primary_method in record.methods else None
        causes = {BLIND: record.blindness, EXPOSURE: record.bad_exposure, RIG_FAULT: fault}
        topic = next((topic for topic, cause in causes.items() if cause), None)
        if include_in_log and topic and is_among_worst_examples(self._examples, topic, "", record.seconds, weight=0):
            captions = [f"the {side} image" for side in SIDES] if pair.right is not None else ["the image"]
            thumbnails = [encode_thumbnail(pair.image_rotation.inverse.rotate_image(image)) for image in pair.images]
            self._examples.append(
                FailureExample(
                    kind=topic, method="", seconds=record.seconds, weight=0, captions=captions, pictures=thumbnails
                )
            )

    def _buffer_predictions(
        self, results: Mapping[str, SceneResult], pair: RectifiedPair | None, record: FrameRecord | None
    ) -> None:
        scenes = {name: result.scene for name, result in results.items()}
        scan = scenes[self._primary_method].scan
        if not pair or not scan or not all(scene.scan for scene in scenes.values()):
            self._lookahead.flush()
            return
        predictions = {name: OccupancyPrediction.from_scene(scene) for name, scene in scenes.items()}
        # SGBM's points cannot be classified as obstacle or ground until the ground plane has been measured.
        if self._with_sgbm and scan.floor.height:
            predictions[CLASSICAL] = OccupancyPrediction.from_sgbm(pair, scan, self._settings)
        self._lookahead.add_frame(record, scenes, predictions, pair.image_rotation)
