"""Scores the dense outputs of methods on a user's recording."""

import contextlib
import math
from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping

import numpy as np

from ..camera.rectified_pair import RectifiedPair
from ..core.errors import InputError
from ..io.messages.processor import MessageProcessor, decode_rectified_pair
from ..io.messages.synchronization import NS_PER_S, convert_time_to_ns, get_stamp_ns
from ..io.messages.topics import MAIN_TOPICS
from ..io.recordings.recording import RecordedMessage, Recording
from ..io.recordings.replay import RecordedFrame, Replay
from ..perception import OUTPUTS, Perception
from ..rig import Rig, Scene
from ..settings import Settings
from .baselines import ClassicalBaseline
from .consistency import compute_right_disparity
from .frame_scores import GROUND_TRUTH_LEGEND, PHOTOMETRIC_LEGEND, score_disparity, score_flow, score_superpixels
from .metric_accumulator import CLASSICAL, FrameScore, MetricAccumulator
from .metrics import compute_interval_metrics
from .node_health import RECORDED_METHOD, NodeHealth
from .recorded import MessageLookup, decode_result_image, decode_true_disparity, find_result_topics
from .scoring import EvaluatedMethod

FRAME_HISTORY_SIZE = 30  # frames retained as possible reference frames of a recorded flow
EntriesByOutput = Mapping[str, RecordedMessage | None]
ScenesByMethod = Mapping[str, Scene]


