"""Delta Lake tables, whose log says which of the Parquet files hold rows."""

from __future__ import annotations

import functools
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
from tfctr.storage.buckets import reaching
from tfctr.storage.paths import ObjectPath, as_path, path_text
from tfctr.values.columns import declared_by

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
    with reaching(folder):
        try:
            table = library.DeltaTable(str(folder), storage_options=_storage_options(folder))
        except (library.exceptions.DeltaError, OSError) as error:  # Its text may quote a store's reply.
            raise InputError(f"{folder} cannot be read as a Delta table ({type(error).__name__}).") from None
    scan, protocol = DeltaScan(str(folder), table, library), table.protocol()
    if protocol.min_reader_version == 2 or set(protocol.reader_features or ()) - _HARMLESS_FEATURES:
        return [scan]  # Rows may be marked as deleted, or columns renamed.
    added = pa.table(table.get_add_actions(flatten=True)).sort_by(
        [("modification_time", "ascending"), ("path", "ascending")]
    )
    if isinstance(folder, ObjectPath):
        folder.list_all()
    files = [ParquetTable(folder / unquote(name)) for name in added["path"].to_pylist()]
    return [*files] if files and all({*file.all_columns} >= {*scan.columns} for file in files) else [scan]


class DeltaScan(Table):
    def __init__(self, name: str, table: Any, library: Any) -> None:
        self.name, self._query = name, library.QueryBuilder().register("log", table)
        self._schema = pa.schema(table.schema().to_arrow())
        self.columns = self._schema.names

    def declared(self, column: str) -> str | None:
        return declared_by(self._schema.field(column).type)

    def parts(self, columns: Sequence[str]) -> Iterator[Parse]:
        start = 0
        for batch in pa.RecordBatchReader.from_stream(self._query.execute("SELECT * FROM log")):
            yield functools.partial(raw_rows, batch.select(columns), numbered(self.name, "row", start))
            start += len(batch)


def _folder(source: Any) -> Path:
    return as_path(os.path.expanduser(path_text(source)))  # noqa: PTH111  Path's own raises for an unknown user.


def _storage_options(folder: Any) -> dict[str, str]:
    plain_http = os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://")
    return {"allow_http": "true"} if isinstance(folder, ObjectPath) and plain_http else {}
