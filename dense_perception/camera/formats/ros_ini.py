"""The `ost.txt` of `camera_calibration`, with one camera or both: each label is followed by its rows of numbers."""

import re

from ...core.errors import InputError
from ..camera_model import Camera
from . import ros
from .document import CalibrationDocument, ReadRequest

MAX_FILE_COUNT = 2
LABELS = {
    "width": "image_width",
    "height": "image_height",
    "camera matrix": "camera_matrix",
    "distortion": "distortion_coefficients",
    "rectification": "rectification_matrix",
    "projection": "projection_matrix",
}
FISHEYE_COEFFICIENT_COUNT = 4  # the file specifies no model, and the tool's other models have 5 or more


def can_parse(document: CalibrationDocument) -> bool:
    return document.has_line(r"\[image\]") and document.has_line("camera matrix")


def parse_cameras(request: ReadRequest) -> list[Camera]:
    cameras = []
    for document in request.documents:
        for section in re.sub(r"#.*", "", document.text).split("[image]")[1:]:
            tokens = re.split(rf"^\s*({'|'.join(LABELS)}|\[.*\])[ \t]*$", section, flags=re.MULTILINE)
            labelled = zip(tokens[1::2], tokens[2::2], strict=True)
            values = {LABELS[label]: text.strip() for label, text in labelled if label in LABELS}
            if len(values.get("distortion_coefficients", "").split()) == FISHEYE_COEFFICIENT_COUNT:
                values["distortion_model"] = "equidistant"
            cameras.append(ros.parse_camera(values, document.path))
    if len(cameras) not in (1, 2):
        raise InputError(f"{request.documents[0].path} must describe one camera or two, and has {len(cameras)}")
    return cameras
