"""Each thread's own copy of the most frequent table rows.

Threads that all write one row pass its cache line back and forth, which makes two slower than one. So each
learns on its own copy of those rows, and the copies are averaged after every few thousand examples. All
other rows are shared without locks.
"""

from __future__ import annotations

import functools

import numpy as np

from tfctr.layout import FeatureLayout
from tfctr.solvers.kernel import FACTOR_SQUARES, WEIGHT, WEIGHT_SQUARES, Rows
from tfctr.solvers.lanes import aligned_zeros

_SAMPLE = 8192
_LEAST_COUNT = 3  # in the sample
_MOST_ROWS, _MOST_NUMBERS = 2**14, 2**19  # Copies should fit in a core's own cache.


class HotRows:
    def __init__(
        self, layout: FeatureLayout, table: np.ndarray, state: np.ndarray, sample: Rows, threads: int
    ) -> None:
        """`table` and `state` have a row for each id. One thread gets no copies."""
        self._arrays = table, state
        most = min(_MOST_ROWS, _MOST_NUMBERS // max(table.shape[1], 1))
        self._rows = _frequent_rows(layout, sample, most) if threads > 1 else np.empty(0, int)
        self.places = np.zeros(layout.num_rows, np.uint16)
        self.places[self._rows] = np.arange(1, len(self._rows) + 1)
        count = -(-(len(self._rows) + 1) // 16) * 16  # so that two threads' copies share no cache line
        self._copies = [
            aligned_zeros.py_func(threads * count * array.shape[1]).reshape(threads, count, array.shape[1])
            for array in self._arrays
        ]
        self._own = [copies[:, 1 : len(self._rows) + 1] for copies in self._copies]

    def distances(self, thread: int) -> list[int]:
        """How many numbers after the start of the table, and of the state, a thread's copies lie."""
        pairs = zip(self._copies, self._arrays, strict=True)
        return [
            (copies[thread % len(copies)].ctypes.data - array.ctypes.data) // 4 for copies, array in pairs
        ]

    def hand_out(self) -> None:
        table, state = (array.take(self._rows, axis=0) for array in self._arrays)
        # Averaging divides each thread's progress, so each takes longer steps: AdaGrad's sums start lower.
        state[:, WEIGHT_SQUARES : FACTOR_SQUARES + 1] /= len(self._own[0]) ** 2
        self._own[0][:], self._own[1][:], self._handed_out = table, state, state

    def merge(self) -> None:
        """Average the weights, and add up what each thread added to the sums and counts."""
        (table, state), (own_table, own_state) = self._arrays, self._own
        threads, sums = np.float32(len(own_state)), functools.reduce(np.add, own_state)
        merged = state.take(self._rows, axis=0) + (sums - threads * self._handed_out)
        merged[:, WEIGHT] = sums[:, WEIGHT] / threads
        state[self._rows], table[self._rows] = merged, functools.reduce(np.add, own_table) / threads


def _frequent_rows(layout: FeatureLayout, sample: Rows, most: int) -> np.ndarray:
    ids, fields = sample.ids[:_SAMPLE], sample.fields[:_SAMPLE].clip(0, layout.num_fields - 1)
    rows = (ids + layout.offsets[fields])[(ids >= 0) & (ids < layout.sizes[fields])]
    rows, counts = np.unique(rows, return_counts=True)
    frequent = np.argsort(-counts, kind="stable")[: min(most, (counts >= _LEAST_COUNT).sum())]
    return np.sort(rows[frequent])
