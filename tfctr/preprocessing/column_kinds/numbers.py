"""Telling amounts from ids that are written as numbers."""

from __future__ import annotations

import numpy as np

from tfctr.data.values.numbers import matches
from tfctr.preprocessing import column_names as names
from tfctr.preprocessing.column_kinds.profile import MOSTLY, Choice, Profile
from tfctr.schema import Categorical, Numeric


def as_numbers(column: Profile) -> Choice | None:
    readable = ~np.isnan(column.numbers)
    least = 0.5 if column.hint == names.AMOUNT else MOSTLY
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
