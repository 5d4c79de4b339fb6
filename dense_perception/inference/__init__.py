"""Estimation of flow, disparity and superpixels with the built-in network or external models, on any backend."""
