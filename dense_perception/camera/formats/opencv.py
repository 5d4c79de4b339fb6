"""OpenCV's FileStorage as YAML, XML or JSON, in one file or as `intrinsics.yml` and `extrinsics.yml`.

Key names vary between programs, so they are matched by pattern: `M1`, `K_left`, `LEFT.K` and `cameraMatrixL` are
equivalent. `R` and `T` transform from the left camera's frame to the right camera's, as `stereoCalibrate` returns them.
"""

import functools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from ...core.errors import InputError
from ...core.files import validate_model
from ...core.images import Size
from ..camera_model import Camera, attach_size_resolver, compute_camera_offset
from ..extrinsics import RawCamera, build_transform, rectify_cameras
from ..lenses import EQUIDISTANT, PLUMB_BOB, Lens
from .document import CalibrationDocument, CalibrationSchema, FlatMatrix, ImageSide, ReadRequest, reshape_matrix

MAX_FILE_COUNT = 2
MAX_PLAUSIBLE_BASELINE_M = 1.0  # files use the unit of the board's squares; a larger value is rarely in metres
# The patterns match lower-case keys with only letters and digits.
CAMERA_KEY_PATTERNS = {
    "K": "k|m|cm|mtx|cameramatrix|intrinsics?(matrix)?",
    "D": "d|dist(ortion)?(coeff?s?|coefficients)?",
    "R": "r|rect(ification)?(matrix)?",
    "P": "p|proj(ection)?(matrix)?",
}
PAIR_KEY_PATTERNS = {
    "R": "r|rot(ation)?(matrix)?",
    "T": "t|trans(lation)?(vector|matrix)?",
    "size": "(image|img|frame)?size|resolution",
    "width": "(image|left)?width",
    "height": "(image|left)?height",
    "model": "(distortion)?model",
    "fisheye": "fisheye(model)?",
}


class OpenCvStorage(CalibrationSchema):
    K1: FlatMatrix = ()
    K2: FlatMatrix = ()
    D1: FlatMatrix = ()
    D2: FlatMatrix = ()
    R1: FlatMatrix = ()
    R2: FlatMatrix = ()
    P1: FlatMatrix = ()
    P2: FlatMatrix = ()
    R: FlatMatrix = ()
    T: FlatMatrix = ()
    size: FlatMatrix = ()
    width: ImageSide | None = None
    height: ImageSide | None = None
    model: str = ""
    fisheye: bool | None = None


def can_parse(document: CalibrationDocument) -> bool:
    names = _normalize_keys(document.tree).keys()
    return any(names >= pair for pair in ({"K1", "K2"}, {"P1", "P2"}, {"R", "T"}))


def parse_cameras(request: ReadRequest) -> list[Camera]:
    source = " and ".join(str(document.path) for document in request.documents)
    values = {name: value for document in request.documents for name, value in document.tree.items()}
    storage = validate_model(OpenCvStorage, _normalize_keys(values), source)
    size = _parse_size(storage, source)
    lenses = [_parse_lens(storage, number, source) for number in "12"] if storage.K1 or storage.K2 else []
    if storage.P1 and (storage.R1 or not lenses or not storage.T):
        if not lenses and storage.R1 and storage.T:
            raise InputError(f"{source} has no camera matrices: pass the intrinsics file too")
        projections = (reshape_matrix(getattr(storage, name), 3, 4, f"{source}: {name}") for name in ("P1", "P2"))
        cameras = [
            Camera.from_projection(projection, size, lenses[index] if lenses else None)
            for index, projection in enumerate(projections)
        ]
    elif lenses and storage.R and storage.T:
        cameras = _rectify_from_extrinsics(storage, lenses, size, source)
    else:
        raise InputError(f"{source} must have both camera matrices with R and T, or P1 and P2: is a file missing?")

    baseline = float(np.hypot(*compute_camera_offset(*cameras)))
    if baseline > MAX_PLAUSIBLE_BASELINE_M and not request.baseline:
        # Stereolabs' calibration tool is identified by its keys, and uses millimetres.
        if not values.keys() >= {"Size", "K_LEFT"}:
            raise InputError(f"{source} has a baseline of {baseline:g} and no unit: specify the baseline in metres")
        cameras[1] = replace(cameras[1], position=(cameras[1].position[0] / 1000, cameras[1].position[1] / 1000))
    return cameras