class BagScorer:
    def __init__(
        self,
        replay: Replay,
        methods: Mapping[str, EvaluatedMethod[Perception]],
        settings: Settings,
        depth_topic: str | None,
        results: Recording,
    ) -> None:
        """`depth_topic` has the ground-truth depth. `results` may hold a node's outputs for the same frames."""
        self.accumulator, self.problems, self.scored_count = MetricAccumulator(), Counter[str](), 0
        self._replay, self._settings, self._methods = replay, settings, methods
        perceptions = {name: evaluated.method for name, evaluated in methods.items()}
        is_stereo, is_calibrated = len(replay.cameras.image_topics) == 2, replay.cameras.is_calibrated
        self._processors = {
            name: MessageProcessor(Rig(None, perception, **settings.get_rig_arguments()), is_stereo, is_calibrated)
            for name, perception in perceptions.items()
        }
        self._matchers: dict[str, Perception | ClassicalBaseline] = {**perceptions, CLASSICAL: ClassicalBaseline()}
        self._depth_lookup = (
            MessageLookup(replay.recording, depth_topic, settings.sync_tolerance) if depth_topic else None
        )
        self._result_lookups = {
            name: MessageLookup(results, topic) for name, topic in find_result_topics(results).items()
        }
        self._health = NodeHealth(self.accumulator, measures_latency=results is replay.recording)
        self._recent_frames: OrderedDict[int, RecordedFrame] = OrderedDict()
        self._last_processed: RecordedFrame | None = None
        self._last_result_stamp = -1
        self.accumulator.legends = dict.fromkeys(OUTPUTS, PHOTOMETRIC_LEGEND) | (
            {"disparity": GROUND_TRUTH_LEGEND} if depth_topic else {}
        )

    def score_frames(self, frames: Iterable[RecordedFrame], max_frame_count: int) -> None:
        """Score up to about `max_frame_count` evenly spaced frames. A recorded node's health covers all frames."""
        stride = math.ceil(self._replay.expected_frame_count / max_frame_count)
        next_index = int(stride > 1)  # the first frame has no flow
        previous_frame: RecordedFrame | None = None
        for index, frame in enumerate(frames):
            stamp = get_stamp_ns(frame.pair.left)
            seconds = (frame.time_ns - self._replay.recording.start_ns) / NS_PER_S
            entries = {name: lookup.find_entry(stamp) for name, lookup in self._result_lookups.items()}
            results = {name: entry for name, entry in entries.items() if name != "optical_flow/reference"}
            # A live node drops frames, so wait up to half a stride for a frame that has a recorded result.
            is_due = index >= next_index + (stride // 2 if results and not any(results.values()) else 0)
            self._health.add_frame(frame, seconds, results)
            if is_due:
                try:
                    self._score_frame(frame, previous_frame, seconds, entries)
                    next_index, self.scored_count = next_index + stride, self.scored_count + 1
                except InputError as error:
                    self.problems[f"dropped: {error}"] += 1
            previous_frame = self._recent_frames[stamp] = frame
            self._last_result_stamp = stamp if any(results.values()) else self._last_result_stamp
            if len(self._recent_frames) > (FRAME_HISTORY_SIZE if "optical_flow" in self._result_lookups else 0):
                self._recent_frames.popitem(last=False)
        self._health.write_totals(epoch_count=self._replay.synchronizer.left.epoch + 1)

    def _rectify_images(self, frame: RecordedFrame, stereo: bool = False) -> RectifiedPair:
        messages = frame.pair if stereo else frame.pair._replace(right=None)
        return decode_rectified_pair(
            messages, frame.cameras if self._replay.cameras.is_calibrated else None, self._settings.rectify
        )

    def _score_frame(
        self, frame: RecordedFrame, previous_frame: RecordedFrame | None, seconds: float, entries: EntriesByOutput
    ) -> None:
        if previous_frame and previous_frame is not self._last_processed:
            with contextlib.suppress(InputError):
                for processor in self._processors.values():
                    processor.process_pair(previous_frame.pair, previous_frame.cameras, ["optical_flow"])
                self._last_processed = previous_frame
        results = {
            name: processor.process_pair(frame.pair, frame.cameras, MAIN_TOPICS)
            for name, processor in self._processors.items()
        }
        scenes = {
            task: {name: result.scene for name, result in results.items() if task in self._methods[name].tasks}
            for task in OUTPUTS
        }
        primary_result = next(iter(results.values()))
        reference_frame, self._last_processed = self._last_processed, frame
        if primary_result.failure_reason:
            self.problems[f"no disparity: {primary_result.failure_reason}"] += 1

        image, scores = primary_result.scene.image, dict[str, dict[str, FrameScore]]()
        if primary_result.scene.disparity is not None:
            pair = self._rectify_images(frame, stereo=True)
            scores["disparity"] = self._score_disparities(scenes["disparity"], pair, frame, entries)
        if reference_frame and primary_result.scene.flow is not None:
            scores["flow"] = self._score_flows(scenes["flow"], image, self._rectify_images(reference_frame).left)
            scores["flow"] |= self._score_recorded_flow(entries, image)
        scores["superpixels"] = self._score_superpixels(scenes["superpixels"], image, entries)
        for output, method_scores in scores.items():
            self.accumulator.add_frame(output, f"{seconds:.2f} s", seconds, method_scores, image)

    def _score_disparities(
        self, scenes: ScenesByMethod, pair: RectifiedPair, frame: RecordedFrame, entries: EntriesByOutput
    ) -> dict[str, FrameScore]:
        # The pair of a vertical rig is rotated by 90°, whereas all other arrays are upright.
        rotate, size = pair.image_rotation.rotate_image, pair.image_rotation.rotate_size(pair.size)
        disparities = {name: rotate(scene.disparity) for name, scene in scenes.items() if scene.disparity is not None}
        sgbm = self._matchers[CLASSICAL].disparity(*pair.images)
        disparities[CLASSICAL] = np.where(
            sgbm.confidence, (sgbm.disparity - pair.disparity_at_infinity).clip(0), np.nan
        )
        if entry := entries.get("disparity"):
            values = rotate(decode_result_image(entry, size))
            disparities[RECORDED_METHOD] = np.where(values >= max(entry.message.min_disparity, 0), values, np.nan)

        depth = self._depth_lookup.find_entry(get_stamp_ns(frame.pair.left)) if self._depth_lookup else None
        truth = (
            rotate(decode_true_disparity(depth, size, pair.camera.focal_baseline)) if depth and pair.camera else None
        )
        if self._depth_lookup and not depth:
            self.problems[f"no true depth: {self._depth_lookup.topic} has no image within --sync-tolerance"] += 1
        right_disparities = {
            name: compute_right_disparity(self._matchers[name].disparity, pair.images) for name in (*scenes, CLASSICAL)
        }
        scores = {
            name: score_disparity(disparity, pair, right_disparities.get(name), truth)
            for name, disparity in disparities.items()
        }
        if truth is not None:
            upright_truth = pair.image_rotation.inverse.rotate_image(truth)
            for name in scenes.keys() & scores:
                scene = scenes[name]
                scores[name].metrics.update(
                    compute_interval_metrics(scene.disparity_min, scene.disparity_max, upright_truth)
                )
        return scores

    def _score_flows(
        self, scenes: ScenesByMethod, image: np.ndarray, previous_image: np.ndarray
    ) -> dict[str, FrameScore]:
        flows = {name: scene.flow for name, scene in scenes.items() if scene.flow is not None}
        flows[CLASSICAL] = -self._matchers[CLASSICAL].flow(image, previous_image).flow
        return {
            name: score_flow(
                flow, image, previous_image, forward_flow=self._matchers[name].flow(previous_image, image).flow
            )
            for name, flow in flows.items()
        }

    def _score_superpixels(
        self, scenes: ScenesByMethod, image: np.ndarray, entries: EntriesByOutput
    ) -> dict[str, FrameScore]:
        labels = {name: scene.superpixels for name, scene in scenes.items() if scene.superpixels is not None}
        labels[CLASSICAL] = self._matchers[CLASSICAL].superpixels(image, self._settings.superpixel_count).labels
        if entry := entries.get("superpixels"):
            labels[RECORDED_METHOD] = decode_result_image(entry, image.shape)
        return {name: score_superpixels(label_map, image) for name, label_map in labels.items()}

    def _score_recorded_flow(self, entries: EntriesByOutput, image: np.ndarray) -> dict[str, FrameScore]:
        """Score the recorded flow. Without a reference message, it starts at the last frame with any result."""
        entry, reference_stamp = entries.get("optical_flow"), self._last_result_stamp
        if reference := entries.get("optical_flow/reference"):
            reference_stamp = convert_time_to_ns(reference.message.time_ref)
        if not entry or not (reference_frame := self._recent_frames.get(reference_stamp)):
            return {}
        values = decode_result_image(entry, image.shape)
        return {RECORDED_METHOD: score_flow(values, image, self._rectify_images(reference_frame).left, None)}
