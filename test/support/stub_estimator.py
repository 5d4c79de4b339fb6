"""A `Perception` whose estimator returns what a test chooses. The stages after it are the real ones."""

import functools
from dataclasses import replace

import pytest

from dense_perception import Perception
from dense_perception.inference.backends.factory import open_backend
from dense_perception.inference.estimator import OUTPUTS, EstimateResult, Estimator
from dense_perception.inference.stage_runner import StageRunner


class StubEstimator(Estimator):
    outputs = OUTPUTS

    def __init__(self, get_frame):
        self._get_frame = get_frame

    def get_working_size(self, output, size):
        return size

    def max_disparity(self, size):
        return size[1] / 3

    def prepare(self, *_):
        pass

    def is_prepared(self, *_):
        return True

    def estimate(self, request):
        frame = self._get_frame()
        return EstimateResult(replace(frame, flow=frame.flow if request.flow_state else None), flow_state=True)


@functools.cache
def get_stage_runner(compiles):
    """Return a runner that all tests share, so that each size is compiled once."""
    if compiles:
        return StageRunner(open_backend("cpu"))
    return StageRunner(pytest.importorskip("dense_perception.inference.backends.onnx_runtime").OnnxRuntimeBackend(1))


class StubPerception(Perception):
    """A subclass defines `get_frame`. Without `compiles`, the stages run on ONNX Runtime, which starts faster."""

    def __init__(self, compiles=True):
        super().__init__("fast", "cpu")
        stubs = dict.fromkeys(OUTPUTS, StubEstimator(self.get_frame))
        self.estimator.models = replace(self.estimator.models, external=stubs, stages=get_stage_runner(compiles))
