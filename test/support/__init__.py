"""Shared test utilities: scenes, recordings, stubs and ROS clients."""
