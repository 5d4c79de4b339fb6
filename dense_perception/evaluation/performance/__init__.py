"""Latency and memory of `Rig.step` and of the node."""
