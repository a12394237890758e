"""What the rules know of a column."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.features import column_names as names
from tfctr.features.base import Feature
from tfctr.values.columns import WINDOW_ROWS, is_list, plain
from tfctr.values.faults import BadValues, list_lengths
from tfctr.values.ids import single, to_text
from tfctr.values.numbers import PRINTED_DURATION, NumberReader, in_seconds, matches, without_missing

Choice = tuple[Feature | None, str]  # The feature, or None to leave the column out; and why.

MOSTLY = 0.8  # Past this share, the other values are faults to report, and no reason to retype a column.
JUDGED_LISTS = 2000
NESTED, EMPTY, DURATIONS = "nested", "empty", "durations"
ROW_ID = "row id: its values do not repeat"


def evenly(values: pa.Array, most: int) -> pa.Array:
    """At most that many, from all over."""
    return values if len(values) <= most else values.take(np.arange(most) * len(values) // most)


class Profile:
    """A sampled column: its distinct values, without the missing one, and how often each occurs."""

    def __init__(self, name: str, column: pa.Array, whole: bool, declared: str | None = None) -> None:
        self.name, self.whole, self.hint = name, whole, names.hint_in(name)
        self.rows, self.declared = len(column), declared
        self.maps = pa.types.is_map(column.type) or pa.types.is_struct(column.type)
        self.lists: pa.Array | None = None
        # tf.Example wraps every value in a list.
        if (
            is_list(column.type)
            and list_lengths(column).max() <= 1
            and not pa.types.is_nested(column.type.value_type)
        ):
            column = single(column)
        self.type, column = column.type, in_seconds(column)
        if pa.types.is_nested(column.type):
            present = column.filter(list_lengths(column) > 0) if is_list(column.type) else column.drop_null()
            self.lists = evenly(present, JUDGED_LISTS)
            self.missing, column = (
                1 - len(present) / self.rows,
                pa.array(map(str, self.lists.to_pylist()), pa.string()),
            )
        if pa.types.is_string(column.type) or pa.types.is_null(column.type):
            column = to_text(column)  # Padding makes no second value.
        self._column = column
        counted = pc.value_counts(column.cast(pa.float64()) if pa.types.is_floating(column.type) else column)
        values = plain(counted.field("values"))
        text = (
            values.cast(pa.string()).fill_null("nan")
            if pa.types.is_floating(values.type)
            else to_text(values)
        )
        there = pc.not_equal(text, "nan" if pa.types.is_floating(values.type) else "")
        self.text, self.counts = text.filter(there), counted.field("counts").filter(there).to_numpy()
        self.distinct, self.present = len(self.text), int(self.counts.sum())
        if self.lists is None:
            self.missing = 1 - self.present / self.rows

    def share(self, chosen: np.ndarray) -> float:
        """The share of the rows that hold the chosen distinct values, among those that hold any."""
        return float(self.counts[chosen].sum() / max(self.counts[self.given].sum(), 1))

    def holding(self, part: str) -> np.ndarray:
        """Which values hold that text."""
        return pc.match_substring(self.text, part).to_numpy(zero_copy_only=False) & self.given

    @cached_property
    def clump(self) -> float:
        """How many sampled rows count as one: in a log sorted by this column, a run has one value."""
        if self.whole or self.rows < 2:
            return 1.0
        codes = self._column.dictionary_encode(null_encoding="encode").indices.to_numpy()
        changes_if_shuffled = self.rows - (np.bincount(codes) ** 2.0).sum() / self.rows
        return float(np.clip(changes_if_shuffled / max(np.count_nonzero(np.diff(codes)), 1), 1, WINDOW_ROWS))

    @cached_property
    def given(self) -> np.ndarray:
        """Which values are not a spelling of "missing", were the column numbers."""
        return without_missing(self.text).is_valid().to_numpy(zero_copy_only=False)

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each value as a number, or NaN."""
        readable = matches(self.text, r"^[^\pL]*\d[^\pL]*(?:[eE][+-]?\d{1,3})?$|(?i)^[+-]?inf(?:inity)?$")
        while True:
            try:
                return NumberReader().read(pc.if_else(readable, self.text, None))
            except BadValues as bad:
                if not bad.skippable:  # Numbers in either reading. Reading the rows will ask which.
                    return np.where(readable, np.arange(self.distinct) + 0.5, np.nan)
                readable &= ~bad.rows

    @property
    def is_text(self) -> bool:
        return self.type == pa.string() or pa.types.is_binary(self.type)

    @property
    def is_numbers(self) -> bool:
        return self.share(np.isfinite(self.numbers)) >= MOSTLY

    @cached_property
    def form(self) -> str | None:
        """What the column's type, its file or its emptiness says of it, before any kind judges the values."""
        if self.lists is not None:
            return NESTED
        if self.declared or not self.given.any():
            return self.declared or EMPTY
        printed = self.share(matches(self.text, PRINTED_DURATION)) >= MOSTLY
        return DURATIONS if printed or pa.types.is_duration(self.type) else None

    @property
    def repeats(self) -> bool:
        """Whether values recur, or are too few to tell."""
        return self.present < 10 or self.distinct < 0.99 * self.present

    @property
    def is_counter(self) -> bool:
        numbers = np.sort(self.numbers)
        return bool(((np.diff(numbers) == 1) & (numbers[1:] == np.rint(numbers[1:]))).mean() > 0.95)
