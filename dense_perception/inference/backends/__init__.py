"""Runtimes for ONNX graphs on a CPU or a GPU. Only the eager and torch backends import torch."""
