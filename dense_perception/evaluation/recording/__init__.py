"""Replays a recording as the node would, and logs the per-frame measurements for its assessment."""
