"""Stereo matching. Each level scores every disparity, to recover thin objects that a coarser level missed."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .layers import disable_autocast, make_conv_relu, make_output_head
from .matcher import MatchSearchResult, PyramidMatcher
from .presets import DISPARITY_RANGE_DIVISOR
from .row_attention import RowAttention
from .sampling import clip_softly, unflatten_cells
from .smoothing import TAP_COUNT, smooth_cost_volume
from .widths import NetworkWidths

MAX_LOGIT_SCALE = 40  # the maximum factor from similarities to logits
MAX_PRIOR_BONUS = 10


def build_cost_volume(left: Tensor, right: Tensor) -> Tensor:
    """Return `(B, h, w, D)` similarities. Plane `j` is displacement `j + 2 − D`; the last is disparity −1."""
    batch, _, height, width = left.shape
    plane_count = width // DISPARITY_RANGE_DIVISOR + 3
    # Reshaping the product to rows that are one element longer turns its diagonals into columns.
    right = F.pad(right, (plane_count - 2, 1))
    products = (F.pad(left, (0, 1)).permute(0, 2, 3, 1) @ right.permute(0, 2, 1, 3)).flatten(2)
    skewed = products[..., : width * (width + plane_count)].reshape(batch, height, width, width + plane_count)
    return skewed[..., :plane_count]


def interpolate_peak(probability: Tensor, best_plane: Tensor) -> tuple[Tensor, Tensor]:
    """Return the fractional position of the peak at `best_plane`, and its probability mass. Planes are on axis 1."""
    planes = torch.cat([best_plane - 1, best_plane, best_plane + 1], 1)
    clamped = planes.clamp(min=0).clamp(max=probability.shape[1] - 1)
    before, centre, after = (probability.gather(1, clamped) * (clamped == planes)).split(1, 1)
    mass = before + centre + after
    return best_plane.float() + (after - before) / mass, mass


class StereoMatcher(PyramidMatcher):
    def __init__(self, widths: NetworkWidths) -> None:
        super().__init__(widths, axis_count=1, window=[(x, 0) for x in (-1, 0, 1)])
        feature_channels = widths.context + widths.hidden
        self.guide = nn.Sequential(
            make_conv_relu(feature_channels, widths.guide, kernel_size=1), make_conv_relu(widths.guide, widths.guide)
        )
        self.smoothing = make_output_head(widths.guide, TAP_COUNT)
        self.balance = make_output_head(widths.guide, 2)
        self.rows = RowAttention(feature_channels, widths.guide)

    def upsample_field(self, field: Tensor, hidden: Tensor) -> Tensor:
        return self.detail.upsample_field(field, hidden)

    def search_matches(
        self, level_index: int, prior: Tensor, first: Tensor, second: Tensor, context: Tensor, hidden: Tensor
    ) -> MatchSearchResult:
        features = torch.cat([context, hidden], 1)
        guide = self.guide(features)
        with disable_autocast(first):
            volume = smooth_cost_volume(build_cost_volume(first, second), self.smoothing(guide.float()))
        # Both are (B, 1, h·w, D): with one channel, CPU runtimes do not convert the layout.
        similarity, row_logits = (values.flatten(1, 2)[:, None] for values in (volume, self.rows(volume, features)))
        sharpness, prior_weight = self.balance(guide).float().sigmoid().flatten(2)[..., None].split(1, 1)
        scores = similarity * (MAX_LOGIT_SCALE * sharpness) + row_logits
        min_displacement = 2 - scores.shape[3]
        displacements = (torch.arange(scores.shape[3], device=scores.device) + min_displacement).float()
        if level_index:
            # A bounded bonus near the coarser estimate decides textureless areas, but cannot override a clear match.
            scores = scores + (MAX_PRIOR_BONUS * prior_weight) / (
                1 + 0.5 * (displacements - prior.flatten(2)[..., None]) ** 2
            )

        # CPU runtimes vectorise a maximum only across an outer axis.
        scores = scores.flatten(1, 2).transpose(1, 2)
        probability, best_plane = scores.softmax(1), scores.argmax(1, keepdim=True)
        plane, mass = interpolate_peak(probability, best_plane)
        field = unflatten_cells(plane + min_displacement, prior)
        with torch.no_grad(), disable_autocast(first):
            mean_displacement = unflatten_cells(displacements[None] @ probability, prior)
            peak_similarity = unflatten_cells(similarity.gather(3, best_plane[..., None]), prior)
            mean_similarity = (
                unflatten_cells(similarity @ torch.ones_like(displacements[:, None]), prior) / displacements.shape[0]
            )
            match_quality = torch.cat(
                [clip_softly(mean_displacement - field), 2 * peak_similarity - 1, 2 * mean_similarity - 1], 1
            )
        match_score = unflatten_cells(2 * mass - 1, prior)
        return MatchSearchResult(
            field,
            prior if level_index else field.detach(),
            match_score,
            None,
            match_quality,
            unflatten_cells(scores, prior),
        )
