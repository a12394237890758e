"""CSV, TSV and other delimited text."""

from __future__ import annotations

import csv
import functools
import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfctr.data.formats.header import find_header, split_records
from tfctr.data.formats.lines import Block, block_bytes, read_blocks
from tfctr.data.table import Parse, RawRows, Table
from tfctr.errors import InputError
from tfctr.schema import Schema

_PARSE_BYTES = 2**20  # Arrow turns rows into columns three times as fast when they fit in the cache.


class DelimitedTable(Table):
    """Each block is parsed into dictionaries of text, so later work is done once a distinct value.

    A block with anything irregular in it is parsed line by line instead, which also finds line numbers.
    """

    def __init__(self, head: Block, schema: Schema | None, expected: Sequence[str]) -> None:
        self.path, self.name = head.path, str(head.path)
        self._file, self._block_bytes = head.path, block_bytes(head)
        try:
            self._header = find_header(head.text(), schema, expected)
        except csv.Error as error:
            raise InputError(f"{self.name} is not delimited text: {error}.") from None
        self.columns, self.has_header = self._header.names, bool(self._header.cells)
        self.delimiter = self._header.delimiter
        self.points_may_group = self.delimiter in ";\t"
        edge = re.escape(self.delimiter.encode()) + b"\n"
        # A quote opens a value only at the start of a cell.
        self._closed_quotes = re.compile(rb'(?:[^"]++|(?<=[^%b])"|"(?:[^"]++|"")*+")*+' % edge)

    def parts(self, columns: Sequence[str]) -> Iterator[Parse]:
        for block in read_blocks(self._file, self._block_bytes, self._whole_rows):
            if (skip := self._header.lines + 1 - block.first_line) > 0:
                rest = block.data.split(b"\n", skip)[-1]
                block = Block(rest, block.path, block.first_line + skip)
            if block.data:
                yield functools.partial(self._parse, block, columns)

    def _whole_rows(self, data: bytes) -> int:
        end = len(data)
        while data.find(b'"', 0, end) >= 0:
            closed = self._closed_quotes.match(data, 0, end)
            if closed is None or closed.end() == end:
                break
            end = data.rfind(b"\n", 0, closed.end()) + 1
        return end

    def _parse(self, block: Block, columns: Sequence[str]) -> RawRows:
        positions = [self.columns.index(name) for name in columns]
        arrays = self._parse_regular(block, positions)
        if arrays is not None:
            found = dict(zip(columns, arrays, strict=True))
            return RawRows(found, lambda row: block.where(self._parse_lines(block)[1][row]))
        rows, lines, malformed, empty = self._parse_lines(block)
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
        if not table.num_rows or (quoted and self._has_open_line(block, table.num_rows)):
            return None
        arrays = [column.combine_chunks().dictionary_encode() for column in table.columns]
        header = self._header.cells
        repeats_header = (
            _some_row_is(arrays, ["".join(header[i : i + 1]) for i in positions]) if header else False
        )
        return None if repeats_header or _some_row_is(arrays, [""] * len(arrays)) else arrays

    def _has_open_line(self, block: Block, rows: int) -> bool:
        last_line = block.data[block.data.rfind(b"\n", 0, -1) + 1 :]
        return rows != block.data.count(b"\n") or not self._whole_rows(last_line)

    def _parse_lines(self, block: Block) -> tuple[list[list[str]], list[int], list[str], int]:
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
                empty += len(cells) > 1
            elif header and header[0] in cells[0] and [c.strip().lstrip("\ufeff") for c in cells] == header:
                empty += 1
            elif len(cells) == width:
                rows.append(cells)
                lines.append(line)
            else:
                malformed.append(
                    f"{block.where(line)} has {len(cells):,} column{'s' * (len(cells) != 1)}, "
                    f"and should have {width:,}.\nFix the line, or pass --skip-bad-rows."
                )
        return rows, lines, malformed, empty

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
