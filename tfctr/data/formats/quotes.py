"""Quotes as other programs write them, rewritten as CSV's own.

Spark writes a quote inside a value as `\\"`, where CSV doubles it. Many writers of tab-separated text
quote nothing, so a title may begin with a quote. Each row is read in the way that gives it the right
number of cells, so nothing depends on what the top of the file happens to hold.
"""

from __future__ import annotations

import re

import pyarrow as pa
import pyarrow.compute as pc

_DOUBLED = rb' *+"(?:[^"]++|"")*+" *+'
_ESCAPED = rb' *+"(?:[^"\\]++|\\.)*+" *+'
_LOOK_AHEAD = 2**16  # A value that is not closed within this many bytes began with a stray quote.


class Quotes:
    """For one delimiter. `width` is the number of cells in a row, if that is known."""

    def __init__(self, delimiter: str, width: int | None = None) -> None:
        self._delimiter, self._width = delimiter.encode(), width
        self._may_be_unquoted = delimiter not in ",; "
        gap = re.escape(self._delimiter)
        count = b"{%d}" % (width - 1) if width else b"*"
        bare = rb'(?! *")[^%b\n]*+' % gap

        def row(quoted: bytes) -> re.Pattern[bytes]:
            cell = b"(?:%b|%b)" % (quoted, bare)
            return re.compile(rb"%b(?:%b%b)%b\n" % (cell, gap, cell, count), re.DOTALL)

        self._doubled_row, self._escaped_row = row(_DOUBLED), row(_ESCAPED)
        self._escaped_cell = re.compile(rb"(?<![^%b])%b" % (gap, _ESCAPED), re.DOTALL)
        # A quote opens a value only at the start of a cell.
        inside_a_cell = rb'(?<=[^%b\n])"' % gap
        self._closed_row = re.compile(rb'(?:[^"\n]++|%b|"(?:[^"]++|"")*+")*+\n' % inside_a_cell)
        text = rb'[^"%b\n]*+' % (gap * self._may_be_unquoted)
        closed_cell = rb'"%b(?:""%b)*+"(?=[%b\n])' % (text, text, gap)
        self._ordinary = re.compile(rb'[^"]*+(?:(?:%b|%b)[^"]*+)*+' % (inside_a_cell, closed_cell))
        cell = rb'(?:"(?:[^"%b\n]|"")*"|[^"%b\n][^%b\n]*)?' % (gap * self._may_be_unquoted, gap, gap)
        self._all_ordinary = (rb"^(?:%b[%b\n])*$" % (cell, gap)).decode()

    def mend(self, data: bytes, last: bool) -> tuple[bytes, bytes]:
        """Whole rows with CSV's quotes, and the lines that wait for more. None do if these are the `last`."""
        if b'"' not in data or self._is_ordinary(data):
            return data, b""
        pieces: list[bytes] = []
        start, backslash = 0, -1
        while True:
            if backslash < start:
                backslash = data.find(b'\\"', start) % (len(data) + 1)  # With none, the end.
            odd = _end_of(self._ordinary, data, start, backslash)
            if odd == len(data):
                return b"".join([*pieces, data[start:]]), b""
            line = max(data.rfind(b"\n", start, odd) + 1, start)
            pieces.append(data[start:line])
            row, start = self._mend_row(data, line, last)
            if not row:
                rows, rest = b"".join(pieces), data[line:]
                return (rows + rest, b"") if last else (rows, rest)
            pieces.append(row)

    def _is_ordinary(self, data: bytes) -> bool:
        """The common case, which Arrow's regular expressions see several times as fast as Python's."""
        if b"\\" in data and b'\\"' in data:
            return False
        return bool(pc.match_substring_regex(pa.scalar(data), self._all_ordinary).as_py())

    def _mend_row(self, data: bytes, start: int, last: bool) -> tuple[bytes, int]:
        """The row that starts there, and where it ends. It is empty if a quote is still open."""
        line = data[start : data.find(b"\n", start) + 1]
        doubled = data[start : _end_of(self._doubled_row, data, start)]
        escaped = data[start : _end_of(self._escaped_row, data, start)]
        # Where both readings fit, the shorter is right; or Spark's, if a value ends with its quote.
        tie = doubled == escaped and b'\\""' not in escaped
        if b'\\"' in escaped and not (tie or 0 < len(doubled) < len(escaped)):
            return self._escaped_cell.sub(_without_backslashes, escaped), start + len(escaped)
        cells = line[:-1].split(self._delimiter)
        unquoted = self._may_be_unquoted and len(cells) == (self._width or len(cells)) > 1
        if doubled and not (unquoted and self._are_rows(doubled, len(cells))):
            return doubled, start + len(doubled)
        if not (doubled or last) and len(data) - start < _LOOK_AHEAD:
            return b"", start
        if unquoted:
            return self._delimiter.join(map(_quoted, cells)) + b"\n", start + len(line)
        end = _end_of(self._closed_row, data, start)  # A malformed row, which the parser will name.
        return data[start:end], end

    def _are_rows(self, text: bytes, width: int) -> bool:
        """Whether lines that two quotes would join are each a whole row."""
        lines = text.count(b"\n")
        return lines > 1 and text.count(self._delimiter) >= (width - 1) * len(
            list(filter(None, text.split(b"\n")))
        )


def _end_of(pattern: re.Pattern[bytes], data: bytes, start: int, stop: int | None = None) -> int:
    match = pattern.match(data, start, len(data) if stop is None else stop)
    return match.end() if match else start


def _without_backslashes(cell: re.Match[bytes]) -> bytes:
    return re.sub(rb'\\([\\"])', lambda escape: b'""' if escape[1] == b'"' else b"\\", cell[0])


def _quoted(cell: bytes) -> bytes:
    if not cell.lstrip().startswith(b'"') or re.fullmatch(_DOUBLED, cell):
        return cell
    return b'"%b"' % cell.replace(b'"', b'""')
