"""Upsampling from the finest level to pixels: unpool, align on fine features, and unpool again."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .association import convert_logits_to_association, make_smooth_logits, unpool
from .interval import IntervalHead
from .layers import PlanarConv, make_conv_relu, make_output_head, make_zero_init_conv
from .sampling import clip_softly, compute_channel_dot, compute_local_mean, slice_neighbours, warp
from .widths import NetworkWidths


def compute_lucas_kanade_step(first: Tensor, second: Tensor, field: Tensor) -> tuple[Tensor, Tensor]:
    """Return one damped Lucas-Kanade step on learned features, and two channels: residual and texture strength."""
    residual = first - warp(second, field)
    if int(field.shape[1]) == 1:
        right, left = slice_neighbours(first, [(1, 0), (-1, 0)])
        dx = right - left
        bx, xx = compute_local_mean(
            torch.cat([compute_channel_dot(dx, residual), compute_channel_dot(dx, dx)], 1)
        ).split(1, 1)
        texture = xx + 0.01
        step = 2 * bx / texture
    else:
        right, left, below, above = slice_neighbours(first, [(1, 0), (-1, 0), (0, 1), (0, -1)])
        dx, dy = right - left, below - above
        products = [
            compute_channel_dot(dx, residual),
            compute_channel_dot(dy, residual),
            compute_channel_dot(dx, dx),
            compute_channel_dot(dx, dy),
            compute_channel_dot(dy, dy),
        ]
        bx, by, xx, xy, yy = compute_local_mean(torch.cat(products, 1)).split(1, 1)
        texture = xx + yy + 0.01
        damping = 0.02 * texture + 0.01
        xx, yy = xx + damping, yy + damping
        step = torch.cat([yy * bx - xy * by, xx * by - xy * bx], 1) * (2 / (xx * yy - xy * xy))
    return clip_softly(step), torch.cat(
        [clip_softly(4 * compute_channel_dot(residual, residual) / texture), 0.3 * texture.log()], 1
    )


class DetailHead(nn.Module):
    def __init__(self, widths: NetworkWidths, axis_count: int) -> None:
        super().__init__()
        self.axis_count = axis_count
        self.coarse_association = make_output_head(widths.hidden, 9 * 4)
        self.hint = PlanarConv(widths.hidden, 4 * (widths.head - widths.detail - 2 - 2 * axis_count), 1)
        self.body = nn.Sequential(make_conv_relu(widths.head, widths.head), make_conv_relu(widths.head, widths.head))
        self.correct = make_output_head(widths.head, 1 + axis_count)
        self.fine_association = make_output_head(widths.head, 9 * 4)
        self.trust = make_output_head(widths.head, 4)
        self.coarse_trust = nn.Sequential(
            make_conv_relu(widths.hidden, widths.head),
            make_conv_relu(widths.head, widths.head, dilation=2),
            make_zero_init_conv(widths.head, 4, conv_type=PlanarConv),
        )
        self.interval = IntervalHead(widths) if axis_count == 1 and widths.interval else None
        for layer in (self.coarse_association, self.fine_association):
            layer.bias = nn.Parameter(make_smooth_logits(2))

    def upsample_field(self, field: Tensor, hidden: Tensor) -> Tensor:
        return unpool(2 * field, convert_logits_to_association(self.coarse_association(2 * hidden)))

    def forward(
        self, coarse_field: Tensor, hidden: Tensor, first: Tensor, second: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """Upsample a stride-4 field. Return it at stride 2 and at stride 1, its confidence logit, and its margins."""
        field = self.upsample_field(coarse_field, hidden)
        step, quality = compute_lucas_kanade_step(first, second, field)
        high_pass_field = clip_softly(4 * (field - compute_local_mean(field))).detach()
        state = self.body(
            torch.cat([first, 2 * step, quality, high_pass_field, F.pixel_shuffle(self.hint(hidden), 2)], 1)
        )
        gain, correction = self.correct(state).float().split([1, self.axis_count], 1)
        field = field + 1.5 * gain.sigmoid() * step + 0.25 * correction
        pixels = unpool(2 * field, convert_logits_to_association(self.fine_association(state)))
        confidence_logit = self.trust(state).float() + F.pixel_shuffle(self.coarse_trust(hidden), 2)
        margins = self.interval(coarse_field, hidden, state) if self.interval else None
        return field, pixels, F.pixel_shuffle(confidence_logit, 2), margins
