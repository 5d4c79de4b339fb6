"""Accuracy and speed evaluation."""
