"""Writes an occupancy grid as the PGM and YAML pair that Nav2's `map_server` loads."""

from pathlib import Path

import cv2
import numpy as np
import yaml

from ...core.files import write_atomically
from ...mapping.map_snapshot import FREE, OCCUPIED

# `map_server` compares 1 − grey / 255 with the thresholds. For unknown cells that is 0.19608, so its usual
# `free_thresh` of 0.25 would load them as free.
FREE_GREY, OCCUPIED_GREY, UNKNOWN_GREY = 254, 0, 205
THRESHOLDS = {"mode": "trinary", "negate": 0, "occupied_thresh": 0.65, "free_thresh": 0.15}


def write_map(path: Path, occupancy: np.ndarray, origin: np.ndarray, resolution: float) -> None:
    """Write `path` with the suffixes .pgm and .yaml. The other arguments are as in a `Map`."""
    greys, image_path = np.full(256, UNKNOWN_GREY, np.uint8), path.with_suffix(".pgm")
    greys[[FREE, OCCUPIED]] = FREE_GREY, OCCUPIED_GREY
    write_atomically(image_path, cv2.imencode(".pgm", cv2.LUT(occupancy[::-1].view(np.uint8), greys))[1].tobytes())
    geometry = {"image": image_path.name, "resolution": float(resolution), "origin": [*origin.round(6).tolist(), 0.0]}
    description = yaml.safe_dump(geometry | THRESHOLDS, default_flow_style=None, sort_keys=False)
    write_atomically(path.with_suffix(".yaml"), description.encode())
