"""From whatever the user passed to tables, one a file."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfctr.data.files import find_files
from tfctr.data.formats import foreign
from tfctr.data.formats.delimited import DelimitedTable
from tfctr.data.formats.delta import delta_parts, is_delta
from tfctr.data.formats.jsonl import JsonLinesTable
from tfctr.data.formats.libsvm import LibsvmTable, is_libsvm
from tfctr.data.formats.lines import DAMAGED, TextFile, open_bytes, read_head
from tfctr.data.formats.memory import open_in_memory
from tfctr.data.formats.parquet import ParquetTable
from tfctr.data.table import MAX_COLUMNS, Table
from tfctr.data.table_formats import dead_files
from tfctr.errors import InputError
from tfctr.names import loosely
from tfctr.schema import Schema
from tfctr.storage.paths import ObjectPath


class Opened:
    """A source that was opened for one schema, and can be opened again for another."""

    source: Any


def open_tables(
    source: Any, schema: Schema | None = None, expected: Sequence[str] = (), encoding: str | None = None
) -> list[Table]:
    """Open a source. The `expected` column names help to find a header. `encoding` is that of text files."""
    parts = _parts_of(source)
    dead = dead_files([part for part in parts if not isinstance(part, Table)])
    tables = [
        part if isinstance(part, Table) else _open_file(part, schema, expected, encoding)
        for part in parts
        if part not in dead
    ]
    if not tables:
        raise InputError(f"{source}: no data files found, only markers or unfinished files.")
    share_columns(tables)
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


def share_columns(tables: Sequence[Table]) -> None:
    """Where rows leave out what is missing, a rare column may be in no row of some shards."""
    tables = [table for table in tables if table.omits_missing]
    every = list(dict.fromkeys(name for table in tables for name in table.columns))
    for table in tables:
        own = set(map(loosely, table.all_columns))
        table.columns = [*table.columns, *(name for name in every if loosely(name) not in own)]


def _parts_of(source: Any) -> list[Path | Table]:
    if isinstance(source, Opened):
        source = source.source
    if isinstance(source, Table):
        return [source]
    if isinstance(source, str | os.PathLike | ObjectPath):
        return delta_parts(source) if is_delta(source) else [*find_files(source)]
    if (table := open_in_memory(source)) is not None:
        return [table]
    if isinstance(source, list | tuple):
        if not source:
            raise InputError("There is no data: the list is empty.")
        return [part for item in source for part in _parts_of(item)]
    if "tensorflow" in sys.modules and isinstance(source, sys.modules["tensorflow"].data.Dataset):
        from tfctr.data.formats.dataset import DatasetTable

        return [DatasetTable(source)]
    if isinstance(source, np.ndarray):
        raise InputError("An array has no column names. Pass a dict of its columns, or a DataFrame.")
    raise InputError(
        f"A {type(source).__name__} cannot be read. Pass a path, a glob, a DataFrame, an Arrow table, "
        "a dict of columns, a list of rows or a tf.data.Dataset."
    )


def _open_file(path: Path, schema: Schema | None, expected: Sequence[str], encoding: str | None) -> Table:
    with open_bytes(path) as stream:
        try:
            start = stream.read(foreign.START_BYTES)
        except DAMAGED as error:
            raise InputError(f"{path} is cut off or damaged at line 1 ({error}). Copy it again.") from None
    if re.match(rb"PAR1[^\t-~]|PAR1\x15", start):
        return ParquetTable(path)
    foreign.refuse_binary(path, start, encoding)
    if start[4:8] == bytes(4):  # A record's length comes first, in 64 bits.
        from tfctr.data.formats.tfrecord import TFRecordTable

        return TFRecordTable(path, expected)
    file = TextFile(path, encoding)
    head = read_head(file)
    foreign.refuse_text(head)
    if re.match(rb'\s*\{\s*["}]', head.data) or (
        head.data.strip() and {".jsonl", ".ndjson"} & {*path.suffixes}
    ):
        return JsonLinesTable(file, head, expected)
    if is_libsvm(head, schema):
        return LibsvmTable(file, head, schema)
    return DelimitedTable(file, head, schema, expected)
