"""Parquet."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tfctr.data.formats.lines import open_raw
from tfctr.data.table import Parse, RawRows, Table, numbered, raw_rows, rows_per_batch
from tfctr.errors import InputError, TfctrError
from tfctr.values.columns import CATEGORY, declared_by

_SAMPLED_GROUPS = 16
_COMPRESSION = 4  # A byte of Parquet usually holds about this many of text.
_PANDAS_CATEGORY = "categorical"


class ParquetTable(Table):
    def __init__(self, path: Path) -> None:
        self.path, self.name, self._file = path, str(path), path
        with self._open() as file:
            schema, self._groups, self._rows = file.schema_arrow, file.num_row_groups, file.metadata.num_rows
        self.columns, self._own_groups = schema.names, list(range(self._groups))
        self._declared = {field.name: declared_by(field.type) for field in schema}
        # Arrow gives a categorical column of integers back as plain integers.
        for column in (schema.pandas_metadata or {}).get("columns", ()):
            if column.get("pandas_type") == _PANDAS_CATEGORY:
                self._declared[column.get("field_name")] = CATEGORY

    def declared(self, column: str) -> str | None:
        return self._declared.get(column)

    def pieces(self, size: int) -> list[Table]:
        count = int(np.clip(round(self._file.stat().st_size * _COMPRESSION / size), 1, max(self._groups, 1)))
        groups = np.array_split(self._own_groups, count)
        return [self._with(_file=self._file.absolute(), _own_groups=own.tolist()) for own in groups]

    def spread(self, columns: Sequence[str], rows: int) -> Iterator[RawRows] | None:
        if self._groups < _SAMPLED_GROUPS or self._rows < _SAMPLED_GROUPS * rows:
            return None
        return self._tops_of_groups(columns, rows)

    def _tops_of_groups(self, columns: Sequence[str], rows: int) -> Iterator[RawRows]:
        count = int(np.clip(rows // 2000, 2, _SAMPLED_GROUPS))  # Each costs a page of every column.
        with self._open() as file:
            size = min(rows // count + 1, _batch_rows(file.metadata))
            for group in np.linspace(0, self._groups - 1, count).round().astype(int).tolist():
                for batch in itertools.islice(
                    file.iter_batches(size, [group], columns, use_threads=False), 1
                ):
                    yield raw_rows(batch.select(columns), numbered(self.name, f"row group {group}, row", 0))

    def parts(self, columns: Sequence[str]) -> Iterator[Parse]:
        with self._open() as file:
            start = 0
            for batch in file.iter_batches(
                _batch_rows(file.metadata), self._own_groups, columns, use_threads=False
            ):
                yield functools.partial(raw_rows, batch.select(columns), numbered(self.name, "row", start))
                start += len(batch)

    @contextlib.contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            # Buffered and not read ahead, so that memory does not follow the size of a row group.
            with open_raw(self._file) as stream:
                # Spark's INT96 times would otherwise be nanoseconds, which overflow after the year 2262.
                yield pq.ParquetFile(
                    stream, buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us"
                )
        except TfctrError:
            raise
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{self.name} is a cut-off or damaged Parquet file: {error}") from None


def _batch_rows(metadata: pq.FileMetaData) -> int:
    if not metadata.num_row_groups:
        return 1
    group = metadata.row_group(0)
    values = sum(group.column(i).num_values for i in range(group.num_columns))
    return rows_per_batch(max(group.total_byte_size, 4 * values) / max(group.num_rows, 1))
