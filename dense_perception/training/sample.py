"""The training sample: images and ground truth."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class TrainingSample(NamedTuple):
    """One sample, or a batch with a leading axis. Ground truth is on the left image's grid, and NaN where unknown."""

    images: Tensor  # (3, 3, H, W) in 0..1: left, right, left at another time
    stereo_flow: Tensor  # (1, H, W): x_right − x_left
    flow: Tensor  # (2, H, W)
    visible: Tensor  # (2, H, W) bool: whether the pixel is visible in the right image, and in the later image
    segments: Tensor  # (H, W) int64
    corrupted: Tensor  # (2,) bool: whether the right and the later image are unmatchable (target confidence 0)


def collate_samples(samples: Sequence[TrainingSample]) -> TrainingSample:
    return TrainingSample(*map(torch.stack, zip(*samples, strict=True)))
