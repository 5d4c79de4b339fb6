"""Rewrites that make a graph faster on OpenVINO."""

from collections.abc import Mapping, Sequence

import numpy as np

from .openvino_import import ops, ov

MAX_QUANTISED_WEIGHT = 63  # 7 bits: AVX2 sums pairs of products in 16 bits, which 8-bit weights would overflow


def remove_identity_resizes(model: ov.Model) -> None:
    """Bypass each resize whose output shape equals its input shape, which OpenVINO would otherwise execute."""
    for node in model.get_ops():
        if node.get_type_name() != "Interpolate":
            continue
        shape = node.get_output_partial_shape(0)
        if shape.is_static and shape == node.get_input_partial_shape(0):
            node.output(0).replace(node.input_value(0))


def quantise_convolutions(model: ov.Model, ranges: Mapping[str, Sequence[float]]) -> None:
    """Quantise to int8 the convolutions whose weights are keys of `ranges`, which almost halves their run time."""
    for node in model.get_ops():
        if node.get_type_name() != "Convolution":
            continue
        names = (name.partition("network.")[2] for name in node.input_value(1).get_names())
        if not (name := next((name for name in names if name in ranges), None)):
            continue
        upper = np.float32(max(*np.abs(ranges[name]), 0.01))
        lower = upper * np.float32(-128 / 127 if ranges[name][0] < 0 else 0)
        node.input(0).replace_source_output(
            ops.fake_quantize(node.input_value(0), lower, upper, lower, upper, 256).output(0)
        )
        weight = node.input_value(1).node.get_data()
        scale = np.abs(weight).max((1, 2, 3), keepdims=True) / np.float32(MAX_QUANTISED_WEIGHT) + np.float32(1e-12)
        quantised = ops.convert(ops.constant((weight / scale).round().astype(np.int8)), "f32")
        node.input(1).replace_source_output(ops.multiply(quantised, scale).output(0))
