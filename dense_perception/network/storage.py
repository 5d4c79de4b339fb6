"""Weight and checkpoint files. Both are safetensors, so loading them never executes code."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from ..core.errors import InputError
from ..core.files import validate_model, write_atomically
from .migration import FORMAT_2_WIDTHS, migrate_format_1
from .network import Network
from .widths import NetworkWidths

FORMAT_VERSION = 3


def save_tensors(path: Path, kind: str, tensors: dict[str, Tensor], metadata: dict[str, Any]) -> None:
    header = {"dense_perception": json.dumps({"kind": kind, "format": FORMAT_VERSION, **metadata})}
    host_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(host_tensors, header))


def load_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = json.loads((file.metadata() or {}).get("dense_perception", "{}"))
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (not a dict)
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{path} cannot be read as safetensors: {error}") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{path} has a header that is not valid JSON: {error}") from None
    if not isinstance(metadata, dict) or metadata.get("kind") != kind:
        raise InputError(f"{path} is not a dense_perception {kind} file")
    if not isinstance(metadata.get("format"), int) or metadata["format"] < 1:
        raise InputError(f"{path} has the format {metadata.get('format')!r}, which must be a positive integer")
    if metadata["format"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {metadata['format']}, and this release reads up to {FORMAT_VERSION}: upgrade it"
        )
    if metadata["format"] < 3:
        metadata["widths"] = FORMAT_2_WIDTHS.model_dump()
    return migrate_format_1(tensors, kind) if metadata["format"] == 1 else tensors, metadata


def save_network(path: Path, network: Network, history: list[dict[str, Any]]) -> None:
    """Save the weights. `history` lists each training run that produced them, with its recipe."""
    save_tensors(path, "weights", network.state_dict(), {"widths": network.widths.model_dump(), "history": history})


def read_widths(metadata: dict[str, Any], path: Path) -> NetworkWidths:
    """Return the widths in `metadata`, which `load_tensors` read from `path`."""
    widths = validate_model(NetworkWidths, metadata.get("widths"), f"{path}: widths")
    # A default may change between releases, so it must not complete a header.
    if missing := sorted(NetworkWidths.model_fields.keys() - widths.model_fields_set):
        raise InputError(f"{path}: widths lacks {', '.join(missing)}")
    return widths


def load_network(path: Path) -> tuple[Network, list[dict[str, Any]]]:
    tensors, metadata = load_tensors(path, "weights")
    network = Network(read_widths(metadata, path))
    if {k: v.shape for k, v in tensors.items()} != {k: v.shape for k, v in network.state_dict().items()}:
        raise InputError(f"{path} holds the weights of another architecture than its widths describe")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(f"{path} holds weights that are not finite")
    if not isinstance(metadata.get("history"), list):
        raise InputError(f"{path} has no history list in its header")
    network.load_state_dict(tensors)
    return network.eval(), metadata["history"]
