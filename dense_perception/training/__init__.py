"""Offline training. Needs the `train` extra."""
