"""An external model's ONNX file, and the sidecar file that overrides the detection of its conventions."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from ...core.errors import InputError
from ...core.files import read_yaml
from ...core.images import MAX_SIDE_PX, MIN_SIDE_PX

MAX_FILE_BYTES = 2**31  # protobuf's limit, above which exporters store the weights in external files
# The protobuf encoding of the external-data key "location", followed by the length of the file name.
EXTERNAL_DATA_PATTERN = re.compile(rb"\x0a\x08location\x12([\x01-\x7f])")

ValueRange = Literal["0..255", "0..1", "-1..1", "imagenet"]
FieldUnit = Literal["input_pixels", "output_pixels", "image", "half_image"]


class Sidecar(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    width: int | None = Field(None, ge=MIN_SIDE_PX, le=MAX_SIDE_PX)
    height: int | None = Field(None, ge=MIN_SIDE_PX, le=MAX_SIDE_PX)
    layout: Literal["NCHW", "NHWC"] | None = None
    colours: Literal["RGB", "BGR"] = "RGB"
    values: ValueRange | None = None
    swapped: bool | None = None
    output: str | None = None
    sign: Literal[1, -1] | None = None
    unit: FieldUnit | None = None
    confidence: str | Literal[False] | None = None
    max_disparity: float | None = Field(None, gt=0)


@dataclass(frozen=True)
class ModelSource:
    file: Path
    digest: str
    sidecar: Sidecar

    def make_error(self, reason: str) -> InputError:
        return InputError(f"{self.file} cannot be used: {reason}")


def read_model_source(path: str | os.PathLike[str]) -> ModelSource:
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"there is no model at {file}")
    if file.suffix.lower() != ".onnx" or not 0 < file.stat().st_size < MAX_FILE_BYTES:
        raise InputError(f"{file} must be an .onnx file, not empty and under 2 GB: export the model to ONNX")
    sidecar = file.with_name(f"{file.name}.yaml")
    return ModelSource(
        file, _compute_model_digest(file), read_yaml(Sidecar, sidecar) if sidecar.exists() else Sidecar()
    )


def _compute_model_digest(file: Path) -> str:
    """Hash the model file and each external weight file that it references."""
    content = file.read_bytes()
    digest = hashlib.sha256(content)
    names = {content[match.end() : match.end() + match[1][0]] for match in EXTERNAL_DATA_PATTERN.finditer(content)}
    for weights in filter(Path.is_file, (file.parent / os.fsdecode(name) for name in sorted(names))):
        with weights.open("rb") as stream:
            while chunk := stream.read(2**20):
                digest.update(chunk)
    return digest.hexdigest()
