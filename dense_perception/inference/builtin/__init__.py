"""The built-in network as an estimator."""
