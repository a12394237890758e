"""What one pass finds out about a column. Counters of different rows can be merged."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

SAMPLE_SIZE = 100_000


class NumberCounter:
    """Keeps a uniform sample of the finite numbers."""

    def __init__(self, numbers: Callable[[pa.Array], np.ndarray]) -> None:
        self._numbers, self._random = numbers, np.random.default_rng(0)
        self._missing, self._share_kept, self.sample = 0, 1.0, np.empty(0)

    def update(self, column: pa.Array) -> None:
        numbers = self._numbers(column)
        self._missing += int(np.isnan(numbers).sum())
        self._add(self._thin(numbers.compress(np.isfinite(numbers)), self._share_kept))

    def merge(self, other: NumberCounter) -> None:
        self._missing += other._missing
        share = min(self._share_kept, other._share_kept)
        self.sample, self._share_kept = self._thin(self.sample, share / self._share_kept), share
        self._add(self._thin(other.sample, share / other._share_kept))

    def result(self, rows: int) -> dict[str, Any]:
        deciles = np.quantile(self.sample, np.linspace(0, 1, 11)).tolist() if len(self.sample) else []
        return {"missing": self._missing / rows, "deciles": deciles}

    def _add(self, numbers: np.ndarray) -> None:
        self.sample = np.concatenate([self.sample, numbers])
        while len(self.sample) > 2 * SAMPLE_SIZE:
            self.sample, self._share_kept = self._thin(self.sample, 0.5), self._share_kept / 2

    def _thin(self, numbers: np.ndarray, share: float) -> np.ndarray:
        return numbers.compress(self._random.random(len(numbers), np.float32) < share)


class TokenCounts(NamedTuple):
    values: pa.Array  # never empty text; one may recur
    counts: np.ndarray
    missing: int  # rows with no id
    lengths: Any = ()  # ids a row, for lists
    fields: Sequence[int] = ()  # the distinct fields of libffm rows


class TokenCounter:
    """The ids' own counts may not fit in memory, so `update` hands them on."""

    sample = np.empty(0)

    def __init__(self, count: Callable[[pa.Array], TokenCounts]) -> None:
        self._count, self._missing = count, 0
        self._lengths: Counter[int] = Counter()
        self._fields: set[int] = set()

    def update(self, column: pa.Array) -> TokenCounts:
        found = self._count(column)
        self._missing += found.missing
        lengths, rows = np.unique(found.lengths, return_counts=True)
        self._lengths.update(dict(zip(lengths.tolist(), rows.tolist(), strict=True)))
        self._fields.update(found.fields)
        return found

    def merge(self, other: TokenCounter) -> None:
        self._missing += other._missing
        self._lengths += other._lengths
        self._fields |= other._fields

    def result(self, rows: int) -> dict[str, Any]:
        lists = {"lengths": sorted(self._lengths.items()), "fields": sorted(self._fields)}
        return {"missing": self._missing / rows, **(lists if self._lengths else {})}
