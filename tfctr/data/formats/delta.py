"""Delta Lake tables, whose log says which of the Parquet files hold rows."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from tfctr.data.formats.parquet import ParquetTable
from tfctr.data.table import Parse, Table, numbered, raw_rows
from tfctr.errors import InputError
from tfctr.lazy import import_extra
from tfctr.storage.buckets import endpoint_of
from tfctr.storage.paths import ObjectPath, as_path, path_text
from tfctr.values.columns import declared_by

_REWRITES = {"OPTIMIZE", "UPDATE", "DELETE", "MERGE", "REORG"}
_HARMLESS_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}


def is_delta(source: Any) -> bool:
    folder = _folder(source)
    if isinstance(folder, ObjectPath):
        return (
            not re.search(r"[*?[]", folder.key) and not folder.is_file() and (folder / "_delta_log").is_dir()
        )
    return bool(source) and os.path.isdir(folder / "_delta_log")  # noqa: PTH112  Path's own raises for a long name.


def delta_parts(source: Any) -> list[Path | Table]:
    """The live files, which a daily job then knows again. Where they do not tell all, the library's scan."""
    library, folder = import_extra("deltalake", "delta", "Delta tables"), _folder(source)
    with _without_replies(folder):
        table = library.DeltaTable(str(folder), storage_options=_storage_options(folder))
    scan, protocol = DeltaScan(str(folder), table, library), table.protocol()
    if protocol.min_reader_version == 2 or set(protocol.reader_features or ()) - _HARMLESS_FEATURES:
        return [scan]  # Rows may be marked as deleted, or columns renamed.
    added = pa.table(table.get_add_actions(flatten=True)).sort_by(
        [("modification_time", "ascending"), ("path", "ascending")]
    )
    if isinstance(folder, ObjectPath):
        folder.list_all()
    names, rewritten = added["path"].to_pylist(), _rewritten(folder, table)
    files = [ParquetTable(folder / unquote(name)) for name in names]
    for file, name in zip(files, names, strict=True):
        file.is_rewritten = unquote(name) in rewritten
    return [*files] if files and all({*file.all_columns} >= {*scan.columns} for file in files) else [scan]


class DeltaScan(Table):
    def __init__(self, name: str, table: Any, library: Any) -> None:
        self.name, self._query = name, library.QueryBuilder().register("log", table)
        self._query.execute(
            "SET datafusion.execution.target_partitions = 1"
        )  # Or each pass has another order.
        self._schema = pa.schema(table.schema().to_arrow())
        self.columns = self._schema.names

    def declared(self, column: str) -> str | None:
        return declared_by(self._schema.field(column).type)

    def parts(self, columns: Sequence[str]) -> Iterator[Parse]:
        start = 0
        with _without_replies(self.name):
            for batch in pa.RecordBatchReader.from_stream(self._query.execute("SELECT * FROM log")):
                yield functools.partial(raw_rows, batch.select(columns), numbered(self.name, "row", start))
                start += len(batch)


def _rewritten(folder: Path, table: Any) -> set[str]:
    """The files that a commit wrote in place of others, as compaction and updates do."""
    commits = (entry["version"] for entry in table.history() if entry.get("operation") in _REWRITES)
    lines = (
        line for n in commits for line in (folder / "_delta_log" / f"{n:020}.json").read_bytes().splitlines()
    )
    return {unquote(action["add"]["path"]) for action in map(json.loads, lines) if "add" in action}


@contextlib.contextmanager
def _without_replies(table: object) -> Iterator[None]:
    """The library's errors may quote a store's reply, and so a credential."""
    try:
        yield
    except Exception as error:
        raise InputError(f"{table} cannot be read as a Delta table ({type(error).__name__}).") from None


def _folder(source: Any) -> Path:
    return as_path(os.path.expanduser(path_text(source)))  # noqa: PTH111  Path's own raises for an unknown user.


def _storage_options(folder: Any) -> dict[str, str]:
    if not (isinstance(folder, ObjectPath) and (endpoint := endpoint_of(folder.scheme))):
        return {}
    return {
        "endpoint" if folder.scheme == "s3" else "base_url": endpoint,
        "allow_http": str(endpoint.startswith("http://")),
    }
