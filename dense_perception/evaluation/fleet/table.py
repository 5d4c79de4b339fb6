"""Parquet tables with one row per frame."""

import dataclasses
import filecmp
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, get_args

import pyarrow as pa
import pyarrow.parquet as pq

from ...core.files import write_atomically
from ..recording.log import FrameRecord, MethodRecord

ARROW_TYPES: dict[object, Any] = {float: pa.float64(), int: pa.int64(), bool: pa.bool_(), str: pa.string()}
COLUMN_PREFIXES = ("", "second_")  # one per set of weights


def _get_column_types(record_class: type) -> dict[str, Any]:
    """Return the Arrow type of every scalar field of a dataclass. Fields may be optional."""
    fields = (field for field in dataclasses.fields(record_class) if field.name != "methods")
    return {field.name: ARROW_TYPES[(get_args(field.type) or [field.type])[0]] for field in fields}


def build_frame_table(frames: Sequence[FrameRecord], methods: Sequence[str], recording: str, cameras: str) -> Any:
    constant_columns = {"recording": recording, "cameras": cameras}
    columns = {name: pa.array([text] * len(frames), pa.string()) for name, text in constant_columns.items()}
    columns |= {
        name: pa.array([getattr(frame, name) for frame in frames], arrow_type)
        for name, arrow_type in _get_column_types(FrameRecord).items()
    }
    for prefix, method in zip(COLUMN_PREFIXES, methods, strict=False):
        records = [frame.methods.get(method) for frame in frames]
        for name, arrow_type in _get_column_types(MethodRecord).items():
            columns[prefix + name] = pa.array([record and getattr(record, name) for record in records], arrow_type)
    return pa.table(columns)


def read_table(path: Path) -> Any:
    return pq.ParquetFile(pa.BufferReader(path.read_bytes())).read(use_threads=False)


def write_table(path: Path, table: Any) -> None:
    pq.write_table(table, content := pa.BufferOutputStream(), compression="zstd")
    write_atomically(path, content.getvalue().to_pybytes())


def concatenate_tables(path: Path, tables: Iterable[tuple[Path, str]], methods: Sequence[str]) -> None:
    """Concatenate `tables`, given as (path, robot name), with only one in memory at a time.

    The file at `path` is not rewritten if its content is unchanged.
    """
    schema = build_frame_table([], methods, "", "").schema.insert(1, pa.field("robot", pa.string()))
    temporary_path = path.with_name(f".{path.name}")
    try:
        with temporary_path.open("wb") as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
            for source, robot in tables:
                table = read_table(source)
                writer.write_table(table.add_column(1, "robot", pa.array([robot] * len(table), pa.string())))
        if not path.is_file() or not filecmp.cmp(temporary_path, path, shallow=False):
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
