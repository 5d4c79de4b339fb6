"""Types and functions that all calibration parsers share."""

import io
import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from ...core.errors import InputError
from ...core.files import parse_yaml, read_limited_bytes
from ...core.images import MAX_SIDE_PX


class CalibrationDocument:
    """A calibration file."""

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        """Read `path`, unless `content` is passed, as for an archive member."""
        self.path = path
        self._content = read_limited_bytes(path, "calibration") if content is None else content
        self.text = io.TextIOWrapper(io.BytesIO(self._content), "utf-8-sig", "replace").read()

    def has_line(self, pattern: str) -> bool:
        """Return whether a line starts with the regular expression `pattern`, ignoring case."""
        return bool(re.search(rf"^[ \t]*{pattern}", self.text, re.MULTILINE | re.IGNORECASE))

    @cached_property
    def tree(self) -> dict[Any, Any]:
        """The parsed YAML, JSON or XML mapping; empty if the top level is not a mapping."""
        try:
            values = self._parse_content()
        except (json.JSONDecodeError, ElementTree.ParseError, RecursionError) as error:
            raise InputError(f"{self.path} is truncated or damaged: {error}") from None
        return values if isinstance(values, dict) else {}

    def _parse_content(self) -> Any:
        text = self.text.lstrip()
        if text.startswith("<"):
            return _parse_xml_element(ElementTree.fromstring(text))
        if re.match(r'\{\s*"', text):
            return json.loads(text)
        # OpenCV's dialect starts with `%YAML:1.0`, which is not YAML, and needs no space after a key.
        content, is_opencv = re.subn(rb"%YAML:\S*", b"", self._content, count=1)
        if is_opencv:
            content = re.sub(rb"^( *[\w.]+:)(?=\S)", rb"\1 ", content, flags=re.MULTILINE)
        return parse_yaml(content, self.path, CalibrationLoader)


class CalibrationLoader(yaml.SafeLoader):
    """Accepts OpenCV's tagged matrices, and reads only the first message of `ros2 topic echo` output."""

    def get_single_data(self) -> Any:
        return self.get_data() if self.check_data() else None


# No date is used, so an invalid one must not matter.
CalibrationLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
CalibrationLoader.add_multi_constructor(
    "tag:yaml.org,2002:opencv-", lambda loader, _, node: loader.construct_mapping(node, True)
)


def _parse_xml_element(element: ElementTree.Element) -> Any:
    return {child.tag: _parse_xml_element(child) for child in element} if len(element) else (element.text or "").strip()


class ReadRequest(NamedTuple):
    documents: Sequence[CalibrationDocument]
    camera_names: Sequence[str]  # the images' topic or directory names, which select among a file's cameras
    baseline: float  # in metres, to override the file's; zero for no override


def _flatten_matrix(matrix: Any) -> Any:
    values = matrix.get("data") if isinstance(matrix, dict) else matrix
    if isinstance(values, str):
        return values.split()
    if isinstance(values, list) and all(isinstance(row, list) for row in values):
        return [value for row in values[:MAX_MATRIX_SIDE] for value in row[:MAX_MATRIX_SIDE]]
    return values


MAX_MATRIX_SIDE = 100
FlatMatrix = Annotated[Sequence[float], BeforeValidator(_flatten_matrix)]
"""A row-major matrix, parsed from a list, a list of rows, a string, or a mapping with one of these as `data`."""
LowercaseName = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]
ImageSide = Annotated[int, Field(gt=0, le=MAX_SIDE_PX)]


class CalibrationSchema(BaseModel):
    """The base class of the parsers' file schemas."""

    model_config = ConfigDict(allow_inf_nan=False)


def reshape_matrix(values: Sequence[float], row_count: int, column_count: int, name: str) -> np.ndarray:
    if len(values) != row_count * column_count:
        raise InputError(f"{name} has {len(values)} numbers, and must have {row_count * column_count}")
    return np.reshape(values, (row_count, column_count))


def has_camera_name(source: str, name: str) -> bool:
    """Return whether the topic or path `source` is or contains the camera `name`, such as `cam0` or `/left/image`."""
    return bool(name) and bool(re.search(rf"(?<![^\W_]){re.escape(name.strip('/'))}(?![^\W_])", source))
