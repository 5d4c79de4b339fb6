"""Kalibr's `camchain.yaml`, with any number of cameras. `cam0` need not be the left one."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from ...core.files import validate_model
from ..camera_model import Camera
from ..extrinsics import RawCamera, build_transform, rectify_cameras
from ..lenses import DOUBLE_SPHERE, EXTENDED_UNIFIED, PLUMB_BOB, UNIFIED, Lens
from ..pinhole import Pinhole
from .document import (
    CalibrationDocument,
    CalibrationSchema,
    FlatMatrix,
    ImageSide,
    LowercaseName,
    ReadRequest,
    has_camera_name,
    reshape_matrix,
)

MAX_FILE_COUNT = 1
# For each non-pinhole `camera_model`: its lens model, and the number of parameters before fx in `intrinsics`.
WIDE_ANGLE_MODELS = {"omni": (UNIFIED, 1), "eucm": (EXTENDED_UNIFIED, 2), "ds": (DOUBLE_SPHERE, 2)}


class KalibrCamera(CalibrationSchema):
    camera_model: LowercaseName = "pinhole"
    intrinsics: list[float]
    distortion_model: str
    distortion_coeffs: list[float]
    resolution: tuple[ImageSide, ImageSide]
    T_cn_cnm1: FlatMatrix | None = None  # from the previous camera's frame to this camera's
    T_cam_imu: FlatMatrix | None = None
    T_imu_cam: FlatMatrix | None = None  # as OpenVINS rewrites it
    cam_overlaps: list[int] | None = None
    rostopic: str = ""


def can_parse(document: CalibrationDocument) -> bool:
    return isinstance(document.tree.get("cam0"), dict) and "intrinsics" in document.tree["cam0"]


def parse_cameras(request: ReadRequest) -> list[Camera]:
    (document,) = request.documents
    keys = list(itertools.takewhile(document.tree.__contains__, (f"cam{index}" for index in itertools.count())))
    entries = {key: validate_model(KalibrCamera, document.tree[key], f"{document.path}: {key}") for key in keys}
    poses = _compute_poses(entries, document.path)
    raw_cameras = []
    for key in _select_cameras(entries, request.camera_names, document.path):
        entry = entries[key]
        name = (
            entry.rostopic if any(has_camera_name(source, entry.rostopic) for source in request.camera_names) else key
        )
        raw_cameras.append(
            RawCamera(_parse_lens(entry, f"{document.path}: {key}"), entry.resolution[::-1], poses[key], name)
        )
    return rectify_cameras(raw_cameras)


def _select_cameras(entries: dict[str, KalibrCamera], camera_names: Sequence[str], path: Path) -> list[str]:
    """Return all keys if there are at most two, else those in `camera_names`, else the only two that overlap."""
    if len(entries) <= 2:
        return list(entries)
    for names in ({key: entry.rostopic for key, entry in entries.items()}, {key: key for key in entries}):
        selected = [key for key, name in names.items() if any(has_camera_name(source, name) for source in camera_names)]
        if camera_names and len(selected) == len(camera_names):
            return selected
    overlapping = [key for key, entry in entries.items() if entry.cam_overlaps != []]
    if len(overlapping) == 2:
        return overlapping
    available = ", ".join(f"{key} {entry.rostopic}".strip() for key, entry in entries.items())
    raise InputError(f"{path} has {len(entries)} cameras, and the images must be named as two of them: {available}")


def _compute_poses(entries: dict[str, KalibrCamera], path: Path) -> dict[str, np.ndarray]:
    def parse_transform(values: Sequence[float], name: str) -> np.ndarray:
        matrix = reshape_matrix(values, 4, 4, f"{path}: {name}")
        return build_transform(matrix[:3, :3], matrix[:3, 3], f"{path}: {name}")

    poses: dict[str, np.ndarray] = {}
    pose = np.eye(4)
    for key, entry in entries.items():
        if entry.T_cn_cnm1 and poses:
            pose = pose @ np.linalg.inv(parse_transform(entry.T_cn_cnm1, f"{key}.T_cn_cnm1"))
        elif entry.T_cam_imu:
            pose = np.linalg.inv(parse_transform(entry.T_cam_imu, f"{key}.T_cam_imu"))
        elif entry.T_imu_cam:
            pose = parse_transform(entry.T_imu_cam, f"{key}.T_imu_cam")
        elif poses:
            raise InputError(f"{path}: {key} has no T_cn_cnm1, so its pose is undefined")
        poses[key] = pose
    return poses


def _parse_lens(entry: KalibrCamera, source: str) -> Lens:
    if entry.camera_model not in ("pinhole", *WIDE_ANGLE_MODELS):
        raise InputError(
            f"{source} has the camera_model {entry.camera_model!r}: not pinhole, {', '.join(WIDE_ANGLE_MODELS)}"
        )
    model, extra_count = WIDE_ANGLE_MODELS.get(entry.camera_model, (entry.distortion_model, 0))
    intrinsics = reshape_matrix(entry.intrinsics, 1, extra_count + 4, f"{source}.intrinsics")[0].tolist()
    pinhole = Pinhole(*intrinsics[extra_count:])
    if extra_count and Lens.from_pinhole(pinhole, entry.distortion_model, entry.distortion_coeffs).model != PLUMB_BOB:
        raise InputError(
            f"{source} is {entry.camera_model} with {entry.distortion_model}, and must have radtan or none"
        )
    return Lens.from_pinhole(pinhole, model, [*intrinsics[:extra_count], *entry.distortion_coeffs])
