"""Per-frame inference with the built-in network."""

from typing import NamedTuple

from ...core.images import Size
from ...core.memory import tune_allocator
from ...core.results import Frame
from ...network.presets import Preset
from ..backends.base import Backend, TensorMap
from ..build_cache import MAX_CACHED_SIZES, BuildCache
from ..estimator import OUTPUTS, EstimateRequest, EstimateResult, Estimator
from ..export.weights import Weights
from .graphs import GraphFactory
from .pipeline import NetworkPipeline


class NetworkFlowState(NamedTuple):
    size: Size
    features: TensorMap


class NetworkEstimator(Estimator):
    outputs = OUTPUTS

    def __init__(self, backend: Backend, weights: Weights, preset: Preset) -> None:
        self._backend, self._weights, self._preset = backend, weights, preset
        self._pipelines = BuildCache[NetworkPipeline](MAX_CACHED_SIZES)
        tune_allocator()

    def get_working_size(self, output: str, size: Size) -> Size:
        return (
            self._preset.select_stereo_variant(size) if output == "disparity" else self._preset
        ).compute_working_size(size)

    def max_disparity(self, size: Size) -> float:
        return size[1] / self._preset.reach

    def can_match_textureless_surfaces(self, size: Size) -> bool:
        return self.get_downscale_factor("disparity", size) == 1 and self._weights.is_shipped

    def prepare(self, output: str, size: Size, count: int) -> None:
        self.get_pipeline(size).get_model(output, count)

    def is_prepared(self, output: str, size: Size, count: int) -> bool:
        return self.get_pipeline(size).is_compiled(output, count)

    def estimate(self, request: EstimateRequest) -> EstimateResult:
        pipeline, outputs, previous_state = self.get_pipeline(request.size), request.outputs, request.flow_state
        frame_id, finish_pair = request.frame_id or object(), None
        if request.right is not None and "disparity" in outputs:
            finish_pair = pipeline.encode_pair(request.left, request.right, frame_id)
        # Features that stereo computes anyway are retained, so that flow is available from the next frame.
        needs_encoding = set(outputs) - {"disparity"} or (finish_pair and pipeline.stereo_size == pipeline.flow_size)
        features = pipeline.encode_image(request.left, pipeline.flow_size, frame_id)() if needs_encoding else {}

        finish_superpixels = finish_flow = finish_disparity = flow_state = None
        if "superpixels" in outputs:
            finish_superpixels = pipeline.start_superpixels(
                request.left, features, request.superpixel_count, request.finishes_superpixels
            )
        if finish_pair:
            finish_disparity = pipeline.start_disparity(finish_pair())
        if "flow" in outputs and previous_state and previous_state.size == request.size:
            finish_flow = pipeline.start_flow(features, previous_state.features)
        if features:
            flow_state = NetworkFlowState(
                request.size, pipeline.get_encoder(pipeline.flow_size).retain_outputs(features)
            )
        # Superpixels are finished first, so that their host-side work overlaps with the matching.
        frame = Frame(
            superpixels=finish_superpixels() if finish_superpixels else None,
            disparity=finish_disparity() if finish_disparity else None,
            flow=finish_flow() if finish_flow else None,
        )
        return EstimateResult(frame, flow_state)

    def get_pipeline(self, size: Size) -> NetworkPipeline:
        graphs = GraphFactory(self._weights, self._preset, size, self._backend.resizes_on_host)
        return self._pipelines.get_or_build(size, lambda: NetworkPipeline(self._backend, graphs))
