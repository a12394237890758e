"""Converting raw rows into a batch, and stopping at or skipping those that are bad."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tfctr.data.outputs import Convert
from tfctr.data.table import RawRows
from tfctr.errors import InputError
from tfctr.names import listed, shorten
from tfctr.terminal import logger
from tfctr.values.columns import plain
from tfctr.values.faults import BadValues

# The column to blame for a bad row, and a function that checks a batch and may return another.
Step = tuple[str, Callable[[pa.RecordBatch], pa.RecordBatch | None]]


@dataclass
class Tally:
    """What one pass over a source has met."""

    skip_bad_rows: bool
    rows: int = 0
    skipped: int = 0
    empty: int = 0
    first: str = ""
    unlisted: dict[str, None] = field(default_factory=dict)  # Columns that first showed far into a file.
    has_weight: bool = False  # above 0, in some row
    has_click: bool = False

    def merge(self, other: Tally) -> None:
        for name in ("rows", "skipped", "empty"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for name in ("first", "has_weight", "has_click"):
            setattr(self, name, getattr(self, name) or getattr(other, name))
        self.unlisted |= other.unlisted

    def bad(self, count: int, message: Callable[[], str], skippable: bool = True) -> None:
        if not (self.skip_bad_rows and skippable):
            raise InputError(message()) from None
        self.first = self.first or "The first bad row: " + message().partition("\n")[0]
        self.skipped += count

    def report(self, name: str) -> None:
        if self.skipped:
            logger.warning(
                f"{name}: skipped {self.skipped:,} bad row{'s' * (self.skipped > 1)}. {self.first}"
            )
        if self.unlisted:
            logger.warning(
                f"{name}: left out the column(s) {listed(list(self.unlisted))}, which only later rows have. "
                "To train on one, name it with --categorical, --numeric or --multi-valued."
            )
        if self.empty:
            logger.warning(
                f"{name}: passed over {self.empty:,} line(s) with only separators, or the header again."
            )


def convert_rows(
    raw: RawRows,
    converters: Sequence[tuple[str, str, Convert]],
    tally: Tally,
    steps: Sequence[Step] = (),
) -> pa.RecordBatch | None:
    """The good rows, or None if there is none. Each converter is (output name, raw column, function).

    The `steps` then look at all columns together.
    """
    tally.empty += raw.empty
    if raw.malformed:
        tally.bad(len(raw.malformed), lambda: raw.malformed[0])
    columns = raw.columns
    rows = np.arange(len(next(iter(columns.values()))))
    while len(rows):
        converted = {}
        try:
            for name, column, convert in converters:
                converted[name] = convert(columns[column])
            batch = pa.record_batch(converted)
            for column, step in steps:  # noqa: B007  The message below names the column.
                batch = batch if (changed := step(batch)) is None else changed
            return batch
        except BadValues as bad:
            row = int(rows[bad.rows.argmax()])
            tally.bad(int(bad.rows.sum()), functools.partial(_explain, bad, raw, row, column), bad.skippable)
            rows = rows[~bad.rows]
            columns = {name: plain(array.filter(~bad.rows)) for name, array in columns.items()}
    return None


def _explain(bad: BadValues, raw: RawRows, row: int, column: str) -> str:
    value = "an empty value" if bad.value in (None, "") else f'"{shorten(bad.value)}"'
    return f'{raw.locate(row)}, column "{column}": {value} {bad.cause}.\n{bad.fix}'
