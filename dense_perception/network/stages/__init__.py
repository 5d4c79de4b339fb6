"""The per-pixel stages after the estimator. They are written in torch, and exported to run on its backend.

They have no weights, so they serve every estimator. All image sizes stay symbolic, and no shape depends on data.
"""
