"""An external model as an estimator of disparity or flow."""

from typing import NamedTuple

import numpy as np

from ...core.errors import BackendError
from ...core.images import Size
from ...core.results import Disparity, Flow, Frame
from ..backends.base import Backend, GraphSpec, log
from ..build_cache import MAX_CACHED_SIZES, BuildCache
from ..estimator import EstimateRequest, EstimateResult, Estimator
from ..resizing import downsample_by_halving, resize_array
from .confidence import compute_consistency_score, compute_photometric_score
from .discovery import can_recover_displacement, detect_convention, measure_max_disparity
from .inputs import InputAdapter
from .model import ExternalModel
from .source import ModelSource

PROBE_SIZE = 256, 384  # the size at which a model with dynamic input shapes is probed


class ValidatedModel(NamedTuple):
    model: ExternalModel
    max_disparity: float  # in pixels of the working size; zero for flow


class ExternalFlowState(NamedTuple):
    size: Size
    image: np.ndarray  # at the working size


class ExternalEstimator(Estimator):
    def __init__(self, backend: Backend, source: ModelSource, output: str) -> None:
        """`output` is "disparity" or "flow". Raise InputError if the model does not provide it."""
        self._backend, self._source, self._is_stereo, self.outputs = backend, source, output == "disparity", (output,)
        try:
            input_specs = backend.read_input_specs(source.file)
        except BackendError:
            raise
        except Exception as error:
            raise source.make_error(f"it cannot be read as ONNX ({' '.join(str(error).split())})") from None
        self._inputs, self._models = InputAdapter(source, input_specs), BuildCache[ValidatedModel](MAX_CACHED_SIZES)
        probe_model = self._compile_model(self._inputs.get_working_size(PROBE_SIZE))
        self._convention, self._probe_displacement = detect_convention(probe_model, source, output)
        self._models.get_or_build(probe_model.size, lambda: self._validate_model(probe_model))
        log.info("%s provides %s with %s", source.file.name, output, self._convention)

    def get_working_size(self, output: str, size: Size) -> Size:
        return self._inputs.get_working_size(size)

    def max_disparity(self, size: Size) -> float:
        model, max_disparity = self._get_model(size)
        return max_disparity * size[1] / model.size[1]

    def prepare(self, output: str, size: Size, count: int) -> None:
        self._get_model(size)

    def is_prepared(self, output: str, size: Size, count: int) -> bool:
        return self._models.get_entry(self._inputs.get_working_size(size)) is not None

    def estimate(self, request: EstimateRequest) -> EstimateResult:
        model, previous_state = self._get_model(request.size).model, request.flow_state
        left = _resize_to_working_size(request.left, model.size)
        if self._is_stereo:
            assert request.right is not None
            field, confidence = self._estimate_field(
                model, [left, _resize_to_working_size(request.right, model.size)], request.size
            )
            return EstimateResult(Frame(None, Disparity(field, confidence), None), None)
        flow = None
        if previous_state and previous_state.size == request.size:
            # Estimate from the current frame to the previous one, so that the flow is on the current frame's grid.
            field, confidence = self._estimate_field(model, [left, previous_state.image], request.size)
            flow = Flow(resize_array(-field, request.size), resize_array(confidence, request.size))
        return EstimateResult(Frame(flow, None, None), ExternalFlowState(request.size, left.copy()))

    def _estimate_field(
        self, model: ExternalModel, pair: list[np.ndarray], size: Size
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the field, in pixels of an image of `size`, and its confidence. Both are on the model's grid.

        Both are zero where the model's output is not finite.
        """
        outputs = model.run(pair, self._convention.input)
        field = self._convention.output.decode_field(outputs, model.size)
        flow = self._convert_to_flow(field)
        model_confidence = self._convention.extract_confidence(outputs)
        base_confidence = (
            compute_consistency_score(flow, self._estimate_backward_flow(model, pair))
            if model_confidence is None
            else resize_array(model_confidence, model.size)
        )
        confidence = np.minimum(
            base_confidence, compute_photometric_score(pair[0], pair[1], flow, is_horizontal_search=self._is_stereo)
        )
        scale = np.array([size[1] / model.size[1], size[0] / model.size[0]], np.float32)[: field.shape[2]]
        field = np.nan_to_num(field) * scale
        return field[..., 0] if self._is_stereo else field, np.nan_to_num(confidence).clip(0, 1)

    def _estimate_backward_flow(self, model: ExternalModel, pair: list[np.ndarray]) -> np.ndarray:
        """Return the flow from the second image of `pair` to the first."""
        if not self._is_stereo:
            return model.estimate_field(pair[::-1], self._convention)
        # A horizontal flip turns the right image into a left image.
        mirrored = [np.ascontiguousarray(image[:, ::-1]) for image in pair[::-1]]
        return -self._convert_to_flow(model.estimate_field(mirrored, self._convention)[:, ::-1])

    def _convert_to_flow(self, field: np.ndarray) -> np.ndarray:
        return np.dstack([-field, np.zeros_like(field)]) if self._is_stereo else field

    def _get_model(self, size: Size) -> ValidatedModel:
        working_size = self._inputs.get_working_size(size)
        return self._models.get_or_build(working_size, lambda: self._validate_model(self._compile_model(working_size)))

    def _compile_model(self, working_size: Size) -> ExternalModel:
        graph = GraphSpec(self._source.file, self._source.digest, self._inputs.get_shapes(working_size))
        return ExternalModel(graph.file.name, self._backend.compile(graph), self._inputs, working_size)

    def _validate_model(self, model: ExternalModel) -> ValidatedModel:
        if not can_recover_displacement(model, self._convention, self._probe_displacement):
            raise BackendError(
                f"{model.name} does not recover a known shift at {model.size[1]}x{model.size[0]} on "
                f"{self._backend.description}: set its export width and height in {model.name}.yaml"
            )
        if not self._is_stereo:
            return ValidatedModel(model, 0)
        return ValidatedModel(
            model,
            self._source.sidecar.max_disparity
            or measure_max_disparity(model, self._convention, self._probe_displacement[0]),
        )


def _resize_to_working_size(image: np.ndarray, working_size: Size) -> np.ndarray:
    return resize_array(downsample_by_halving(image, working_size), working_size)
