"""Buffers every frame until the subsequent frames can score its occupancy predictions."""

from collections import deque
from collections.abc import Mapping, Sequence

from ...camera.image_rotation import ImageRotation
from ...scene import Scene
from .example_images import render_example
from .log import (
    FALSE_NEGATIVE,
    FALSE_POSITIVE,
    FailureExample,
    FrameRecord,
    MethodRecord,
    is_among_worst_examples,
    select_worst_examples,
)
from .observation import FrameObservation, Pose2D
from .occupancy_prediction import OccupancyPrediction
from .retrospective_scoring import RetrospectiveScorer

LOOKAHEAD_S = 8.0  # longer would be unreliable, since odometry drifts and objects are moved
MIN_OBSERVATION_INTERVAL_S = 0.09  # between the later frames that are used for scoring


class LookaheadBuffer:
    def __init__(self, reference_methods: Sequence[str]) -> None:
        """The closer observations of `reference_methods` serve as ground truth, registered by the first's odometry."""
        self.examples: list[FailureExample] = []
        self._reference_methods, self._pending = reference_methods, deque[FrameObservation]()

    def add_frame(
        self,
        frame: FrameRecord | None,
        scenes: Mapping[str, Scene],
        predictions: Mapping[str, OccupancyPrediction],
        image_rotation: ImageRotation,
    ) -> None:
        """Buffer an observation, whose scores are written to `frame` later. If that is None, it is only lookahead."""
        reference_scenes = [scenes[name] for name in self._reference_methods]
        motion, scan = reference_scenes[0].camera_motion, reference_scenes[0].scan
        assert scan
        if motion is None or not self._pending:
            self.flush()
            pose = Pose2D()
        else:
            previous = self._pending[-1]
            pose = previous.pose.apply_motion(motion, previous.ground_plane, scan.floor)
        self._pending.append(FrameObservation.from_scenes(frame, pose, reference_scenes, predictions, image_rotation))
        while self._pending[-1].stamp - self._pending[0].stamp > LOOKAHEAD_S:
            self._score_observation(self._pending.popleft())

    def flush(self) -> None:
        """Score all pending observations. Call this when no later frame can be registered to their map."""
        while self._pending:
            self._score_observation(self._pending.popleft())

    def _score_observation(self, current: FrameObservation) -> None:
        if (frame := current.frame) is None:
            return
        later: list[FrameObservation] = []
        for observation in self._pending:
            earliest_stamp = (later[-1] if later else current).stamp + MIN_OBSERVATION_INTERVAL_S
            if earliest_stamp <= observation.stamp <= current.stamp + LOOKAHEAD_S:
                later.append(observation)
        scorer = RetrospectiveScorer(current, later, self._reference_methods)
        for method, score in scorer.score_predictions().items():
            record = frame.methods.setdefault(method, MethodRecord())
            record.phantom_cells, record.missed_cells = len(score.false_positives), len(score.false_negatives)
            record.open_percent = score.open_percent
            for error_type, cells in ((FALSE_POSITIVE, score.false_positives), (FALSE_NEGATIVE, score.false_negatives)):
                if len(cells) and is_among_worst_examples(self.examples, error_type, method, frame.seconds, len(cells)):
                    example = render_example(error_type, method, cells, current, later, scorer.driven_path)
                    self.examples = select_worst_examples([*self.examples, example])
