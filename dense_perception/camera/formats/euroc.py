"""The `sensor.yaml` of EuRoC and Kimera: one file per camera, with its pose in the body frame."""

from ...core.errors import InputError
from ...core.files import validate_model
from ..camera_model import Camera
from ..extrinsics import RawCamera, build_transform, rectify_cameras
from ..lenses import Lens
from ..pinhole import Pinhole
from .document import (
    CalibrationDocument,
    CalibrationSchema,
    FlatMatrix,
    ImageSide,
    LowercaseName,
    ReadRequest,
    reshape_matrix,
)

MAX_FILE_COUNT = 2


class EurocSensor(CalibrationSchema):
    T_BS: FlatMatrix
    resolution: tuple[ImageSide, ImageSide]
    camera_model: LowercaseName = "pinhole"
    intrinsics: tuple[float, float, float, float]
    distortion_model: str
    distortion_coefficients: FlatMatrix


def can_parse(document: CalibrationDocument) -> bool:
    return {"T_BS", "intrinsics"} <= document.tree.keys()


def parse_cameras(request: ReadRequest) -> list[Camera]:
    return rectify_cameras([_parse_camera(document) for document in request.documents])


def _parse_camera(document: CalibrationDocument) -> RawCamera:
    path = document.path
    sensor, name = validate_model(EurocSensor, document.tree, path), f"{path}: T_BS"
    if sensor.camera_model != "pinhole":
        raise InputError(f"{path} has the camera_model {sensor.camera_model!r}, and must have pinhole")
    pose = reshape_matrix(sensor.T_BS, 4, 4, name)
    return RawCamera(
        lens=Lens.from_pinhole(Pinhole(*sensor.intrinsics), sensor.distortion_model, sensor.distortion_coefficients),
        size=sensor.resolution[::-1],
        pose=build_transform(pose[:3, :3], pose[:3, 3], name),
        name=path.absolute().parent.name if path.stem == "sensor" else "",
    )
