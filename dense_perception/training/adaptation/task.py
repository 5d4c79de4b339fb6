"""The loss of one adaptation step. Half of a batch is recorded; half is generated, against catastrophic forgetting."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from ...network.encoder import FeaturePyramid
from ...network.matcher import MatcherOutput
from ...network.network import Network
from ...network.presets import PRESETS, Preset
from ..augment import augment_sample
from ..data_sampler import DataSampler
from ..datasets import compute_in_bounds_mask
from ..hinge import Criterion
from ..losses import compute_matching_losses, is_in_search_range
from ..recipe import is_fast_preset_step
from ..sample import TrainingSample, collate_samples
from ..superpixel_loss import associate_pixels, compute_slic_loss
from ..tasks import (
    Task,
    compute_supervised_losses,
    draw_augmented_batch,
    get_descriptor_criterion,
    match_batch,
)
from .epipolar import compute_epipolar_loss
from .examples import PseudoLabelledExample, TrainingCrop, sample_crop
from .photometric import compute_photometric_losses, compute_smoothness_loss

UNSUPERVISED_WEIGHT = 4
TEACHER_WEIGHT = 0.5
SLIC_WEIGHT = 0.002  # its colours are CIELAB, with a range of 100


def make_adaptation_task(
    examples: list[PseudoLabelledExample], initial_network: Network, noise_sigma: float, sampler: DataSampler
) -> Task:
    """Return the task. `initial_network` has the weights before adaptation; `noise_sigma` is the camera's noise."""
    stage, device = sampler.stage, sampler.renderer.device
    initial_network = initial_network.to(device).requires_grad_(False)

    def run_adaptation_task(network: Network, step: int, batch_indices: Sequence[int]) -> dict[str, Tensor]:
        generated = draw_augmented_batch(
            sampler, step, batch_indices[::2], functools.partial(augment_sample, noise_sigma=noise_sigma)
        )
        terms = compute_supervised_losses(network, generated, stage, step)[0]

        preset = PRESETS["fast" if is_fast_preset_step(step) else "accurate"]
        rngs = [sampler.make_rng(step, batch_index) for batch_index in batch_indices[1::2]]
        crops = [
            sample_crop(rng, examples[rng.integers(len(examples))], stage.size, preset.scale, device) for rng in rngs
        ]
        batch = collate_samples([crop.sample for crop in crops])
        views, estimates = match_batch(network, batch, stage, step)
        recording_terms = _compute_label_losses(crops, batch, views, estimates, get_descriptor_criterion(stage))
        unsupervised = _compute_unsupervised_losses(crops, batch, estimates, stage.geometry)
        recording_terms |= {name: UNSUPERVISED_WEIGHT * term for name, term in unsupervised.items()}
        recording_terms |= _compute_superpixel_losses(network, initial_network, batch.images[:1, 0], preset)
        return terms | {f"recording: {name}": term for name, term in recording_terms.items()}

    return run_adaptation_task


def _compute_label_losses(
    crops: list[TrainingCrop],
    batch: TrainingSample,
    views: list[FeaturePyramid],
    estimates: list[MatcherOutput],
    criterion: Criterion,
) -> dict[str, Tensor]:
    """Return the terms against the pseudo-labels of `batch`, and against true depth, which overrides them."""
    true_flow = torch.stack([crop.true_stereo_flow for crop in crops])
    has_truth = true_flow.isfinite()
    in_bounds = torch.stack([compute_in_bounds_mask(field) for field in true_flow])
    visible = torch.cat([torch.where(has_truth, in_bounds, batch.visible[:, :1]), batch.visible[:, 1:]], 1)
    batch = batch._replace(stereo_flow=true_flow.where(has_truth, batch.stereo_flow), visible=visible)
    # Pseudo-labels exist only where matching is easy, so they would saturate the confidence and narrow the interval.
    terms = {
        name: TEACHER_WEIGHT * term
        for name, term in compute_matching_losses(batch, views, estimates, criterion).items()
        if term.requires_grad and not name.endswith(("confidence", "interval"))
    }
    if has_truth.any():
        true_terms = compute_matching_losses(batch._replace(stereo_flow=true_flow), views, estimates[:1], criterion)
        terms |= {f"true {name}": term for name, term in true_terms.items()}
    return terms


def _compute_unsupervised_losses(
    crops: list[TrainingCrop], batch: TrainingSample, estimates: list[MatcherOutput], geometry: str
) -> dict[str, Tensor]:
    terms = dict[str, Tensor]()
    first = torch.stack([crop.warp_view(0, torch.zeros_like(crop.source_positions)) for crop in crops])
    body_mask = torch.stack([crop.body_mask for crop in crops])
    fields = [estimate.field.detach().where(body_mask, estimate.field) for estimate in estimates]
    for view_index, name, pseudo_labels in ((1, "stereo", batch.stereo_flow), (2, "flow", batch.flow)):
        field, visible = fields[view_index - 1], is_in_search_range(pseudo_labels).float()
        warped = torch.stack(
            [crop.warp_view(view_index, crop_field) for crop, crop_field in zip(crops, field, strict=True)]
        )
        # With one camera no stereo pixel is visible, which disables the stereo smoothness term.
        losses = compute_photometric_losses(first, warped, visible)
        losses["smoothness"] = visible.max() * compute_smoothness_loss(field, first)
        terms |= {f"{name} {loss_name}": loss for loss_name, loss in losses.items()}
    return terms | ({} if geometry == "none" else {"geometry": compute_epipolar_loss(fields[1], geometry, body_mask)})


def _compute_superpixel_losses(
    network: Network, initial_network: Network, images: Tensor, preset: Preset
) -> dict[str, Tensor]:
    """Return the SLIC loss and a cross-entropy to the initial association, which preserves learned object borders."""
    association, initial_association = (associate_pixels(model, images, preset) for model in (network, initial_network))
    return {
        "slic": SLIC_WEIGHT * compute_slic_loss(association, images),
        "drift": -(initial_association * (association + 1e-6).log()).sum(1).mean(),
    }
