"""The node's latency from a published pair to its received results, compared with `Rig.step` and an echo node."""

import itertools
from pathlib import Path

import numpy as np

from ...camera.calibration import Calibration
from ...core.images import Size
from ...io.messages.synchronization import NS_PER_S
from ...io.messages.topics import MAIN_TOPICS, get_topic_outputs
from ...io.recordings.sequences import build_ideal_projections
from ...rig import Rig
from ...ros.client import NodeClient, start_node
from ...ros.echo import echo_node
from ...settings import ModelSettings
from ..baselines import StepFunction
from .timing import load_bench_frames, time_interleaved


def measure_node_latency(
    settings: ModelSettings, size: Size, sequence: Path | None, frame_count: int
) -> dict[str, dict[str, float]]:
    frames, parameters = load_bench_frames(size, sequence), settings.model_dump()
    with start_node(parameters) as node_client, start_node({"backend": "cpu"}, entry=echo_node) as echo_client:
        steps = {
            "node": _build_round_trip_step(node_client, size),
            "echo": _build_round_trip_step(echo_client, size),
            "API": _build_api_step(Rig(Calibration.rectified(focal=size[1], baseline=0.1), **parameters)),
        }
        for step in steps.values():
            step(*frames[0])
        return time_interleaved(steps, frames, frame_count)


def _build_api_step(rig: Rig) -> StepFunction:
    stamps, outputs = itertools.count(0, 0.1), get_topic_outputs(MAIN_TOPICS)
    return lambda left, right: rig.step(left, right, next(stamps), outputs)


def _build_round_trip_step(client: NodeClient, size: Size) -> StepFunction:
    client.send_calibration(build_ideal_projections(*size, focal=size[1], baseline=0.1), *size)
    stamps = itertools.count(0, NS_PER_S // 10)

    def step(left: np.ndarray, right: np.ndarray) -> object:
        client.send_pair(left, right, stamp_ns := next(stamps))
        return client.receive_results(stamp_ns, first=stamp_ns == 0)

    return step
