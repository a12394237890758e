"""One of a model's labels, and its part of rows that hold them all."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tfctr.chunks import Chunk, take

if TYPE_CHECKING:
    from tfctr.tasks.base import Task

_BY_LABEL = ("labels", "predictions", "scores")
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples' fractions spread evenly.


@dataclass(frozen=True)
class Label:
    """A model's only label has no `name` and no `index`, and takes all rows as they are."""

    task: Task
    name: str = ""
    index: int | None = None
    parent: int | None = None  # the label that this one occurs only with

    def rows(self, labels: np.ndarray, given_parent: bool = False) -> np.ndarray:
        """Which rows count. The model's own output for a nested label is `given_parent`."""
        if self.index is None:
            return np.ones(len(labels), bool)
        known = ~np.isnan(labels[:, self.index])
        if self.parent is None:
            return known
        with_parent, without = labels[:, self.parent] == 1, labels[:, self.parent] == 0
        if given_parent:
            return known & with_parent
        if known[without].any():
            return known
        # A purchase that is left empty with no click is 0. Those rows count as often as the clicked ones do.
        share = known[with_parent].mean() if with_parent.any() else 1
        return known | (without & (np.arange(len(labels)) * _GOLDEN % 1 < share))

    def of(self, chunk: Chunk, given_parent: bool = False) -> Chunk:
        """The rows that count, with this label alone."""
        if self.index is None:
            return chunk
        own = {key: array[:, self.index] if key in _BY_LABEL else array for key, array in chunk.items()}
        own["labels"] = np.nan_to_num(own["labels"])
        return take(own, np.flatnonzero(self.rows(chunk["labels"], given_parent)))

    def part(self, numbers: Any) -> Any:
        """Its own among numbers whose last axis is the labels."""
        return numbers if self.index is None else np.asarray(numbers)[..., self.index]

    def record(self, records: Mapping[str, Any]) -> Mapping[str, Any]:
        """Its own among what `by_label` has stored."""
        return records.get("by_label", {}).get(self.name, {}) if self.name else records

    def says(self, sentence: str) -> str:
        return f'For "{self.name}": {sentence}' if self.name else sentence


def by_label(records: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """Each label's record, as it is stored."""
    return records.get("", {"by_label": dict(records)})


def label_array(column: pa.Array) -> np.ndarray:
    """A batch's labels: `[rows]`, or `[rows, labels]` with NaN where one is empty."""
    if pa.types.is_fixed_size_list(column.type):
        return column.flatten().to_numpy().reshape(-1, column.type.list_size)
    return column.to_numpy()
