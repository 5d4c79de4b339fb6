"""The size of the network. A weights file states it, and a recipe can increase it."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, model_validator

MAX_CHANNELS = 512
FIELD_CHANNELS = 6  # inputs of the flow's upsampling that describe the field
Channels = Annotated[int, Field(ge=8, le=MAX_CHANNELS)]
OptionalChannels = Annotated[int, Field(ge=0, le=MAX_CHANNELS)]  # zero omits the layers


class NetworkWidths(BaseModel):
    """Channel counts. The defaults are those of the shipped weights."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    stem: Channels = Field(16, description="The encoder at stride 2.")
    context: Channels = Field(32, description="The encoder from stride 4.")
    descriptor: Channels = Field(24, description="The matched descriptors.")
    detail: Channels = Field(8, description="The features for sub-pixel alignment.")
    hidden: Channels = Field(32, description="The state of the refinement.")
    branch: Channels = Field(48, description="The refinement's half-resolution branch.")
    guide: Channels = Field(16, description="The guidance of the cost volume.")
    head: Channels = Field(16, description="The upsampling and the confidence.")
    encoder_block: OptionalChannels = Field(
        0, description="An additional residual block at every level of the encoder."
    )
    coarse_block: OptionalChannels = Field(
        0, description="Residual blocks from stride 16, where cells are few and width is cheap."
    )
    interval: OptionalChannels = Field(16, description="The head that predicts the disparity interval.")

    @model_validator(mode="after")
    def check_head_width(self) -> "NetworkWidths":
        if self.head <= self.detail + FIELD_CHANNELS:
            raise ValueError(f"head is {self.head}, and must exceed detail ({self.detail}) by over {FIELD_CHANNELS}")
        return self
