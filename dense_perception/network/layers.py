"""Layers that the encoder and the heads share."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def make_conv_relu(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    """Return a Kaiming-initialised convolution followed by a ReLU."""
    layer = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, padding=(kernel_size - 1) // 2 * dilation, dilation=dilation
    )
    nn.init.kaiming_normal_(layer.weight, a=0.5)
    return nn.Sequential(layer, nn.ReLU(inplace=True))


def make_zero_init_conv(
    in_channels: int, out_channels: int, kernel_size: int = 1, conv_type: type[nn.Conv2d] = nn.Conv2d
) -> nn.Conv2d:
    """Return a zero-initialised convolution, which leaves a trained network unchanged as a residual branch."""
    layer = conv_type(in_channels, out_channels, kernel_size, padding=kernel_size // 2)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class ResidualBlock(nn.Module):
    """Two convolutions with a skip connection, initialised to the identity."""

    def __init__(self, channels: int, dilation: int = 1) -> None:
        super().__init__()
        self.first = make_conv_relu(channels, channels, dilation=dilation)
        self.second = make_zero_init_conv(channels, channels, kernel_size=3)

    def forward(self, values: Tensor) -> Tensor:
        residual: Tensor = self.second(self.first(values))
        return values + residual


class DilatedBlock(nn.Module):
    """A residual block with its own inner width and a large receptive field, initialised to the identity."""

    def __init__(self, channels: int, inner_channels: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.body = nn.Sequential(
            make_conv_relu(channels, inner_channels),
            *(make_conv_relu(inner_channels, inner_channels, dilation=dilation) for dilation in dilations),
            make_zero_init_conv(inner_channels, channels),
        )

    def forward(self, values: Tensor) -> Tensor:
        residual: Tensor = self.body(values)
        return values + residual


def make_optional_block(channels: int, inner_channels: int, dilations: Sequence[int]) -> nn.Module:
    """Return a `DilatedBlock`, or the identity if `inner_channels` is zero."""
    return DilatedBlock(channels, inner_channels, dilations) if inner_channels else nn.Identity()


def disable_autocast(reference: Tensor) -> torch.autocast:
    """Return a context for products of coordinates or similarities, which mixed precision would round."""
    return torch.autocast(reference.device.type, enabled=False)


class PlanarConv(nn.Conv2d):
    """A 1×1 convolution as a matrix product, for outputs that feed element-wise arithmetic, not another convolution.

    CPU runtimes convolve channels-last, and are slow both at arithmetic in that layout and at converting it to planar.
    """

    def forward(self, input: Tensor) -> Tensor:
        assert self.bias is not None
        cells = input.permute(0, 2, 3, 1).flatten(1, 2)
        planes = self.weight.flatten(1) @ cells.transpose(1, 2) + self.bias[:, None]
        return planes.reshape(-1, self.out_channels, *input.shape[2:])


def make_output_head(in_channels: int, out_channels: int) -> PlanarConv:
    """Return a 1×1 convolution initialised near zero, so that an untrained stage is close to the identity."""
    layer = PlanarConv(in_channels, out_channels, 1)
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.01)
    return layer


def normalise_l2(values: Tensor) -> Tensor:
    """Scale each pixel's channel vector to unit L2 norm."""
    values = values.float()
    return values * ((values * values).sum(1, keepdim=True) + 1e-4).rsqrt()
