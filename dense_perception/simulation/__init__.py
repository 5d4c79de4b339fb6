"""Synthetic stereo scenes with exact ground truth, rendered in NumPy."""
