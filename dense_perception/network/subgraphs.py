"""The subgraphs of the network that are exported and run separately, including their pre- and post-processing.

Their tensors are named. An input whose name ends in `_size` supplies only its `(height, width)` shape, so that one
graph accepts every size and no shape depends on tensor values.
"""

import torch
from torch import Tensor, nn

from .encoder import FeaturePyramid, normalise_image
from .network import Network
from .presets import Preset
from .sampling import get_extent, make_pixel_grid, resize

Tensors = dict[str, Tensor]


class Subgraph(nn.Module):
    def __init__(self, network: Network, preset: Preset) -> None:
        super().__init__()
        self.network, self.preset = network, preset

    def unpack_features(self, inputs: Tensors, prefix: str) -> FeaturePyramid:
        levels = range(len(self.preset.passes))
        descriptors = [inputs[f"{prefix}descriptors{level}"] for level in levels]
        context = [inputs[name] for level in levels if (name := f"{prefix}context{level}") in inputs]
        return FeaturePyramid(inputs[f"{prefix}detail"], descriptors, context)


def _preprocess_image(inputs: Tensors) -> Tensor:
    """Resize and normalise the `image` input, which is `(H, W, 3)` uint8 RGB."""
    return normalise_image(resize(inputs["image"].float().permute(2, 0, 1)[None], inputs["working_size"].shape))


class EncoderSubgraph(Subgraph):
    def forward(self, inputs: Tensors) -> Tensors:
        features = self.network.encoder(_preprocess_image(inputs), len(self.preset.passes))
        levels = {"descriptors": features.descriptors, "context": features.context}
        level_outputs = {
            f"{feature_type}{level}": tensor
            for feature_type, tensors in levels.items()
            for level, tensor in enumerate(tensors)
        }
        return {"detail": features.detail, **level_outputs}


class MatcherSubgraph(Subgraph):
    """Outputs the first image's position minus the second's, in pixels of `image_size`, on a grid of `output_size`.

    For a left and a right image this is the disparity; for a frame and its predecessor, the flow since the predecessor.
    Weights with an interval head also output `disparity_min` and `disparity_max`.
    """

    def __init__(
        self, network: Network, preset: Preset, task: str, skipped_level_count: int = 0, confidence_bias: float = 0
    ) -> None:
        super().__init__(network, preset)
        self.task, self.skipped_level_count, self.confidence_bias = task, skipped_level_count, confidence_bias

    def forward(self, inputs: Tensors) -> Tensors:
        first, second = self.unpack_features(inputs, ""), self.unpack_features(inputs, "other_")
        preset = self.preset
        estimate = self.network.estimate_field(
            self.task, first, second, preset.passes, preset.global_levels, self.skipped_level_count
        )
        field, confidence_logit = estimate.field, estimate.confidence_logit - self.confidence_bias
        if self.task not in preset.sharp:
            field, confidence_logit = estimate.intermediate_fields[-1], nn.functional.avg_pool2d(confidence_logit, 2)
        axis_count = int(field.shape[1])
        field = field * (-get_extent(inputs["image_size"], axis_count) / get_extent(field, axis_count))
        size = inputs["output_size"].shape
        resized_field = resize(field, size)[0]
        outputs = {
            "field": resized_field.permute(1, 2, 0),
            "confidence": resize(confidence_logit.sigmoid(), size)[0, 0],
            # Finite only if all values are, so that the host need not scan the outputs.
            "checksum": (field.mean() + confidence_logit.mean()).view(1),
        }
        if estimate.margins is not None:
            scale = get_extent(inputs["image_size"], 1) / get_extent(estimate.margins, 1)
            margins = resize(estimate.margins * scale, size)[0]
            outputs["disparity_min"] = resized_field[0] - margins[0]
            outputs["disparity_max"] = resized_field[0] + margins[1]
            outputs["checksum"] = outputs["checksum"] + margins.mean()
        return outputs


class SuperpixelSubgraph(Subgraph):
    """Outputs the cell index of each pixel of `working_size`, and the embedding of each cell (`traits`)."""

    def forward(self, inputs: Tensors) -> Tensors:
        (height, width), (rows, columns) = inputs["working_size"].shape, inputs["grid_size"].shape
        context = [inputs["context0"], inputs["context1"]]
        scores, embeddings = self.network.superpixels(_preprocess_image(inputs), context, (rows, columns))
        scores = scores.flatten(0, 2)
        neighbour_index = scores.argmax(1).float()
        row_offset = ((neighbour_index + 0.5) / 3).floor()
        x, y = make_pixel_grid(inputs["grid_size"])[0].flatten(1)[:, :, None] - 1
        cells = (y + row_offset) * columns + x + neighbour_index - 3 * row_offset
        labels = cells.int().reshape(rows, columns, height // rows, width // columns).transpose(1, 2)
        return {
            "labels": labels.reshape(height, width),
            "traits": embeddings[0].permute(1, 2, 0),
            "checksum": scores[:, 4, 0].mean().view(1),
        }


def build_subgraph(name: str, network: Network, preset: Preset) -> Subgraph:
    if stereo := next((stereo for stereo in preset.stereo if stereo.part == name), None):
        return MatcherSubgraph(network, preset, "stereo", stereo.skips, stereo.caution)
    if name == "flow":
        return MatcherSubgraph(network, preset, name)
    return {"encoder": EncoderSubgraph, "superpixels": SuperpixelSubgraph}[name](network, preset)


def make_example_inputs(name: str, network: Network, preset: Preset) -> Tensors:
    """Return inputs for tracing a subgraph. All sizes differ, so that the tracer cannot confuse two of them."""
    image_inputs = {"image": torch.zeros(150, 210, 3, dtype=torch.uint8), "working_size": torch.zeros(136, 200)}
    if name == "encoder":
        return image_inputs
    features = EncoderSubgraph(network, preset)(image_inputs)
    if name == "superpixels":
        context = {key: features[key] for key in ("context0", "context1")}
        return {**image_inputs, **context, "working_size": torch.zeros(77, 143), "grid_size": torch.zeros(7, 13)}
    second_features = {
        f"other_{key}": value.clone() for key, value in features.items() if not key.startswith("context")
    }
    return {**features, **second_features, "image_size": torch.zeros(150, 210), "output_size": torch.zeros(140, 190)}
