"""Rectified stereo sequences."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...camera.formats import kitti
from ...core.errors import InputError
from ...core.image_files import read_image


class StereoSequence(NamedTuple):
    frames: Iterable[tuple[np.ndarray, np.ndarray]]
    projections: tuple[np.ndarray, np.ndarray]  # (3, 4) projection matrices, left and right
    period_s: float = 0.1


def build_ideal_projections(height: int, width: int, focal: float, baseline: float) -> tuple[np.ndarray, np.ndarray]:
    left, right = (
        np.array([[focal, 0, (width - 1) / 2, -focal * x], [0, focal, (height - 1) / 2, 0], [0, 0, 1, 0]])
        for x in (0, baseline)
    )
    return left, right


def read_kitti_sequence(directory: Path) -> StereoSequence:
    """Read a KITTI odometry sequence, from the colour cameras if present, otherwise from the grey cameras."""
    left_index = next(
        (
            index
            for index in (2, 0)
            if (directory / f"image_{index}").is_dir() and (directory / f"image_{index + 1}").is_dir()
        ),
        None,
    )
    if left_index is None:
        raise InputError(f"{directory} is not a KITTI sequence: it needs image_0 and image_1, or image_2 and image_3")
    left_paths = sorted((directory / f"image_{left_index}").glob("[!.]*.png"))
    pairs = [
        (left, right) for left in left_paths if (right := directory / f"image_{left_index + 1}" / left.name).is_file()
    ]
    if not pairs:
        raise InputError(f"{directory} has no PNG file name common to both cameras")
    frames = ((read_image(left), read_image(right)) for left, right in pairs)
    return StereoSequence(frames, kitti.read_projections(directory / "calib.txt", left_index))
