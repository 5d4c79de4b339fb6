"""`graphs.json`, the manifest of an export directory."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ...core.errors import InputError
from ...core.files import check_file_size, validate_model
from ...network.presets import Preset, StereoVariant

MANIFEST_FILE = "graphs.json"
RANGES_FILE = "ranges.json"
# Increment when the runtime requires more of the graphs, and extend `_upgrade_manifest`.
MANIFEST_VERSION = 3


class Manifest(BaseModel):
    version: int = MANIFEST_VERSION
    weights: str  # the SHA-256 of the weights that the graphs were exported from
    files: dict[str, str]  # the SHA-256 of each file, keyed by file name
    presets: dict[str, Preset]  # the configuration and working sizes of the graphs


def get_graph_filename(preset: str, subgraph: str) -> str:
    return f"{preset}_{subgraph}.onnx"


def read_manifest(directory: Path) -> Manifest | None:
    """Return the manifest in `directory`, or None if there is none."""
    path = directory / MANIFEST_FILE
    if not path.is_file():
        return None
    try:
        values = json.loads(check_file_size(path, "settings").read_bytes())
        version = int(values["version"])
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is not a manifest ({error}): copy the directory again, or export again") from None
    if version > MANIFEST_VERSION:
        raise InputError(f"{path} has version {version}, and this release reads up to {MANIFEST_VERSION}: upgrade it")
    return validate_model(Manifest, values if version == MANIFEST_VERSION else _upgrade_manifest(values), path)


def _upgrade_manifest(values: dict[str, Any]) -> dict[str, Any]:
    """Add presets to a manifest of version 1 (releases 0.1 and 0.2) or 2 (release 0.3), which holds only hashes."""
    files = {name: value for name, value in values.items() if name not in ("version", "weights")}
    hd_pixel_count, fast_pixel_count = 1280 * 720, 520 * 292
    stereo = [StereoVariant("stereo", scale=1, most_pixels=hd_pixel_count)]
    if get_graph_filename("accurate", "large_stereo") in files:  # since release 0.2
        stereo.append(
            StereoVariant("large_stereo", scale=1, most_pixels=2560 * 2160, from_pixels=4 * hd_pixel_count, skips=1)
        )
    accurate = Preset(
        "accurate",
        scale=1,
        most_pixels=hd_pixel_count,
        passes=(1, 2, 2, 2, 3),
        global_levels=3,
        sharp=("flow", "stereo"),
        stereo=tuple(stereo),
        reach=3,
        largest_cell=10,
        split=3,
    )
    fast = replace(
        accurate,
        name="fast",
        scale=0.415,
        most_pixels=fast_pixel_count,
        passes=(1, 1, 2),
        global_levels=1,
        sharp=("stereo",),
        stereo=(StereoVariant("stereo", scale=0.415, most_pixels=fast_pixel_count),),
        largest_cell=8,
        split=1,
    )
    if values["version"] == 1:  # its superpixel graph outputs no embeddings, which merging requires
        accurate = replace(accurate, largest_cell=16, split=1)
    return {"weights": values.get("weights"), "files": files, "presets": {"accurate": accurate, "fast": fast}}
