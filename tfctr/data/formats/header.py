"""The delimiter and the column names of delimited text."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tfctr.data.formats.lines import MAX_LINE_BYTES
from tfctr.data.formats.quotes import Quotes
from tfctr.names import TYPED_NAME, loosely
from tfctr.schema import Schema
from tfctr.values.numbers import MISSING

UNNAMED = "Unnamed: "  # What pandas calls a column whose header is blank.
_DELIMITERS = "\t;,\x01| "  # In order of preference: commas also occur in numbers, and bars in lists.
_TITLE_ROWS = 20
_NUMBER = re.compile(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?")

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


@dataclass(frozen=True)
class Header:
    delimiter: str
    names: Sequence[str]
    cells: Sequence[str] = ()  # The header row as written. Empty if the file has none.
    lines: int = 0  # Lines above the first row.
    types: Mapping[str, str] = field(default_factory=dict)  # By name, from cells such as `age:float`.
    double_colon: bool = False  # Whether `delimiter` stands in for "::".

    @property
    def commented(self) -> bool:
        """Whether the header is written as a comment, as `numpy.savetxt` does."""
        return any(cell.startswith("#") for cell in self.cells[:1])


@dataclass(frozen=True)
class _Record:
    cells: list[str]
    last_line: int


def split_records(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text, newline="\n"), delimiter=delimiter, skipinitialspace=True)


def with_one_character(data: bytes) -> bytes:
    """Parsers take no delimiter of two characters, such as MovieLens's."""
    return data.replace(b"::", b"\x01")


def find_header(text: str, schema: Schema | None, expected: Sequence[str]) -> Header:
    """Read the top of a file. A row that holds the `expected` names is the header, whatever is above it."""
    header = _find_header(text, schema, expected)
    if "::" not in text or "\x01" in text:
        return header
    doubtful = header.delimiter in "| " or not _is_regular(text, header)
    # Each line may also hold a comma, in a title or a list.
    if doubtful or "::" in text.partition("\n")[0].partition(header.delimiter)[0]:
        split = with_one_character(text.encode()).decode()
        other = _find_header(split, schema, expected, _DELIMITERS if doubtful else "\x01")
        wider = len(other.names) > len(header.names)
        if other.delimiter == "\x01" and _is_regular(split, other) and (doubtful or wider):
            return replace(other, double_colon=True)
    return header


def _is_regular(text: str, header: Header) -> bool:
    widths = [len(record.cells) for record in itertools.islice(_records(text, header.delimiter), 100)]
    return len(header.names) > 1 and widths.count(len(header.names)) >= 0.8 * len(widths)


def _find_header(
    text: str, schema: Schema | None, expected: Sequence[str], tried: str = _DELIMITERS
) -> Header:
    wanted = {loosely(name) for name in expected if not _NUMBER.fullmatch(name)}
    delimiters = [d for d in tried if d in text] + [d for d in tried if d == "," and d not in text]
    readings = {d: list(itertools.islice(_records(text, d), 100)) for d in delimiters}
    named = {d: _row_of_names(records, wanted) for d, records in readings.items()}

    def fit(delimiter: str) -> tuple[int, bool, float]:
        records, (matches, row) = readings[delimiter], named[delimiter]
        widths = Counter(len(record.cells) for record in records[row:])
        width, count = widths.most_common(1)[0] if widths else (1, 0)
        if matches:
            width = len(records[row].cells)
        regular = count / max(widths.total(), 1)
        if width == 1:
            return matches, False, regular + (delimiter == ",") / 1000
        return matches, regular >= 0.5 or matches > 0, regular - (delimiter in "| ") / 4

    delimiter = max(readings, key=fit)
    records, (matches, row) = readings[delimiter], named[delimiter]
    known = schema.columns if schema else ()
    if not records:
        return Header(delimiter, ())
    if matches and (2 * matches >= len(wanted) or not known):
        return _with_names(delimiter, records[row], records[row + 1 :])
    by_position = _names_by_position(records, schema)
    if (guess := _guess_header_row(records, surely=by_position is not None)) is not None:
        return _with_names(delimiter, records[guess], records[guess + 1 :])
    width = _usual_width(records)
    if known:  # Lines of another width get no names: column_2 may not be the schema's column_2.
        return Header(delimiter, by_position or [f"{UNNAMED}{i}" for i in range(width)])
    if _heads_longer_lines(records, wanted):
        return _with_names(delimiter, records[0], ())
    return Header(delimiter, _numbered(width))


def _heads_longer_lines(records: Sequence[_Record], wanted: set[str]) -> bool:
    """Whether the first line is the header of lines that unquoted lists have lengthened, and so no title."""
    top, below = records[0].cells, records[1:]
    if len(top) < 2 or not all(top) or any(map(_NUMBER.fullmatch, top)) or not below:
        return False
    ragged = len({len(record.cells) for record in below}) > 2
    return len(top) < _usual_width(below) and (ragged or not wanted.isdisjoint(map(loosely, top)))


