"""Locations in the source tree."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
TEST_DIRECTORY = ROOT / "test"
DATA_DIRECTORY = ROOT.parent / "shared" / "data"
