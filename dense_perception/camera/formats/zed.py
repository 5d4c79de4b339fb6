"""The `SN<serial>.conf` of a ZED camera: a section for each camera and resolution, and lengths in millimetres."""

import configparser
import functools
from dataclasses import replace

import cv2
import numpy as np

from ...core.errors import CalibrationError, InputError
from ...core.files import validate_model
from ...core.images import Size
from ..camera_model import Camera, attach_size_resolver
from ..extrinsics import RawCamera, build_transform, rectify_cameras
from ..lenses import EQUIDISTANT, PLUMB_BOB, Lens
from ..pinhole import Pinhole
from .document import CalibrationDocument, CalibrationSchema, ReadRequest

MAX_FILE_COUNT = 1
MODE_SIZES = {
    "HD": (720, 1280),
    "FHD": (1080, 1920),
    "2K": (1242, 2208),
    "VGA": (376, 672),
    "FHD1200": (1200, 1920),
    "SVGA": (600, 960),
    "4K": (2160, 3840),
    "QHDPLUS": (1800, 3200),
}
Sections = dict[str, dict[str, str]]


class ZedIntrinsics(CalibrationSchema):
    fx: float
    fy: float
    cx: float
    cy: float


class ZedDistortion(CalibrationSchema):
    """The coefficients in OpenCV's order."""

    k1: float = 0
    k2: float = 0
    p1: float = 0
    p2: float = 0
    k3: float = 0
    k4: float = 0
    k5: float = 0
    k6: float = 0


class ZedExtrinsics(CalibrationSchema):
    """From the left camera's frame to the right's: translation (-baseline, ty, tz), rotation vector (rx, cv, rz)."""

    baseline: float
    ty: float = 0
    tz: float = 0
    rx: float
    cv: float
    rz: float


def can_parse(document: CalibrationDocument) -> bool:
    return document.has_line(r"\[LEFT_CAM_")


def parse_cameras(request: ReadRequest) -> list[Camera]:
    (document,) = request.documents
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_string(document.text, str(document.path))
    except configparser.Error as error:
        raise InputError(f"{document.path} is not a valid ZED file: {' '.join(str(error).split())}") from None
    sections = {name.upper(): dict(section) for name, section in parser.items()}
    modes = [mode for mode in MODE_SIZES if f"LEFT_CAM_{mode}" in sections]
    if not modes:
        raise InputError(f"{document.path} has a section for none of the resolutions {', '.join(MODE_SIZES)}")
    build_cameras = functools.partial(
        _build_cameras, sections, {MODE_SIZES[mode]: mode for mode in modes}, str(document.path)
    )
    return attach_size_resolver(build_cameras(MODE_SIZES[modes[0]]), build_cameras)


def _build_cameras(sections: Sections, modes: dict[Size, str], source: str, size: Size) -> list[Camera]:
    if size not in modes:
        sizes = ", ".join(f"{width}x{height}" for height, width in modes)
        raise CalibrationError(f"the images are {size[1]}x{size[0]}, but {source} describes {sizes}")
    mode, values = modes[size], sections.get("STEREO", {})
    mode_values = {key.removesuffix(f"_{mode.lower()}"): value for key, value in values.items()}
    extrinsics = validate_model(ZedExtrinsics, mode_values, f"{source}: [STEREO]")
    rotation = cv2.Rodrigues(np.array([extrinsics.rx, extrinsics.cv, extrinsics.rz], float))[0]
    left_to_right = build_transform(
        rotation, np.array([-extrinsics.baseline, extrinsics.ty, extrinsics.tz]) / 1000, source
    )
    left = RawCamera(_parse_lens(sections, "LEFT", mode, source), size, np.eye(4))
    right = RawCamera(_parse_lens(sections, "RIGHT", mode, source), size, np.linalg.inv(left_to_right))
    # The vendor's sample code has the same rectification, so its images also fit. That of a fisheye is unpublished.
    return [replace(camera, must_rectify=left.lens.model == EQUIDISTANT) for camera in rectify_cameras([left, right])]


def _parse_lens(sections: Sections, side: str, mode: str, source: str) -> Lens:
    """Prefer the `DISTO` section, whose model is more accurate than the mode's. A fisheye has k4 and no p1."""
    name = f"{side}_CAM_{mode}"
    pinhole = Pinhole(**validate_model(ZedIntrinsics, sections.get(name, {}), f"{source}: [{name}]").model_dump())
    distortion = validate_model(ZedDistortion, sections.get(f"{side}_DISTO", {}), f"{source}: [{side}_DISTO]")
    if not any(distortion.model_dump().values()):
        distortion = validate_model(ZedDistortion, sections[name], f"{source}: [{name}]")
    if "k4" in distortion.model_fields_set and "p1" not in distortion.model_fields_set:
        return Lens.from_pinhole(pinhole, EQUIDISTANT, [distortion.k1, distortion.k2, distortion.k3, distortion.k4])
    return Lens.from_pinhole(pinhole, PLUMB_BOB, list(distortion.model_dump().values()))
