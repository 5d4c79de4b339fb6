"""The models that label a recording in place of the initial weights."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...core.errors import InputError
from ...inference.backends.engine_cache import compute_digest
from ...inference.export.weights import resolve_weights_file
from ...inference.external.source import read_model_source
from ...perception import Perception


class Teacher(NamedTuple):
    perception: Perception
    identity: str  # changes with the model's files


def open_teachers(paths: Sequence[Path]) -> dict[str, Teacher]:
    """Return the teacher of "flow", of "disparity" or of both. `paths` are ONNX models or weights of this package."""
    teachers = dict[str, Teacher]()
    for path in paths:
        outputs, teacher = _open_teacher(path)
        if repeated := teachers.keys() & outputs:
            raise InputError(f"--teacher {path} is the second teacher of {min(repeated)}")
        teachers |= dict.fromkeys(outputs, teacher)
    return teachers


def _open_teacher(path: Path) -> tuple[list[str], Teacher]:
    if path.suffix.lower() != ".onnx":
        weights = resolve_weights_file(path)
        return ["flow", "disparity"], Teacher(Perception(weights=weights), compute_digest(weights.read_bytes()))
    identity, errors = repr(read_model_source(path)), []
    # Flow is first, because a flow model also recovers the horizontal displacements that identify a stereo model.
    for output, argument in (("flow", "flow_model"), ("disparity", "stereo_model")):
        try:
            return [output], Teacher(Perception(**{argument: path}), identity)  # type: ignore[arg-type]
        except InputError as error:
            errors.append(str(error))
    raise InputError("; ".join(dict.fromkeys(errors)))
