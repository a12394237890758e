"""CSV, TSV and other delimited text."""

from __future__ import annotations

import csv
import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfctr.data.formats.header import find_header, split_records, with_one_character
from tfctr.data.formats.lines import Block, TextFile, read_blocks
from tfctr.data.formats.quotes import Quotes
from tfctr.data.formats.text import TextTable
from tfctr.data.table import Parse, RawRows
from tfctr.errors import InputError
from tfctr.schema import Schema
from tfctr.values.columns import AMOUNT, CATEGORY, LIST, VECTOR

_DECLARED = {"token": CATEGORY, "token_seq": LIST, "float": AMOUNT, "float_seq": VECTOR}
_SAVETXT_NUMBER = re.compile(rb"-?\d\.\d{18}e[+-]\d\d")
_PARSE_BYTES = 2**20  # Arrow turns rows into columns three times as fast when they fit in the cache.


class DelimitedTable(TextTable):
    """Each block is parsed into dictionaries of text, so later work is done once a distinct value.

    A block with anything irregular in it is parsed line by line instead, which also finds line numbers.
    """

    def __init__(self, file: TextFile, head: Block, schema: Schema | None, expected: Sequence[str]) -> None:
        super().__init__(file, head)
        try:
            self._header = find_header(head.text(), schema, expected)
        except csv.Error as error:
            raise InputError(f"{self.name} is not delimited text: {error}.") from None
        self.columns, self.has_header = self._header.names, bool(self._header.cells)
        self.delimiter = self._header.delimiter
        self.points_may_group = self.delimiter in ";\t"
        self._quotes = Quotes(self.delimiter, len(self.columns))
        self._from_savetxt = self._header.commented and bool(_SAVETXT_NUMBER.search(head.data))

    def declared(self, column: str) -> str | None:
        return _DECLARED.get(self._header.types.get(column, ""))

    def parts(self, columns: Sequence[str]) -> Iterator[Parse]:
        if not self.keeps_empty_rows:
            yield from super().parts(columns)
            return
        # Empty lines are rows only once a filled one follows: a spreadsheet pads its end with them.
        blank = b" \t\n" + (b'"' + self.delimiter.encode()) * (len(self.columns) > 1)
        waiting: list[Block] = []
        for block in self._blocks(self._block_bytes):
            filled = len(block.data.rstrip(blank))
            end = filled and block.data.find(b"\n", filled) + 1
            if block.data.count(b'"', end) % 2:  # That quote closes a value.
                end = len(block.data)
            if end:
                for rows in [*waiting, dataclasses.replace(block, data=block.data[:end])]:
                    yield functools.partial(self._parse, rows, columns, keep_empty=True)
                waiting = []
            if rest := block.data[end:]:
                waiting.append(Block(rest, block.path, block.first_line + block.data.count(b"\n", 0, end)))
        yield from (
            functools.partial(self._parse, block, columns, not self._file.has_end) for block in waiting
        )

    def _blocks(self, size: int) -> Iterator[Block]:
        for block in read_blocks(self._file, size, self._as_csv):
            if (skip := self._header.lines + 1 - block.first_line) > 0 and self._file.has_top:
                rest = block.data.split(b"\n", skip)[-1]
                block = Block(rest, block.path, block.first_line + skip)
            if block.data:
                yield block

    def _whole_rows(self, window: bytes) -> bytes:
        return self._as_csv(window, last=True)[0]

    def _as_csv(self, data: bytes, last: bool) -> tuple[bytes, bytes]:
        if self._header.double_colon:
            data = with_one_character(data)
        if self._from_savetxt:  # Or the id 5 would be 5.000000000000000000e+00, which no request matches.
            data = _SAVETXT_NUMBER.sub(lambda number: repr(float(number[0])).encode(), data)
        return self._quotes.mend(data, last)

    def _parse(self, block: Block, columns: Sequence[str], keep_empty: bool = False) -> RawRows:
        positions = [self.columns.index(name) for name in columns]
        arrays = self._parse_regular(block, positions)
        if arrays is not None:
            found = dict(zip(columns, arrays, strict=True))
            return RawRows(found, lambda row: block.where(self._parse_lines(block, keep_empty)[1][row]))
        rows, lines, malformed, empty = self._parse_lines(block, keep_empty)
        arrays = [pa.array([cells[i] for cells in rows], pa.string()).dictionary_encode() for i in positions]
        return RawRows(
            dict(zip(columns, arrays, strict=True)), lambda row: block.where(lines[row]), malformed, empty
        )

    def _parse_regular(self, block: Block, positions: Sequence[int]) -> list[pa.Array] | None:
        """The columns, if every line is one full row."""
        quoted = b'"' in block.data
        if self.delimiter == " " or (quoted and self.delimiter.encode() + b' "' in block.data):
            return None
        keys = [str(i) for i in positions]
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(block.data),
                pyarrow.csv.ReadOptions(
                    column_names=[str(i) for i in range(len(self.columns))],
                    block_size=_PARSE_BYTES,
                    use_threads=False,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, quote_char='"' if quoted else False, newlines_in_values=quoted
                ),
                pyarrow.csv.ConvertOptions(
                    include_columns=keys,
                    column_types=dict.fromkeys(keys, pa.string()),
                    check_utf8=not block.data.isascii(),
                ),
            )
        except pa.ArrowInvalid:
            return None
        if not table.num_rows or (
            (quoted or len(self.columns) == 1) and self._has_other_lines(block, table.num_rows)
        ):
            return None
        arrays = [column.combine_chunks().dictionary_encode() for column in table.columns]
        header = self._header.cells
        repeats_header = (
            _some_row_is(arrays, ["".join(header[i : i + 1]) for i in positions]) if header else False
        )
        return None if repeats_header or _some_row_is(arrays, [""] * len(arrays)) else arrays

    def _has_other_lines(self, block: Block, rows: int) -> bool:
        """Whether some line is blank, or ends inside a quoted value."""
        last_line = block.data[block.data.rfind(b"\n", 0, -1) + 1 :]
        return rows != block.data.count(b"\n") or not self._quotes.mend(last_line, last=False)[0]

    def _parse_lines(
        self, block: Block, keep_empty: bool
    ) -> tuple[list[list[str]], list[int], list[str], int]:
        """The rows, their lines in the block, messages for malformed lines, and a count of empty rows."""
        rows, lines, malformed, empty = [], [], [], 0
        width, header = len(self.columns), list(self._header.cells)
        # An open quote swallows this extra line, and so shows itself.
        reader = split_records(block.text() + "\n", self.delimiter)
        next_line, last_line = 0, block.data.count(b"\n")
        for cells in reader:
            line, next_line = next_line, reader.line_num
            if next_line > line + 1 and (next_line > last_line or self._swallowed_rows(cells)):
                raise InputError(
                    f"{block.where(line)} opens a quote that is never closed. Close or remove it."
                )
            if not any(map(str.strip, cells)) and not (width == 1 and cells == [""]):
                if keep_empty and line < last_line and (len(cells) > 1 or width == 1):
                    rows.append([""] * width)
                    lines.append(line)
                else:
                    empty += len(cells) > 1
            elif header and header[0] in cells[0] and [c.strip().lstrip("\ufeff") for c in cells] == header:
                empty += 1
            elif len(cells) == width:
                rows.append(cells)
                lines.append(line)
            else:
                malformed.append(
                    f"{block.where(line)} has {len(cells):,} column{'s' * (len(cells) != 1)}, "
                    f"and should have {width:,}.\n{self._how_to_fix(cells)}"
                )
        return rows, lines, malformed, empty

    def _how_to_fix(self, cells: Sequence[str]) -> str:
        if len(cells) < len(self.columns):
            return "Fix the line, or pass --skip-bad-rows."
        for name, cell in zip(self.columns, cells, strict=False):
            if re.fullmatch(r"[\[({][^\])}]*", cell):
                return f'The list in column "{name}" has no quotes around it. Quote each list: "[1,2]".'
        return "Quote any value or list that holds the delimiter, fix the line, or pass --skip-bad-rows."

    def _swallowed_rows(self, cells: Sequence[str]) -> bool:
        """Whether a value that spans lines is really whole rows, caught between two stray quotes."""
        gaps = len(self.columns) - 1
        return gaps > 1 and any(
            "\n" in cell and cell.count(self.delimiter) >= gaps * cell.count("\n") for cell in cells
        )


def _some_row_is(columns: Sequence[pa.DictionaryArray], cells: Sequence[str]) -> bool:
    rows = None
    for column, cell in sorted(zip(columns, cells, strict=True), key=lambda pair: len(pair[0].dictionary)):
        matches = pc.equal(pc.utf8_trim(column.dictionary, " \t\ufeff"), cell)
        if not matches.true_count:
            return False
        rows = matches.take(column.indices) if rows is None else pc.and_(rows, matches.take(column.indices))
        if not rows.true_count:
            return False
    return True
