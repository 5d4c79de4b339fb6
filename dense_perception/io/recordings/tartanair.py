"""The layouts of TartanAir: V1 with depth and flow, and the front cameras of V2 with depth."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...core.errors import InputError
from .benchmarks import BenchmarkCase
from .fields import read_depth, read_field
from .listing import list_files

FOCAL_PX, BASELINE_M, WIDTH_PX = 320, 0.25, 640
# The left camera's name -> the right camera's name, and the suffix of the depth files.
CAMERAS = {"left": ("right", ".npy"), "lcam_front": ("rcam_front", ".png")}


class TartanAirCase(BenchmarkCase):
    def read_ground_truth(self) -> np.ndarray:
        path = self.ground_truth_path
        if self.field_type == "disparity":
            return FOCAL_PX * BASELINE_M / read_depth(path)
        # The flow is computed from the camera's motion, so it is wrong on the moving objects that the mask marks.
        flow, mask = read_field(path, "flow"), read_field(_get_mask_path(path), "labels")
        if mask.shape != flow.shape[:2]:
            raise InputError(f"{_get_mask_path(path)} has shape {mask.shape}, but its flow has {flow.shape[:2]}")
        return np.where(mask[..., None] == 0, flow, np.float32("nan"))


def is_left_image(path: Path) -> bool:
    match = re.fullmatch(rf"\d{{6}}_({'|'.join(CAMERAS)})\.png", path.name)
    return bool(match and path.parent.name == f"image_{match[1]}")


def list_tartanair_cases(root: Path) -> list[BenchmarkCase]:
    """Return the complete cases of all trajectories under `root`."""
    return [
        case
        for camera in CAMERAS
        for directory in sorted(filter(Path.is_dir, root.rglob(f"image_{camera}")))
        for image in filter(is_left_image, list_files(directory, (".png",)))
        for case in _match_image(image, camera)
    ]


def _match_image(image: Path, camera: str) -> Iterator[BenchmarkCase]:
    trajectory, (right_camera, depth_suffix) = image.parents[1], CAMERAS[camera]
    number, next_number = image.name[:6], f"{int(image.name[:6]) + 1:06d}"
    right = trajectory / f"image_{right_camera}/{number}_{right_camera}.png"
    depth = trajectory / f"depth_{camera}/{number}_{camera}_depth{depth_suffix}"
    if right.is_file() and depth.is_file():
        yield TartanAirCase("TartanAir", "disparity", (image, right), depth)
    later, flow = image.with_name(f"{next_number}_{camera}.png"), trajectory / f"flow/{number}_{next_number}_flow.npy"
    if all(map(Path.is_file, (flow, _get_mask_path(flow), later))):
        yield TartanAirCase("TartanAir", "flow", (image, later), flow)


def _get_mask_path(flow_path: Path) -> Path:
    return flow_path.with_name(flow_path.name.replace("flow", "mask"))
