"""Clips with pseudo-labels from the initial weights or a teacher, and the training crops that are sampled from them."""

import sys
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional as F

from ...core.errors import InputError
from ...evaluation.consistency import compute_right_disparity, convert_to_displacement
from ...geometry.warping import compute_round_trip_error
from ...network.sampling import get_extent, make_pixel_grid
from ...perception import Perception
from ...settings import Settings
from ..augment import simulate_camera
from ..datasets import compute_in_bounds_mask
from ..recordings.frames import LabelledFrame
from ..sample import TrainingSample
from ..scenes.distributions import sample_log_uniform
from .clips import Clip

MAX_ROUND_TRIP_ERROR_PX = 3  # a larger forward-backward error marks an occlusion
MIN_TEACHER_CONFIDENCE = Settings().min_confidence
MIN_TEACHER_COVERAGE = 0.2  # a block matcher passes by chance on 8% of two unrelated images


class PseudoLabelledExample(NamedTuple):
    """The fields are on the first image's grid, and are NaN where it is occluded."""

    images: list[np.ndarray]  # left, right, left at another time
    stereo_flow: np.ndarray  # (H, W, 1): x_right − x_left
    flow: np.ndarray  # (H, W, 2)
    true_disparity: np.ndarray | None = None
    body_mask: np.ndarray | None = None


class TrainingCrop(NamedTuple):
    sample: TrainingSample  # its ground truth is the example's pseudo-labels
    true_stereo_flow: Tensor  # (1, h, w), NaN without true depth
    body_mask: Tensor  # (1, h, w) bool
    grey_images: Tensor  # (3, 1, H, W): the uncropped views, normalised in brightness and contrast
    source_positions: Tensor  # (2, h, w): the position of each sample pixel in the uncropped views
    scale: float

    def warp_view(self, view_index: int, field: Tensor) -> Tensor:
        """Return the `(1, h, w)` intensity of an uncropped view at each match, which may be outside the crop."""
        return _sample_at(
            self.grey_images[view_index],
            self.source_positions + F.pad(field, (0, 0, 0, 0, 0, 2 - len(field))) / self.scale,
        )


def mask_occlusions(forward: np.ndarray, backward: np.ndarray) -> np.ndarray:
    """Return the `(H, W, 2)` flow `forward`, with NaN where it is inconsistent with `backward`."""
    return np.where(compute_round_trip_error(forward, backward)[..., None] <= MAX_ROUND_TRIP_ERROR_PX, forward, np.nan)


