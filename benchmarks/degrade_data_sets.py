"""Copies data sets, adding the vignetting, gain mismatch and noise of a low-quality camera.

Usage: python benchmarks/degrade_data_sets.py SOURCE TARGET
"""

import re
import shutil
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np

VIGNETTE, RIGHT_GAIN, NOISE_SIGMA = 0.5, 0.7, 8
RIGHT_IMAGE_PATTERN = r"(image_1|image_3|colored_1)/|/im1\.png"
GROUND_TRUTH_PATTERN = r"flow|disp|occ|mask|invalid"


def degrade_image(image: np.ndarray, name: str) -> np.ndarray:
    y, x = np.ogrid[-1 : 1 : image.shape[0] * 1j, -1 : 1 : image.shape[1] * 1j]
    gain = (1 - VIGNETTE * (x**2 + y**2) / 2) * (RIGHT_GAIN if re.search(RIGHT_IMAGE_PATTERN, name) else 1)
    attenuated = np.atleast_3d(image) * gain[..., None]
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    return rng.normal(attenuated, NOISE_SIGMA).round().clip(0, 255).astype(np.uint8)


source, target = map(Path, sys.argv[1:])
shutil.copytree(source, target, copy_function=shutil.copyfile)
for path in target.rglob("*.png"):
    name = path.relative_to(target).as_posix()
    if not re.search(GROUND_TRUTH_PATTERN, name.partition("/")[2]):
        cv2.imwrite(str(path), degrade_image(cv2.imread(str(path), cv2.IMREAD_UNCHANGED), name))
