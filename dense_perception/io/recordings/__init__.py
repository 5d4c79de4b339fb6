"""Readers for bags, videos, image sequences, benchmark datasets and dense field files."""
