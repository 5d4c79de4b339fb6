"""Stereo visual odometry, and the online calibration that depends on it."""
