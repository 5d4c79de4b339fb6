"""Tests and times a backend on the reference scene."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...core.errors import PerceptionError
from ...core.images import Size
from ...core.results import Frame
from ...inference.backends.base import Backend
from ...inference.backends.factory import open_backend
from ...inference.backends.gpu.simulation import SimulatedBackend
from ...inference.estimator import OUTPUTS
from ...perception import DEFAULT_SUPERPIXEL_COUNT, Perception
from ...rig import Rig
from ...settings import ModelSettings
from ..baselines import create_timing_baselines
from ..performance.timing import ALL_OUTPUTS, build_bench_calibration, build_rig_step, cycle_frames
from .reference_scene import compute_errors, render_wall_frames

MAX_ERROR_PX = 1.0  # at the working size
MAX_BOUNDARY_MISMATCH_FRACTION = 0.5  # rounding can change one merge, and with it all later merges
MIN_TIMING_DURATION_S = 1.0
MIN_RUN_COUNT = 5
SETTLE_TIME_S = 0.2  # for a library's worker threads to stop spinning


@dataclass
class BackendTestResult:
    works: bool
    reason: str | None = None  # cause of the failure, and what to install
    description: str | None = None
    errors: dict[str, float] = field(default_factory=dict)
    part_ms: dict[str, float] = field(default_factory=dict)
    frame_ms: float | None = None  # `Rig.step` with all outputs
    depth_ms: float | None = None  # `Rig.step` with depth only
    frame: Frame | None = None  # the result on the reference scene


def run_backend_test(name: str, settings: ModelSettings, size: Size, reference: Frame | None) -> BackendTestResult:
    """Test and time the backend `name`. `reference` is the CPU backend's result on the reference scene."""
    try:
        perception = Perception(**settings.model_copy(update={"backend": name}).get_perception_arguments())
        models, superpixel_count = perception.estimator.models, _choose_superpixel_count(size)
        frames = render_wall_frames(size)
        stream = perception.stream(OUTPUTS, superpixel_count)
        frame = [stream.push(*pair) for pair in frames[:2]][-1]
        result = BackendTestResult(
            True, description=models.backend.description, errors=compute_errors(frame, reference), frame=frame
        )
        max_error_px = MAX_ERROR_PX * max(models.network.get_downscale_factor(output, size) for output in OUTPUTS)
        for metric, error in result.errors.items():
            if not error <= (max_error_px if metric.endswith("_px") else MAX_BOUNDARY_MISMATCH_FRACTION):
                result.works, result.reason = False, f"wrong result on the reference scene: {metric} is {error}"
        subgraphs = models.network.get_pipeline(size).build_subgraph_runners(*frames[0], superpixel_count)
        result.part_ms = {subgraph: _measure_median_ms(run) for subgraph, run in subgraphs.items()}
        result.frame_ms, result.depth_ms = (
            _time_rig(perception, size, outputs) for outputs in (ALL_OUTPUTS, ["depth"])
        )
    except Exception as error:  # every failure is reported
        return BackendTestResult(False, str(error) if isinstance(error, PerceptionError) else repr(error))
    return result


class SimulatedGpuPerception(Perception):
    """Runs the GPU backends' host code over the CPU backend. Pass `threads=1`, so that it runs on one thread."""

    @staticmethod
    def _open_backend(name: str, threads: int, gpu: int) -> Backend:
        return SimulatedBackend(open_backend("cpu"))


def measure_host_times(name: str, settings: ModelSettings, size: Size) -> dict[str, float | str]:
    """Return the host CPU time of `Rig.step` with `accurate` on the GPU backend `name`, and SGBM's time.

    For the `cpu` backend, the GPU is simulated.
    """
    sgbm_ms = _measure_median_ms(_bind_wall_frames(create_timing_baselines()["SGBM"], size))
    arguments = settings.get_perception_arguments()
    arguments.update(preset="accurate", backend=name, threads=1 if name == "cpu" else settings.threads)
    perception = (SimulatedGpuPerception if name == "cpu" else Perception)(**arguments)
    backend = perception.estimator.models.backend
    clock, method = time.process_time, f"with {backend.description}"
    if isinstance(backend, SimulatedBackend):
        clock, method = backend.get_host_time, "without a GPU: on a simulated device, which excludes the CUDA calls"
    return {
        "host_ms": _time_rig(perception, size, ALL_OUTPUTS, clock),
        "host_depth_ms": _time_rig(perception, size, ["depth"], clock),
        "host_method": f"Rig.step, measured {method}",
        "sgbm_ms": sgbm_ms,
    }


def _time_rig(
    perception: Perception, size: Size, outputs: Sequence[str], clock: Callable[[], float] = time.perf_counter
) -> float:
    rig = Rig(build_bench_calibration(size, None), perception, superpixel_count=_choose_superpixel_count(size))
    run = _bind_wall_frames(build_rig_step(rig, outputs), size)
    run()  # the second frame is the first with flow
    return _measure_median_ms(run, clock)


def _choose_superpixel_count(size: Size) -> int:
    return min(DEFAULT_SUPERPIXEL_COUNT, size[0] * size[1] // 64)


def _bind_wall_frames(step: Callable[[np.ndarray, np.ndarray], object], size: Size) -> Callable[[], object]:
    pairs = cycle_frames(render_wall_frames(size))
    return lambda: step(*next(pairs))


def _measure_median_ms(run: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    time.sleep(SETTLE_TIME_S)
    run()
    durations_s: list[float] = []
    deadline = time.monotonic() + MIN_TIMING_DURATION_S
    while len(durations_s) < MIN_RUN_COUNT or time.monotonic() < deadline:
        start_time = clock()
        run()
        durations_s.append(clock() - start_time)
    return round(1000 * statistics.median(durations_s), 2)
