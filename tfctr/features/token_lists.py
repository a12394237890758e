"""What the kinds with any number of ids a row share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.features.base import (
    MISSING,
    Counted,
    Fitted,
)
from tfctr.features.cuts import Cuts
from tfctr.features.tokens import Tokens
from tfctr.layout import PADDING
from tfctr.lazy import tf
from tfctr.registry import MAX_LIST_LENGTH

LARGEST_VALUE = 1e6  # Products of such values stay finite.


class TokenLists(Tokens):
    max_length: int | None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_counts("max_length", most=MAX_LIST_LENGTH)

    def slots(self, lengths: np.ndarray, rows: np.ndarray) -> int:
        """How many values to keep, given the lists' lengths, in order, and how many rows have each."""
        raise NotImplementedError

    def fit(self, counted: Counted) -> Fitted:
        slots = self.max_length or self.slots(*np.array(counted.summary["lengths"]).T)
        return {**super().fit(counted), "slots": slots, "fields": counted.summary["fields"]}

    def split(self, column: pa.Array) -> tuple[pa.Array, np.ndarray]:
        """Every non-empty item, and how many each row has."""
        rows = pc.split_pattern(column, self.joined_by)
        # The reader has already put single spaces between a libffm line's tokens.
        items = rows.flatten() if self.is_whole_row else pc.ascii_trim_whitespace(rows.flatten())
        present = pc.not_equal(items, "")
        if present.true_count == len(items):
            return items, np.diff(rows.offsets.to_numpy())
        parents = pc.list_parent_indices(rows).filter(present).to_numpy()
        return items.filter(present), np.bincount(parents, minlength=len(column))

    def cuts(self, slots: int) -> Cuts:
        return Cuts(self, slots)

    def made_up(self, rows: int, random: np.random.Generator, ids: Sequence[str]) -> np.ndarray:
        chosen = (random.choice(np.array(ids, object), random.integers(2, 5)) for _ in range(rows))
        return np.array(
            [(self.joined_by or "").join(map(self.spelt, range(4), row)) for row in chosen], object
        )

    def spelt(self, place: int, id_: str) -> str:
        """One item of a made-up list."""
        raise NotImplementedError


class Grid:
    """Lays items out as `[batch, slots]`, keeping the last of each row. Row r's start at `bounds[r]`."""

    @classmethod
    def of(cls, rows: tf.Tensor, column: tf.Tensor, slots: int) -> Grid:
        """`rows` is each item's row in the column."""
        return cls(tf.searchsorted(rows, tf.range(tf.size(column, tf.int64) + 1)), slots)

    def __init__(self, bounds: tf.Tensor, slots: int) -> None:
        starts, ends = bounds[:-1, None], bounds[1:, None]
        positions = tf.maximum(starts, ends - slots) + np.arange(slots, dtype=np.int32)
        self._positions = tf.where(positions < ends, positions, bounds[-1])
        self._missing = (starts == ends) & (np.arange(slots) == 0)

    def spread(self, items: tf.Tensor, padding: float) -> tf.Tensor:
        return tf.gather(tf.pad(items, [[0, 1]], constant_values=padding), self._positions)

    def with_missing(self, ids: tf.Tensor, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Ids and values, where an empty row holds the one id for "missing"."""
        return (
            tf.where(self._missing, MISSING, self.spread(ids, PADDING)),
            tf.where(self._missing, 1.0, self.spread(values, 0.0)),
        )


def bounded(weights: tf.Tensor, largest: float = LARGEST_VALUE) -> tf.Tensor:
    return tf.where(tf.math.is_nan(weights), 0.0, tf.clip_by_value(weights, -largest, largest))
