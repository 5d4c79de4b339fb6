"""File size limits, YAML parsing and validation, and atomic writes."""

import contextlib
import fcntl
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import yaml

from .errors import InputError

ModelT = TypeVar("ModelT", bound=pydantic.BaseModel)
MAX_FILE_SIZE_MB = {
    "settings": 1,
    "calibration": 1,
    "calibration archive": 1000,
    "times": 100,
    "weights": 100,
    "image": 700,
}


def check_file_size(path: Path, file_type: str) -> Path:
    """Return `path`, or raise InputError if it exceeds the limit of `file_type`, as a bag passed by mistake would."""
    if (size_mb := path.stat().st_size / 1e6) > MAX_FILE_SIZE_MB[file_type]:
        raise InputError(
            f"{path} has {size_mb:.1f} MB, and the limit for {file_type} files is {MAX_FILE_SIZE_MB[file_type]} MB"
        )
    return path


def read_limited_bytes(path: Path, file_type: str) -> bytes:
    """Read a file within the limit of `file_type`. A pipe or a device states no size, and may have no end."""
    with check_file_size(path, file_type).open("rb") as file:
        content = file.read(limit := MAX_FILE_SIZE_MB[file_type] * 10**6 + 1)
    if len(content) == limit:
        raise InputError(f"{path} exceeds the limit for {file_type} files, which is {MAX_FILE_SIZE_MB[file_type]} MB")
    return content


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        error.filename = str(path)  # report the destination, not the temporary file
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def check_new_directory(directory: Path) -> None:
    """Raise InputError unless `directory` is absent or empty, and writable. Call it before a long computation.

    `lost+found`, which an empty mount point contains, is ignored.
    """
    if directory.exists() and (
        not directory.is_dir() or any(path.name != "lost+found" for path in directory.iterdir())
    ):
        raise InputError(f"{directory} exists already, and is never overwritten: choose a new directory")
    existing_path = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not existing_path.is_dir() or not os.access(existing_path, os.W_OK):
        raise InputError(f"{directory} cannot be written, because {existing_path} is not a writable directory")


@contextlib.contextmanager
def lock_new_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`, since two runs would both find it empty. It is removed again if it stays empty."""
    check_new_directory(directory)
    with contextlib.ExitStack() as stack:
        is_created = not directory.exists()
        directory.mkdir(parents=True, exist_ok=True)
        stack.callback(os.close, descriptor := os.open(directory, os.O_RDONLY))
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another run is writing to {directory}") from None
        try:
            check_new_directory(directory)
            yield
        finally:
            if is_created and not any(directory.iterdir()):
                directory.rmdir()


def validate_model(model: type[ModelT], values: Any, source: object) -> ModelT:
    try:
        return model.model_validate(values)
    except pydantic.ValidationError as error:
        messages = (
            f"{'.'.join(map(str, detail['loc'])) or 'the top level'}: {detail['msg']}" for detail in error.errors()
        )
        raise InputError(f"{source}: {'; '.join(messages)}") from None


def parse_yaml(content: bytes, source: object, loader: type[yaml.SafeLoader] = yaml.SafeLoader) -> Any:
    try:
        values = yaml.load(content, loader)
    except (yaml.YAMLError, ValueError) as error:  # the latter for an invalid date or number
        raise InputError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None
    if values is None:
        raise InputError(f"{source} is empty")
    return values


def read_yaml(model: type[ModelT], path: Path) -> ModelT:
    return validate_model(model, parse_yaml(read_limited_bytes(path, "settings"), path), path)
