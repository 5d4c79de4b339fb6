"""The single definition of each setting. The node's parameters, the CLI flags and the reference page derive from it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, field_validator, model_validator

from .core.errors import InputError
from .core.image_files import read_image
from .perception import DEFAULT_SUPERPIXEL_COUNT, MAX_SUPERPIXEL_COUNT

PresetName = Literal["accurate", "fast"]
PRESET_NAMES = get_args(PresetName)
MODEL_SETTINGS = {"disparity": "stereo_model", "flow": "flow_model"}  # each task's external model setting
NAMESPACE_PATTERN = re.compile(r"/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", re.ASCII)


def _split_list(value: object) -> list[str]:
    """Return the items of a collection, or of a comma- or space-separated string."""
    text = " ".join(map(str, value)) if isinstance(value, Iterable) and not isinstance(value, str) else str(value)
    return [] if value is None else re.findall(r"""[^\s,\[\]'"]+""", text)


# Serialised as a string, because a ROS parameter cannot be an empty list.
Labels = Annotated[
    tuple[Annotated[int, Field(ge=1, lt=2**31)], ...],
    BeforeValidator(_split_list),
    PlainSerializer(lambda labels: ",".join(map(str, labels))),
]


def get_choices(name: str) -> tuple[str, ...]:
    """Return the values of an enumerated setting, and none for any other."""
    annotation = NodeSettings.model_fields[name].annotation
    return get_args(annotation) if get_origin(annotation) is Literal else ()


class ModelSettings(BaseModel):
    """The settings that select the estimator: the arguments of `Perception`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    preset: PresetName = Field("accurate", description="The trade-off between accuracy and speed.")
    backend: Literal["auto", "tensorrt", "torch", "cpu"] = Field(
        "auto", description="The inference runtime; auto is TensorRT where available, otherwise the CPU."
    )
    weights: str = Field("", description="A safetensors file or its directory; empty for the bundled weights.")
    stereo_model: str = Field("", description="An ONNX model that replaces the built-in disparity network.")
    flow_model: str = Field("", description="An ONNX model that replaces the built-in flow network.")
    threads: int = Field(0, ge=0, le=1024, description="The number of CPU threads; zero for all cores.")
    gpu: int = Field(0, ge=0, le=63, description="The CUDA device index.")

    @field_validator("weights", "stereo_model", "flow_model", "body_mask", mode="before", check_fields=False)
    @classmethod
    def _convert_path(cls, value: object) -> object:
        """Accept a path object or None, as `Perception` does."""
        return os.fspath(value) if isinstance(value, os.PathLike) else "" if value is None else value

    def get_perception_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `Perception`."""
        return self.model_dump(include=set(ModelSettings.model_fields))


class Settings(ModelSettings):
    """The settings common to `Rig`, the node and the commands that process recordings."""

    superpixel_count: int = Field(
        DEFAULT_SUPERPIXEL_COUNT, ge=1, le=MAX_SUPERPIXEL_COUNT, description="Superpixels per image."
    )
    min_confidence: float = Field(0.6, ge=0, le=1, description="Disparity with a lower confidence is invalid.")
    sync_tolerance: float = Field(
        0.01, ge=0, le=1, description="Maximum stamp difference within a pair, in seconds; always under half a frame."
    )
    max_rate: float = Field(0.0, ge=0, le=1000, description="Maximum processing rate in Hz; zero for no limit.")
    rectify: bool = Field(False, description="Rectify raw input images with their CameraInfo.")
    max_range: float = Field(10.0, ge=0.1, le=200, description="Range of the scan, obstacle points and map, in metres.")
    voxel_size: float = Field(0.05, ge=0.005, le=2, description="Spacing of the obstacle points, in metres.")
    map_resolution: float = Field(0.05, ge=0.01, le=2, description="Side of a map cell, in metres.")
    camera_height: float = Field(0.0, ge=0, le=100, description="Metres above the ground; zero if unknown.")
    camera_pitch: float = Field(0.0, ge=-1.6, le=1.6, description="Camera pitch in radians; positive is down.")
    camera_roll: float = Field(0.0, ge=-3.2, le=3.2, description="Camera roll in radians; positive is right side down.")
    base_frame: str = Field("", description="The robot's ground-level TF frame, for the extrinsics and the odometry.")
    odom_frame: str = Field("", description="The world TF frame of the map and of the base's odometry, with z up.")
    publish_odom_tf: bool = Field(False, description="Publish odom_frame to base_frame on /tf, instead of reading it.")
    body_mask: str = Field("", description="An image that is non-zero where the left camera sees the robot.")
    max_slope: float = Field(0.17, ge=0, le=0.7, description="Maximum drivable ground slope, in radians.")
    min_obstacle_height: float = Field(0.08, ge=0, le=100, description="Metres; lower points count as ground.")
    max_obstacle_height: float = Field(2.0, ge=0, le=100, description="Metres; higher points are not obstacles.")
    scan_frame: str = Field(
        "", description="A horizontal frame at the left camera, x forward and z up; empty to derive it."
    )
    untraversable_labels: Labels = Field(
        "", validate_default=True, description="Labels whose regions are never traversable, such as 3,7."
    )
    dynamic_labels: Labels = Field(
        "", validate_default=True, description="Labels that odometry and the map's memory leave out, such as people."
    )
    object_labels: Labels = Field(
        "", validate_default=True, description="Labels that are objects even at rest; empty for all."
    )

    @field_validator("body_mask")
    @classmethod
    def _check_body_mask(cls, path: str) -> str:
        """Reject an invalid file at configuration time instead of on every frame."""
        try:
            if path and read_image(Path(path)).all():
                raise ValueError(f"{path} must be black outside the robot, and has no black pixel")
        except (OSError, InputError) as error:
            raise ValueError(str(error)) from None
        return path

    @model_validator(mode="after")
    def _check_obstacle_heights(self) -> "Settings":
        if self.min_obstacle_height >= self.max_obstacle_height:
            raise ValueError(
                "min_obstacle_height must be below max_obstacle_height, "
                f"got {self.min_obstacle_height:g} and {self.max_obstacle_height:g}"
            )
        return self

    @model_validator(mode="after")
    def _check_odometry_frames(self) -> "Settings":
        if self.publish_odom_tf and not (self.base_frame and self.odom_frame):
            raise ValueError("publish_odom_tf needs base_frame and odom_frame, such as base_link and odom")
        return self

    def get_rig_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of a `Rig` that is passed an existing `Perception`."""
        return self.model_dump(include=Settings.model_fields.keys() - ModelSettings.model_fields.keys())


class NodeSettings(Settings):
    autostart: bool = Field(True, description="Configure and activate on startup, without a lifecycle manager.")
    compressed: bool = Field(False, description="Subscribe to CompressedImage on each image topic's /compressed.")
    calibration: str = Field(
        "", description="A file that replaces CameraInfo, or two comma-separated files, left first."
    )
    focal: float = Field(
        0.0, ge=0, le=1e6, description="Focal length in pixels; with baseline, it describes a rectified pair."
    )
    baseline: float = Field(
        0.0, ge=0, le=5, description="Stereo baseline in metres, for use with focal or to override a file's."
    )
    layout: Literal["auto", "left_right", "right_left", "top_bottom", "bottom_top"] = Field(
        "auto", description="The layout of both views in a left-topic image; auto uses the calibrated size."
    )
    use_color: bool = Field(True, description="Add the rgb field to points2.")
    publish_tf: bool = Field(
        True, description="Publish the scan's horizontal frame on /tf, unless scan_frame names another."
    )
    rigs: str = Field(
        "", description="Namespaces, such as front,rear: a node runs in each, and they share the network."
    )

    @field_validator("rigs", mode="before")
    @classmethod
    def _parse_namespaces(cls, value: object) -> str:
        """Convert a list, or a comma- or space-separated string, to space-separated names."""
        names = _split_list(value)
        if len(set(names)) < len(names) or not all(map(NAMESPACE_PATTERN.fullmatch, names)):
            raise ValueError(f"{value!r} must be different ROS namespaces, such as front,rear")
        return " ".join(names)
