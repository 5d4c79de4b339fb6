"""The configuration of a training run."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

from ..core.errors import InputError
from ..core.files import read_yaml
from ..network.widths import NetworkWidths

RECIPE_DIRECTORY = Path(__file__).with_name("recipes")
GENERATED_DATASET = "generated"
EpipolarLossName = Literal["none", "sampson", "low_rank", "subspaces"]
SideLength = Annotated[int, Field(ge=64, le=2048, multiple_of=16)]


class TrainingStage(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    task: Literal["matching", "interval", "superpixels", "adaptation"] = Field(
        description="`matching` (all but the superpixel head), `interval`, `superpixels` or `adaptation`."
    )
    steps: PositiveInt = Field(description="The number of optimizer steps.")
    minutes: PositiveFloat | None = Field(None, description="Shorten the schedule so that it ends within this time.")
    afresh: bool = Field(False, description="Reinitialise the superpixel head, discarding its earlier training.")
    data: dict[str, PositiveFloat] = Field(
        {GENERATED_DATASET: 1}, min_length=1, description="Each data set's sampling weight."
    )
    batch: PositiveInt = Field(4, description="The batch size, summed over all processes.")
    size: tuple[SideLength, SideLength] = Field((160, 256), description="The height and width of a sample.")
    learning_rate: PositiveFloat = Field(0.004, description="The peak learning rate.")
    decay: float = Field(
        0.6, gt=0, le=1, description="The final fraction of the stage, in which the learning rate decays to zero."
    )
    weight_decay: float = Field(0.03, ge=0, description="The weight decay of the convolution kernels.")
    passes: tuple[PositiveInt, ...] = Field(
        (1, 2, 2),
        min_length=2,
        description="Flow refinements per level, finest first. The coarsest three are searched, but never the finest.",
    )
    hinge_threshold: float = Field(0.3, ge=0, lt=1, description="Descriptor distances below this have zero loss.")
    descriptor_loss: Literal["hinge", "gap"] = Field("hinge", description="The gap loss has no threshold.")
    upsampling: Literal["learned", "bilinear"] = Field("learned", description="Bilinear freezes the associations.")
    geometry: EpipolarLossName = Field("low_rank", description="The epipolar loss of an adaptation.")
    reuse: PositiveInt = Field(3, description="How often a generated scene is used, each time with new augmentation.")


class Recipe(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    seed: NonNegativeInt = Field(0, description="Determines the initial weights, the scenes and their order.")
    textures: int = Field(192, ge=1, le=1000, description="The number of textures; each takes 3.5 MB.")
    materials: str | None = Field(
        None, description="A directory of images, from which half of the textures are cropped."
    )
    widths: NetworkWidths | None = Field(
        None, description="The channel counts, to which `--weights` grow. Without it they keep their size."
    )
    stages: list[TrainingStage] = Field(min_length=1, description="The stages, which run in order.")


def is_fast_preset_step(step: int) -> bool:
    """Both presets use the same weights, so every third step uses the fast preset's shorter pyramid."""
    return step % 3 == 2


def load_recipe(name: str) -> Recipe:
    """Load the YAML file at `name`, or the shipped recipe of that name."""
    for path in (Path(name), RECIPE_DIRECTORY / f"{name}.yaml"):
        if path.is_file():
            return read_yaml(Recipe, path)
    shipped = ", ".join(
        sorted(str(path.relative_to(RECIPE_DIRECTORY).with_suffix("")) for path in RECIPE_DIRECTORY.rglob("*.yaml"))
    )
    raise InputError(f"{name} is neither a file nor a shipped recipe ({shipped})")
