"""Which kind of feature a column is, judged from a sample. docs/data.md states the rules."""

from __future__ import annotations

import dataclasses
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.data.formats.header import UNNAMED
from tfctr.data.table import plain
from tfctr.data.values import lists
from tfctr.data.values.faults import BadValues, list_lengths
from tfctr.data.values.ids import is_list, single, to_text
from tfctr.data.values.numbers import NUMBER, NumberReader, in_seconds, matches, without_missing
from tfctr.data.values.times import EPOCH, TimeReader
from tfctr.preprocessing import column_names as names
from tfctr.schema import MAX_LIST_LENGTH, Categorical, Feature, MultiValued, Numeric, Timestamp, Vector

Choice = tuple[Feature | None, str]  # The feature, or None to leave the column out; and why.

_MOSTLY = 0.8  # Past this share, the other values are faults to report, and no reason to retype a column.
_JUDGED_LISTS = 2000
_DATE_SHAPE = (
    r"^(?:[A-Za-z]+,? )?(?:\d{1,4}|[A-Za-z]{3,9})[-/. ]+(?:\d\d?\w{0,2}|[A-Za-z]{3,9})[-/., ]+\d{1,4}"
)
_NUMBER_LIST = rf"^[\[({{]?\s*{NUMBER}(?:[\s,;|^]+(?:{NUMBER}|nan))+\s*[\])}}]?$"


class Profile:
    """A sampled column: its distinct values, without the missing one, and how often each occurs."""

    def __init__(self, name: str, column: pa.Array, whole: bool) -> None:
        self.name, self.whole, self.hint = name, whole, names.hint_in(name)
        self.rows = len(column)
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
            self.lists = present.slice(0, _JUDGED_LISTS)
            self.missing, column = (
                1 - len(present) / self.rows,
                pa.array(map(str, self.lists.to_pylist()), pa.string()),
            )
        if pa.types.is_string(column.type):
            column = to_text(column)  # Padding makes no second value.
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


def choose_feature(column: Profile) -> Choice:
    if column.name.startswith(UNNAMED):
        return None, "has no name, like a saved index"
    if column.lists is not None:
        return _nested(column, column.lists)
    if column.whole and column.distinct + (column.missing > 0) <= 1:
        return None, "constant" if column.distinct else "always empty"
    if not column.distinct:
        return _without_values(column)
    if pa.types.is_duration(column.type):
        return Numeric(column.name), "durations, in seconds"
    feature, reason = (
        as_time(column) or _as_numbers(column) or _as_list(column) or (Categorical(column.name), "text")
    )
    if isinstance(feature, Categorical | Numeric) and _is_row_id(column, feature):
        return None, "row id: its values do not repeat"
    return feature, reason


