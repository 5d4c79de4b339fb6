"""The GPU backends, TensorRT and torch, and the runner that they share."""
