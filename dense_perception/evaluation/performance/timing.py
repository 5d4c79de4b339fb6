"""Frame times of `Rig.step`, from host array to host array."""

import itertools
import resource
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ...camera.calibration import Calibration
from ...core.images import Size, convert_to_rgb
from ...io.recordings.sequences import read_kitti_sequence
from ...perception import OUTPUTS, Perception
from ...rig import Rig
from ...settings import ModelSettings
from .. import baselines

StereoFrames = Sequence[tuple[np.ndarray, np.ndarray]]
ALL_OUTPUTS = ("depth", "scan", "obstacles", "odometry", "objects", "flow", "superpixels")
DISTINCT_FRAME_COUNT = 4
PERIOD_S = 0.1
TEXTURE_BASELINE_M = 0.1
ROUND_COUNT = 6
SETTLE_TIME_S = 0.1  # for the previous method's worker threads to stop spinning


def load_bench_frames(size: Size, sequence: Path | None) -> StereoFrames:
    """Return the first pairs of the KITTI `sequence`, or of a translating texture, resized to `size`."""
    if sequence:
        pairs = [
            convert_to_rgb([("left", left), ("right", right)])[0]
            for left, right in itertools.islice(read_kitti_sequence(sequence).frames, DISTINCT_FRAME_COUNT)
        ]
    else:
        texture = np.random.default_rng(0).integers(0, 256, (120, 170, 3), np.uint8)
        pairs = [[texture[:, x : x + 160], texture[:, x + 5 : x + 165]] for x in range(DISTINCT_FRAME_COUNT)]
    return [(cv2.resize(left, size[::-1]), cv2.resize(right, size[::-1])) for left, right in pairs]


def build_bench_calibration(size: Size, sequence: Path | None) -> Calibration:
    """Return the calibration of `load_bench_frames`."""
    if not sequence:
        return Calibration.rectified(focal=size[1], baseline=TEXTURE_BASELINE_M)
    kitti = read_kitti_sequence(sequence)
    scale_y, scale_x = np.divide(size, next(iter(kitti.frames))[0].shape[:2])
    return Calibration.from_projections(*(np.diag([scale_x, scale_y, 1]) @ matrix for matrix in kitti.projections))


def cycle_frames(frames: StereoFrames) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Repeat `frames` forwards and backwards, so that no frame is a scene cut."""
    return itertools.cycle([*frames, *frames[-2:0:-1]])


def build_rig_step(rig: Rig, outputs: Sequence[str]) -> baselines.StepFunction:
    """Return a function that steps `rig` at 10 Hz, and reads `outputs`, since some are computed when they are read."""
    stamps = itertools.count(0, PERIOD_S)

    def step(left: np.ndarray, right: np.ndarray) -> object:
        scene = rig.step(left, right, next(stamps), outputs)
        return [getattr(scene, output) for output in outputs]

    return step


def time_interleaved(
    steps: Mapping[str, baselines.StepFunction], frames: StereoFrames, frame_count: int
) -> dict[str, dict[str, float]]:
    """Return each step's p50 and p99 in milliseconds, over about `frame_count` frames.

    The steps run round-robin, so that background load affects them equally.
    """
    times_ms: dict[str, list[float]] = {name: [] for name in steps}
    pair_iterators = {name: cycle_frames(frames) for name in steps}
    for _, (name, step) in itertools.product(range(ROUND_COUNT), steps.items()):
        time.sleep(SETTLE_TIME_S)
        step(*next(pair_iterators[name]))
        for pair in itertools.islice(pair_iterators[name], max(frame_count // ROUND_COUNT, 1)):
            start_time = time.perf_counter()
            step(*pair)
            times_ms[name].append(1000 * (time.perf_counter() - start_time))
    return {
        name: {f"p{percentile}": round(float(np.percentile(samples, percentile)), 1) for percentile in (50, 99)}
        for name, samples in times_ms.items()
    }


def measure_startup(
    settings: ModelSettings, size: Size, sequence: Path | None
) -> tuple[Perception, StereoFrames, dict[str, Any]]:
    """Measure start-up in a fresh process. `ready` is the wall-clock time of the first full result, minus loading."""
    start_time = time.time()
    frames, calibration = load_bench_frames(size, sequence), build_bench_calibration(size, sequence)
    loading_time_s = time.time() - start_time
    rig = Rig(calibration, **settings.model_dump())
    step, frame_cycle = build_rig_step(rig, ALL_OUTPUTS), cycle_frames(frames)
    for pair in itertools.islice(frame_cycle, 2):
        step(*pair)
    ready_time = time.time() - loading_time_s
    for pair in itertools.islice(frame_cycle, len(frames)):
        step(*pair)
    peak_mb = round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    return rig.perception, frames, {"backend": rig.perception.backend, "ready": ready_time, "peak_mb": peak_mb}


def warm_caches(settings: ModelSettings, size: Size) -> None:
    Rig(None, **settings.model_dump()).prepare(*size)


def measure_outputs(settings: ModelSettings, size: Size, sequence: Path | None, frame_count: int) -> dict[str, Any]:
    perception, frames, startup_metrics = measure_startup(settings, size, sequence)
    calibration = build_bench_calibration(size, sequence)
    output_sets = {"all": ALL_OUTPUTS} | {output: [output] for output in OUTPUTS}
    steps = {name: build_rig_step(Rig(calibration, perception), outputs) for name, outputs in output_sets.items()}
    steps |= baselines.create_timing_baselines()
    slow_steps = {"SLIC": steps.pop("SLIC")}
    return startup_metrics | {
        "ms": time_interleaved(steps, frames, frame_count) | time_interleaved(slow_steps, frames, 1)
    }
