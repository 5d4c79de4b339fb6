"""Selection of the convolutions that may run in int8 on the CPU, and calibration of their input ranges."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import nn

from ...network.encoder import normalise_image
from ...network.network import Network
from ...network.presets import PRESETS
from ..backends.probe import generate_probe_pair

# These layers process low-contrast texture, which int8 quantisation would remove.
FP32_LAYER_PREFIXES = ("encoder.stem", "encoder.down", "encoder.detail", "superpixels")


@torch.no_grad()
def measure_activation_ranges(network: Network) -> dict[str, tuple[float, float]]:
    """Return the minimum and maximum input of each quantisable convolution, keyed by the name of its weight."""
    quantiles: dict[str, list[float]] = defaultdict(list)

    def make_hook(name: str) -> Any:
        return lambda _, inputs: quantiles[f"{name}.weight"].extend(
            np.quantile(inputs[0].numpy(), [1e-4, 1 - 1e-4]).tolist()
        )

    hooks = [
        layer.register_forward_pre_hook(make_hook(name))
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3) and not name.startswith(FP32_LAYER_PREFIXES)
    ]
    passes = PRESETS["accurate"].passes
    for seed in range(3):
        images = (
            torch.from_numpy(image).permute(2, 0, 1)[None].float() for image in generate_probe_pair(192, 256, seed)
        )
        first, second = (network.encoder(normalise_image(image), len(passes)) for image in images)
        for task in ("flow", "stereo"):
            network.estimate_field(task, first, second, passes)
    for hook in hooks:
        hook.remove()
    return {name: (round(min(values), 2), round(max(values), 2)) for name, values in quantiles.items()}
