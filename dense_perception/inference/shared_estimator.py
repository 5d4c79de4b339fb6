"""The thread-safe estimator of a `Perception`: its models on one backend, shared by any number of streams."""

import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..core.errors import BackendError, InputError
from ..core.images import Size
from ..core.results import Disparity, Flow, Frame
from .backends.base import Backend, log
from .builtin.estimator import NetworkEstimator
from .estimator import OUTPUTS, EstimateRequest, EstimateResult, Estimator
from .fallback_interval import add_fallback_interval
from .stage_runner import Arrays, StageRunner

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class ModelSet:
    """The models that run on one backend."""

    backend: Backend
    network: NetworkEstimator
    external: Mapping[str, Estimator]  # by output name; replaces the network for that output
    stages: StageRunner

    def select_estimator(self, output: str) -> Estimator:
        return self.external.get(output, self.network)


class BackendFlowState(NamedTuple):
    """The flow estimator's state after a frame. It is valid only on the backend that produced it."""

    backend: str
    content: Any


class SharedEstimator(Estimator):
    """Serialises inference. Compilation blocks only the thread that needs the compiled model."""

    outputs = OUTPUTS

    def __init__(self, backend: str, open_models: Callable[[str], ModelSet]) -> None:
        """The `auto` backend starts on TensorRT, and falls back to the CPU permanently at the first failure."""
        self.fallback_reason: str | None = None
        self._open_models, self._allows_fallback = open_models, backend == "auto"
        self._inference_lock = threading.Lock()
        self._fallback_lock = threading.Lock()
        self._preparations_lock = threading.Lock()
        self._preparations: dict[object, Future[None]] = {}
        try:
            self.models = open_models("tensorrt" if backend == "auto" else backend)
        except Exception as error:
            if not self._allows_fallback:
                raise
            self._fall_back_to_cpu(error, logging.INFO)  # most machines have no GPU

    def get_working_size(self, output: str, size: Size) -> Size:
        return self.models.select_estimator(output).get_working_size(output, size)

    def max_disparity(self, size: Size) -> float:
        return self._run_with_fallback(lambda models: models.select_estimator("disparity").max_disparity(size))

    def can_match_textureless_surfaces(self, size: Size) -> bool:
        return self.models.select_estimator("disparity").can_match_textureless_surfaces(size)

    def prepare(self, output: str, size: Size, count: int) -> None:
        self._run_with_fallback(lambda models: models.select_estimator(output).prepare(output, size, count))

    def is_prepared(self, output: str, size: Size, count: int) -> bool:
        return self.models.select_estimator(output).is_prepared(output, size, count)

    def prepare_in_background(self, output: str, size: Size, count: int) -> bool:
        """Return whether `output` is prepared, without blocking. A background failure is raised by the next call."""
        key = output, size, count
        with self._preparations_lock:
            if key in self._preparations and self._preparations[key].done():
                self._preparations.pop(key).result()
            if key not in self._preparations and not self.is_prepared(*key):
                pool = ThreadPoolExecutor(1, "prepare")
                self._preparations[key] = pool.submit(self.prepare, *key)
                pool.shutdown(wait=False)
            if key in self._preparations:
                return False
        self.prepare(*key)  # only re-raises a cached build error, if there is one
        return True

    def estimate(self, request: EstimateRequest) -> EstimateResult:
        return self._run_exclusively(lambda models: _dispatch_request(models, request))

    def estimate_disparity(self, left: np.ndarray, right: np.ndarray) -> Disparity:
        """Return the disparity in image pixels, on the grid of the working size."""
        disparity = self.estimate(EstimateRequest(["disparity"], left, right)).frame.disparity
        assert disparity
        return disparity

    def run_stage(self, name: str, inputs: Arrays, sizes: Mapping[str, Size] | None = None) -> dict[str, np.ndarray]:
        """See `StageRunner.run_stage`."""
        return self._run_with_fallback(lambda models: models.stages.run_stage(name, inputs, sizes or {}))

    def estimate_flow(self, previous: np.ndarray, current: np.ndarray) -> Flow:
        """Return the flow that a stream of these two frames yields, even if the backend changes between them."""

        def estimate_pair(models: ModelSet) -> Flow:
            flow_state = _dispatch_request(models, EstimateRequest(["flow"], previous)).flow_state
            flow = _dispatch_request(models, EstimateRequest(["flow"], current, flow_state=flow_state)).frame.flow
            assert flow
            return flow

        return self._run_exclusively(estimate_pair)

    def compute_descriptors(self, image: np.ndarray) -> list[np.ndarray]:
        return self._run_exclusively(
            lambda models: models.network.get_pipeline(image.shape[:2]).compute_descriptors(image)
        )

    def _run_exclusively(self, operation: Callable[[ModelSet], Result]) -> Result:
        with self._inference_lock:
            return self._run_with_fallback(operation)

    def _run_with_fallback(self, operation: Callable[[ModelSet], Result]) -> Result:
        models = self.models
        try:
            return operation(models)
        except InputError:
            raise
        except Exception as error:
            if not self._allows_fallback or models.backend.name == "cpu":
                raise
            self._fall_back_to_cpu(error, logging.WARNING)
        return operation(self.models)

    def _fall_back_to_cpu(self, error: Exception, level: int) -> None:
        with self._fallback_lock:
            if self.fallback_reason is None:  # otherwise another thread has already switched
                reason = str(error) or repr(error)
                try:
                    self.models = self._open_models("cpu")
                except BackendError as cpu_error:
                    raise BackendError(f"{cpu_error}; and TensorRT cannot be used, because {reason}") from None
                self.fallback_reason = reason
                log.log(level, "running on the CPU, because %s", self.fallback_reason)


def _dispatch_request(models: ModelSet, request: EstimateRequest) -> EstimateResult:
    """Call each estimator once, with all the requested outputs that it provides."""
    outputs_by_estimator: dict[Estimator, list[str]] = {}
    for output in request.outputs:
        outputs_by_estimator.setdefault(models.select_estimator(output), []).append(output)
    results: dict[str, Any] = dict.fromkeys(OUTPUTS)
    is_state_valid = request.flow_state and request.flow_state.backend == models.backend.name
    previous_state, flow_state = request.flow_state.content if is_state_valid else None, None
    for estimator, outputs in outputs_by_estimator.items():
        is_flow_estimator = estimator is models.select_estimator("flow")
        result = estimator.estimate(
            request._replace(outputs=outputs, flow_state=previous_state if is_flow_estimator else None)
        )
        results |= {output: getattr(result.frame, output) for output in outputs}
        if is_flow_estimator:
            flow_state = BackendFlowState(models.backend.name, result.flow_state)
    if (disparity := results["disparity"]) and disparity.disparity_max is None:
        results["disparity"] = add_fallback_interval(disparity, request.size[1])
    return EstimateResult(Frame(**results), flow_state)
