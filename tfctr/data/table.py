"""What every format's reader provides."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from tfctr.data.files import partitions_of

BATCH_ROWS = 65_536
BATCH_BYTES = 16 * 2**20
MAX_COLUMNS = 10_000


@dataclass
class RawRows:
    """Consecutive rows, as the source holds them. A dictionary column has no nulls and no unused values."""

    columns: dict[str, pa.Array]
    locate: Callable[[int], str]  # A row's index -> "train.csv, line 7". May be slow.
    malformed: Sequence[str] = ()  # One message for each line that gave no row.
    empty: int = 0  # Lines that held only separators, or the header again.


Parse = Callable[[], RawRows]


class Table:
    """One file, or one source in memory."""

    name: str
    columns: Sequence[str]
    path: Path | None = None
    has_header = True
    omits_missing = False  # Whether a row leaves out the columns that it has no value for.
    points_may_group = False  # Whether its writer may have meant 1200 by 1.200.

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

    def parts_with_partitions(self, columns: Sequence[str]) -> Iterator[Parse]:
        """As `parts`, for any of `all_columns`."""
        constants = {name: value for name, value in self.partitions.items() if name in columns}
        stored = [name for name in dict.fromkeys(columns) if name not in constants] or [self.columns[0]]

        def parse(part: Parse) -> RawRows:
            raw = part()
            for name, value in constants.items():
                raw.columns[name] = pa.repeat(value, len(raw.columns[stored[0]])).dictionary_encode()
            return raw

        return (functools.partial(parse, part) for part in self.parts(stored))


def rows_per_batch(row_bytes: float) -> int:
    return max(1, min(BATCH_ROWS, int(BATCH_BYTES / max(row_bytes, 1))))


def numbered(name: str, unit: str, start: int) -> Callable[[int], str]:
    """`RawRows.locate` for a source whose rows are simply counted."""
    return lambda row: f"{name}, {unit} {start + row + 1:,}"


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column in one piece, with no dictionary or other wrapping."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if column.type == pa.uuid():
        return pa.array([value and str(value) for value in column.to_pylist()], pa.string())
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_dictionary(column.type):
        column = plain(column.dictionary).take(column.indices)
    if pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type):
        return column.cast(pa.string())
    return column.cast(pa.binary()) if pa.types.is_binary_view(column.type) else column


def decoded(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The rows, without the whole dictionaries that they point into."""
    return pa.record_batch(list(map(plain, batch.columns)), batch.schema.names)


def raw_rows(table: pa.Table | pa.RecordBatch, locate: Callable[[int], str]) -> RawRows:
    return RawRows(dict(zip(table.column_names, map(plain, table.columns), strict=True)), locate)
