"""Each thread's own copy of the most frequent table rows.

Threads that all write one row pass its cache line back and forth, which makes two slower than one. So each
learns on its own copy of those rows, and the copies are averaged after every few thousand examples. All
other rows are shared without locks.
"""

from __future__ import annotations

import numpy as np

from tfctr.layout import FeatureLayout
from tfctr.native.compiling import compiled
from tfctr.native.memory import aligned
from tfctr.solvers.kernel import FACTOR_SQUARES, TOUCHES, WEIGHT, WEIGHT_SQUARES, Rows

_SAMPLE = 8192
_LEAST_COUNT = 3  # in the sample
_MOST_ROWS, _MOST_NUMBERS = 2**14, 2**19  # Copies should fit in a core's own cache.


class HotRows:
    """Between `hand_out` and `take_back`, the copies stand for their rows of the table and the state."""

    def __init__(
        self, layout: FeatureLayout, width: int, sample: Rows, order: np.ndarray, threads: int
    ) -> None:
        """One thread gets no copies."""
        self.threads, most = threads, min(_MOST_ROWS, _MOST_NUMBERS // max(width, 1))
        self._rows = (
            _frequent_rows(layout, sample, order[:_SAMPLE], most) if threads > 1 else np.empty(0, int)
        )
        self.places = np.zeros(layout.num_rows, np.uint16)
        self.places[self._rows] = np.arange(1, len(self._rows) + 1)
        count = -(-(len(self._rows) + 1) // 16) * 16  # so that two threads' copies share no cache line
        self._table, self._state = aligned(threads, count, width), aligned(threads, count, 4)
        self._merged, self._own = aligned(count, 4), slice(1, len(self._rows) + 1)
        self._merged[0] = 1  # The kernel's spare lanes divide by this record.

    def distances(self, thread: int, table: np.ndarray, state: np.ndarray) -> list[int]:
        """How many numbers after the start of the table, and of the state, a thread's copies lie."""
        pairs = (self._table, table), (self._state, state)
        return [(copies[thread].ctypes.data - array.ctypes.data) // 4 for copies, array in pairs]

    def hand_out(self, table: np.ndarray, state: np.ndarray) -> None:
        self._table[:, self._own], self._merged[self._own] = (
            x.take(self._rows, axis=0) for x in (table, state)
        )
        self._state[:] = self._merged
        # Averaging divides each thread's progress, so each takes longer steps: AdaGrad's sums start lower.
        self._state[..., WEIGHT_SQUARES : FACTOR_SQUARES + 1] /= self.threads**2

    def merge(self) -> None:
        _merge(self._table.reshape(self.threads, -1), self._state, self._merged)

    def take_back(self, table: np.ndarray, state: np.ndarray) -> None:
        """After a merge."""
        table[self._rows], state[self._rows] = self._table[0, self._own], self._merged[self._own]


@compiled
def _merge(tables: np.ndarray, states: np.ndarray, merged: np.ndarray) -> None:
    """Average the weights, and add up what each thread added to the sums and counts."""
    threads, share, mean = len(tables), np.float32(1 / len(tables)), tables[0]
    for thread in range(1, threads):
        own, last = tables[thread], share if thread == threads - 1 else np.float32(1)
        for i in range(len(mean)):
            mean[i] = (mean[i] + own[i]) * last
    for thread in range(1, threads):
        own = tables[thread]
        for i in range(len(mean)):
            own[i] = mean[i]
    for row in range(len(merged)):
        for column in range(4):
            lowered = np.float32(1) if column in (WEIGHT, TOUCHES) else share * share
            change = np.float32(0)
            for thread in range(threads):
                change += states[thread, row, column] - merged[row, column] * lowered
            merged[row, column] += change * share if column == WEIGHT else change
            for thread in range(threads):
                states[thread, row, column] = merged[row, column] * lowered


def _frequent_rows(layout: FeatureLayout, sample: Rows, chosen: np.ndarray, most: int) -> np.ndarray:
    ids, fields = (
        sample.ids[chosen],
        sample.fields[chosen if len(sample.fields) > 1 else 0].clip(0, layout.num_fields - 1),
    )
    rows = (ids + layout.offsets[fields])[(ids >= 0) & (ids < layout.sizes[fields])]
    rows, counts = np.unique(rows, return_counts=True)
    rows, counts = rows[counts >= _LEAST_COUNT], counts[counts >= _LEAST_COUNT]
    return rows[np.argsort(-counts, kind="stable")[:most]]  # The hottest lie together.
