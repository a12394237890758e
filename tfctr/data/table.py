"""What every format's reader provides."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tfctr.data.files import partitions_of
from tfctr.values.columns import plain

BATCH_ROWS = 65_536
BATCH_BYTES = 16 * 2**20
MAX_COLUMNS = 10_000

_SAMPLE_ROW_BYTES = 1024  # Of longer rows, a sample takes fewer.


@dataclass
class RawRows:
    """Consecutive rows, as the source holds them. A dictionary column has no nulls and no unused values."""

    columns: dict[str, pa.Array]
    locate: Callable[[int], str]  # A row's index -> "train.csv, line 7". May be slow.
    malformed: Sequence[str] = ()  # One message for each line that gave no row.
    empty: int = 0  # Lines that held only separators, or the header again.
    unlisted: Sequence[str] = ()  # Columns that these rows hold, and the table's `columns` lack.


Parse = Callable[[], RawRows]


class Table:
    """One file, or one source in memory."""

    name: str
    columns: Sequence[str]
    path: Path | None = None
    has_header = True
    is_rewritten = False  # A table format moved its rows here from other files.
    omits_missing = False  # Whether a row leaves out the columns that it has no value for.
    points_may_group = False  # Whether its writer may have meant 1200 by 1.200.
    commas_group = False  # Whether 1,024 among whole numbers is 1024, as no decimal comma is to be expected.
    keeps_empty_rows = False  # Whether a line of only separators is a row. Its reader decides.
    seeks_every_column = False  # Whether to report every `unlisted` column, even where that is slow.

    def declared(self, column: str) -> str | None:
        """What the source says that a column means. A type such as int or string says nothing."""
        return None

    def why_absent(self, column: str) -> str | None:
        """A message for a column that is lacking, if the format knows the likely cause."""
        return None

    @property
    def partitions(self) -> Mapping[str, str]:
        """The `key=value` folders above the file, which act as columns."""
        found = partitions_of(self.path) if self.path else {}
        return {key: value for key, value in found.items() if key not in self.columns}

    @property
    def all_columns(self) -> list[str]:
        return [*self.columns, *self.partitions]

    def parts(self, columns: Sequence[str]) -> Iterator[Parse]:
        """The rows in order, as calls that may run on any thread."""
        raise NotImplementedError

    def pieces(self, size: int) -> list[Table]:
        """The table in parts of about `size` bytes, for other machines. None if only this one can read it."""
        return []

    def _with(self, **changes: Any) -> Table:
        vars(piece := copy.copy(self)).update(changes)
        return piece

    def spread(self, columns: Sequence[str], rows: int) -> Iterator[RawRows] | None:
        """About that many rows from all over a large table. None if it is to be read from the top."""
        return None

    def with_partitions(self, raw: RawRows, columns: Collection[str]) -> RawRows:
        """The rows, with those of `columns` that are partitions."""
        length = len(next(iter(raw.columns.values())))
        for name, value in self.partitions.items():
            if name in columns:
                raw.columns[name] = pa.repeat(value, length).dictionary_encode()
        return raw


def window_starts(start: int, end: int, length: int, count: int) -> np.ndarray:
    """Where `count` windows begin, one in each equal stretch. No stride, which rows might share."""
    stretch = (end - start) / count
    jitter = np.random.default_rng(0).random(count) * max(stretch - length, 0)
    return (start + np.arange(count) * stretch + jitter).astype(np.int64)


def rows_to_sample(rows: int, row_bytes: float) -> int:
    return int(rows * min(1, _SAMPLE_ROW_BYTES / max(row_bytes, 1))) or 1


def rows_per_batch(row_bytes: float) -> int:
    return max(1, min(BATCH_ROWS, int(BATCH_BYTES / max(row_bytes, 1))))


def numbered(name: str, unit: str, start: int) -> Callable[[int], str]:
    """`RawRows.locate` for a source whose rows are simply counted."""
    return lambda row: f"{name}, {unit} {start + row + 1:,}"


def raw_rows(table: pa.Table | pa.RecordBatch, locate: Callable[[int], str]) -> RawRows:
    return RawRows(dict(zip(table.column_names, map(plain, table.columns), strict=True)), locate)
