"""Trains the interval head alone. The other layers are frozen, so their outputs are cached and a CPU is fast enough."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from ..core.errors import InputError
from ..network.encoder import normalise_image
from ..network.interval import IntervalHead
from ..network.network import Network
from ..network.presets import PRESETS
from .augment import augment_sample
from .data_sampler import DataSampler
from .losses import INTERVAL_WEIGHT, compute_interval_loss, compute_weighted_mean
from .recipe import is_fast_preset_step

MAX_POOL_PIXELS = 10**8  # the cache takes 17 bytes per pixel


class IntervalTask:
    """A `Task` that draws from a pool of samples, each about `reuse` times."""

    def __init__(self, sampler: DataSampler) -> None:
        stage = sampler.stage
        self._sampler = sampler
        self._pool_size = min(
            stage.steps * stage.batch // stage.reuse + 1, MAX_POOL_PIXELS // (stage.size[0] * stage.size[1])
        )
        self._get_example = functools.cache(self._compute_example)

    def __call__(self, network: Network, step: int, batch_indices: Sequence[int]) -> dict[str, Tensor]:
        indices = (int(self._sampler.make_rng(step, index).integers(self._pool_size)) for index in batch_indices)
        examples = [self._get_example(network, index) for index in indices]
        *inputs, error = (torch.cat(tensors).float() for tensors in zip(*examples, strict=True))
        loss = compute_interval_loss(_get_head(network)(*inputs), error.nan_to_num())
        return {"stereo interval": INTERVAL_WEIGHT * compute_weighted_mean(loss, error.isfinite().float())}

    @torch.no_grad()
    def _compute_example(self, network: Network, index: int) -> list[Tensor]:
        """Return the head's inputs and the disparity error for sample `index` of the pool."""
        batch_index = self._sampler.stage.batch + index  # beyond any batch, so that its generator is its own
        rng = self._sampler.make_rng(0, batch_index)
        sample = augment_sample(rng, self._sampler.draw_samples([rng], 0, [batch_index])[0])
        passes = PRESETS["fast" if is_fast_preset_step(index) else "accurate"].passes
        views = (network.encoder(normalise_image(255 * image[None]), len(passes)) for image in sample.images[:2])
        inputs: list[Tensor] = []
        with _get_head(network).register_forward_pre_hook(lambda _, arguments: inputs.extend(arguments)):
            estimate = network.estimate_field("stereo", next(views), next(views), passes)
        return [inputs[0], *(values.half() for values in inputs[1:]), estimate.field - sample.stereo_flow]


def _get_head(network: Network) -> IntervalHead:
    if network.stereo.detail.interval is None:
        raise InputError("an interval stage needs an interval head: set widths.interval in the recipe")
    return network.stereo.detail.interval
