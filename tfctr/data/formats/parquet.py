"""Parquet."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tfctr.data.table import Parse, Table, numbered, raw_rows, rows_per_batch
from tfctr.errors import InputError


class ParquetTable(Table):
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)
        with self._open() as file:
            self.columns = file.schema_arrow.names

    def parts(self, columns: Sequence[str]) -> Iterator[Parse]:
        with self._open() as file:
            start = 0
            for batch in file.iter_batches(_batch_rows(file.metadata), columns=columns, use_threads=False):
                yield functools.partial(raw_rows, batch.select(columns), numbered(self.name, "row", start))
                start += len(batch)

    @contextlib.contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            # Buffered and not read ahead, so that memory does not follow the size of a row group.
            with pa.OSFile(self.name) as stream:
                yield pq.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{self.name} is a cut-off or damaged Parquet file: {error}") from None


def _batch_rows(metadata: pq.FileMetaData) -> int:
    if not metadata.num_row_groups:
        return 1
    group = metadata.row_group(0)
    values = sum(group.column(i).num_values for i in range(group.num_columns))
    return rows_per_batch(max(group.total_byte_size, 4 * values) / max(group.num_rows, 1))
