"""Weights files, and the ONNX graphs that are exported from them."""
