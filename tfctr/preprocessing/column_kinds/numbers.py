"""Telling amounts from ids that are written as numbers."""

from __future__ import annotations

import numpy as np

from tfctr.data.values.numbers import matches
from tfctr.preprocessing import column_names as names
from tfctr.preprocessing.column_kinds.profile import MOSTLY, Choice, Profile
from tfctr.schema import Categorical, Numeric

LIKE_COUNTS = "whole numbers, spread like counts"


def as_numbers(column: Profile) -> Choice | None:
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
