"""The `export` and `build-engine` commands, which convert weights to ONNX graphs and TensorRT engines."""

import argparse
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from ..core.errors import InputError
from ..core.extras import require_extra
from ..core.files import read_yaml
from ..inference.export.weights import WEIGHTS_FILE, resolve_weights_file
from ..network.presets import PRESETS
from ..perception import DEFAULT_SUPERPIXEL_COUNT, Perception
from ..rig import Rig
from .options import add_command, add_model_flags, parse_image_size


class EngineSpec(BaseModel):
    model_config = ConfigDict(extra="forbid")

    width: int
    height: int
    preset: str = "accurate"
    superpixel_count: int = DEFAULT_SUPERPIXEL_COUNT


class EngineProfile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    engines: list[EngineSpec]


def register_commands(commands: Any) -> None:
    export_parser = add_command(commands, "export", run_export)
    build_parser = add_command(commands, "build-engine", run_build_engine)
    export_parser.add_argument("source", help="a training run's directory, or a weights file")
    export_parser.add_argument("--output", type=Path, required=True, help="the directory to pass as `weights`")
    export_parser.add_argument("--overwrite", action="store_true", help="replace different weights in that directory")
    build_parser.add_argument("--weights", help="a safetensors file or its directory; by default the shipped weights")
    add_model_flags(build_parser, ["stereo_model", "flow_model"])
    for parser in (export_parser, build_parser):
        add_model_flags(parser, ["gpu"])
        engine_group = parser.add_mutually_exclusive_group(required=parser is build_parser)
        engine_group.add_argument(
            "--size", type=parse_image_size, metavar="WxH", help="build TensorRT engines for this image size"
        )
        engine_group.add_argument(
            "--profile", type=Path, help="build the engines listed in this YAML file; see trt_engines"
        )
        parser.add_argument("--preset", choices=PRESETS, default="accurate", help="with --size")


def run_export(options: argparse.Namespace) -> None:
    """Write weights and their ONNX graphs to a directory, and with --size or --profile build their engines."""
    require_extra("train", "exporting")
    from ..inference.export.onnx_export import export_model_directory

    specs = _read_engine_specs(options)
    source, target = resolve_weights_file(options.source), options.output / WEIGHTS_FILE
    if target.exists() and target.read_bytes() != source.read_bytes() and not options.overwrite:
        raise InputError(f"{target} holds other weights: choose another directory, or add --overwrite")
    export_model_directory(source, options.output)
    print(f"wrote the weights and ONNX graphs to {options.output}")
    _build_engines(specs, weights=options.output, gpu=options.gpu)


def run_build_engine(options: argparse.Namespace) -> None:
    """Build and verify TensorRT engines on this GPU, so that the node starts without compiling."""
    models = {"stereo_model": options.stereo_model, "flow_model": options.flow_model}
    _build_engines(_read_engine_specs(options), weights=options.weights, gpu=options.gpu, **models)


def _read_engine_specs(options: argparse.Namespace) -> list[EngineSpec]:
    if options.profile:
        return read_yaml(EngineProfile, options.profile).engines
    return [EngineSpec(height=options.size[0], width=options.size[1], preset=options.preset)] if options.size else []


def _build_engines(specs: list[EngineSpec], **settings: Any) -> None:
    """Build the engines of each spec. `settings` are keyword arguments of `Perception`."""
    for spec in specs:
        perception = Perception(spec.preset, "tensorrt", **settings)
        Rig(None, perception, superpixel_count=spec.superpixel_count).prepare(spec.height, spec.width)
        print(f"the {spec.preset} engines for {spec.width}x{spec.height} are ready")
