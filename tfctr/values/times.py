"""Dates and times, as Unix seconds."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.errors import InputError
from tfctr.values.faults import refuse
from tfctr.values.ids import single, to_text
from tfctr.values.numbers import NUMBER, matches, without_missing
from tfctr.values.spelt_times import date_and_clock

EPOCH = "%s"
SERIAL = "spreadsheet"  # Days since 30 December 1899, as a date cell holds them: 45292.5.
CLOCK = "%H:%M:%S"  # A time of day with no date. It may lack the seconds, or have a fraction of one.
CLOCK_SHAPE = r"(?i)^(\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?)$"
DAY_FIRST, MONTH_FIRST = "%d/%m/%Y", "%m/%d/%Y"
_SERIAL_1970, _SERIAL_1990, _SERIAL_2050, _SERIAL_10000 = 25_569, 32_874, 54_789, 2_958_466
_TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_DIGITS = {"%Y%m%d": 8, "%y%m%d%H": 8, "%Y%m%d%H": 10, "%Y%m%d%H%M": 12, "%Y%m%d%H%M%S": 14}
_NAMED = ["%d %b %y", "%d %b %Y", "%b %d %y", "%b %d %Y", "%Y %b %d", "%Y %m %d"]
# 20240319140000123 has too many digits for a float64.
_WITH_MILLISECONDS = r"^(20[0-6]\d[01]\d[0-3]\d)(\d{6})(?:(\d{3})|\.(\d+))$"
_FIX = (
    'Write it as 2024-01-31 09:30:00, or give the timestamp a format, such as "%d/%m/%Y", in the schema file.'
)


class TimeReader:
    """Reads one column of one file. `format` is the one given or, once the values have shown it, theirs.

    Values that do not fit a given format are read as if there were none, so a model takes ISO text and
    Unix seconds whatever it was trained on. If the column `orders_rows`, each needs a value, and any number
    will do.
    """

    def __init__(self, format: str | None = None, *, orders_rows: bool = False) -> None:
        self._serial, self._orders_rows = format == SERIAL, orders_rows
        self.format = None if self._serial else format

    def __call__(self, values: pa.Array) -> pa.Array:
        seconds = self._read(single(values))
        if self._orders_rows:
            refuse(np.isnan(seconds), values, "is no time: every row needs one")
        return pa.array(seconds)

    def _read(self, values: pa.Array) -> np.ndarray:
        if pa.types.is_date(values.type):
            values = values.cast(pa.timestamp("s"))
        if pa.types.is_timestamp(values.type):
            return _floats(values.cast(pa.int64())) / _TICKS[values.type.unit]
        if pa.types.is_floating(values.type) or (
            pa.types.is_integer(values.type) and not 2e16 < (pc.max(values).as_py() or 0) < 2.07e16
        ):
            return self._read_numbers(_floats(values), values)
        text = without_missing(to_text(values))
        if (never := pc.starts_with(text, "0000-00-00")).true_count:  # MySQL's mark for no date.
            text = pc.if_else(never, None, text)
        seconds = np.full(len(text), np.nan)
        if self.format == CLOCK:
            text = pc.replace_substring_regex(text, CLOCK_SHAPE, r"1970-01-01 \1")
        elif self.format not in (None, EPOCH, DAY_FIRST, MONTH_FIRST, *_DIGITS):
            seconds = _strptime(text, [self.format])
        text = pc.replace_substring_regex(text, r"(^\d{5,}|:\d\d:\d\d),(\d)", r"\1.\2")  # A decimal comma.
        if (pc.max(pc.binary_length(text)).as_py() or 0) in range(17, 25):
            text = pc.replace_substring_regex(text, _WITH_MILLISECONDS, r"\1 \2.\3\4")
        if (numeric := matches(text, f"^{NUMBER}$") & np.isnan(seconds)).any():
            numbers = _floats(pc.if_else(numeric, text, None))
            seconds[numeric] = self._read_numbers(numbers, values)[numeric]
        if (spelt := _present(text) & np.isnan(seconds)).any():
            seconds[spelt] = self._read_text(pc.if_else(spelt, text, None))[spelt]
        refuse(_present(text) & np.isnan(seconds), values, "is not a date or a time", _FIX)
        return seconds

    def _read_numbers(self, numbers: np.ndarray, values: pa.Array) -> np.ndarray:
        days = self._serial & (np.abs(numbers) < _SERIAL_10000)
        seconds = self._read_digits(np.where(days, np.nan, numbers), values)
        seconds[days] = np.rint((numbers[days] - _SERIAL_1970) * 86400)  # 01:00 may be saved as .0416666.
        return seconds

    def _read_digits(self, numbers: np.ndarray, values: pa.Array) -> np.ndarray:
        """Unix time, or a date such as 20240319."""
        size = np.abs(numbers)
        refuse(size >= 1e19, values, "is not a date or a time", _FIX)
        epoch = numbers / np.select([size < 1e11, size < 1e14, size < 1e17], [1, 1e3, 1e6], 1e9)
        if self.format == EPOCH or np.isnan(numbers).all():
            return epoch
        if self.format not in (None, DAY_FIRST, MONTH_FIRST, *_DIGITS):
            given = _strptime(
                pc.cast(pa.array(np.nan_to_num(numbers).astype(np.uint64)), pa.string()), [self.format]
            )
            self._refuse_serial_dates(np.where(np.isnan(given), numbers, np.nan), values)
            return np.where(np.isnan(given), epoch, given)
        self._refuse_serial_dates(numbers, values)
        pattern = self.format if self.format in _DIGITS else self._choose_digits(numbers, values)
        self.format = self.format or pattern
        if pattern not in _DIGITS:
            return epoch
        seconds = _from_digits(numbers, pattern)
        is_epoch = (size >= 1e8) & (size < 1.9e9) | (size >= 1e12) & (size < 1e13)
        refuse(
            np.isnan(seconds) & ~np.isnan(numbers) & ~is_epoch, values, f"is not a time like {pattern}", _FIX
        )
        return np.where(np.isnan(seconds), epoch, seconds)

    def _refuse_serial_dates(self, numbers: np.ndarray, values: pa.Array) -> None:
        if not self._orders_rows and like_serial_dates(numbers):
            cause = "is ambiguous: it may be a spreadsheet's serial number for a date, or seconds"
            fix = _FIX.replace(f'"{DAY_FIRST}"', f'"{SERIAL}" or "{EPOCH}"')
            refuse(~np.isnan(numbers), values, cause, fix, skippable=False)

    def _choose_digits(self, numbers: np.ndarray, values: pa.Array) -> str:
        present = ~np.isnan(numbers)
        distinct = np.unique(numbers[present])[:1000]
        fits = {pattern: np.mean(~np.isnan(_from_digits(distinct, pattern))) for pattern in _DIGITS}
        best = [pattern for pattern, fit in fits.items() if fit == max(fits.values()) and fit >= 0.5]
        if len(best) > 1:
            cause = f"is ambiguous: it fits both {best[0]} and {best[1]}"
            refuse(present, values, cause, _FIX.replace(DAY_FIRST, best[0]), skippable=False)
        return best[0] if best else EPOCH

    def _read_text(self, text: pa.Array) -> np.ndarray:
        for zone in (None, "UTC"):
            try:
                return self._read(text.cast(pa.timestamp("us", zone)))
            except pa.ArrowInvalid:
                pass
        year_first = pc.if_else(matches(text, r"^\d{4}[-/]\d+[-/]\d+(?:$|[T ]\d+:)"), text, None)
        seconds = _query("try_cast(value AS TIMESTAMPTZ)", year_first, [])
        if not (unread := _present(text) & np.isnan(seconds)).any():
            return seconds
        dates, clocks = date_and_clock(pc.if_else(unread, text, None))
        numbers_first = matches(dates, r"^\d\d? \d")
        days = np.where(
            numbers_first,
            self._read_day_and_month(text, pc.if_else(numbers_first, dates, None)),
            _strptime(pc.if_else(numbers_first, None, dates), _NAMED),
        )
        return np.where(unread, days + clocks, seconds)

    def _read_day_and_month(self, text: pa.Array, dates: pa.Array) -> np.ndarray:
        by_day = _strptime(dates, ["%d %m %y", "%d %m %Y"])
        by_month = _strptime(dates, ["%m %d %y", "%m %d %Y"])
        if self.format not in (DAY_FIRST, MONTH_FIRST):
            lead = np.isnan(by_month).sum() - np.isnan(by_day).sum()
            if lead or matches(text, r"^\d\d?\.\d\d?\.").any():  # Dates with dots put the day first.
                self.format = DAY_FIRST if lead >= 0 else MONTH_FIRST
            else:
                cause = "is ambiguous: the day or the month may come first"
                refuse(~np.isnan(by_day) & (by_day != by_month), text, cause, _FIX, skippable=False)
        return by_month if self.format == MONTH_FIRST else by_day


def like_serial_dates(numbers: np.ndarray) -> bool:
    """Whether nearly all are a spreadsheet's days from 1990 to 2049. As Unix times, they span six hours."""
    numbers = numbers[~np.isnan(numbers)]
    return bool(len(numbers) and np.mean((numbers >= _SERIAL_1990) & (numbers < _SERIAL_2050)) >= 0.9)


