"""The network's exported subgraphs, with their shapes for one image size."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from ...core.images import Size
from ...network.presets import Preset, compute_superpixel_grid
from ..backends.base import Backend, GraphSpec, Shapes, TensorMap
from ..backends.probe import generate_probe_pair
from ..export.manifest import get_graph_filename
from ..export.weights import Weights
from ..resizing import compute_halving_sizes

SMALL_GRAPH_PIXEL_COUNT = 240_000  # below this working size, a matcher does not scale to all cores

Item = TypeVar("Item")


def add_other_prefix(features: Mapping[str, Item]) -> dict[str, Item]:
    """Rename an image's features to the input names of a matcher's second image."""
    return {f"other_{name}": value for name, value in features.items()}


@dataclass(frozen=True)
class GraphFactory:
    weights: Weights
    preset: Preset
    size: Size  # of the images
    resizes_on_host: bool  # see `Backend.resizes_on_host`

    def build_encoder_graph(self, working_size: Size) -> GraphSpec:
        shapes = {"image": self.get_image_shape(working_size), "working_size": working_size}
        return self._build_graph(
            "encoder", shapes, lambda _: {"image": generate_probe_pair(*shapes["image"][:2])[0]}, outputs_on_device=True
        )

    def build_matcher_graph(self, subgraph: str, working_size: Size, feature_shapes: Shapes) -> GraphSpec:
        """`subgraph` is "flow" or a stereo variant of the preset. `feature_shapes` are the encoder's output shapes."""

        def make_probe_inputs(reference: Backend) -> TensorMap:
            first, second = self._compute_probe_features(reference, working_size)
            return {**first, **add_other_prefix(second)}

        task = "flow" if subgraph == "flow" else "stereo"
        native_size = working_size if task in self.preset.sharp else (working_size[0] // 2, working_size[1] // 2)
        output_size = native_size if self.resizes_on_host or task == "stereo" else self.size
        shapes = {
            **feature_shapes,
            **add_other_prefix(feature_shapes),
            "image_size": self.size,
            "output_size": output_size,
        }
        # Stereo uses all cores even if it is small, because it often runs alone.
        is_small = working_size[0] * working_size[1] < SMALL_GRAPH_PIXEL_COUNT
        return self._build_graph(
            subgraph, shapes, make_probe_inputs, is_small=is_small, uses_half_of_cores=is_small and task == "flow"
        )

    def build_superpixel_graph(self, count: int, feature_shapes: Shapes) -> GraphSpec:
        def make_probe_inputs(reference: Backend) -> TensorMap:
            first, _ = self._compute_probe_features(reference, self.preset.compute_working_size(self.size))
            return {**first, "image": generate_probe_pair(*shapes["image"][:2])[0]}

        grid = compute_superpixel_grid(self.size, self.preset.count_superpixel_cells(self.size, count))
        cell_size = self.preset.compute_cell_size(self.size, grid)
        working_size = grid[0] * cell_size, grid[1] * cell_size
        shapes = {
            **feature_shapes,
            "image": self.get_image_shape(working_size),
            "working_size": working_size,
            "grid_size": grid,
        }
        return self._build_graph("superpixels", shapes, make_probe_inputs)

    def get_image_shape(self, working_size: Size) -> tuple[int, int, int]:
        """Return the shape of the image that the host passes to a subgraph with this `working_size`."""
        return (*(working_size if self.resizes_on_host else compute_halving_sizes(self.size, working_size)[-1]), 3)

    def _build_graph(
        self, subgraph: str, shapes: Shapes, make_probe_inputs: Callable[[Backend], TensorMap], **hints: bool
    ) -> GraphSpec:
        return GraphSpec(
            file=self.weights.get_graph_path(self.preset.name, subgraph),
            digest=self.weights.manifest.files[get_graph_filename(self.preset.name, subgraph)],
            shapes=shapes,
            allows_fp16=True,
            activation_ranges=self.weights.read_activation_ranges(),
            make_probe_inputs=make_probe_inputs,
            load_module=functools.partial(self._load_module, subgraph),
            **hints,
        )

    def _compute_probe_features(self, reference: Backend, working_size: Size) -> list[TensorMap]:
        encoder = reference.compile(
            GraphFactory(self.weights, self.preset, working_size, resizes_on_host=True).build_encoder_graph(
                working_size
            )
        )
        return [
            {name: encoder.copy_to_host(value) for name, value in encoder.start({"image": image})().items()}
            for image in generate_probe_pair(*working_size)
        ]

    def _load_module(self, subgraph: str) -> tuple[Any, TensorMap]:
        from ...network.storage import load_network
        from ...network.subgraphs import build_subgraph, make_example_inputs

        network = load_network(self.weights.file)[0].requires_grad_(False)
        return build_subgraph(subgraph, network, self.preset), make_example_inputs(subgraph, network, self.preset)
