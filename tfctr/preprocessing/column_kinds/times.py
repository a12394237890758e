"""Dates and times, among them those that are written as numbers."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from tfctr.data.values.faults import BadValues
from tfctr.data.values.numbers import matches
from tfctr.data.values.times import CLOCK, CLOCK_SHAPE, EPOCH, SERIAL, TimeReader, like_serial_dates
from tfctr.preprocessing import column_names as names
from tfctr.preprocessing.column_kinds.profile import MOSTLY, Choice, Profile
from tfctr.schema import Timestamp

# A quick test that spares most text the parser: a month's name, or three numbers, among them a year.
_DATE_SHAPE = (
    r"(?i)(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*\d\d"
    r"|^\[?(?:[a-z]+,? )?\d{1,4}[-/.]\d\d?[-/.]\d|^\d\d?:\d\d.*\d[-/.]\d\d?[-/.]\d\d"
    r"|^\d\d? \d\d?,? \d{4}|^\d{4}(?:[ 年년]|\. )+\d|^\d{8}[T_ -]\d\d[:\d]|^(?:19|20)\d\d_\d\d_\d\d"
)
_SHORT_DATE = r"^\d\d?[-/.]\d\d?[-/.]\d\d$"  # Versions and category paths look like this too: 1.12.24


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


def as_time_of_day(column: Profile) -> Choice | None:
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