def _floats(values: pa.Array) -> np.ndarray:
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False, writable=True)


def _present(text: pa.Array) -> np.ndarray:
    return text.is_valid().to_numpy(zero_copy_only=False)


def _from_digits(numbers: np.ndarray, pattern: str) -> np.ndarray:
    """Seconds from numbers such as 14102100, and NaN for those that are no time from 1990 to 2069."""
    width = _DIGITS[pattern]
    if pattern == "%y%m%d%H":  # A date with no hour is midnight, as in any other spelling.
        numbers = np.where(numbers < 10**6, numbers * 100, numbers)
    fits = (numbers == np.floor(numbers)) & (numbers >= 10 ** (width - 1)) & (numbers < 10**width)
    digits = np.where(fits, numbers, 0).astype(np.int64)
    if pattern.startswith("%y"):
        digits, width = digits + 20 * 10**width, width + 2
    digits *= 10 ** (14 - width)
    year, (month, day, hour, minute, second) = (
        digits // 10**10,
        (digits // 10**p % 100 for p in (8, 6, 4, 2, 0)),
    )
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    date = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    fits &= (
        (year >= 1990) & (year < 2070) & (month >= 1) & (month <= 12) & (date.astype(months.dtype) == months)
    )
    fits &= (hour < 24) & (minute < 60) & (second < 60)
    return np.where(fits, date.astype(np.int64) * 86400 + hour * 3600 + minute * 60 + second, np.nan)


def _strptime(text: pa.Array, formats: Sequence[str | None]) -> np.ndarray:
    import duckdb

    # One call a format: given a list, DuckDB carries fields over from the formats that failed.
    attempts = ", ".join(["try_strptime(value, ?)::TIMESTAMPTZ"] * len(formats))
    try:
        return _query(
            f"CASE WHEN regexp_matches(value, '[0-9]') THEN coalesce({attempts}) END", text, formats
        )
    except duckdb.Error as error:
        raise InputError(f'"{formats[0]}" is not a time format: {str(error).splitlines()[0]}') from None


def _query(expression: str, text: pa.Array, parameters: Sequence[Any]) -> np.ndarray:
    if text.null_count == len(text):
        return np.full(len(text), np.nan)
    with _database().cursor() as cursor:
        cursor.register("texts", pa.table({"value": text}))
        result = cursor.sql(f"SELECT epoch({expression}) FROM texts", params=parameters).to_arrow_table()
    return _floats(result.column(0).combine_chunks())


@functools.cache
def _database() -> Any:
    from tfctr.database import connect  # Most logs never need it, and it is slow to start.

    return connect(threads=1)
