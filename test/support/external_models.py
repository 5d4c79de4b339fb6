"""Small matchers, exported in the forms that the real networks' exporters use."""

import warnings

import numpy as np
import torch
from torch.nn import functional as F

DISPARITIES = [(-x, 0) for x in range(24)]
DISPLACEMENTS = [(x, y) for y in range(-4, 5) for x in range(-4, 5)]
IMAGENET = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
TO_UNIT_RANGE = {
    "0..255": lambda image: image / 255,
    "0..1": lambda image: image,
    "-1..1": lambda image: (image + 1) / 2,
    "imagenet": lambda image: image * IMAGENET[1] + IMAGENET[0],
}


def match_blocks(first, second, displacements):
    """Return `(1, 2, H, W)` flow by block matching. Like a trained network, it needs a specific input range: 0..1."""
    first, second = (image.float().clamp(0, 1).mean(1, keepdim=True) for image in (first, second))
    radius_y, radius_x = max(abs(y) for _, y in displacements), max(abs(x) for x, _ in displacements)
    kernels = np.zeros((len(displacements), 1, 2 * radius_y + 1, 2 * radius_x + 1), np.float32)
    for index, (x, y) in enumerate(displacements):  # in NumPy, or the tracer would record each assignment
        kernels[index, 0, radius_y + y, radius_x + x] = 1
    shifted = F.conv2d(second, torch.from_numpy(kernels), padding=(radius_y, radius_x))
    weights = (-1000 * F.avg_pool2d((shifted - first).abs(), 7, 1, 3)).softmax(1)
    return F.conv2d(weights, torch.tensor(displacements).float().T[..., None, None])


def estimate_disparity(left, right):
    return -match_blocks(left, right, DISPARITIES)[:, :1]


def estimate_flow(first, second):
    return match_blocks(first, second, DISPLACEMENTS)


def export_model(path, forward, inputs, outputs=("output",), open_axes=(), opset=16):
    """Export `forward` to ONNX. `inputs` maps each input name to an example tensor or to a shape."""
    module = type("Model", (torch.nn.Module,), {"forward": lambda _, *arguments: forward(*arguments)})()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            tuple(example if torch.is_tensor(example) else torch.zeros(example) for example in inputs.values()),
            path,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: {axis: f"axis{axis}" for axis in open_axes} for name in inputs},
            opset_version=opset,
            dynamo=False,
        )
    return path
