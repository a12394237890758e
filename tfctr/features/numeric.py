"""One number a row: as bins, as a piecewise-linear function, or as a value."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pyarrow as pa

from tfctr.errors import InputError
from tfctr.features import column_names as names
from tfctr.features.base import (
    MISSING,
    Convert,
    Counted,
    Encoded,
    Encoding,
    Feature,
    Fitted,
)
from tfctr.features.bins import (
    BOUND,
    DIVISORS,
    LARGEST,
    PRESENT,
    bin_ids,
    default_bins,
    quantile_edges,
    tail_edges,
)
from tfctr.features.categorical import Categorical
from tfctr.features.profile import (
    DURATIONS,
    EMPTY,
    MOSTLY,
    ROW_ID,
    Choice,
    Profile,
)
from tfctr.layout import PADDING, Field
from tfctr.lazy import tf
from tfctr.registry import MAX_LIST_LENGTH, NUMERIC_ENCODINGS
from tfctr.values.columns import AMOUNT
from tfctr.values.faults import once_a_value
from tfctr.values.numbers import NumberReader, matches

if TYPE_CHECKING:
    from tfctr.data.table import Table
    from tfctr.preprocessing.lookup import Lookup

PIECES = 12
_TAIL, _BEYOND_THE_TAIL = 0.005, 5  # a share of the rows, and a number of them
LIKE_COUNTS = "whole numbers, spread like counts"


@dataclass(frozen=True)
class Numeric(Feature):
    """A column with one number in each row.

    Args:
        name: The column's name.
        encoding: "quantile" or "log_square" (one id for each bin), "piecewise" (a piecewise-linear function
            over quantile bins) or "value" (normalised and bounded). By default `train` chooses by the size of
            the log, and `FeatureEncoder.adapt` uses "quantile".
        bins: The number of bins for "quantile" and "piecewise".

    Examples:
        >>> import tfctr
        >>> schema = tfctr.Schema(features=[tfctr.Numeric("price", bins=2)])
        >>> encoder = tfctr.FeatureEncoder(schema)
        >>> encoder.adapt(tfctr.data.read({"price": [1.0, 2.0, 30.0, 40.0]}, schema))
        >>> encoder({"price": [1.5, 99.0, float("nan")]})["ids"].numpy().ravel().tolist()
        [1, 2, 0]
    """

    kind = "numeric"
    encoding: str | None = None
    bins: int | None = None
    dtype = "float32"
    is_amount = True
    forms = (None, AMOUNT, EMPTY, DURATIONS)
    set_by: ClassVar = {"numeric_encoding": "encoding"}
    for_senders = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.encoding in (None, *NUMERIC_ENCODINGS), f"encoding is one of {NUMERIC_ENCODINGS}")
        self._require_counts("bins", most=MAX_LIST_LENGTH)

    @classmethod
    def recognise(cls, column: Profile) -> Choice | None:
        if column.form == EMPTY:
            return (cls(column.name), "empty in the sample") if column.hint == names.AMOUNT else None
        if column.form:
            return cls(column.name), "as declared" if column.form == AMOUNT else "durations, in seconds"
        return _amount_or_id(column)

    def why_left_out(self, column: Profile) -> str | None:
        return ROW_ID if not column.repeats and column.hint != names.AMOUNT and column.is_counter else None

    def converter(self, table: Table) -> Convert:
        fix = f"Fix the value, or pass --categorical {self.name}."
        read = NumberReader(fix, points_may_group=table.points_may_group, commas_group=table.commas_group)
        return functools.partial(once_a_value, read)

    def fit(self, counted: Counted) -> Fitted:
        sample, encoding = counted.sample, self.encoding or "quantile"
        if encoding == "quantile":
            edges = quantile_edges(sample, bins := self.bins or default_bins(counted.rows))
            return {
                "encoding": "bins",
                "edges": edges if self.bins else np.union1d(edges, tail_edges(sample, bins)).tolist(),
            }
        if encoding == "log_square":
            return {"encoding": "bins", "edges": _log_square_edges(sample)}
        if not len(sample):
            sample = np.zeros(1)
        if encoding == "piecewise":
            shares = np.linspace(0, 1, (self.bins or PIECES) + 1).clip(_TAIL, 1 - _TAIL)
            if not self.bins and (end := _BEYOND_THE_TAIL / len(sample)) < _TAIL / 2:
                shares = np.r_[end, shares, 1 - end]  # Rare events and large labels lie in the tails.
            knots = np.unique(np.quantile(sample, shares, method="nearest"))
            # A rare flag has all of its quantiles in one place.
            knots = knots if len(knots) > 1 else np.unique(sample[[0, -1]])
            return {"encoding": encoding, "knots": knots.tolist()}
        # Outliers would otherwise squeeze every usual value to zero.
        usual = sample.clip(*np.quantile(sample, [0.01, 0.99], method="nearest"))
        deviation = np.clip(usual.std() or sample.std() or 1.0, *DIVISORS)
        return {"encoding": encoding, "mean": usual.mean(), "deviation": deviation}

    def fields(self, fitted: Fitted, lookup: Lookup) -> list[Field]:
        if "knots" in fitted:
            return [Field(self.name, len(fitted["knots"]) + 1, 1 + len(fitted["knots"]) // 2, reserved=1)]
        return [Field(self.name, len(fitted.get("edges", ())) + 2, reserved=1)]

    def positions(self, fitted: Fitted, fields: Sequence[Field], values: pa.Array | None) -> list[np.ndarray]:
        ids = np.arange(fields[0].size)
        if "knots" in fitted:  # Each piece leads up or down from the middle knot.
            ids = np.where(ids > PRESENT + (len(fitted["knots"]) - 1) // 2, 1, -1) * (ids > PRESENT)
        return [np.append(-2 * (len(ids) + BOUND), ids[PRESENT:])]

    def encoded_by(self, fitted: Fitted, lookup: Lookup) -> tuple[type[Encoding], Hashable]:
        return {"bins": _Bins, "piecewise": _Pieces, "value": _Values}[fitted["encoding"]], None

    def fixed_value(self, text: str) -> np.float32:
        try:
            return np.float32(text)
        except ValueError:
            raise InputError(f'"{self.name}" is numeric, so it cannot be fixed at "{text}".') from None


def _log_square_edges(sample: np.ndarray) -> list[float]:
    """Criteo's bins: floor(x) from -2 to 2, and floor((ln |x|)²) beyond. An empty one joins the one below."""
    exact = np.exp(np.sqrt(np.arange(1, np.log(LARGEST) ** 2)))
    # Rounded up: the nearest float32 may belong to the bin below.
    large = exact.astype(np.float32)
    large = np.r_[
        np.nextafter(np.float32(2), np.inf), np.where(large < exact, np.nextafter(large, np.inf), large)
    ]
    lowest = np.r_[-np.inf, np.nextafter(-large[::-1], np.inf), -1:3, large]
    return np.unique(lowest[np.searchsorted(lowest, sample, "right") - 1])[1:].tolist()


