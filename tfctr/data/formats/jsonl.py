"""JSON Lines: one object a line. An absent key is a missing value."""

from __future__ import annotations

import itertools
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from tfctr.data.formats.lines import Block, TextFile, line_ends, read_blocks
from tfctr.data.formats.memory import to_arrow
from tfctr.data.formats.text import TextTable
from tfctr.data.table import RawRows, raw_rows
from tfctr.errors import InputError
from tfctr.names import match_names
from tfctr.values.columns import declared_by, plain

_SCAN_BYTES = 2**20


class JsonLinesTable(TextTable):
    omits_missing = commas_group = True

    def __init__(self, file: TextFile, head: Block, expected: Sequence[str]) -> None:
        super().__init__(file, head)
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

    def declared(self, column: str) -> str | None:
        return declared_by(self._types.get(column, pa.null()))

    def _parse(self, block: Block, columns: Sequence[str]) -> RawRows:
        """Arrow parses a block whose values have the types seen at the file's top, and Python any other."""
        types = {name: self._types.get(name, pa.null()) for name in columns}
        schema = pa.schema({name: pa.string() if kind == pa.null() else kind for name, kind in types.items()})
        # Arrow names the other keys only by parsing their values, which costs little if they are few.
        with_others = self.seeks_every_column or 2 * len(columns) > len(self.columns)
        table = _parse_regular(block, schema, "infer") if with_others else None
        if table is None and not self.seeks_every_column:
            table = _parse_regular(block, schema, "ignore")
        if table is not None:
            raw, keys = raw_rows(table.select(columns), block.where), table.column_names
        else:
            rows, lines, malformed = _parse_lines(block)
            found = {name: plain(to_arrow([row.get(name) for row in rows])) for name in columns}
            raw = RawRows(found, lambda row: block.where(lines[row]), malformed)
            keys = list(dict.fromkeys(itertools.chain.from_iterable(rows)))
        raw.unlisted = [key for key in keys if key not in self.columns]
        return raw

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


def _parse_regular(block: Block, schema: pa.Schema, other_keys: str) -> pa.Table | None:
    try:
        table = pyarrow.json.read_json(
            pa.py_buffer(block.data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(block.data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=other_keys),
        )
        table.validate(full=True)
    except pa.ArrowException:
        return None
    last_bytes = np.frombuffer(block.data, np.uint8)[line_ends(block.data) - 1]
    one_a_line = len(table) == len(last_bytes) and (last_bytes == ord("}")).all()
    return table if one_a_line and not _has_objects(schema) else None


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
