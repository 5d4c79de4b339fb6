"""Decoding, synchronization and encoding of ROS messages. Messages are duck-typed, so ROS need not be installed."""
