"""Builds a calibration from sensor_msgs/CameraInfo, from calibration files, or from a focal length and baseline."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...camera.calibration import Calibration
from ...camera.camera_model import Camera
from ...camera.formats import read_cameras
from ...camera.formats.document import has_camera_name
from ...camera.lenses import Lens
from ...camera.rectified_pair import SIDES
from ...core.errors import CalibrationError


def parse_camera_info(info: Any) -> Camera:
    """Return the camera model in pixels of the received image, with the binning and the ROI applied."""
    bin_x, bin_y, roi = max(info.binning_x, 1), max(info.binning_y, 1), info.roi

    def apply_roi_and_binning(values: Any) -> np.ndarray:
        matrix = np.array(values, float).reshape(3, -1)
        matrix[:2, 2] -= roi.x_offset, roi.y_offset
        return matrix / [[bin_x], [bin_y], [1]]

    lens = Lens.from_matrices(k=apply_roi_and_binning(info.k), model=info.distortion_model, d=info.d, r=info.r)
    size = (roi.height or info.height) // bin_y, (roi.width or info.width) // bin_x
    is_cropped = 0 < roi.width < info.width or 0 < roi.height < info.height
    return replace(Camera.from_projection(apply_roi_and_binning(info.p), size, lens), is_cropped=is_cropped)


def load_configured_cameras(
    paths: Sequence[Path], focal: float, baseline: float, source_names: Sequence[str] = ()
) -> list[Camera]:
    """Load the cameras from calibration files, or build a rectified pair from `focal` (px) and `baseline` (m).

    `focal` and `baseline` are zero if unset. `source_names` are the image topics or directories. Returns an empty
    list if neither `paths` nor `focal` is set.
    """
    if focal and paths:
        raise CalibrationError(f"both a focal length ({focal:g} px) and a calibration file are set: use only one")
    if focal and not baseline:
        raise CalibrationError(f"the focal length ({focal:g} px) needs the baseline too, in metres")
    if not focal:
        return read_cameras(paths, source_names, baseline) if paths else []
    pair = Calibration.rectified(focal, baseline)
    return list(filter(None, (pair.left, pair.right)))


def load_cameras_from_parameters(files: str, focal: float, baseline: float, topics: Sequence[str]) -> list[Camera]:
    """Return the cameras that override CameraInfo on the node's image `topics`, or an empty list.

    `files` is a comma-separated list of paths or `file://` URLs. Raises InputError.
    """
    paths = [Path(name.strip().removeprefix("file://")).expanduser() for name in files.split(",") if name.strip()]
    if baseline and not focal and not paths:
        raise CalibrationError(f"the baseline ({baseline:g} m) needs the focal length or a calibration file too")
    try:
        cameras = load_configured_cameras(paths, focal, baseline, topics)
    except OSError as error:
        raise CalibrationError(f"cannot read the calibration {error.filename}: {error.strerror}") from None
    if 0 < len(cameras) < len(topics):
        raise CalibrationError(f"{files} describes one camera, but a stereo pair also needs the right camera's file")
    if len(topics) == 2 and sort_by_camera_order(topics, cameras) != list(topics):
        raise CalibrationError(f"according to {files}, {topics[1]} is the left camera: swap the two topics")
    if cameras:
        build_calibration(cameras)
    # With one topic and a stereo calibration, the camera is selected by name.
    return cameras[::-1] if len(topics) == 1 and cameras and has_camera_name(topics[0], cameras[-1].name) else cameras


def sort_by_camera_order(source_names: Sequence[str], cameras: Sequence[Camera]) -> list[str]:
    """Return the topic or directory names, swapped if the calibration identifies the first as the right camera."""

    def is_in_order(names: Sequence[str]) -> bool:
        return all(has_camera_name(name, camera.name) for name, camera in zip(names, cameras, strict=False))

    return list(
        source_names[::-1]
        if len(cameras) == 2 and is_in_order(source_names[::-1]) and not is_in_order(source_names)
        else source_names
    )


def build_calibration(cameras: Sequence[Camera | None]) -> Calibration:
    """Combine one or two cameras. Raises CalibrationError if one is None, meaning that its CameraInfo is missing."""
    for side, camera in zip(SIDES, cameras, strict=False):
        if camera is None:
            raise CalibrationError(f"no CameraInfo has been received for the {side} camera")
    return Calibration(*filter(None, cameras))
