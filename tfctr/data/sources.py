"""From whatever the user passed to tables, one a file."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfctr.data.files import find_files
from tfctr.data.formats.delimited import DelimitedTable
from tfctr.data.formats.jsonl import JsonLinesTable
from tfctr.data.formats.libsvm import LibsvmTable, is_libsvm
from tfctr.data.formats.lines import open_bytes, read_head
from tfctr.data.formats.memory import open_in_memory
from tfctr.data.formats.parquet import ParquetTable
from tfctr.data.names import loosely
from tfctr.data.table import MAX_COLUMNS, Table
from tfctr.errors import InputError
from tfctr.schema import Schema

_UNREADABLE = {
    b"\x1f\x8b": "is compressed with gzip. End its name with .gz",
    b"\x28\xb5\x2f\xfd": "is compressed with zstd. End its name with .zst",
    b"PK\x03\x04": "is a zip archive or a spreadsheet. Unpack it, or save it as CSV",
    b"ARROW1": "is an Arrow or Feather file. Save it as Parquet",
    b"Obj\x01": "is an Avro file. Save it as Parquet",
    b"\xff\xfe": "is UTF-16 text. Save it as UTF-8",
    b"\xfe\xff": "is UTF-16 text. Save it as UTF-8",
}


class Opened:
    """A source that was opened for one schema, and can be opened again for another."""

    source: Any


def open_tables(source: Any, schema: Schema | None = None, expected: Sequence[str] = ()) -> list[Table]:
    """Open a source. The `expected` column names help to find a header."""
    tables = _open(source, schema, expected)
    _share_columns([table for table in tables if table.omits_missing])
    for table in tables:
        if len(table.columns) > MAX_COLUMNS:
            raise InputError(
                f"{table.name} has {len(table.columns):,} columns, and the limit is {MAX_COLUMNS:,}. "
                "Keep a vector in one list column, and sparse features in libsvm text."
            )
    return tables


def name_of(tables: Sequence[Table]) -> str:
    others = len(tables) - 1
    return tables[0].name + (f" and {others:,} more" if others else "")


def _share_columns(tables: Sequence[Table]) -> None:
    """A rare column may be in no row of some shards."""
    every = list(dict.fromkeys(name for table in tables for name in table.columns))
    for table in tables:
        own = set(map(loosely, table.all_columns))
        table.columns = [*table.columns, *(name for name in every if loosely(name) not in own)]


def _open(source: Any, schema: Schema | None, expected: Sequence[str]) -> list[Table]:
    if isinstance(source, Opened):
        source = source.source
    if isinstance(source, Table):
        return [source]
    if isinstance(source, str | os.PathLike):
        return [_open_file(path, schema, expected) for path in find_files(source)]
    if (table := open_in_memory(source)) is not None:
        return [table]
    if isinstance(source, list | tuple):
        if not source:
            raise InputError("There is no data: the list is empty.")
        return [table for part in source for table in _open(part, schema, expected)]
    if "tensorflow" in sys.modules and isinstance(source, sys.modules["tensorflow"].data.Dataset):
        from tfctr.data.formats.dataset import DatasetTable

        return [DatasetTable(source)]
    raise InputError(
        f"A {type(source).__name__} cannot be read. Pass a path, a glob, a DataFrame, an Arrow table, "
        "a dict of columns, a list of rows or a tf.data.Dataset."
    )


def _open_file(path: Path, schema: Schema | None, expected: Sequence[str]) -> Table:
    with open_bytes(path) as stream:
        try:
            start = stream.read(12)
        except OSError as error:
            raise InputError(f"{path} is cut off or damaged at line 1 ({error}). Copy it again.") from None
    if re.match(rb"PAR1[^\t-~]|PAR1\x15", start):
        return ParquetTable(path)
    if start[4:8] == bytes(4):  # A record's length comes first, in 64 bits.
        from tfctr.data.formats.tfrecord import TFRecordTable

        return TFRecordTable(path, expected)
    for magic, advice in _UNREADABLE.items():
        if start.startswith(magic):
            raise InputError(f"{path} {advice}.")
    head = read_head(path)
    if head.data.count(b"\0", 0, 256) > min(len(head.data), 256) / 4:
        raise InputError(f"{path} is not UTF-8 text, Parquet or TFRecord. Save it as one of them.")
    if re.match(rb"\s*\[\s*\{", head.data):
        raise InputError(f"{path} is one JSON array. Write JSON Lines: one object a line.")
    if re.match(rb'\s*\{\s*["}]', head.data) or (
        head.data.strip() and {".jsonl", ".ndjson"} & {*path.suffixes}
    ):
        return JsonLinesTable(head, expected)
    if is_libsvm(head, schema):
        return LibsvmTable(head, schema)
    return DelimitedTable(head, schema, expected)
