"""DataFrames, Arrow tables, dicts of columns and lists of rows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfctr.data.table import Parse, RawRows, Table, numbered, raw_rows, rows_per_batch, window_starts
from tfctr.errors import InputError
from tfctr.values.columns import CATEGORY, WINDOW_ROWS, declared_by


class MemoryTable(Table):
    """Converts only the columns that are read, so the others may hold anything."""

    commas_group = True

    def __init__(self, name: str, labels: Sequence[Any], column: Callable[[int], Any]) -> None:
        self.name, self.columns, self._column = name, [str(label) for label in labels], column

    def declared(self, column: str) -> str | None:
        values = self._column(self.columns.index(column))
        if isinstance(values, pa.Array | pa.ChunkedArray):
            return declared_by(values.type)
        return CATEGORY if str(getattr(values, "dtype", "")) == "category" else None

    def parts(self, columns: Sequence[str]) -> Iterator[Parse]:
        return self._slices(self._as_arrow(columns))

    def spread(self, columns: Sequence[str], rows: int) -> Iterator[RawRows] | None:
        length = len(self._column(self.columns.index(columns[0])))
        if length <= 2 * rows:
            return None
        table = self._as_arrow(columns)
        starts = window_starts(0, length, WINDOW_ROWS, rows // WINDOW_ROWS + 1)
        windows = pa.concat_tables(table.slice(start, WINDOW_ROWS) for start in starts)
        return (parse() for parse in self._slices(windows))

    def _as_arrow(self, columns: Sequence[str]) -> pa.Table:
        arrays = {name: to_arrow(self._column(self.columns.index(name))) for name in columns}
        for name, array in arrays.items():
            if len(array) != len(arrays[columns[0]]):
                raise InputError(
                    f'In {self.name}, column "{name}" has {len(array):,} values and "{columns[0]}" has '
                    f"{len(arrays[columns[0]]):,}. Give every column one value a row."
                )
        return pa.table(arrays)

    def _slices(self, table: pa.Table) -> Iterator[Parse]:
        step = rows_per_batch(table.nbytes / max(len(table), 1))
        for start in range(0, len(table), step):
            yield functools.partial(raw_rows, table.slice(start, step), numbered(self.name, "row", start))


def collected(source: Any) -> Any:
    """A Polars LazyFrame as a DataFrame, since a log is read more than once. Anything else as it is."""
    return (
        source.collect()
        if hasattr(type(source), "collect_schema") and hasattr(type(source), "collect")
        else source
    )


def open_in_memory(source: Any) -> MemoryTable | None:
    source = collected(source)
    if isinstance(source, pa.Table | pa.RecordBatch):
        return MemoryTable("the Arrow table", source.column_names, source.column)
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        labels = list(source.columns)
        return MemoryTable("the DataFrame", labels, lambda i: source[labels[i]])
    if isinstance(source, Mapping):
        for name, values in source.items():
            if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__len__"):
                raise InputError(f'Column "{name}" is one value, not a list. For one row, pass [row].')
        return MemoryTable("the dict of columns", list(source), list(source.values()).__getitem__)
    if isinstance(source, list | tuple) and source and all(isinstance(row, Mapping) for row in source):
        keys = list(dict.fromkeys(key for row in source for key in row))
        return MemoryTable("the list of rows", keys, lambda i: [row.get(keys[i]) for row in source])
    if hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns"):  # Polars, for one.
        return open_in_memory(pa.table(source))
    return None


def to_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    """A column of Python, NumPy or pandas values. Values that share no type become text, each exactly."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if str(getattr(values, "dtype", "")).startswith(("period", "interval")):  # Arrow keeps only their codes.
        values = list(values)
    if hasattr(values, "numpy"):
        values = values.numpy()
    if isinstance(values, np.ndarray) and values.ndim > 1:
        width = int(np.prod(values.shape[1:]))
        offsets = np.arange(len(values) + 1, dtype=np.int64) * width
        return pa.LargeListArray.from_arrays(offsets, to_arrow(values.reshape(-1)))
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        if any(map(_is_list, values)):
            return pa.array(
                [[_text(item) for item in row] if _is_list(row) else _alone(row) for row in values]
            )
        return pa.array([_text(value) for value in values], pa.string())


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray)


def _alone(value: Any) -> list[str] | None:
    text = _text(value)
    return [text] if text else None


def _text(value: Any) -> str | None:
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, float | np.floating) and np.isnan(value):
        return None
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return (
        value.decode(errors="backslashreplace")
        if isinstance(value, bytes)
        else str(value).encode(errors="backslashreplace").decode()
    )
