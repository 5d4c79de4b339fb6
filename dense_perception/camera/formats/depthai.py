"""The JSON that depthai's `eepromToJsonFile` writes for an OAK camera. Each pose is relative to another camera."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import Field

from ...core.errors import CalibrationError, InputError
from ...core.files import validate_model
from ...core.images import Size
from ..camera_model import Camera, attach_size_resolver
from ..extrinsics import RawCamera, build_transform, rectify_cameras
from ..lenses import EQUIDISTANT, PLUMB_BOB, Lens
from ..pinhole import Pinhole
from .document import CalibrationDocument, CalibrationSchema, FlatMatrix, ReadRequest, reshape_matrix

MAX_FILE_COUNT = 1
CAMERA_TYPE_MODELS = {0: PLUMB_BOB, 1: EQUIDISTANT, 2: "equirectangular", 3: "radial division"}
METRES_PER_UNIT = (1, 0.01, 0.001, 0.0254, 0.3048)  # indexed by `lengthUnit`; the default is centimetres
LEFT_SOCKET, RIGHT_SOCKET = 1, 2  # CAM_B and CAM_C, unless the file specifies other sockets
MAX_CROP_ASPECT_RATIO = 1.8  # width / height; sensor modes crop rows down to 16:9
MAX_INTRINSICS_DIFFERENCE = 0.01  # in focal lengths: 1% of depth, and 0.6° of direction


class DepthaiTranslation(CalibrationSchema):
    x: float
    y: float
    z: float


class DepthaiExtrinsics(CalibrationSchema):
    """The transform from this camera's frame to that of the camera on `toCameraSocket`."""

    rotationMatrix: FlatMatrix
    translation: DepthaiTranslation
    toCameraSocket: int
    lengthUnit: int = Field(1, ge=0, lt=len(METRES_PER_UNIT))


class DepthaiCamera(CalibrationSchema):
    cameraType: int = Field(0, ge=0, lt=len(CAMERA_TYPE_MODELS))
    width: int
    height: int
    intrinsicMatrix: FlatMatrix
    distortionCoeff: list[float]
    extrinsics: DepthaiExtrinsics


class DepthaiSockets(CalibrationSchema):
    leftCameraSocket: int = -1
    rightCameraSocket: int = -1


class DepthaiEeprom(CalibrationSchema):
    cameraData: list[tuple[int, DepthaiCamera]]
    stereoRectificationData: DepthaiSockets = DepthaiSockets()


def can_parse(document: CalibrationDocument) -> bool:
    return "cameraData" in document.tree


def parse_cameras(request: ReadRequest) -> list[Camera]:
    (document,) = request.documents
    eeprom, source = validate_model(DepthaiEeprom, document.tree, document.path), str(document.path)
    cameras, stereo_sockets = dict(eeprom.cameraData), eeprom.stereoRectificationData
    sockets = (stereo_sockets.leftCameraSocket, stereo_sockets.rightCameraSocket)
    raw_cameras, roots = [], set()
    for socket in sockets if min(sockets) >= 0 else (LEFT_SOCKET, RIGHT_SOCKET):
        if socket not in cameras or min(cameras[socket].width, cameras[socket].height) <= 0:
            raise InputError(f"{source} has no stereo pair: the camera on socket {socket} is not calibrated")
        camera, (root, pose) = cameras[socket], _resolve_pose(cameras, socket, source)
        k = reshape_matrix(camera.intrinsicMatrix, 3, 3, f"{source}: intrinsicMatrix")
        lens = Lens.from_matrices(k, CAMERA_TYPE_MODELS[camera.cameraType], camera.distortionCoeff)
        raw_cameras.append(RawCamera(lens, (camera.height, camera.width), pose))
        roots.add(root)
    if len(roots) > 1:
        raise InputError(f"{source} has no extrinsics that connect the two cameras of the pair")
    build_cameras = functools.partial(_build_cameras, raw_cameras, source)
    return attach_size_resolver(build_cameras(raw_cameras[0].size), build_cameras)


def _resolve_pose(cameras: dict[int, DepthaiCamera], socket: int, source: str) -> tuple[int, np.ndarray]:
    """Return the root socket of the extrinsics chain from `socket`, and the camera's pose in the root's frame."""
    pose = np.eye(4)
    for _ in cameras:
        link, name = cameras[socket].extrinsics, f"{source}: the rotationMatrix of socket {socket}"
        if link.toCameraSocket not in cameras:
            return socket, pose
        translation = METRES_PER_UNIT[link.lengthUnit] * np.array(
            [link.translation.x, link.translation.y, link.translation.z]
        )
        pose = build_transform(reshape_matrix(link.rotationMatrix, 3, 3, name), translation, name) @ pose
        socket = link.toCameraSocket
    raise InputError(f"{source} has a cycle in its extrinsics")


def _build_cameras(raw_cameras: Sequence[RawCamera], source: str, size: Size) -> list[Camera]:
    """Return the pair for images of `size`. The device scales the sensor image to the width, and crops it centrally."""
    (height, width), scaled = size, []
    for raw_camera in raw_cameras:
        intrinsics, (full_height, full_width) = raw_camera.lens.intrinsics, raw_camera.size
        scale = width / full_width
        cropped_rows = scale * full_height - height
        if cropped_rows <= -1 or (cropped_rows >= 1 and width > MAX_CROP_ASPECT_RATIO * height):
            raise CalibrationError(
                f"the images are {width}x{height}, but {source} describes {full_width}x{full_height}"
            )
        pinhole = Pinhole(
            scale * intrinsics.fx,
            scale * intrinsics.fy,
            scale * intrinsics.cx,
            scale * intrinsics.cy - cropped_rows / 2,
        )
        scaled.append(raw_camera._replace(lens=replace(raw_camera.lens, intrinsics=pinhole), size=size))
    # depthai 2 rectifies to the right camera's intrinsics, and the Rectification node of depthai 3 to the left one's.
    # The file does not say which, so the device's rectified images fit only if the two agree.
    left, right = (raw_camera.lens.intrinsics for raw_camera in scaled)
    is_ambiguous = not np.allclose(left.matrix, right.matrix, 0, MAX_INTRINSICS_DIFFERENCE * right.fx)
    return [replace(camera, must_rectify=is_ambiguous) for camera in rectify_cameras(scaled, device_pinhole=right)]
