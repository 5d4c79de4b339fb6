"""Superpixels as regions with a plane, a lasting id and a label."""
