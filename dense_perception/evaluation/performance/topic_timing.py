"""The time from a pair of arrays to the message of each of a planner's topics."""

import itertools
from pathlib import Path

import numpy as np

from ...core.images import Size
from ...io.messages.result import SceneResult
from ...io.messages.serialization import build_header
from ...io.messages.topics import build_topic_message, get_topic_outputs
from ...io.recordings.recording import make_message
from ...perception import Perception
from ...rig import Rig
from ...settings import ModelSettings
from ..baselines import StepFunction
from .timing import PERIOD_S, build_bench_calibration, load_bench_frames, time_interleaved

TIMED_TOPICS = ("disparity", "depth/image", "points2", "obstacle_points", "scan", "moving_points")


def measure_topic_times(
    settings: ModelSettings, size: Size, sequence: Path | None, frame_count: int
) -> dict[str, dict[str, float]]:
    """Time each topic in isolation. When several are requested, the cost of `disparity` is incurred once."""
    perception, header = Perception(**settings.model_dump()), build_header(make_message, 0)
    calibration = build_bench_calibration(size, sequence)

    def build_step(topic: str, stereo: bool = True) -> StepFunction:
        rig, stamps = Rig(calibration, perception), itertools.count(0, PERIOD_S)
        rig.prepare(*size, get_topic_outputs([topic]), stereo)

        def step(left: np.ndarray, right: np.ndarray) -> object:
            scene = rig.step(left, right if stereo else None, next(stamps), get_topic_outputs([topic]))
            return build_topic_message(
                topic, SceneResult(scene=scene, settings=rig.settings, header=header), make_message
            )

        return step

    steps = {topic: build_step(topic) for topic in TIMED_TOPICS}
    steps["moving_mask, one camera"] = build_step("moving_mask", stereo=False)
    return time_interleaved(steps, load_bench_frames(size, sequence), frame_count)
