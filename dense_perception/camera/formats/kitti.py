"""The text files of KITTI's odometry, raw, tracking and stereo sets, and of the earlier Karlsruhe sequences.

Each line holds a row-major matrix after a label such as `P0:`. Unlabelled projections are in camera order.
"""

import functools
import re
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ...core.images import Size
from ..camera_model import Camera, attach_size_resolver
from ..extrinsics import RawCamera, build_transform, rectify_cameras
from ..lenses import PLUMB_BOB, Lens
from .document import CalibrationDocument, ReadRequest

MAX_FILE_COUNT = 1
GREY_LEFT_INDEX, COLOUR_LEFT_INDEX = 0, 2


class KittiMatrices:
    def __init__(self, document: CalibrationDocument) -> None:
        self.path = document.path
        lines = [line.replace(":", " ", 1).split() for line in re.sub("#.*", "", document.text).splitlines()]
        unlabelled = [tokens for tokens in lines if tokens and not tokens[0][0].isalpha()]
        self.tokens = {f"P{index}": tokens for index, tokens in enumerate(unlabelled)}
        self.tokens |= {tokens[0].upper().replace("P_RECT_0", "P"): tokens[1:] for tokens in lines if tokens}

    def parse_matrix(self, label: str, *shape: int) -> np.ndarray:
        try:
            return np.asarray_chkfinite(self.tokens[label], float).reshape(shape)
        except (KeyError, ValueError):
            raise InputError(f"{self.path} must have a line of {np.prod(shape)} numbers for {label}") from None


def can_parse(document: CalibrationDocument) -> bool:
    """Without labels, the first value must be a focal length, since a pose file also has 12 values per line."""
    if document.has_line(r"P(_rect_0)?\d(_roi)?[: \t]+[-+]?\d\S*[^\S\n]+[-+]?\d"):
        return True
    tokens = KittiMatrices(document).tokens.get("P0", [])
    try:
        return len(tokens) == 12 and float(tokens[0]) > 1 and float(tokens[1]) == 0
    except ValueError:
        return False


def parse_cameras(request: ReadRequest) -> list[Camera]:
    matrices = KittiMatrices(request.documents[0])
    if "P0" not in matrices.tokens and "P3" not in matrices.tokens:
        # Karlsruhe's indices start at 1, and its images are cropped to a region of interest.
        labels = ("P1_ROI", "P2_ROI") if "P1_ROI" in matrices.tokens else ("P1", "P2")
        return [Camera.from_projection(matrices.parse_matrix(label, 3, 4)) for label in labels]
    camera_name = request.camera_names[0] if request.camera_names else ""
    if re.search(r"image_0?2(?!\d)", camera_name):
        left_index = COLOUR_LEFT_INDEX
    else:
        left_index = (
            GREY_LEFT_INDEX
            if re.search(r"image_0?0(?!\d)|gr[ae]y", camera_name) or f"P{COLOUR_LEFT_INDEX}" not in matrices.tokens
            else COLOUR_LEFT_INDEX
        )
    return attach_size_resolver(
        _build_synced_cameras(matrices, left_index), functools.partial(_build_cameras, matrices, left_index)
    )


def read_projections(path: Path, left_index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the 3×4 projection matrices of cameras `left_index` and `left_index + 1`."""
    matrices = KittiMatrices(CalibrationDocument(path))
    return matrices.parse_matrix(f"P{left_index}", 3, 4), matrices.parse_matrix(f"P{left_index + 1}", 3, 4)


def _build_synced_cameras(matrices: KittiMatrices, left_index: int) -> list[Camera]:
    return [Camera.from_projection(matrices.parse_matrix(f"P{index}", 3, 4)) for index in (left_index, left_index + 1)]


def _build_cameras(matrices: KittiMatrices, left_index: int, size: Size) -> list[Camera]:
    """Return the pair for images of `size`. Images at the sensor's size are from an unsynced drive, and are raw."""
    if f"S_0{left_index}" not in matrices.tokens or tuple(matrices.parse_matrix(f"S_0{left_index}", 2)) != size[::-1]:
        return _build_synced_cameras(matrices, left_index)
    raw_cameras = []
    for suffix in (f"0{left_index}", f"0{left_index + 1}"):
        lens = Lens.from_matrices(
            matrices.parse_matrix(f"K_{suffix}", 3, 3), PLUMB_BOB, matrices.parse_matrix(f"D_{suffix}", 5)
        )
        rotation, translation = matrices.parse_matrix(f"R_{suffix}", 3, 3), matrices.parse_matrix(f"T_{suffix}", 3)
        raw_cameras.append(
            RawCamera(lens, size, np.linalg.inv(build_transform(rotation, translation, f"{matrices.path}: R_{suffix}")))
        )
    return rectify_cameras(raw_cameras)
