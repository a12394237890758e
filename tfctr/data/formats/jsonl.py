"""JSON Lines: one object a line. An absent key is a missing value."""

from __future__ import annotations

import functools
import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.json

from tfctr.data.formats.lines import Block, block_bytes, read_blocks
from tfctr.data.formats.memory import to_arrow
from tfctr.data.names import match_names
from tfctr.data.table import Parse, RawRows, Table, plain, raw_rows
from tfctr.errors import InputError

_SCAN_BYTES = 2**20


class JsonLinesTable(Table):
    omits_missing = True

    def __init__(self, head: Block, expected: Sequence[str]) -> None:
        self.path, self.name = head.path, str(head.path)
        self._file, self._block_bytes = head.path, block_bytes(head)
        self.columns = []
        self._types: dict[str, pa.DataType] = {}
        # A key may be rare. Look through the first block for any, and on to the end for an expected one.
        absent: list[bytes] = []
        for number, block in enumerate(read_blocks(self._file, _SCAN_BYTES)):
            if not number or any(key in block.data for key in absent):
                self._note_keys(block)
            found = match_names(expected, self.all_columns)
            spellings = itertools.product(set(expected) - set(found), (True, False))
            if not (absent := [json.dumps(name, ensure_ascii=escape).encode() for name, escape in spellings]):
                break

    def parts(self, columns: Sequence[str]) -> Iterator[Parse]:
        types = {name: self._types.get(name, pa.null()) for name in columns}
        schema = pa.schema({name: pa.string() if kind == pa.null() else kind for name, kind in types.items()})
        for block in read_blocks(self._file, self._block_bytes):
            yield functools.partial(_parse, block, schema)

    def _note_keys(self, block: Block) -> None:
        rows, _, malformed = _parse_lines(block)
        if malformed and not rows:
            raise InputError(malformed[0])
        values = defaultdict(list)
        for row in rows:
            for key, value in row.items():
                values[key].append(value)
        self._types |= {key: to_arrow(values[key]).type for key in values if key not in self._types}
        self.columns = list(self._types)


def _parse(block: Block, schema: pa.Schema) -> RawRows:
    """Arrow parses a block whose values have the types seen at the top of the file, and Python any other."""
    try:
        table = pyarrow.json.read_json(
            pa.py_buffer(block.data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(block.data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
        table.validate(full=True)
        if len(table) == block.data.count(b"\n") == block.data.count(b"}\n") and not _has_objects(schema):
            return raw_rows(table, block.where)
    except pa.ArrowException:
        pass
    rows, lines, malformed = _parse_lines(block)
    columns = {name: plain(to_arrow([row.get(name) for row in rows])) for name in schema.names}
    return RawRows(columns, lambda row: block.where(lines[row]), malformed)


def _has_objects(schema: pa.Schema) -> bool:
    return any(pa.types.is_struct(kind) for kind in schema.types)  # Arrow would drop their new keys.


def _parse_lines(block: Block) -> tuple[list[dict[str, Any]], list[int], list[str]]:
    rows, lines, malformed = [], [], []
    for number, line in enumerate(block.text().split("\n")):
        if not line.strip():
            continue
        try:
            row, cause = json.loads(line), "it is another kind of JSON value"
        except (ValueError, RecursionError) as error:
            row, cause = None, getattr(error, "msg", "it is too deep or too long")
        if isinstance(row, dict):
            rows.append(row)
            lines.append(number)
        else:
            malformed.append(
                f"{block.where(number)} is not a JSON object ({cause}).\n"
                "Write one whole object a line, or pass --skip-bad-rows."
            )
    return rows, lines, malformed
