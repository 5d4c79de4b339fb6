"""The `calib.txt` of Middlebury and ETH3D: a rectified pair, with the baseline in millimetres."""

import re

from ...core.files import validate_model
from ..camera_model import Camera
from .document import CalibrationDocument, CalibrationSchema, FlatMatrix, ImageSide, ReadRequest, reshape_matrix

MAX_FILE_COUNT = 1


class MiddleburyCalibration(CalibrationSchema):
    cam0: FlatMatrix
    cam1: FlatMatrix
    baseline: float
    width: ImageSide | None = None
    height: ImageSide | None = None


def can_parse(document: CalibrationDocument) -> bool:
    return document.has_line(r"cam0\s*=")


def parse_cameras(request: ReadRequest) -> list[Camera]:
    (document,) = request.documents
    lines = (line.partition("=") for line in document.text.lower().splitlines())
    values = {name.strip(): re.sub(r"[][;]", " ", value).strip() for name, _, value in lines}
    calibration = validate_model(MiddleburyCalibration, values, document.path)
    size = (calibration.height, calibration.width) if calibration.height and calibration.width else None
    cameras = []
    for name, matrix, offset_x in (
        ("cam0", calibration.cam0, 0),
        ("cam1", calibration.cam1, calibration.baseline / 1000),
    ):
        (fx, _, cx), (_, fy, cy), _ = reshape_matrix(matrix, 3, 3, f"{document.path}: {name}").tolist()
        cameras.append(
            Camera(focal=(fx, fy), principal_point=(cx, cy), position=(offset_x, 0), size=size, is_cropped=bool(size))
        )
    return cameras
