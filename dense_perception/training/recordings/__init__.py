"""Training data from a recording, with true depth where it has some."""
