"""Rigid transforms, and two-view geometry of an uncalibrated camera."""
