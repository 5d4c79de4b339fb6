"""The YAML file of `camera_calibration` and `camera_info_manager`, or a printed CameraInfo: one file per camera."""

from typing import Any

import numpy as np
from pydantic import AliasChoices, Field

from ...core.files import validate_model
from ..camera_model import Camera
from ..lenses import PLUMB_BOB, Lens
from .document import CalibrationDocument, CalibrationSchema, FlatMatrix, ImageSide, ReadRequest, reshape_matrix

MAX_FILE_COUNT = 2


def _build_aliases(file_key: str, message_field: str) -> AliasChoices:
    return AliasChoices(file_key, message_field, message_field.upper())


class RosCameraFile(CalibrationSchema):
    image_width: ImageSide = Field(validation_alias=AliasChoices("image_width", "width"))
    image_height: ImageSide = Field(validation_alias=AliasChoices("image_height", "height"))
    distortion_model: str = PLUMB_BOB
    k: FlatMatrix = Field(validation_alias=_build_aliases("camera_matrix", "k"))
    d: FlatMatrix = Field(validation_alias=_build_aliases("distortion_coefficients", "d"))
    r: FlatMatrix = Field((0,) * 9, validation_alias=_build_aliases("rectification_matrix", "r"))
    p: FlatMatrix = Field((), validation_alias=_build_aliases("projection_matrix", "p"))
    binning_x: int = Field(0, le=1)
    binning_y: int = Field(0, le=1)


def can_parse(document: CalibrationDocument) -> bool:
    return "camera_matrix" in document.tree or {"distortion_model", "binning_x"} <= document.tree.keys()


def parse_cameras(request: ReadRequest) -> list[Camera]:
    return [parse_camera(document.tree, document.path) for document in request.documents]


def parse_camera(values: Any, source: object) -> Camera:
    camera_file = validate_model(RosCameraFile, values, source)
    k = reshape_matrix(camera_file.k, 3, 3, f"{source}: camera_matrix")
    r = reshape_matrix(camera_file.r, 3, 3, f"{source}: rectification_matrix")
    p = (
        reshape_matrix(camera_file.p, 3, 4, f"{source}: projection_matrix")
        if camera_file.p
        else np.pad(k, ((0, 0), (0, 1)))
    )
    lens = Lens.from_matrices(k, camera_file.distortion_model, camera_file.d, r)
    return Camera.from_projection(p, (camera_file.image_height, camera_file.image_width), lens)
