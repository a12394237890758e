"""Results as CSV or Parquet, written whole or not at all."""

from __future__ import annotations

import itertools
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tfctr.values.columns import plain
from tfctr.values.ids import to_text
from tfctr.whole_files import replacing

_FORMULA = r"^[=+\-@\t\r\n]"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_NEEDS_QUOTES = '[,"\r\n]'


def write_table(batches: Iterable[pa.RecordBatch], path: str | os.PathLike[str] | None = None) -> None:
    """Write batches: Parquet if `path` ends in .parquet, else CSV, and with None to standard output.

    In CSV, text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    batches = iter(batches)
    if path is None:
        sys.stdout.flush()
        _write_csv(batches, sys.stdout.buffer)
        return
    with replacing(path) as partial, pa.output_stream(partial, compression="detect") as sink:
        (_write_parquet if partial.suffix.lower() == ".parquet" else _write_csv)(batches, sink)


def _write_parquet(batches: Iterator[pa.RecordBatch], sink: Any) -> None:
    """A file has one type a column. When a batch needs a wider one, the rows so far are written again."""
    first = next(batches, pa.record_batch({}))
    schema, batches = _fit(first, first.schema).schema, itertools.chain([first], batches)
    with ExitStack() as stack:
        while True:
            draft = stack.enter_context(tempfile.TemporaryFile())
            with pq.ParquetWriter(draft, schema) as writer:
                for batch in batches:
                    fitted = _fit(batch, schema)
                    if fitted.schema != schema:
                        break
                    writer.write_batch(fitted)
                else:
                    break
            schema = fitted.schema
            batches = itertools.chain(pq.ParquetFile(draft).iter_batches(), [batch], batches)
        draft.seek(0)
        shutil.copyfileobj(draft, sink)


def _fit(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The batch in the schema's types, or in wider ones that lose nothing, or else as text."""

    def fit(column: pa.Array, kind: pa.DataType) -> pa.Array:
        both = [pa.schema({"": plain(pa.nulls(0, kind)).type}), pa.schema({"": column.type})]
        try:
            return column.cast(pa.unify_schemas(both, promote_options="permissive").types[0])
        except pa.ArrowException:
            return _text(column)

    return pa.record_batch(list(map(fit, map(plain, batch.columns), schema.types)), batch.schema.names)


def _write_csv(batches: Iterable[pa.RecordBatch], sink: Any) -> None:
    for number, batch in enumerate(batches):
        if number == 0:
            sink.write((",".join(_cells(pa.array(batch.schema.names)).to_pylist()) + "\n").encode())
        lines = pc.binary_join_element_wise(*map(_cells, map(plain, batch.columns)), ",")
        if batch.num_columns == 1:  # Readers pass over a blank line.
            lines = pc.if_else(pc.equal(lines, ""), '""', lines)
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0]
        sink.write(text.as_buffer().to_pybytes() + b"\n" * bool(len(lines)))


def _cells(column: pa.Array) -> pa.Array:
    """A column as CSV cells. Arrow's writer would quote all text, numbers read as text included."""
    text = _text(column).fill_null("")
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return text
    coded = text.dictionary_encode()  # Names and ids recur, and each is matched once.
    return _escaped(coded.dictionary).take(coded.indices)


def _escaped(text: pa.Array) -> pa.Array:
    formula = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
    text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, _NEEDS_QUOTES), quoted, text)


def _text(column: pa.Array) -> pa.Array:
    if pa.types.is_nested(column.type):
        rows = column.to_pylist()
        column = pa.array(
            [None if v is None else json.dumps(v, ensure_ascii=False, default=_in_json) for v in rows]
        )
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid:  # Bytes that are not UTF-8.
        return pc.if_else(column.is_valid(), to_text(column), None)


def _in_json(value: object) -> str:
    return _text(pa.array([value]))[0].as_py() if isinstance(value, bytes) else str(value)
