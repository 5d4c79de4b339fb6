"""Runs the network's subgraphs for one image size. Calls are asynchronous, so independent subgraphs overlap.

On a GPU each subgraph reads the encoders' buffers in place, so it always uses the most recently encoded images.
"""

from collections.abc import Callable

import cv2
import numpy as np

from ...core.errors import BackendError
from ...core.images import Size
from ...core.results import Disparity, Flow, Superpixels
from ..backends.base import Backend, CompiledModel, TensorMap, wrap_backend_errors
from ..build_cache import BuildCache
from ..resizing import downsample_by_halving, resize_array
from ..superpixels.postprocessing import SuperpixelCells, compile_superpixel_kernels, finish_superpixels
from .graphs import GraphFactory, add_other_prefix

SUPERPIXEL_CACHE_SIZE = 4  # superpixel counts that stay compiled
MODEL_CACHE_SIZE = 5  # flow, stereo, a left-image encoder for each of them, and the right-image encoder


class NetworkPipeline:
    def __init__(self, backend: Backend, graphs: GraphFactory) -> None:
        self._backend, self.graphs, self._preset, self.size = backend, graphs, graphs.preset, graphs.size
        self._stereo = self._preset.select_stereo_variant(self.size)
        self.flow_size = self._preset.compute_working_size(self.size)
        self.stereo_size = self._stereo.compute_working_size(self.size)
        self._models = BuildCache[CompiledModel](MODEL_CACHE_SIZE)
        self._superpixel_models = BuildCache[CompiledModel](SUPERPIXEL_CACHE_SIZE)
        self._last_frame_ids: dict[Size, object] = {}
        self._last_encodings: dict[Size, Callable[[], TensorMap]] = {}

    def encode_image(self, image: np.ndarray, working_size: Size, frame_id: object = None) -> Callable[[], TensorMap]:
        """Start encoding a left `(H, W, 3)` uint8 RGB `image`. See `EstimateRequest.frame_id`."""
        if frame_id is None or frame_id is not self._last_frame_ids.get(working_size):
            self._last_frame_ids[working_size] = None  # in case the run fails
            self._last_encodings[working_size] = self.get_encoder(working_size).start(
                self._prepare_image(image, working_size)
            )
            self._last_frame_ids[working_size] = frame_id
        return self._last_encodings[working_size]

    def encode_pair(self, left: np.ndarray, right: np.ndarray, frame_id: object = None) -> Callable[[], TensorMap]:
        """Start encoding a stereo pair. The returned function returns the inputs of `start_disparity`."""
        finish_left = self.encode_image(left, self.stereo_size, frame_id)
        finish_right = self._get_right_encoder().start(self._prepare_image(right, self.stereo_size))
        return lambda: {**finish_left(), **add_other_prefix(finish_right())}

    def start_flow(self, current: TensorMap, previous: TensorMap) -> Callable[[], Flow]:
        finish_run = self.get_model("flow").start({**current, **add_other_prefix(previous)})

        def get_result() -> Flow:
            outputs = self._check_finite("flow", finish_run())
            return Flow(resize_array(outputs["field"], self.size), resize_array(outputs["confidence"], self.size))

        return get_result

    def start_disparity(self, pair: TensorMap) -> Callable[[], Disparity]:
        finish_run = self.get_model("disparity").start(pair)

        def get_result() -> Disparity:
            outputs = self._check_finite("stereo", finish_run())
            bounds = outputs.get("disparity_min"), outputs.get("disparity_max")  # absent without the interval head
            return Disparity(outputs["field"][..., 0], outputs["confidence"], *bounds)

        return get_result

    def start_superpixels(
        self, image: np.ndarray, features: TensorMap, count: int, finishes: bool = True
    ) -> Callable[[], Superpixels]:
        model = self.get_model("superpixels", count)
        height, width = model.output_shapes["labels"]
        finish_run = model.start({**features, **self._prepare_image(image, (height, width))})

        def get_result() -> Superpixels:
            outputs = self._check_finite("superpixels", finish_run())
            fine_count = self._preset.count_superpixel_cells(self.size, count)
            # Connectivity is enforced on the smaller grid, because upsampling preserves it and downsampling does not.
            grid_size = min(height, self.size[0]), min(width, self.size[1])
            cells = resize_array(outputs["labels"], grid_size, cv2.INTER_NEAREST_EXACT)
            embeddings = outputs.get("traits", np.zeros((1, 1, 1), np.float32))  # absent in 0.1 and 0.2 exports
            embeddings = embeddings.reshape(-1, embeddings.shape[2])
            if not finishes:
                return SuperpixelCells(cells.copy(), embeddings=embeddings.copy(), fine_count=fine_count)
            return finish_superpixels(cells, embeddings, fine_count, count, self.size)

        return get_result

    def compute_descriptors(self, image: np.ndarray) -> list[np.ndarray]:
        """Return the pyramid of `(h, w, C)` descriptors on the host, finest level first."""
        encoder, features = self.get_encoder(self.flow_size), self.encode_image(image, self.flow_size)()
        planes = (encoder.copy_to_host(features[f"descriptors{level}"])[0] for level in range(len(self._preset.passes)))
        levels = [np.ascontiguousarray(plane.transpose(1, 2, 0), np.float32) for plane in planes]
        self._check_finite("encoder", {"checksum": [sum(level.sum() for level in levels)]})
        return levels

    def build_subgraph_runners(
        self, left: np.ndarray, right: np.ndarray, count: int
    ) -> dict[str, Callable[[], object]]:
        """Return, for each subgraph, a function that runs it alone and synchronously, for timing."""
        features = self.encode_image(left, self.flow_size)()
        retained_features = self.get_encoder(self.flow_size).retain_outputs(features)
        pair = self.encode_pair(left, right)()

        def run_encoder() -> None:
            self.encode_image(left, self.flow_size)()
            self.get_encoder(self.flow_size).synchronize()

        return {
            "encoder": run_encoder,
            "flow": lambda: self.start_flow(features, retained_features)(),
            "stereo": lambda: self.start_disparity(pair)(),
            "superpixels": lambda: self.start_superpixels(left, features, count)(),
        }

    def get_encoder(self, working_size: Size) -> CompiledModel:
        return self._models.get_or_build(
            working_size, lambda: self._backend.compile(self.graphs.build_encoder_graph(working_size))
        )

    def get_model(self, output: str, count: int = 0) -> CompiledModel:
        """Return the model for `output`, compiling it and its encoders if needed. `count` is the superpixel count."""
        if output == "superpixels":
            return self._superpixel_models.get_or_build(count, lambda: self._compile_superpixels(count))
        return self._models.get_or_build(output, self._compile_flow if output == "flow" else self._compile_stereo)

    def is_compiled(self, output: str, count: int) -> bool:
        return (
            self._superpixel_models.get_entry(count) if output == "superpixels" else self._models.get_entry(output)
        ) is not None

    def _get_right_encoder(self) -> CompiledModel:
        return self._models.get_or_build("right encoder", self.get_encoder(self.stereo_size).clone)

    def _compile_flow(self) -> CompiledModel:
        encoder = self.get_encoder(self.flow_size)
        graph = self.graphs.build_matcher_graph("flow", self.flow_size, encoder.output_shapes)
        return self._backend.compile(graph, shared=_get_output_buffers(encoder))

    def _compile_stereo(self) -> CompiledModel:
        left, right = self.get_encoder(self.stereo_size), self._get_right_encoder()
        graph = self.graphs.build_matcher_graph(self._stereo.part, self.stereo_size, left.output_shapes)
        return self._backend.compile(
            graph, shared=_get_output_buffers(left) | add_other_prefix(_get_output_buffers(right))
        )

    def _compile_superpixels(self, count: int) -> CompiledModel:
        with wrap_backend_errors("Numba cannot compile the superpixel kernels"):
            compile_superpixel_kernels()
        encoder = self.get_encoder(self.flow_size)
        graph, shared = self.graphs.build_superpixel_graph(count, encoder.output_shapes), _get_output_buffers(encoder)
        if "image" in encoder.buffers and graph.shapes["image"] == self.graphs.get_image_shape(self.flow_size):
            shared["image"] = encoder.buffers["image"]
        return self._backend.compile(graph, shared)

    def _prepare_image(self, image: np.ndarray, working_size: Size) -> TensorMap:
        resized_image = resize_array(
            downsample_by_halving(image, working_size), self.graphs.get_image_shape(working_size)[:2]
        )
        return {"image": np.require(resized_image, requirements=["C", "W"])}

    def _check_finite(self, subgraph: str, outputs: TensorMap) -> TensorMap:
        if not np.isfinite(outputs["checksum"][0]):
            raise BackendError(f"the {self._backend.name} backend returned {subgraph} values that are not finite")
        return outputs


def _get_output_buffers(encoder: CompiledModel) -> dict[str, object]:
    """The buffers that hold an encoder's outputs; none on a CPU."""
    return {name: buffer for name, buffer in encoder.buffers.items() if name in encoder.output_shapes}
