"""Writes the results of a recording as a bag, as files or as a video."""
