"""The resolution and refinement counts of each preset. Inference imports this module, so it must not import torch."""

import math
from dataclasses import dataclass

from ..core.errors import InputError
from ..core.images import Size

STRIDE = 4
DISPARITY_RANGE_DIVISOR = 3  # the maximum disparity is the image width divided by this
# At scale 0.45, `fast` is a sixth faster but can miss a pole 6 px wide. Flow uses the same size, which saves an encoder
# pass.
FAST_SCALE, FAST_MAX_PIXELS = 0.5, 640 * 360


def _compute_working_size(image_size: Size, scale: float, max_pixels: int) -> Size:
    scale = min(scale, math.sqrt(max_pixels / (image_size[0] * image_size[1])))
    height, width = (max(round(side * scale / STRIDE), 4) * STRIDE for side in image_size)
    return height, width


def compute_superpixel_grid(image_size: Size, count: int) -> Size:
    """Return the rows and columns of the smallest grid of nearly square cells that has at least `count` cells."""
    ideal_rows = min(max(math.sqrt(count * image_size[0] / image_size[1]), 1), count)
    grids = [(rows, math.ceil(count / rows)) for rows in (math.floor(ideal_rows), math.ceil(ideal_rows))]
    return min(grids, key=math.prod)


@dataclass(frozen=True)
class StereoVariant:
    """A stereo configuration with a separate subgraph and working size."""

    part: str
    scale: float
    most_pixels: int
    from_pixels: int = 0  # the minimum pixel count of the images that use this variant
    skips: int = 0  # the number of finest levels that are refined without a search
    caution: float = 0  # subtracted from the confidence logit

    def compute_working_size(self, image_size: Size) -> Size:
        return _compute_working_size(image_size, self.scale, self.most_pixels)


@dataclass(frozen=True)
class Preset:
    """Stored in the manifest of an export, so a new field needs a default that is valid for older graphs."""

    name: str
    scale: float  # working size over image size, for flow and superpixels
    most_pixels: int  # the maximum pixel count of the working size, which bounds time and memory
    passes: tuple[int, ...]  # the flow refinement count of each pyramid level, from the finest
    global_levels: int  # the number of coarsest levels at which flow searches the whole image
    sharp: tuple[str, ...]  # the tasks whose last 2× upsampling is learned; the remaining tasks stop at stride 2
    stereo: tuple[StereoVariant, ...]  # in ascending order of `from_pixels`
    reach: int  # the `DISPARITY_RANGE_DIVISOR` that the graphs were exported with
    largest_cell: int  # the maximum cell size, in pixels, at which superpixel labels are computed
    split: int = 1  # cells per superpixel before merging

    @property
    def subgraph_names(self) -> tuple[str, ...]:
        return ("encoder", "flow", *(stereo.part for stereo in self.stereo), "superpixels")

    def compute_working_size(self, image_size: Size) -> Size:
        return _compute_working_size(image_size, self.scale, self.most_pixels)

    def select_stereo_variant(self, image_size: Size) -> StereoVariant:
        return next(stereo for stereo in reversed(self.stereo) if image_size[0] * image_size[1] >= stereo.from_pixels)

    def count_superpixel_cells(self, image_size: Size, count: int) -> int:
        """Return the cell count before merging. Splitting stops at 8×8 px, the network's resolution limit."""
        return max(min(self.split * count, image_size[0] * image_size[1] // 64), count)

    def compute_cell_size(self, image_size: Size, grid: Size) -> int:
        return max(min(round(image_size[0] / grid[0]), round(image_size[1] / grid[1]), self.largest_cell), 1)


PRESETS = {
    preset.name: preset
    for preset in (
        Preset(
            "accurate",
            scale=1,
            most_pixels=1280 * 720,
            passes=(1, 2, 2, 2, 3),
            global_levels=3,
            sharp=("flow", "stereo"),
            stereo=(
                StereoVariant("stereo", scale=1, most_pixels=1280 * 720),
                # The finest cost volume would need gigabytes, and a search on cells of twice the size is as precise.
                StereoVariant("large_stereo", scale=1, most_pixels=2560 * 2160, from_pixels=4 * 1280 * 720, skips=1),
            ),
            reach=DISPARITY_RANGE_DIVISOR,
            largest_cell=10,
            split=3,
        ),
        Preset(
            "fast",
            scale=FAST_SCALE,
            most_pixels=FAST_MAX_PIXELS,
            passes=(1, 1, 2),
            global_levels=1,
            sharp=("stereo",),
            # At half size, confident pixels overestimate depth three times as often. This bias makes it twice.
            stereo=(StereoVariant("stereo", scale=FAST_SCALE, most_pixels=FAST_MAX_PIXELS, caution=0.85),),
            reach=DISPARITY_RANGE_DIVISOR,
            largest_cell=8,
        ),
    )
}


def get_preset(name: str) -> Preset:
    if not isinstance(name, str) or name not in PRESETS:
        raise InputError(f"the preset is {name!r}, and must be {' or '.join(PRESETS)}")
    return PRESETS[name]
