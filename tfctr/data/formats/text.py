"""What the text formats share: blocks of lines, from the top or from all over the file."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence

from tfctr.data.formats.lines import Block, TextFile, line_bytes, read_blocks, read_windows
from tfctr.data.table import Parse, RawRows, Table, rows_per_batch, rows_to_sample
from tfctr.errors import InputError
from tfctr.values.columns import WINDOW_ROWS


class TextTable(Table):
    def __init__(self, file: TextFile, head: Block) -> None:
        self.path, self.name, self._file = file.path, str(file.path), file
        self._line_bytes = line_bytes(head)
        self._block_bytes = int(self._line_bytes * rows_per_batch(self._line_bytes)) + 1

    def parts(self, columns: Sequence[str]) -> Iterator[Parse]:
        for block in self._blocks(self._block_bytes):
            yield functools.partial(self._parse, block, columns)

    def pieces(self, size: int) -> list[Table]:
        whole, file = (
            self._file.path.stat().st_size,
            dataclasses.replace(self._file, path=self._file.path.absolute()),
        )
        count = max(round(whole / size), 1) if file.can_seek else 1
        spans = itertools.pairwise(whole * i // count for i in range(count + 1))
        return [
            self._with(_file=dataclasses.replace(file, span=span if count > 1 else None)) for span in spans
        ]

    def spread(self, columns: Sequence[str], rows: int) -> Iterator[RawRows] | None:
        size, rows = self._file.path.stat().st_size, rows_to_sample(rows, self._line_bytes)
        if not self._file.can_seek or size <= 2 * rows * self._line_bytes:
            return None
        return self._spread(columns, rows)

    def _spread(self, columns: Sequence[str], rows: int) -> Iterator[RawRows]:
        top = next(self._blocks(1), None)
        if top is None:
            return
        yield self._parse(top, columns)  # Only here can a fault be given its line.
        window = int(WINDOW_ROWS * self._line_bytes)
        windows = read_windows(self._file, len(top.data) + window, window, rows // WINDOW_ROWS + 1)
        yield from self._parse_windows(list(map(self._whole_rows, windows)), columns)

    def _parse_windows(self, windows: Sequence[bytes], columns: Sequence[str]) -> Iterator[RawRows]:
        """A window may begin inside a quoted value, so faults are left for the full read to find."""
        try:
            if data := b"".join(windows):
                raw = self._parse(Block(data, self._file.path, 1), columns)
                raw.malformed = ()
                yield raw
        except InputError:
            if half := len(windows) // 2:
                yield from self._parse_windows(windows[:half], columns)
                yield from self._parse_windows(windows[half:], columns)

    def _blocks(self, size: int) -> Iterator[Block]:
        return read_blocks(self._file, size)

    def _whole_rows(self, window: bytes) -> bytes:
        return window

    def _parse(self, block: Block, columns: Sequence[str]) -> RawRows:
        raise NotImplementedError
