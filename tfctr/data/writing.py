"""Results as CSV or Parquet, written whole or not at all."""

from __future__ import annotations

import itertools
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tfctr.errors import InputError

_FORMULA = r"^[=+\-@\t\r]"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_NEEDS_QUOTES = '[,"\r\n]'


def write_table(batches: Iterable[pa.RecordBatch], path: str | os.PathLike[str] | None = None) -> None:
    """Write one or more batches: Parquet if `path` ends in .parquet, else CSV, and with None to standard output.

    In CSV, text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    batches = iter(batches)
    if path is None:
        sys.stdout.flush()
        _write_csv(batches, sys.stdout.buffer)
        return
    path = Path(path)
    # A pipe or a device cannot be replaced.
    partial = path if path.exists() and not path.is_file() else path.with_name(f".{os.getpid()}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        sink = pa.output_stream(partial, compression="detect")
    except OSError as error:
        raise InputError(f"{path} cannot be written: {os.strerror(error.errno or 0)}.") from None
    try:
        with sink:
            (_write_parquet if path.suffix.lower() == ".parquet" else _write_csv)(batches, sink)
        if partial != path:
            partial.replace(path)
    finally:
        if partial != path:
            partial.unlink(missing_ok=True)


def _write_parquet(batches: Iterable[pa.RecordBatch], sink: Any) -> None:
    first = next(batches := iter(batches))
    with pq.ParquetWriter(sink, first.schema) as writer:
        for batch in itertools.chain([first], batches):
            writer.write_batch(batch.cast(first.schema))


def _write_csv(batches: Iterable[pa.RecordBatch], sink: Any) -> None:
    for number, batch in enumerate(batches):
        if number == 0:
            sink.write((",".join(_cells(pa.array(batch.schema.names)).to_pylist()) + "\n").encode())
        lines = pc.binary_join_element_wise(*map(_cells, batch.columns), ",")
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0]
        sink.write(text.as_buffer().to_pybytes() + b"\n" * bool(len(lines)))


def _cells(column: pa.Array) -> pa.Array:
    """A column as CSV cells. Arrow's writer would quote all text, numbers read as text included."""
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return column.cast(pa.string()).fill_null("")
    if pa.types.is_nested(column.type):
        column = pa.array([None if v is None else json.dumps(v, default=str) for v in column.to_pylist()])
    text = column.cast(pa.string()).fill_null("")
    formula = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
    text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, _NEEDS_QUOTES), quoted, text)
