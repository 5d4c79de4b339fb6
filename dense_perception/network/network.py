"""The complete network: the encoder, and the flow, stereo and superpixel heads."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from ..core.images import Size
from .encoder import Encoder, FeaturePyramid, normalise_image
from .flow import FlowMatcher
from .matcher import MatcherOutput
from .presets import Preset
from .sampling import resize
from .stereo import StereoMatcher
from .superpixels import SuperpixelHead, convert_scores_to_association
from .widths import NetworkWidths

SUPERPIXEL_LEVELS = 3  # the head reads two levels, and the second is fused with the third


class Network(nn.Module):
    def __init__(self, widths: NetworkWidths) -> None:
        super().__init__()
        self.widths = widths
        self.encoder = Encoder(widths)
        self.flow = FlowMatcher(widths)
        self.stereo = StereoMatcher(widths)
        self.superpixels = SuperpixelHead(widths.context)

    def estimate_field(
        self,
        task: str,
        first: FeaturePyramid,
        second: FeaturePyramid,
        passes: Sequence[int],
        global_levels: int = 2,
        skipped_level_count: int = 0,
    ) -> MatcherOutput:
        """Run the matcher of `task`, which is "flow" or "stereo".

        Stereo searches all but the `skipped_level_count` finest levels, and refines each level once.
        """
        if task == "flow":
            return cast(MatcherOutput, self.flow(first, second, passes, global_levels))
        return cast(MatcherOutput, self.stereo(first, second, [1] * len(passes), len(passes) - skipped_level_count))

    def compute_association(self, images: Tensor, preset: Preset, grid: Size, cell_size: int) -> Tensor:
        """Return the superpixel association `Q` of `(B, 3, H, W)` images in 0..255, for cells of `cell_size` pixels.

        No gradient reaches the encoder, so the head's training data does not affect flow or stereo.
        """
        with torch.no_grad():
            working_images = resize(images, preset.compute_working_size((images.shape[2], images.shape[3])))
            context = self.encoder(normalise_image(working_images), SUPERPIXEL_LEVELS).context[:2]
        scores, _ = self.superpixels(normalise_image(resize(images, [cell_size * n for n in grid])), context, grid)
        return convert_scores_to_association(scores)