def estimate_bidirectional_flow(
    perception: Perception, clip: Clip, min_confidence: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the forward and the backward flow. Both are NaN on the robot, and below `min_confidence`."""
    forward, backward = (perception.flow(first.images[0], second.images[0]) for first, second in (clip, clip[::-1]))
    return (
        _mask_field(forward.flow, forward.confidence < min_confidence, clip.earlier),
        _mask_field(backward.flow, backward.confidence < min_confidence, clip.later),
    )


def estimate_bidirectional_stereo(
    perception: Perception, frame: LabelledFrame, min_confidence: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return the left-to-right flow, which is NaN on the robot and below `min_confidence`, and the reverse flow."""
    forward = perception.disparity(*frame.images)
    return (
        _mask_field(convert_to_displacement(-forward.disparity), forward.confidence < min_confidence, frame),
        convert_to_displacement(compute_right_disparity(perception.disparity, frame.images)),
    )


def _mask_field(field: np.ndarray, is_invalid: np.ndarray, frame: LabelledFrame) -> np.ndarray:
    is_invalid = is_invalid if frame.body_mask is None else is_invalid | frame.body_mask
    return np.where(is_invalid[..., None], np.float32("nan"), field)


def build_examples(
    initial: Perception, teachers: Mapping[str, Perception], clips: Iterable[Clip]
) -> list[PseudoLabelledExample]:
    """Return two examples per clip, since the node matches backwards in time and `flow` matches forwards.

    `teachers` replace `initial` for the outputs that are their keys.
    """
    (flow_model, min_flow_confidence), (stereo_model, min_stereo_confidence) = (
        (teachers[output], MIN_TEACHER_CONFIDENCE) if output in teachers else (initial, 0)
        for output in ("flow", "disparity")
    )
    examples, stereo_flows = [], {}
    for clip in clips:
        flows = estimate_bidirectional_flow(flow_model, clip, min_flow_confidence)
        for direction in (1, -1):
            (frame, target_frame), (forward, backward) = clip[::direction], flows[::direction]
            if id(frame) not in stereo_flows:
                stereo = (
                    mask_occlusions(*estimate_bidirectional_stereo(stereo_model, frame, min_stereo_confidence))
                    if len(frame.images) == 2
                    else forward * np.nan
                )
                stereo_flows[id(frame)] = stereo[..., :1].copy()
            examples.append(
                PseudoLabelledExample(
                    [frame.images[0], frame.images[-1], target_frame.images[0]],
                    stereo_flows[id(frame)],
                    mask_occlusions(forward, backward),
                    frame.true_disparity,
                    frame.body_mask,
                )
            )
    for output in teachers:
        fields = (example.flow if output == "flow" else example.stereo_flow for example in examples)
        coverage = np.mean([np.isfinite(field).mean() for field in fields])
        message = f"the teacher's {output} passes the consistency checks on {coverage:.0%} of the pixels"
        if coverage < MIN_TEACHER_COVERAGE:
            raise InputError(f"{message}, and must on {MIN_TEACHER_COVERAGE:.0%}")
        print(message, file=sys.stderr)
    return examples


def sample_crop(
    rng: Generator, example: PseudoLabelledExample, size: tuple[int, int], base_scale: float, device: torch.device
) -> TrainingCrop:
    """Return a crop that is smaller and noisier than `example`, so that its labels exceed the network's accuracy."""

    def to_tensor(values: np.ndarray) -> Tensor:
        return torch.as_tensor(np.atleast_3d(values), device=device).permute(2, 0, 1)

    image_size, crop_size = np.array(example.flow.shape[1::-1]), np.array(size[::-1])
    scale = max(base_scale * sample_log_uniform(rng, 0.6, 1.2), *(crop_size / image_size).tolist())
    origin = rng.uniform(0, np.maximum(image_size - crop_size / scale, 0))
    grid = make_pixel_grid(torch.empty(size, device=device))[0]
    positions = (grid + 0.5) / scale - 0.5 + grid.new_tensor(origin)[:, None, None]

    images = torch.stack([_sample_at(to_tensor(image).float(), positions) for image in example.images]) / 255
    stereo_flow, flow = (
        scale * _sample_at(to_tensor(field), positions, "nearest") for field in (example.stereo_flow, example.flow)
    )
    visible = torch.cat([compute_in_bounds_mask(stereo_flow), compute_in_bounds_mask(flow)])
    sample = TrainingSample(
        simulate_camera(rng, images), stereo_flow, flow, visible, visible[0].long(), visible.new_zeros(2)
    )
    true_disparity, body_mask = (
        torch.full_like(stereo_flow, default)
        if values is None
        else _sample_at(to_tensor(values).float(), positions, "nearest")
        for values, default in ((example.true_disparity, torch.nan), (example.body_mask, 0))
    )
    grey_images = torch.stack([to_tensor(_to_normalised_grey(image)) for image in example.images])
    return TrainingCrop(sample, -scale * true_disparity, body_mask > 0, grey_images, positions, scale)


def _to_normalised_grey(image: np.ndarray) -> np.ndarray:
    """Blur slightly: interpolation averages noise, which would otherwise bias matches towards half-pixel offsets."""
    grey = cv2.GaussianBlur(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32), (0, 0), 0.8)
    mean, sigma = (float(value.item()) for value in cv2.meanStdDev(grey))
    return 0.5 + (grey - mean) * (0.25 / (sigma + 5))


def _sample_at(values: Tensor, positions: Tensor, mode: str = "bilinear") -> Tensor:
    grid = (positions + 0.5) * (2 / get_extent(values)) - 1
    return F.grid_sample(values[None], grid.permute(0, 2, 3, 1), mode, "border", align_corners=False)[0]