def _normalize_keys(values: dict[Any, Any]) -> dict[str, Any]:
    """Return the entries of `values` that match fields of `OpenCvStorage`, keyed by field name."""
    normalized = {re.sub(r"[\W_]", "", str(name).lower()): value for name, value in values.items()}
    is_zero_based = any(
        re.fullmatch(f"({CAMERA_KEY_PATTERNS['K']}|{CAMERA_KEY_PATTERNS['P']})0", name) for name in normalized
    )
    sides = {"1": "0|l|left", "2": "1|r|right"} if is_zero_based else {"1": "1|l|left", "2": "2|r|right"}
    patterns = {
        f"{symbol}{number}": f"({aliases})({side})(fe)?|({side})({aliases})"
        for symbol, aliases in CAMERA_KEY_PATTERNS.items()
        for number, side in sides.items()
    }
    fields = {
        field: value
        for field, pattern in (patterns | PAIR_KEY_PATTERNS).items()
        for name, value in normalized.items()
        if re.fullmatch(pattern, name)
    }
    return fields | ({"fisheye": True} if "dleftfe" in normalized else {})


def _parse_size(storage: OpenCvStorage, source: str) -> Size | None:
    width, height = (
        reshape_matrix(storage.size, 1, 2, f"{source}: size")[0] if storage.size else (storage.width, storage.height)
    )
    return (int(height), int(width)) if width and height else None


def _parse_lens(storage: OpenCvStorage, number: str, source: str) -> Lens:
    k, d, r = (getattr(storage, f"{symbol}{number}") for symbol in "KDR")
    if len(d) == 4 and any(d) and not storage.model and storage.fisheye is None:
        raise InputError(
            f"{source} has 4 distortion coefficients, which fits both a fisheye and a pinhole lens: "
            f"add distortion_model with {EQUIDISTANT} or {PLUMB_BOB}"
        )
    if not d and storage.T:
        raise InputError(f"{source} has no distortion coefficients under a name such as D{number}")
    matrix = reshape_matrix(k, 3, 3, f"{source}: the matrix of camera {number}")
    if matrix[2].tolist() != [0, 0, 1]:
        raise InputError(f"{source}: the matrix of camera {number} must end in the row 0 0 1, and may be transposed")
    model = storage.model or (EQUIDISTANT if storage.fisheye else PLUMB_BOB)
    return Lens.from_matrices(matrix, model, d, reshape_matrix(r, 3, 3, f"{source}: R{number}") if r else 0)


def _rectify_from_extrinsics(
    storage: OpenCvStorage, lenses: Sequence[Lens], size: Size | None, source: str
) -> list[Camera]:
    is_vector = len(storage.R) == 3
    rotation = cv2.Rodrigues(np.array(storage.R))[0] if is_vector else reshape_matrix(storage.R, 3, 3, f"{source}: R")
    left_to_right = build_transform(rotation, reshape_matrix(storage.T, 3, 1, f"{source}: T"), f"{source}: R")
    build_cameras = functools.partial(_build_cameras, lenses, np.linalg.inv(left_to_right))
    if size:
        return build_cameras(size)
    # Until the image size is known, it is estimated from the principal point.
    estimated_size = max(round(2 * lenses[0].intrinsics.cy), 1), max(round(2 * lenses[0].intrinsics.cx), 1)
    return attach_size_resolver([replace(camera, size=None) for camera in build_cameras(estimated_size)], build_cameras)


def _build_cameras(lenses: Sequence[Lens], right_pose: np.ndarray, size: Size) -> list[Camera]:
    return rectify_cameras([RawCamera(lenses[0], size, np.eye(4)), RawCamera(lenses[1], size, right_pose)])
