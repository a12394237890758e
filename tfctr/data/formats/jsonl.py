"""JSON Lines: one object a line. An absent key is a missing value."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.json

from tfctr.data.formats.lines import Block, block_bytes, read_blocks
from tfctr.data.formats.memory import to_arrow
from tfctr.data.names import match_names
from tfctr.data.table import Chunk, Parse, Table, chunk_of, plain
from tfctr.errors import InputError


class JsonLinesTable(Table):
    def __init__(self, head: Block, expected: Sequence[str]) -> None:
        self.path, self.name = head.path, str(head.path)
        self._file, self._block_bytes = head.path, block_bytes(head)
        self._head, _, malformed = _parse_lines(head)
        if not self._head:
            raise InputError(malformed[0])
        self.columns = list(dict.fromkeys(key for row in self._head for key in row))
        # A key may be rare. Look through one batch for any key, and on to the end for an expected one.
        for number, block in enumerate(read_blocks(self._file, self._block_bytes)):
            found = match_names(expected, self.all_columns)
            absent = [name for name in expected if name not in found]
            if number and not absent:
                break
            if not number or any(
                json.dumps(name, ensure_ascii=escape).encode() in block.data
                for name in absent
                for escape in (True, False)
            ):
                keys = (key for row in _parse_lines(block)[0] for key in row)
                self.columns = list(dict.fromkeys([*self.columns, *keys]))

    def parts(self, columns: Sequence[str]) -> Iterator[Parse]:
        types = {name: to_arrow([row.get(name) for row in self._head]).type for name in columns}
        schema = pa.schema({name: pa.string() if kind == pa.null() else kind for name, kind in types.items()})
        for block in read_blocks(self._file, self._block_bytes):
            yield functools.partial(_parse, block, schema)


def _parse(block: Block, schema: pa.Schema) -> Chunk:
    """Arrow parses a block whose values have the types seen at the top of the file, and Python any other."""
    try:
        table = pyarrow.json.read_json(
            pa.py_buffer(block.data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(block.data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
        table.validate(full=True)
        if len(table) == block.data.count(b"\n") == block.data.count(b"}\n") and not _has_objects(schema):
            return chunk_of(table, block.where)
    except pa.ArrowException:
        pass
    rows, lines, malformed = _parse_lines(block)
    columns = {name: plain(to_arrow([row.get(name) for row in rows])) for name in schema.names}
    return Chunk(columns, lambda row: block.where(lines[row]), malformed)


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
