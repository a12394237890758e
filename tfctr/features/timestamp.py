"""A time as its hour of the day, its day of the week and its period."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tfctr.features import column_names as names
from tfctr.features.base import (
    FIRST_VALUE,
    MISSING,
    UNSEEN,
    Convert,
    Counted,
    Encoded,
    ExampleRule,
    Feature,
    Fitted,
)
from tfctr.features.bins import bin_ids, default_bins, quantile_edges
from tfctr.features.counters import NumberCounter
from tfctr.features.profile import MOSTLY, Choice, Profile
from tfctr.layout import Field
from tfctr.lazy import tf
from tfctr.values.columns import AMOUNT
from tfctr.values.faults import BadValues, once_a_value
from tfctr.values.numbers import matches
from tfctr.values.times import CLOCK, CLOCK_SHAPE, EPOCH, SERIAL, TimeReader, like_serial_dates

if TYPE_CHECKING:
    from tfctr.data.table import Table
    from tfctr.preprocessing.lookup import Lookup

TIME_PARTS = ("hour", "weekday", "period")
_SOME_TIME = 1_700_000_000
_WEEK = np.arange(168)  # hours, from the epoch's Thursday at midnight
_CYCLES = {"hour": _WEEK % 24, "weekday": (_WEEK // 24 + 3) % 7}

# A quick test that spares most text the parser: a month's name, or three numbers, among them a year.
_DATE_SHAPE = (
    r"(?i)(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*\d\d"
    r"|^\[?(?:[a-z]+,? )?\d{1,4}[-/.]\d\d?[-/.]\d|^\d\d?:\d\d.*\d[-/.]\d\d?[-/.]\d\d"
    r"|^\d\d? \d\d?,? \d{4}|^\d{4}(?:[ 年년]|\. )+\d|^\d{8}[T_ -]\d\d[:\d]|^(?:19|20)\d\d_\d\d_\d\d"
)
_SHORT_DATE = r"^\d\d?[-/.]\d\d?[-/.]\d\d$"  # Versions and category paths look like this too: 1.12.24


@dataclass(frozen=True)
class Timestamp(Feature):
    """A column of dates and times, which gives one field for each of `parts`.

    Args:
        name: The column's name.
        format: A strptime pattern, for text in an ambiguous or unusual format. Use "%s" for Unix time, and
            "spreadsheet" for serial dates such as 45292.5.
        parts: Any of "hour" (of the day, in UTC), "weekday" and "period" (quantile bins of the time itself).

    Examples:
        >>> import tfctr
        >>> schema = tfctr.Schema(features=[tfctr.Timestamp("shown")])
        >>> encoder = tfctr.FeatureEncoder(schema)
        >>> encoder.adapt(tfctr.data.read({"shown": ["2024-05-01 09:30:00"]}, schema))
        >>> encoder.layout.names
        ('shown.hour', 'shown.weekday')
    """

    kind = "timestamp"
    is_of_request = True
    format: str | None = None
    parts: Sequence[str] = ("hour", "weekday")
    dtype = "float64"  # Unix seconds
    always_drifts = True
    forms = (None, AMOUNT)  # RecBole has no other type for a time.
    for_senders = ("format",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(bool(self.parts) and set(self.parts) <= set(TIME_PARTS), f"parts are from {TIME_PARTS}")
        self._require(len(set(self.parts)) == len(self.parts), "parts names a part twice")

    @property
    def time_format(self) -> str | None:
        return self.format

    @classmethod
    def recognise(cls, column: Profile) -> Choice | None:
        return as_time(column) or (None if column.form else _as_time_of_day(column))

    def converter(self, table: Table) -> Convert:
        return functools.partial(once_a_value, TimeReader(self.format))

    def counter(self) -> NumberCounter:
        return _TimeCounter(self.numbers)

    def fit(self, counted: Counted) -> Fitted:
        edges = quantile_edges(counted.sample, default_bins(counted.rows))
        return {"hours_of_week": counted.summary["hours_of_week"], "edges": edges}

    def extend(self, fitted: Fitted, counted: Counted) -> Fitted:
        return {
            **fitted,
            "hours_of_week": sorted({*fitted["hours_of_week"], *counted.summary["hours_of_week"]}),
        }

    def fields(self, fitted: Fitted, lookup: Lookup) -> list[Field]:
        return [
            Field(f"{self.name}.{part}", FIRST_VALUE + int(_CYCLES[part].max()) + 1, reserved=FIRST_VALUE)
            if part in _CYCLES
            else Field(f"{self.name}.{part}", len(fitted["edges"]) + 2, reserved=1)
            for part in self.parts
        ]

    def positions(self, fitted: Fitted, fields: Sequence[Field], values: pa.Array | None) -> list[np.ndarray]:
        return [np.arange(field.size) for field in fields]

    def encode(self, column: tf.Tensor, fitted: Fitted, lookup: Lookup) -> Encoded:
        hours = tf.cast(
            tf.where(tf.math.is_finite(column), column // 3600 % len(_WEEK), len(_WEEK)), tf.int32
        )

        def ids_of(part: str) -> tf.Tensor:
            if (cycle := _CYCLES.get(part)) is None:
                return bin_ids(column[None], [fitted["edges"]])[0]
            ids = np.where(np.isin(cycle, cycle[fitted["hours_of_week"]]), FIRST_VALUE + cycle, UNSEEN)
            return tf.gather(np.append(ids, MISSING).astype(np.int32), hours)

        return Encoded(tf.stack(list(map(ids_of, self.parts)), axis=1))

    def made_up(self, rows: int, random: np.random.Generator, ids: Sequence[str]) -> np.ndarray:
        return _SOME_TIME + random.integers(10**6, size=rows).astype(np.float64)

    @property
    def example_rule(self) -> ExampleRule:
        return ExampleRule((0, 0, 1), "one integer, in Unix seconds, since a 32-bit float is minutes off")


class _TimeCounter(NumberCounter):
    _hours: frozenset[int] = frozenset()  # of the week

    def update(self, column: pa.Array) -> None:
        super().update(column)
        seconds = column.to_numpy()
        self._hours |= set(np.unique(seconds[np.isfinite(seconds)] // 3600 % len(_WEEK)).astype(int).tolist())

    def merge(self, other: Any) -> None:
        super().merge(other)
        self._hours |= other._hours

    def result(self, rows: int) -> dict[str, Any]:
        return {**super().result(rows), "hours_of_week": sorted(self._hours)}


def as_time(column: Profile, *, known: bool = False) -> Choice | None:
    """A Timestamp, if the values are dates or times. `known` says that the user called them so."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return Timestamp(column.name), "dates or times"
    may_be_a_code = column.hint == names.ID and column.share(matches(column.text, _SHORT_DATE)) >= MOSTLY
    if (may_be_a_code or names.names_a_version(column.name)) and not known:
        return None
    numeric = column.is_numbers
    named = known or column.hint == names.TIME
    if numeric and named and like_serial_dates(column.numbers):
        return Timestamp(column.name, format=SERIAL), "a spreadsheet's serial dates"
    named = named or names.names_a_time_in_units(column.name)
    if numeric and not named and column.hint is not None:
        return None
    candidates = np.isfinite(column.numbers) if numeric else matches(column.text, _DATE_SHAPE)
    if column.share(candidates) < MOSTLY or (numeric and np.median(column.numbers[candidates]) < 1e7):
        return None
    reader = TimeReader()
    while column.share(candidates) >= MOSTLY:
        try:
            seconds = reader(column.text.filter(candidates)).to_numpy()
        except BadValues as bad:
            if not bad.skippable:
                ambiguous = Timestamp(column.name), "ambiguous dates: set their format"
                return ambiguous if named or not numeric else None
            candidates[np.flatnonzero(candidates)[bad.rows]] = False
            continue
        if numeric and not _are_times(seconds, reader.format, named):
            return None
        if reader.format == EPOCH:
            return Timestamp(column.name), "Unix times"
        return Timestamp(column.name, format=reader.format), "dates or times"
    return None


def _as_time_of_day(column: Profile) -> Choice | None:
    """Clocks with no date. Lengths of time look the same, but do not cover the day."""
    clocks = matches(column.text, CLOCK_SHAPE)
    if column.share(clocks) < MOSTLY or column.hint == names.AMOUNT:
        return None
    try:
        hours = TimeReader(CLOCK)(column.text.filter(clocks)).to_numpy() // 3600
    except BadValues:  # 45:10
        return None
    feature = Timestamp(column.name, format=CLOCK, parts=["hour"])
    return (feature, "times of day") if len(np.unique(hours)) >= 12 else None


def _are_times(seconds: np.ndarray, format: str | None, named: bool) -> bool:
    low, high = np.quantile(seconds, [0.05, 0.95])
    if named:
        return bool(low > 3e8 and high < 4.2e9)
    # With no name to go by, they must look like a log's: recent, within a few years, and no counter.
    recent = low > 1.2e9 and high < 2.1e9 and high - low < 1e8
    return bool(recent and len(seconds) >= 3 and (format != EPOCH or np.ptp(seconds) > len(seconds)))
