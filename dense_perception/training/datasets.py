"""Training samples cropped from a data set with ground truth."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator

from ..core.errors import InputError
from ..core.images import convert_to_rgb
from ..io.recordings.benchmarks import BenchmarkCase, list_cases
from ..io.recordings.tartanair import list_tartanair_cases
from ..network.sampling import get_extent, make_pixel_grid
from .recordings.true_disparity import select_verified_frames, verify_true_disparity
from .sample import TrainingSample
from .scenes.distributions import sample_log_uniform
from .upload import upload_array

RecordingExtractor = Callable[[Path], list[BenchmarkCase]]
"""Returns the frames with true depth of the recording at a path."""


def find_training_cases(root: Path, task: str, extract_recording: RecordingExtractor | None) -> list[BenchmarkCase]:
    """Return the cases of the data set at `root`. If it has no known layout, it is read as a recording."""
    extract_recording = extract_recording if task == "matching" else None
    if cases := list_tartanair_cases(root):
        try:
            verify_cases(cases, f"the depth under {root}, with TartanAir's focal length and baseline,")
        except InputError:
            # A single trajectory may be of another camera, whose calibration is read with the recording.
            if not extract_recording or cases[0].ground_truth_path.parents[1] != root:
                raise
            return extract_recording(root)
    elif not (cases := list_cases(root, held_out=False)) and extract_recording:
        return extract_recording(root)
    if cases := [case for case in cases if (case.field_type == "labels") == (task == "superpixels")]:
        return cases
    raise InputError(f"{root} holds no ground truth that a {task} stage can train on")


def verify_cases(cases: list[BenchmarkCase], name: str) -> None:
    """Raise InputError if the true disparity of `cases` contradicts their images."""
    if selected := select_verified_frames([case for case in cases if case.field_type == "disparity"]):
        verify_true_disparity(((convert_to_rgb(c.read_images())[0], c.read_ground_truth()) for c in selected), name)


def sample_crop(rng: Generator, case: BenchmarkCase, size: tuple[int, int], device: torch.device) -> TrainingSample:
    images, _ = convert_to_rgb(case.read_images())
    ground_truth, (height, width) = case.read_ground_truth(), images[0].shape[:2]
    scale = max(sample_log_uniform(rng, 0.7, 1.3), size[0] / height, size[1] / width)
    left, top = (
        rng.uniform(0, max(side * scale - crop_side, 0)) for side, crop_side in ((width, size[1]), (height, size[0]))
    )
    transform = np.array([[scale, 0, -left], [0, scale, -top]])

    def crop_array(values: np.ndarray, interpolation: int = cv2.INTER_NEAREST) -> torch.Tensor:
        crop = cv2.warpAffine(values, transform, size[::-1], flags=interpolation, borderMode=cv2.BORDER_REPLICATE)
        return upload_array(np.atleast_3d(crop), device, crop.dtype).permute(2, 0, 1)

    first, second = (crop_array(image, cv2.INTER_LINEAR) / 255 for image in (images[0], images[-1]))
    unknown = torch.full((2, *size), torch.nan, device=device)
    stereo_flow = -scale * crop_array(ground_truth) if case.field_type == "disparity" else unknown[:1]
    flow = scale * crop_array(ground_truth) if case.field_type == "flow" else unknown
    segments = (
        crop_array(rng.choice(ground_truth).astype(np.float32))[0]
        if case.field_type == "labels"
        else torch.zeros_like(stereo_flow[0])
    )
    visible = torch.cat([compute_in_bounds_mask(stereo_flow), compute_in_bounds_mask(flow)])
    return TrainingSample(
        torch.stack([first, second, second]), stereo_flow, flow, visible, segments.long(), visible.new_zeros(2)
    )


def compute_in_bounds_mask(field: torch.Tensor) -> torch.Tensor:
    target = make_pixel_grid(field)[0, : len(field)] + field
    return ((target >= 0) & (target <= get_extent(field, len(field))[0] - 1)).all(0, keepdim=True)
