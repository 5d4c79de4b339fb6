"""The `flow`, `stereo` and `superpixels` commands, which compute one result from image files."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..camera.calibration import Calibration
from ..camera.layout import detect_layout, split_stereo_image
from ..camera.raw_detection import RawImageDetector, check_accepts_rectified
from ..core.colormaps import colorize_disparity, colorize_flow, draw_superpixels
from ..core.errors import InputError
from ..core.image_files import check_image_suffix, read_image, write_image
from ..core.images import convert_to_rgb
from ..io.messages.calibration import load_configured_cameras
from ..io.recordings.fields import FIELD_SUFFIXES, check_suffix, write_field
from ..io.writers.ply import write_ply
from ..perception import DEFAULT_SUPERPIXEL_COUNT, FLOW_METHODS, Perception
from ..rig import Rig
from ..settings import MODEL_SETTINGS, ModelSettings
from .options import add_command, add_model_flags, add_rig_flags, build_perception


def register_commands(commands: Any) -> None:
    parser = _add_image_command(commands, "flow", run_flow, "flow", ["FIRST", "SECOND"])
    parser.add_argument("--method", choices=FLOW_METHODS, default="network", help="patchmatch is for large motion")

    parser = _add_image_command(commands, "stereo", run_stereo, "disparity", ["LEFT"])
    parser.add_argument("right", metavar="RIGHT", type=Path, nargs="?", help="omitted if LEFT contains both views")
    group = parser.add_argument_group("metric output", "OUTPUT is then the depth, or as .ply a coloured point cloud")
    add_rig_flags(group)
    add_model_flags(group, ["min_confidence"])

    parser = _add_image_command(commands, "superpixels", run_superpixels, "labels", ["IMAGE"])
    parser.add_argument("--count", type=int, default=DEFAULT_SUPERPIXEL_COUNT, help="number of superpixels")


def _add_image_command(
    commands: Any,
    command_name: str,
    run: Callable[[argparse.Namespace], None],
    field_type: str,
    image_metavars: Sequence[str],
) -> argparse.ArgumentParser:
    """Add a command that reads one image per entry of `image_metavars` and writes a field of `field_type`."""
    parser = add_command(commands, command_name, run)
    for metavar in image_metavars:
        parser.add_argument("images", metavar=metavar, type=Path, action="append")
    parser.add_argument(
        "--output", type=Path, required=True, help=f"ends in one of {', '.join(FIELD_SUFFIXES[field_type])}"
    )
    parser.add_argument(
        "--picture", type=Path, help="the colour visualization; by default OUTPUT's name with _color.png"
    )
    parser.set_defaults(field_type=field_type)
    unused_settings = {name for task, name in MODEL_SETTINGS.items() if task != field_type}
    add_model_flags(parser, [name for name in ModelSettings.model_fields if name not in unused_settings])
    return parser


def run_flow(options: argparse.Namespace) -> None:
    """Estimate optical flow from the first image to the second."""
    perception, images = _load_inputs(options)
    flow_field = perception.flow(images[0], images[1], options.method).flow
    _save_outputs(options, flow_field, colorize_flow(flow_field))


def run_stereo(options: argparse.Namespace) -> None:
    """Estimate the disparity of a rectified pair or, with a calibration, its depth in metres or a point cloud."""
    options.images += filter(None, [options.right])
    cameras = load_configured_cameras(
        options.calibration, options.focal, options.baseline, list(map(str, options.images))
    )
    if cameras:
        _run_metric_stereo(options, Calibration(*cameras))
        return
    if options.baseline:
        raise InputError("--baseline needs --focal or --calibration")
    if options.rectify or options.output.suffix.lower() == ".ply":
        raise InputError(f"{'rectifying' if options.rectify else 'a point cloud'} needs --calibration")
    perception, images = _load_inputs(options)
    disparity = perception.disparity(*_get_stereo_pair(options, images, None)).disparity
    _save_outputs(options, disparity, colorize_disparity(disparity))


def _get_stereo_pair(
    options: argparse.Namespace, images: list[np.ndarray], calibration: Calibration | None
) -> list[np.ndarray]:
    if len(images) == 2:
        if options.layout:
            raise InputError("--layout is for both views in one image, and two were given")
        return images
    size = images[0].shape[0], images[0].shape[1]
    if not (layout := options.layout or (calibration and detect_layout(size, calibration.left))):
        raise InputError("give the right image too, or --layout if LEFT contains both views")
    return split_stereo_image(images[0], layout, str(options.images[0]))


def _run_metric_stereo(options: argparse.Namespace, calibration: Calibration) -> None:
    options.field_type = "depth"
    perception, images = _load_inputs(options)
    left, right = _get_stereo_pair(options, images, calibration)
    is_raw = RawImageDetector().is_raw(left, right, calibration) if options.rectify is None else options.rectify
    if not is_raw:
        check_accepts_rectified(calibration, (left.shape[0], left.shape[1]))
    rig = Rig(calibration, perception, min_confidence=options.min_confidence, rectify=is_raw)
    scene = rig.step(left, right, stamp=0, outputs=["depth", "points"])
    if scene.faults:
        raise InputError("; ".join(scene.faults))
    assert scene.disparity is not None
    assert scene.depth is not None
    if options.output.suffix.lower() == ".ply":
        assert scene.points is not None
        write_ply(options.output, scene.points, scene.image)
    else:
        write_field(options.output, scene.depth, "depth")
    _save_visualization(options, colorize_disparity(scene.disparity))


def run_superpixels(options: argparse.Namespace) -> None:
    """Segment an image into superpixels."""
    perception, (image,) = _load_inputs(options)
    labels = perception.superpixels(image, options.count).labels
    _save_outputs(options, labels, draw_superpixels(labels, image))


def _load_inputs(options: argparse.Namespace) -> tuple[Perception, list[np.ndarray]]:
    check_suffix(options.output, options.field_type)
    options.picture = options.picture or options.output.with_name(f"{options.output.stem}_color.png")
    check_image_suffix(options.picture)
    used_paths = [path.resolve() for path in options.images]
    for path in (options.output, options.picture):
        if path.resolve() in used_paths:
            raise InputError(f"{path} would overwrite another file of this command")
        used_paths.append(path.resolve())
    images, _ = convert_to_rgb([(str(path), read_image(path)) for path in options.images])
    return build_perception(options), images


def _save_outputs(options: argparse.Namespace, values: np.ndarray, visualization: np.ndarray) -> None:
    write_field(options.output, values, options.field_type)
    _save_visualization(options, visualization)


def _save_visualization(options: argparse.Namespace, visualization: np.ndarray) -> None:
    write_image(options.picture, visualization)
    print(f"wrote {options.output} and {options.picture}")
