"""The loss of one step, for each type of supervised stage."""

import functools
from collections.abc import Callable, Sequence

import torch
from numpy.random import Generator
from torch import Tensor

from ..core.errors import InputError
from ..network.encoder import FeaturePyramid
from ..network.matcher import MatcherOutput
from ..network.network import Network
from ..network.presets import PRESETS
from .augment import augment_sample, augment_superpixel_sample
from .data_sampler import DataSampler
from .hinge import Criterion, compute_gap_loss, compute_hinge_loss
from .interval_task import IntervalTask
from .losses import compute_matching_losses, match_views
from .recipe import TrainingStage, is_fast_preset_step
from .sample import TrainingSample, collate_samples
from .superpixel_loss import compute_superpixel_losses

Task = Callable[[Network, int, Sequence[int]], dict[str, Tensor]]
"""Maps the network, the step and this process's batch indices to the loss terms."""


class MatchingTask:
    """A `Task` split into data and losses. The losses have static shapes and never synchronise, as CUDA graphs need."""

    def __init__(self, sampler: DataSampler) -> None:
        self._sampler = sampler

    def __call__(self, network: Network, step: int, batch_indices: Sequence[int]) -> dict[str, Tensor]:
        return self.compute_losses(network, self.draw_batch(step, batch_indices), step)

    def draw_batch(self, step: int, batch_indices: Sequence[int]) -> TrainingSample:
        return draw_augmented_batch(self._sampler, step, batch_indices, augment_sample)

    def compute_losses(self, network: Network, batch: TrainingSample, step: int) -> dict[str, Tensor]:
        return compute_supervised_losses(network, batch, self._sampler.stage, step)[0]


def make_task(sampler: DataSampler) -> Task:
    def run_superpixel_task(network: Network, step: int, batch_indices: Sequence[int]) -> dict[str, Tensor]:
        batch = draw_augmented_batch(sampler, step, batch_indices, augment_superpixel_sample)
        preset = list(PRESETS.values())[step % len(PRESETS)]
        return compute_superpixel_losses(network, batch.images[:, 0], batch.segments, preset)

    if sampler.stage.task == "adaptation":
        raise InputError("an adaptation stage needs a recording: pass the recipe to the adapt command")
    if sampler.stage.task == "interval":
        return IntervalTask(sampler)
    return MatchingTask(sampler) if sampler.stage.task == "matching" else run_superpixel_task


def draw_augmented_batch(
    sampler: DataSampler,
    step: int,
    batch_indices: Sequence[int],
    augment: Callable[[Generator, TrainingSample], TrainingSample],
) -> TrainingSample:
    rngs = [sampler.make_rng(step, batch_index) for batch_index in batch_indices]
    return collate_samples(list(map(augment, rngs, sampler.draw_samples(rngs, step, batch_indices))))


def compute_supervised_losses(
    network: Network, batch: TrainingSample, stage: TrainingStage, step: int
) -> tuple[dict[str, Tensor], list[MatcherOutput]]:
    """Return the loss terms against the ground truth of `batch`, and the stereo and flow estimates."""
    views, estimates = match_batch(network, batch, stage, step)
    return compute_matching_losses(batch, views, estimates, get_descriptor_criterion(stage)), estimates


def match_batch(
    network: Network, batch: TrainingSample, stage: TrainingStage, step: int
) -> tuple[list[FeaturePyramid], list[MatcherOutput]]:
    device, fast_preset = batch.images.device.type, PRESETS["fast"]
    global_levels = min(len(stage.passes) - 1, PRESETS["accurate"].global_levels)
    pyramid_config = (
        (fast_preset.passes, fast_preset.global_levels) if is_fast_preset_step(step) else (stage.passes, global_levels)
    )
    with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
        return match_views(network, batch.images, *pyramid_config)


def get_descriptor_criterion(stage: TrainingStage) -> Criterion:
    hinge = functools.partial(compute_hinge_loss, threshold=stage.hinge_threshold)
    return compute_gap_loss if stage.descriptor_loss == "gap" else hinge
