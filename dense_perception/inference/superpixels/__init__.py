"""Post-processing of superpixels on the host."""
