"""The Siamese encoder: one small network, applied to each level of an image pyramid (Bailer et al.)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from torch import Tensor, nn

from .layers import ResidualBlock, make_conv_relu, make_optional_block, make_zero_init_conv, normalise_l2
from .presets import STRIDE
from .sampling import resize
from .widths import NetworkWidths


class FeaturePyramid(NamedTuple):
    """The features of one image. The lists are ordered from the finest level to the coarsest."""

    detail: Tensor  # (B, widths.detail, h/2, w/2), for sub-pixel alignment
    descriptors: list[Tensor]  # (B, widths.descriptor, h/4, w/4), halved at each level; unit L2 norm
    context: list[Tensor]  # (B, widths.context, ...) on the same grids


def normalise_image(image: Tensor) -> Tensor:
    """Standardise each `(B, 3, h, w)` image, in 0..255, by its mean and standard deviation."""
    sample = image[:, :, ::4, ::4]
    mean = sample.mean((1, 2, 3), keepdim=True)
    variance = ((sample - mean) ** 2).mean((1, 2, 3), keepdim=True)
    # The variance offset prevents amplifying the sensor noise of a covered lens into texture.
    return (image - mean) * (variance + 25).rsqrt()


class Encoder(nn.Module):
    def __init__(self, widths: NetworkWidths) -> None:
        super().__init__()
        channels = widths.context
        self.stem = make_conv_relu(3, widths.stem, kernel_size=4, stride=2)
        self.down = make_conv_relu(widths.stem, channels, stride=2)
        self.body = nn.Sequential(make_conv_relu(channels, channels), make_conv_relu(channels, channels))
        self.from_coarser = make_zero_init_conv(channels, channels)
        self.deeper = ResidualBlock(channels)
        self.describe = nn.Conv2d(channels, widths.descriptor, 1)
        self.detail = nn.Conv2d(widths.stem, widths.detail, 3, padding=1)
        self.extra_block = make_optional_block(channels, widths.encoder_block, dilations=[2])

    def forward(self, image: Tensor, level_count: int) -> FeaturePyramid:
        """Encode a normalised `image` whose height and width are multiples of `STRIDE`."""
        stems = [self.stem(image)]
        for _ in range(level_count - 1):
            image = resize(image, _halve_size(image.shape[-2:]))
            stems.append(self.stem(image))
        finest, *coarser_levels = (self.extra_block(self.body(cells) + cells) for cells in map(self.down, stems))
        # The finest level has three quarters of all cells, so it skips `deeper` and relies on the next coarser level.
        per_level = [finest, *map(self.deeper, coarser_levels)]
        # Fusing each level with the next coarser one doubles its receptive field.
        fused = [fine + resize(self.from_coarser(coarse), fine.shape[-2:]) for fine, coarse in pairwise(per_level)]
        context = [*fused, per_level[-1]]
        return FeaturePyramid(
            self.detail(stems[0]).float(), [normalise_l2(self.describe(level)) for level in context], context
        )


def _halve_size(size: Sequence[int]) -> list[int]:
    return [(side + STRIDE) // (2 * STRIDE) * STRIDE for side in size]