def _records(text: str, delimiter: str) -> Iterator[_Record]:
    if '\\"' in text or (delimiter in "\t\x01" and '"' in text):
        *top, rest = text.split("\n", 200)
        text = Quotes(delimiter).mend("\n".join([*top, ""]).encode(), last=True)[0].decode() + rest
    reader = split_records(text, delimiter)
    for cells in reader:
        if "".join(cells).strip():
            yield _Record([cell.strip() for cell in cells], reader.line_num)


def _row_of_names(records: Sequence[_Record], wanted: set[str]) -> tuple[int, int]:
    """How many wanted names the best row holds, and its index."""
    best = 0, 0
    for row, record in enumerate(records[:_TITLE_ROWS] if wanted else ()):
        matches = len(wanted.intersection(map(loosely, record.cells)))
        if matches > best[0] and (matches > 1 or _may_be_header(records, row)):
            best = matches, row
        if 2 * best[0] >= len(wanted) and len(record.cells) > 1 and all(record.cells):
            break
    return best


def _may_be_header(records: Sequence[_Record], row: int) -> bool:
    """One familiar word makes no header of a title, or of a row below the real header."""
    width = _usual_width(records)
    return not _is_title(records[row], width) and all(
        sum(map(bool, above.cells)) < width for above in records[:row]
    )


def _usual_width(records: Sequence[_Record]) -> int:
    widths = Counter(len(record.cells) for record in records)
    return max(widths, key=lambda width: (widths[width], width))


def _is_title(record: _Record, width: int) -> bool:
    filled = sum(map(bool, record.cells))
    return 2 * filled < width or (filled == 1 < width and bool(record.cells[0]))


def _guess_header_row(records: Sequence[_Record], surely: bool) -> int | None:
    """`surely` asks for more evidence, where the lines fit the schema's columns with no header too."""
    width = _usual_width(records)
    rows = [row for row, record in enumerate(records[:_TITLE_ROWS]) if not _is_title(record, width)]
    if not rows:
        return None
    top = records[rows[0]].cells
    if (
        not surely and len(top) > 2 and top == [str(i) for i in range(len(top))]
    ):  # As pandas names an array's columns.
        return rows[0]
    below = [record.cells for record in records[rows[0] + 1 :] if record.cells != top]
    columns = [(name, [cells[i] for cells in below if cells[i:] and cells[i]]) for i, name in enumerate(top)]
    words = [(name, values) for name, values in columns if not _NUMBER.fullmatch(name)]
    only_words = len(words) == len(top) and not any(name in values for name, values in words)
    word_above_numbers = any(
        name.lower() not in MISSING and len(values) >= 5 and all(map(_NUMBER.fullmatch, values))
        for name, values in words
    )
    names_numbers = word_above_numbers and all(top[1:]) and len(set(top)) == len(top)
    return rows[0] if (all if surely else any)([only_words, names_numbers]) else None


def _with_names(delimiter: str, header: _Record, below: Sequence[_Record]) -> Header:
    cells = header.cells
    width = _usual_width(below) if below else len(cells)
    if cells[0] == "#" and len(cells) == width + 1:
        cells = cells[1:]
    # A delimiter may end every row but not the header, or the header alone.
    if width > len(cells) and len(below) > 1 and all(_ends_empty(row, len(cells)) for row in below):
        cells = cells + [""] * (width - len(cells))
    elif not any(cells[width:]):
        cells = cells[:width]
    names = [cell or f"{UNNAMED}{i}" for i, cell in enumerate(cells)]
    typed = [match for name in names if (match := TYPED_NAME.fullmatch(name))]
    types = {match[1]: match[2] for match in typed}
    if len(types) < sum(map(bool, cells)):  # RecBole gives every column a type.
        return Header(delimiter, names, header.cells, header.last_line)
    return Header(
        delimiter, [TYPED_NAME.sub(r"\1", name) for name in names], header.cells, header.last_line, types
    )


def _ends_empty(record: _Record, width: int) -> bool:
    return len(record.cells) > width and not any(record.cells[width:])


def _names_by_position(records: Sequence[_Record], schema: Schema | None) -> list[str] | None:
    """The schema's columns, if the lines have as many."""
    if schema is None or not schema.columns:
        return None
    width, known = _usual_width(records), list(schema.columns)
    if len(known) in (width, len(records[0].cells)):
        return known
    if width == len(unlabelled := [name for name in known if name not in schema.labels]):
        return unlabelled
    if all(_ends_empty(record, len(known)) for record in records):
        return known + _numbered(width)[len(known) :]
    # Reading then names the first line of another width.
    return known if any(len(record.cells) == len(known) for record in records) else None


def _numbered(width: int) -> list[str]:
    return [f"column_{i}" for i in range(1, width + 1)]
