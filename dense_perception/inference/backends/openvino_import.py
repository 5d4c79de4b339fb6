"""OpenVINO, without its telemetry.

Importing openvino imports its model converter if it can, and the converter sends usage statistics over the network.
"""

from ...core.hidden_imports import hide_module

with hide_module("openvino.tools.ovc"):
    import openvino as ov
    import openvino.opset13 as ops

__all__ = ["ops", "ov"]
