"""A count of the values that long lists lose, and the warnings about it."""

from __future__ import annotations

from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tfctr.terminal import logger


class Cuts:
    """How many `lists` of one column were cut, and how many `values` that left out."""

    def __init__(self, feature: Any, slots: int) -> None:
        self._feature, self._slots = feature, slots
        self.lists = self.values = self._reported = 0
        self._in_training: Counter[int] = Counter()

    def report_training(self, rows_by_length: list[list[int]]) -> None:
        self._in_training = Counter({length: rows for length, rows in rows_by_length if length > self._slots})
        if self._in_training:
            self._warn(self._in_training.total(), self._lost(self._in_training))

    def count(self, column: pa.Array) -> None:
        """Count a batch's cuts. It warns of the first, and again whenever they have grown tenfold."""
        # Only a row with enough separators needs splitting, and only a long one can have them.
        column = column.filter(pc.binary_length(column).to_numpy() > 2 * self._slots)
        column = column.filter(pc.count_substring(column, self._feature.joined_by).to_numpy() >= self._slots)
        _, lengths = self._feature.split(column)
        cut = Counter(lengths[lengths > self._slots].tolist())
        if cut <= self._in_training:  # No cuts, or none that the warning about the training rows leaves out.
            return
        self.lists, self.values = self.lists + cut.total(), self.values + self._lost(cut)
        if self.lists >= 10 * self._reported:
            self.report()

    def report(self) -> None:
        """Warn of the total, if it has grown since the last warning."""
        if self.lists > self._reported:
            self._reported = self.lists
            self._warn(self.lists, self.values, " so far")

    def _lost(self, rows_by_length: Counter[int]) -> int:
        return sum((length - self._slots) * rows for length, rows in rows_by_length.items())

    def _warn(self, lists: int, values: int, when: str = "") -> None:
        logger.warning(
            f'"{self._feature.name}": {lists:,} list(s){when} were cut to their last {self._slots:,} values, '
            f"which left out {values:,}. To keep more, train with a larger max_length in the schema."
        )
