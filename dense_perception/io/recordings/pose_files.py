"""Reads the true poses of a recording from a file in the format of TUM, EuRoC or KITTI."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from ...core.errors import InputError
from ...core.files import read_limited_bytes
from ..messages.synchronization import NS_PER_S
from .recording import Recording

TUM_COLUMN_COUNT, KITTI_COLUMN_COUNT = 8, 12
EUROC_COLUMNS = [0, 1, 2, 3, 5, 6, 7, 4]  # its quaternion starts with w
MIN_STAMP_NS = 1e12  # a smaller stamp is in seconds


def find_pose_file(recording: Recording) -> Path | None:
    path, euroc_name = recording.path.resolve(), "state_groundtruth_estimate0/data.csv"
    names = ("groundtruth.txt", "poses.txt", euroc_name, f"mav0/{euroc_name}", f"../../poses/{path.name}.txt")
    return next((file.resolve() for name in names if (file := path / name).is_file()), None)


def read_pose_file(path: Path, recording: Recording, left_topic: str) -> np.ndarray:
    """Return (N, 8) rows of a stamp in seconds, a position and a quaternion that ends with w."""
    lines = read_limited_bytes(path, "times").decode("utf-8-sig", "replace").replace(",", " ").splitlines()
    try:
        rows = np.array([values for line in lines if (values := line.partition("#")[0].split())], float)
        if rows.shape[1] == KITTI_COLUMN_COUNT:
            source = getattr(recording, "sources", {})[left_topic]
            matrices = rows.reshape(-1, 3, 4)
            if len(rows) != len(source.stamps_ns):
                matrices = matrices[[int(file.stem) for _, file in source.files]]
            stamps_s, rotations = np.divide(source.stamps_ns, NS_PER_S), Rotation.from_matrix(matrices[..., :3])
            return np.column_stack([stamps_s, matrices[..., 3], rotations.as_quat()])
        if rows[0, 0] > MIN_STAMP_NS:
            return rows[:, EUROC_COLUMNS] / [NS_PER_S, *[1] * 7]
        return rows.reshape(len(rows), TUM_COLUMN_COUNT)
    except (ValueError, LookupError, AttributeError):
        raise InputError(
            f"{path} must list poses as TUM or EuRoC do, or as KITTI does with a row for each image file"
        ) from None
