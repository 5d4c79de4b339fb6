"""The stereo settings of ORB-SLAM 2 and 3: FileStorage with one key per value, such as `Camera1.fx`."""

from typing import Any, Literal

import numpy as np
from pydantic import AliasChoices, Field

from ...core.errors import InputError
from ...core.files import validate_model
from ..camera_model import Camera
from ..extrinsics import RawCamera, build_transform, rectify_cameras
from ..lenses import EQUIDISTANT, PLUMB_BOB, Lens
from ..pinhole import Pinhole
from .document import CalibrationDocument, CalibrationSchema, FlatMatrix, ImageSide, ReadRequest, reshape_matrix

MAX_FILE_COUNT = 1
FISHEYE_TYPE = "KannalaBrandt8"
STEREO_KEYS = {"Camera.bf", "Stereo.b", "Stereo.T_c1_c2", "Tlr"}
RGBD_KEYS = {"DepthMapFactor", "RGBD.DepthMapFactor"}  # an RGB-D camera's baseline is virtual


class OrbSlamIntrinsics(CalibrationSchema):
    fx: float = Field(gt=0)
    fy: float
    cx: float
    cy: float
    k1: float = 0
    k2: float = 0
    k3: float = 0
    k4: float = 0
    p1: float = 0
    p2: float = 0


class OrbSlamStereo(CalibrationSchema):
    type: Literal["PinHole", "Rectified", "KannalaBrandt8"] = Field("PinHole", alias="Camera.type")
    width: ImageSide = Field(alias="Camera.width")
    height: ImageSide = Field(alias="Camera.height")
    right_pose: FlatMatrix = Field((), validation_alias=AliasChoices("Stereo.T_c1_c2", "Tlr"))  # in the left frame
    baseline: float = Field(0, alias="Stereo.b")
    focal_baseline: float = Field(0, alias="Camera.bf")


def can_parse(document: CalibrationDocument) -> bool:
    keys = document.tree.keys()
    return bool(keys & {"Camera.fx", "Camera1.fx"} and keys & STEREO_KEYS and not keys & RGBD_KEYS)


def parse_cameras(request: ReadRequest) -> list[Camera]:
    (document,) = request.documents
    values, path = document.tree, document.path
    stereo = validate_model(OrbSlamStereo, values, path)
    size = stereo.height, stereo.width
    left = _parse_lens(values, "Camera1" if "Camera1.fx" in values else "Camera", stereo.type, path)
    if stereo.right_pose:
        # The pose matrix is 3×4 or 4×4.
        pose = reshape_matrix(stereo.right_pose[:12], 3, 4, f"{path}: the right camera's pose")
        right_pose = build_transform(pose[:, :3], pose[:, 3], f"{path}: the right camera's pose")
        right = _parse_lens(values, "Camera2", stereo.type, path)
        return rectify_cameras([RawCamera(left, size, np.eye(4)), RawCamera(right, size, right_pose)])
    if not left.is_ideal:
        raise InputError(f"{path} has lens distortion, and no Stereo.T_c1_c2 to rectify with")
    intrinsics, baseline = left.intrinsics, stereo.baseline or stereo.focal_baseline / left.intrinsics.fx
    return [
        Camera((intrinsics.fx, intrinsics.fy), (intrinsics.cx, intrinsics.cy), position=(offset_x, 0), size=size)
        for offset_x in (0, baseline)
    ]


def _parse_lens(values: dict[Any, Any], prefix: str, camera_type: str, source: object) -> Lens:
    camera_values = {str(name).removeprefix(f"{prefix}."): value for name, value in values.items()}
    intrinsics = validate_model(OrbSlamIntrinsics, camera_values, f"{source}: {prefix}")
    pinhole = Pinhole(intrinsics.fx, intrinsics.fy, intrinsics.cx, intrinsics.cy)
    if camera_type == FISHEYE_TYPE:
        return Lens.from_pinhole(pinhole, EQUIDISTANT, [intrinsics.k1, intrinsics.k2, intrinsics.k3, intrinsics.k4])
    return Lens.from_pinhole(
        pinhole, PLUMB_BOB, [intrinsics.k1, intrinsics.k2, intrinsics.p1, intrinsics.p2, intrinsics.k3]
    )