class _Bins(Encoding):
    def __call__(self, columns: Sequence[tf.Tensor]) -> Encoded:
        return Encoded(tf.transpose(bin_ids(tf.stack(columns), [column["edges"] for column in self.fitted])))


class _Values(Encoding):
    def __call__(self, columns: Sequence[tf.Tensor]) -> Encoded:
        mean, deviation = np.array([(f["mean"], f["deviation"]) for f in self.fitted], np.float32).T
        numbers = tf.stack(columns, axis=1)
        missing = tf.math.is_nan(numbers)
        values = tf.clip_by_value((numbers - mean) / deviation, -BOUND, BOUND)
        return Encoded(tf.where(missing, MISSING, PRESENT), tf.where(missing, 1.0, values))


class _Pieces(Encoding):
    """A piecewise-linear function of each number, in which a weight is one piece's rise.

    A field's first slot says whether the number is there. The others are the pieces that lie between
    the middle knot and the number, valued by how much of each is covered. L2 on such weights penalises
    differences between neighbours, so a small log learns a smooth curve.
    """

    def __init__(self, features: Sequence[Numeric], fitted: Sequence[Fitted], lookup: Lookup) -> None:
        super().__init__(features, fitted, lookup)
        slots = []
        for index, knots in enumerate(column["knots"] for column in fitted):
            middle = (len(knots) - 1) // 2
            slots.append((index, True, *_NO_PIECE, *_NO_PIECE))
            for step in range(len(knots) // 2):
                slots.append(
                    (index, False, *_piece(knots, middle + step, 1), *_piece(knots, middle - step, -1))
                )
        types = [np.int32, bool, *[np.int32, np.float32, np.float32] * 2]
        self._column, self._first, *pieces = map(np.array, zip(*slots, strict=True), types)
        self._sides = pieces[:3], pieces[3:]

    def __call__(self, columns: Sequence[tf.Tensor]) -> Encoded:
        numbers = tf.gather(tf.stack(columns, axis=1), self._column, axis=1)  # [batch, slots]
        missing = tf.math.is_nan(numbers)
        ids = tf.where(self._first, tf.where(missing, MISSING, PRESENT), PADDING)
        values = self._first.astype(np.float32)
        for piece_ids, starts, widths in self._sides:
            covered = (numbers - starts) / widths  # NaN for no piece or no number
            reached = covered > 0
            ids, values = (
                tf.where(reached, piece_ids, ids),
                tf.where(reached, tf.minimum(covered, 1.0), values),
            )
        return Encoded(ids, values)


_NO_PIECE = (PADDING, np.nan, 1.0)


def _piece(knots: Sequence[float], start: int, direction: int) -> tuple[int, float, float]:
    """The id, start and signed width of the piece that leaves a knot in a direction."""
    end = start + direction
    if end < 0:
        return _NO_PIECE
    return PRESENT + max(start, end), knots[start], np.clip(knots[end] - knots[start], -LARGEST, LARGEST)


def _amount_or_id(column: Profile) -> Choice | None:
    """Ids are often written as numbers too."""
    readable = ~np.isnan(column.numbers)
    least = 0.5 if column.hint == names.AMOUNT else MOSTLY
    if column.share(readable) < least or 2 * readable.sum() < column.given.sum():
        return None
    words = column.given & ~readable & (column.counts >= 3)
    if column.distinct <= 20 and column.share(words) >= 0.01:  # They recur, so they are no damage.
        return Categorical(column.name), "a few values, not all numbers"
    finite = np.isfinite(column.numbers)
    whole, name = finite & (column.numbers == np.rint(column.numbers)), column.name
    if not whole.any() or _more_than_a_few(column, finite & ~whole):
        fractions = column.numbers[finite & ~whole]
        versions = (
            column.hint is None and column.distinct <= 100 and len(np.unique(fractions)) < len(fractions)
        )
        if versions or names.names_a_version(name):
            return Categorical(name), "versions, such as 1.1 and 1.10"
        return Numeric(name), "decimals"
    if column.hint == names.AMOUNT:
        return Numeric(name), "whole numbers, named as an amount"
    if column.hint == names.ID:
        return Categorical(name), "whole numbers, named as an id"
    if _more_than_a_few(column, matches(column.text, r"^0\d")):
        return Categorical(name), "digits with leading zeros"
    if _more_than_a_few(column, matches(column.text, r",\d{3}$")):
        return Numeric(name), "whole numbers with a thousands separator"
    numbers = column.numbers[whole]
    values, position = np.unique(numbers, return_inverse=True)
    if len(values) < len(numbers) and _more_than_a_few(column, matches(column.text, r"^\d+[eE]\d+$")):
        return Categorical(name), "text"
    if len(values) <= 3 or (column.hint == names.TIME and len(values) <= 31):
        return Categorical(name), "a few whole numbers"
    counts = np.bincount(position, column.counts[whole]) / column.clump
    if _spread_like_counts(values, counts) or _has_a_long_tail(values):
        return Numeric(name), LIKE_COUNTS
    if _are_measured(values):
        return Numeric(name), "whole numbers, spread like measurements"
    return Categorical(name), "whole numbers, spread like ids"


def _more_than_a_few(column: Profile, odd: np.ndarray) -> bool:
    """Whether these values say what the column is, and are not just damaged, as 9.78E+12 among ISBNs."""
    rows, values = (0.2, 0.5) if column.hint == names.ID else (0.02, 0.1)
    # An amount may be 0 in nearly every row, so the distinct values count too.
    return column.share(odd) > rows or odd.sum() > max(values * column.distinct, 2)


def _has_a_long_tail(values: np.ndarray) -> bool:
    """An author's followers recur as ids do. But ids fill their range, and counts thin out."""
    if len(values) < 30:
        return False
    low, half, upper, high, top = np.quantile(values, [0, 0.5, 0.7, 0.9, 0.98])
    if not -1 <= low < half / 2 or half >= 1e9:
        return False
    gaps = np.diff([low, half, upper, high, top]) / [0.5, 0.2, 0.2, 0.08]
    thins_out = gaps[2] > 2 * gaps[0] and gaps[3] > 1.5 * gaps[2]
    steps = np.diff(np.log(values[(values >= half) & (values <= top)]))
    return bool(thins_out and np.median(steps) > 0.3 * steps.mean())  # Codes come in clusters.


def _are_measured(values: np.ndarray) -> bool:
    """Sizes crowd around a usual one and thin out to both sides, and sums of money are round."""
    if len(values) < 100 or np.abs(values).max() >= 1e9:
        return False
    if np.gcd.reduce(values.astype(np.int64)) >= 5 and np.median(np.diff(values)) < 3 * np.diff(values).min():
        return True
    shares = np.array([0, 0.05, 0.25, 0.5, 0.75, 0.9, 0.98])
    bottom, *middle, high, top = np.diff(np.quantile(values, shares)) / np.diff(shares)  # inverse densities
    usual = min(middle)
    return bool(min(bottom, top) > 2.5 * usual and max(middle) < 2 * usual and usual < high < top)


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