def as_time(column: Profile, *, known: bool = False) -> Choice | None:
    """A Timestamp, if the values are dates or times. `known` says that the user called them so."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return Timestamp(column.name), "dates or times"
    numeric = column.share(np.isfinite(column.numbers)) >= _MOSTLY
    if numeric and not (known or column.hint in (names.TIME, None)):
        return None
    candidates = np.isfinite(column.numbers) if numeric else matches(column.text, _DATE_SHAPE)
    if column.share(candidates) < _MOSTLY or (numeric and np.median(column.numbers[candidates]) < 1e7):
        return None
    reader = TimeReader()
    while column.share(candidates) >= _MOSTLY:
        try:
            seconds = reader(column.text.filter(candidates)).to_numpy()
        except BadValues as bad:
            if not bad.skippable:
                named = known or column.hint == names.TIME
                return (
                    (Timestamp(column.name), "ambiguous dates: set their format")
                    if named or not numeric
                    else None
                )
            candidates[np.flatnonzero(candidates)[bad.rows]] = False
            continue
        if numeric and not _are_times(seconds, reader.format, named=known or column.hint == names.TIME):
            return None
        if reader.format == EPOCH:
            return Timestamp(column.name), "Unix times"
        return Timestamp(column.name, format=reader.format), "dates or times"
    return None


def _are_times(seconds: np.ndarray, format: str | None, named: bool) -> bool:
    low, high = np.quantile(seconds, [0.05, 0.95])
    if named:
        return bool(low > 3e8 and high < 4.2e9)
    # With no name to go by, they must look like a log's: recent, within a few years, and no counter.
    recent = low > 1.2e9 and high < 2.1e9 and high - low < 1e8
    return bool(recent and len(seconds) >= 3 and (format != EPOCH or np.ptp(seconds) > len(seconds)))


def _without_values(column: Profile) -> Choice:
    kind = Numeric if column.hint == names.AMOUNT else Categorical
    return kind(column.name), "empty in the sample"


def _as_numbers(column: Profile) -> Choice | None:
    readable = ~np.isnan(column.numbers)
    least = 0.5 if column.hint == names.AMOUNT else _MOSTLY
    if column.share(readable) < least or 2 * readable.sum() < column.given.sum():
        return None
    finite = np.isfinite(column.numbers)
    numbers, name = column.numbers[finite], column.name
    if (numbers != np.rint(numbers)).any() or not len(numbers):
        fractions = numbers[numbers != np.rint(numbers)]
        versions = (
            column.hint is None and column.distinct <= 100 and len(np.unique(fractions)) < len(fractions)
        )
        if versions or "version" in name.lower():
            return Categorical(name), "versions, such as 1.1 and 1.10"
        return Numeric(name), "decimals"
    if column.hint == names.AMOUNT:
        return Numeric(name), "whole numbers, named as an amount"
    if column.hint == names.ID:
        return Categorical(name), "whole numbers, named as an id"
    if matches(column.text, r"^0\d").any():
        return Categorical(name), "digits with leading zeros"
    values, position = np.unique(numbers, return_inverse=True)
    if len(values) < len(numbers) and matches(column.text, r"^\d+[eE]\d+$").any():
        return Categorical(name), "text"
    if len(values) <= 3 or (column.hint == names.TIME and len(values) <= 31):
        return Categorical(name), "a few whole numbers"
    if _spread_like_counts(values, np.bincount(position, column.counts[finite])):
        return Numeric(name), "whole numbers, spread like counts"
    return Categorical(name), "whole numbers, spread like ids"


def _spread_like_counts(values: np.ndarray, counts: np.ndarray) -> bool:
    """Counts and measures are about as frequent as their neighbours, and thin out towards the top."""
    rows = counts.sum()
    cumulative = np.cumsum(counts) / rows
    low, middle, high = values[np.searchsorted(cumulative, [0.01, 0.5, 0.99])]
    if abs(middle) >= 1e9:
        return False
    rim = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    if len(values) <= 10 and (rim > 2 * counts + 3 * np.sqrt(rim)).any():  # Two humps.
        return False
    adjacent = np.diff(values) == 1
    below, above = np.r_[0, counts[:-1] * adjacent], np.r_[counts[1:] * adjacent, 0]
    expected = (below + above) / 2
    spikes = counts > 2 * expected + 3 * np.sqrt(expected) + 1
    # A count may pile up at 0 or 1, at a mark for "none", and at a cap.
    piles = (np.abs(values) <= 1) | (values == values[-1])
    if counts[spikes & ~piles].sum() > 0.2 * counts[~piles].sum():
        return False
    top_quarter = counts[(values > high - (high - low) / 4) & ~piles].sum() / rows
    return bool(top_quarter < 0.15)


def _is_row_id(column: Profile, feature: Feature) -> bool:
    if column.present < 10 or column.distinct < 0.99 * column.present:
        return False
    numbers = column.numbers  # In the rows' order, as nearly every value is new.
    counter = (np.diff(numbers) == 1).mean() > 0.95
    if isinstance(feature, Numeric):
        return column.hint != names.AMOUNT and bool(counter)
    if names.names_a_row(column.name) or (counter and column.hint is None):
        return True
    if column.whole:
        return column.present >= 1000
    # A user's id may not repeat in a sample, and yet repeat in the log.
    return (
        column.present >= 1000 and column.distinct == column.present and not names.names_a_thing(column.name)
    )


def _as_list(column: Profile) -> Choice | None:
    text = column.text.filter(column.given).slice(0, _JUDGED_LISTS)
    of_numbers = matches(text, _NUMBER_LIST)
    if of_numbers.sum() >= _MOSTLY * len(text) > 0 and matches(text, r"\.\d").any():
        vector = _as_vector(column.name, lists.split_numbers(text.filter(of_numbers)))
        if vector[0]:
            return vector
    printed = matches(column.text, lists.PRINTED_LIST)
    if column.share(printed) >= _MOSTLY:
        return as_multi_valued(column), "lists"
    for separator in "|^":
        if column.share(pc.match_substring(column.text, separator).to_numpy(zero_copy_only=False)) >= 0.02:
            feature = as_multi_valued(column)
            return feature, f'lists joined by "{feature.separator}"'
    return None


def _nested(column: Profile, values: pa.Array) -> Choice:
    if not len(values):
        return (None, "always empty") if column.whole else (MultiValued(column.name), "empty in the sample")
    if pa.types.is_map(values.type) and _is_number(values.type.item_type):
        return as_multi_valued(column), "maps from id to weight"
    if column.maps or pa.types.is_nested(values.type.value_type):
        return None, "nested values: flatten them to use them"
    if pa.types.is_floating(values.type.value_type):
        numbers = values.flatten().to_numpy(zero_copy_only=False)
        if np.ptp(list_lengths(values)) == 0 or (np.nan_to_num(numbers) % 1).any():
            return _as_vector(column.name, values)
    return as_multi_valued(column), "lists"


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def _as_vector(name: str, values: pa.Array) -> Choice:
    lengths = np.bincount(list_lengths(values))
    dim = int(lengths.argmax())
    if lengths[dim] < _MOSTLY * len(values):
        return None, "lists of decimals that differ in length"
    if dim > MAX_LIST_LENGTH:
        return None, f"vectors longer than the limit of {MAX_LIST_LENGTH:,}"
    return Vector(name, dim), f"lists of {dim:,} decimals"


def as_multi_valued(column: Profile) -> MultiValued:
    printed = matches(column.text, lists.PRINTED_LIST)
    if column.lists is None and column.share(printed) < _MOSTLY:
        shares = {
            s: column.share(pc.match_substring(column.text, s).to_numpy(zero_copy_only=False))
            for s in "|^;, "
        }
        separator = next(
            (s for s, share in shares.items() if share >= 0.02), max(shares, key=shares.__getitem__)
        )
    else:
        # Lists are joined for serving, by a separator that no value holds.
        text = column.text.filter(printed) if column.lists is None else column.text
        separator = next((s for s in "|^;~" if not pc.match_substring(text, s).true_count), "\x1f")
    feature = MultiValued(column.name, separator=separator)
    try:
        joined = lists.to_joined(
            feature, column.text.slice(0, _JUDGED_LISTS) if column.lists is None else column.lists
        )
    except BadValues:
        return feature  # Reading the rows will say which.
    weighted = column.maps or _has_weights(pc.split_pattern(joined, separator))
    return dataclasses.replace(feature, weighted=weighted)


def _has_weights(rows: pa.Array) -> bool:
    """Tells `shoes:0.7|hats:0.3` and `shoes:2|hats:1` from ids such as `tag:17|tag:52`."""
    items = pc.ascii_trim_whitespace(rows.flatten())
    items = items.filter(pc.not_equal(items, ""))
    weighted = lists.is_weighted(items)
    if not len(items) or weighted.mean() < 0.95:
        return False
    pairs = pc.split_pattern(items.filter(weighted), ":", max_splits=1, reverse=True)
    ids, weights = pc.list_element(pairs, 0), pc.list_element(pairs, 1)
    if matches(weights, r"\.").any():
        return True
    return not matches(weights, r"^0\d").any() and len(pc.unique(ids)) >= len(pc.unique(weights))
