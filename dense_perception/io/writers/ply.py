"""Writes coloured point clouds as binary PLY files, which MeshLab, CloudCompare, Open3D and PCL read."""

from pathlib import Path

import numpy as np

from ...core.files import write_atomically

POSITION_PROPERTIES, COLOUR_PROPERTIES = ("x", "y", "z"), ("red", "green", "blue")


def write_ply(path: Path, points: np.ndarray, image: np.ndarray) -> None:
    """Write the finite entries of the (H, W, 3) `points`, coloured by the RGB `image`."""
    is_finite = np.isfinite(points).all(2)
    vertices = np.empty(is_finite.sum(), [("position", "<f4", 3), ("colour", "u1", 3)])
    vertices["position"], vertices["colour"] = points[is_finite], image[is_finite]
    header = [
        "ply",
        "format binary_little_endian 1.0",
        "comment metres in the left camera's optical frame: x right, y down, z forward",
        f"element vertex {len(vertices)}",
        *(f"property float {name}" for name in POSITION_PROPERTIES),
        *(f"property uchar {name}" for name in COLOUR_PROPERTIES),
        "end_header\n",
    ]
    write_atomically(path, "\n".join(header).encode() + vertices.tobytes())
