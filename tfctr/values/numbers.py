"""Numbers and weights."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.values.faults import FIX, refuse
from tfctr.values.ids import single, to_text

MISSING = (
    *("", "nan", "-nan", "na", "n/a", "n.a.", "#n/a", "<na>", "nat", "\\n"),
    *("null", "(null)", "none", "nil", "undefined", "missing"),
    *("?", ".", "-", "--", "---", "−", "‒", "–", "—", "―"),
)
NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
PRINTED_DURATION = r"^(?P<days>-?\d+) days \+?(?P<hours>\d\d):(?P<minutes>\d\d):(?P<seconds>\d\d(?:\.\d+)?)$"
_TRUTHS = {"true": "1", "yes": "1", "t": "1", "y": "1", "false": "0", "no": "0", "f": "0", "n": "0"}
_DECIMAL_COMMA = r"^[+-]?(?:\d*|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,\d+)?(?:e[+-]?\d+)?$"
_DECIMAL_POINT = r"^[+-]?(?:\d*|[1-9]\d{0,2}(?:(?:[, ']\d{3})+|(?:,\d\d)+,\d{3}))(?:\.\d*)?(?:e[+-]?\d+)?$"


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def without_missing(text: pa.Array) -> pa.Array:
    """Null for each usual spelling of "no value"."""
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(MISSING)), None, text)


def to_float32(numbers: np.ndarray) -> pa.Array:
    with np.errstate(over="ignore"):
        return pa.array(numbers.astype(np.float32))


def in_seconds(values: pa.Array) -> pa.Array:
    """Durations as numbers, and anything else as it is."""
    if not pa.types.is_duration(values.type):
        return values
    return pa.array(values.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"), from_pandas=True)


def _printed_in_seconds(text: pa.Array) -> pa.Array:
    """Rewrite durations as pandas saves them to CSV, such as `1 days 02:00:00`."""
    if not pc.match_substring(text, " days ").true_count:
        return text
    parts = pc.extract_regex(text, PRINTED_DURATION).flatten()
    numbers = np.stack([part.cast(pa.float64()).to_numpy(zero_copy_only=False) for part in parts], axis=1)
    return pc.coalesce(pa.array(numbers @ [86_400, 3600, 60, 1], from_pandas=True).cast(pa.string()), text)


class NumberReader:
    """Reads one column of one file, and remembers whether its decimal mark is a comma."""

    def __init__(
        self,
        fix: str = FIX,
        cause: str = "is not a number",
        *,
        points_may_group: bool = False,
        commas_group: bool = False,
    ) -> None:
        self._fix, self._cause, self._points_may_group = fix, cause, points_may_group
        self._commas_group = commas_group
        self._decimal_comma: bool | None = None

    def __call__(self, values: pa.Array) -> pa.Array:
        return to_float32(self.read(values))

    def read(self, values: pa.Array) -> np.ndarray:
        """float64, with NaN where missing."""
        values = in_seconds(single(values))
        kind = values.type
        if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)):
            values = self._parse(values if pa.types.is_string(kind) else to_text(values))
        return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)

    def _parse(self, text: pa.Array) -> pa.Array:
        if not self._decimal_comma:
            try:
                return self._unless_grouped(
                    text, pc.if_else(pc.equal(text, ""), None, text).cast(pa.float64())
                )
            except pa.ArrowInvalid:
                pass
        tidy = _printed_in_seconds(without_missing(pc.utf8_lower(pc.utf8_trim_whitespace(text))))
        for odd, usual in (("−", "-"), ("\u00a0", " "), ("\u202f", " "), ("’", "'")):
            tidy = pc.replace_substring(tidy, odd, usual)
        tidy = pc.replace_substring_regex(tidy, r"^([+-]?)\p{Sc} ?|(\d) ?\p{Sc}$", r"\1\2")  # Currency signs.
        tidy = pc.replace_substring_regex(tidy, r"(\d) ?%$", r"\1e-2")
        truths = pc.index_in(tidy, pa.array(list(_TRUTHS)))
        tidy = pc.coalesce(pa.array(list(_TRUTHS.values())).take(truths), self._with_point(tidy))
        valid = pc.match_substring_regex(tidy, rf"^(?:{NUMBER}|[+-]?inf(?:inity)?)$")
        refuse(pc.invert(valid), text, self._cause, self._fix)
        return self._unless_grouped(text, tidy.cast(pa.float64()))

    def _unless_grouped(self, text: pa.Array, numbers: pa.Array) -> pa.Array:
        """Refuse a column such as 5, 87, 1.200, 34.567: a point only where thousands would have one."""
        if (
            self._points_may_group
            and self._decimal_comma is None
            and (points := pc.match_substring(text, ".")).true_count
        ):
            grouped = matches(text, r"^\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*$")
            if grouped.sum() < points.true_count or matches(text, r"\d{4}").any():
                self._points_may_group = False
            elif matches(text, r"^\s*[+-]?[1-9]\d*\s*$").any():
                cause = "is ambiguous: the point may mark decimals or thousands"
                refuse(
                    grouped, text, cause, "Write 1200 for thousands, or 1.2000 for decimals.", skippable=False
                )
        return numbers

    def _with_point(self, text: pa.Array) -> pa.Array:
        """Rewrite 1.234,5 or 1,234.5 as 1234.5."""
        comma, point = matches(text, _DECIMAL_COMMA), matches(text, _DECIMAL_POINT)
        if self._decimal_comma is None:
            only_comma, only_point = (comma & ~point).sum(), (point & ~comma).sum()
            grouped = comma & matches(text, ",")
            if only_comma or only_point:
                self._decimal_comma = bool(only_comma > only_point)
            elif _shows_thousands(text, grouped):
                self._decimal_comma = False
            elif not (self._commas_group and matches(text, r"^[+-]?\d+$").any()):
                cause = "is ambiguous: the comma may mark decimals or thousands"
                fix = "Write numbers with a decimal point and no thousands separator."
                refuse(grouped, text, cause, fix, skippable=False)
        if not self._decimal_comma:
            return pc.if_else(point, pc.replace_substring_regex(text, "[, ']", ""), text)
        refuse(point & ~comma, text, "has a decimal point, where other values have a decimal comma")
        rewritten = pc.replace_substring(pc.replace_substring_regex(text, "[. ']", ""), ",", ".")
        return pc.if_else(comma, rewritten, text)


def _shows_thousands(text: pa.Array, grouped: np.ndarray) -> bool:
    """A writer of decimals that prints `12` would also print `1,5`, and not three digits every time."""
    return len(pc.unique(text.filter(grouped))) >= 20 and bool(matches(text, r"^[+-]?[1-9]\d+$").any())


class WeightReader(NumberReader):
    def __call__(self, values: pa.Array) -> pa.Array:
        weights = super().__call__(values)
        numbers = weights.to_numpy()
        refuse(
            ~(np.isfinite(numbers) & (numbers >= 0)), values, "is not a weight: a finite number, 0 or more"
        )
        return weights


class CountReader(NumberReader):
    def __call__(self, values: pa.Array) -> pa.Array:
        counts = super().__call__(values)
        numbers = counts.to_numpy()
        is_count = (numbers >= 0) & (numbers < 2.0**62) & (numbers == np.rint(numbers))
        refuse(~is_count, values, "is not a count: a whole number, 0 or more")
        return counts
