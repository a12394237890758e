"""Columns with any number of ids a row: multi-valued text, and libffm or libsvm lines."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfctr.errors import InputError
from tfctr.layout import PADDING
from tfctr.preprocessing.encodings.base import Encoding, Fitted, Slots
from tfctr.preprocessing.encodings.lookup import Lookup
from tfctr.preprocessing.graph_checks import require
from tfctr.preprocessing.statistics import Statistics
from tfctr.preprocessing.tokens import LEADING_ZEROS
from tfctr.preprocessing.vocabulary import MISSING, UNSEEN
from tfctr.schema import MAX_LIST_LENGTH, MultiValued, SparseRow

MAX_FIELDS = 1024
_SHORT_LIST, _LONG_LIST = 32, 256
_LARGEST_VALUE = 1e6  # Products of such values stay finite.
_LARGEST_SHARE = 1e30  # Sums of such weights do.


def fit_list(feature: MultiValued | SparseRow, statistics: Statistics) -> Fitted:
    found = statistics.of(feature)
    lengths, rows = np.array(found["lengths"]).T
    longest = max(int(lengths[-1]), 1)
    if feature.max_length:
        slots = feature.max_length
    elif isinstance(feature, SparseRow):
        # Cutting such a row drops whole features, so leave room for longer ones than were seen.
        slots = min(longest + longest // 4 + 2, MAX_LIST_LENGTH)
    else:
        usual = lengths[np.searchsorted(np.cumsum(rows), 0.99 * rows.sum())]
        slots = min(longest, int(np.clip(usual, _SHORT_LIST, _LONG_LIST)))
    if len(found["fields"]) > MAX_FIELDS:
        raise InputError(f"The rows name {len(found['fields']):,} fields; the limit is {MAX_FIELDS:,}.")
    return {"slots": slots, "fields": found["fields"]}


class Lists(Encoding):
    def __init__(self, feature: MultiValued, fitted: Fitted, lookup: Lookup) -> None:
        super().__init__({feature.name: [lookup.field(feature, fitted["slots"])]})
        self._feature, self._slots, self._lookup = feature, fitted["slots"], lookup

    def __call__(self, columns: Sequence[tf.Tensor]) -> Slots:
        feature = self._feature
        split = tf.raw_ops.StringSplitV2(input=columns[0], sep=feature.separator)
        items = tf.strings.strip(split.values)
        present = tf.where(items != "")[:, 0]
        items, grid = (
            tf.gather(items, present),
            _Grid.of(tf.gather(split.indices[:, 0], present), columns[0], self._slots),
        )
        if feature.weighted:
            whole, items = items, tf.strings.regex_replace(items, ":[^:]*$", "")
            require(
                tf.reduce_all(whole != items), f"Each value of the column {feature.name} must be id:weight."
            )
            weights = tf.strings.to_number(tf.strings.regex_replace(whole, "(?s)^.*:", ""))
            weights = _bounded(weights, _LARGEST_SHARE if feature.normalize else _LARGEST_VALUE)
        else:
            weights = tf.ones_like(items, tf.float32)
        ids, values = grid.with_missing(self._lookup(items, feature, self._lookup.owner(feature)), weights)
        if feature.normalize:
            values = tf.math.divide_no_nan(values, tf.reduce_sum(tf.abs(values), axis=1, keepdims=True))
        return Slots(ids, values)


class SparseRows(Encoding):
    """libffm's ids are global, so all of its fields share the first one's rows."""

    def __init__(self, feature: SparseRow, fitted: Fitted, lookup: Lookup) -> None:
        first = lookup.field(feature, fitted["slots"])
        self._numbers = np.array(fitted["fields"] or [0], np.int64)
        names = [f"{feature.name}.{number}" for number in self._numbers[1:]]
        others = [dataclasses.replace(first, name=name, slots=0, shares=feature.vocabulary) for name in names]
        super().__init__({feature.name: [first, *others]})
        self._feature, self._slots, self._lookup = feature, fitted["slots"], lookup

    def __call__(self, columns: Sequence[tf.Tensor]) -> Slots:
        split = tf.raw_ops.StringSplit(input=columns[0], delimiter=" \t\r\n\f", skip_empty=True)
        grid = _Grid.of(split.indices[:, 0], columns[0], self._slots)
        return self._lay_out(grid, *self._parse(split.values))

    def distinct(self, tokens: tf.Tensor, positions: tf.Tensor, bounds: tf.Tensor) -> Slots:
        """Parse each token once. Row r is `tokens[positions[bounds[r] : bounds[r + 1]]]`."""
        parsed = (tf.gather(part, positions) for part in self._parse(tokens))
        return self._lay_out(_Grid(bounds, self._slots), *parsed)

    def _lay_out(
        self, grid: _Grid, ids: tf.Tensor, values: tf.Tensor, fields: tf.Tensor | None = None
    ) -> Slots:
        return Slots(*grid.with_missing(ids, values), None if fields is None else grid.spread(fields, 0))

    def _parse(self, tokens: tf.Tensor) -> list[tf.Tensor]:
        """Each token's id and value and, for libffm, its field."""
        feature, width = self._feature, 3 if self._feature.field_aware else 2
        form = "field:id:value" if feature.field_aware else "id:value"
        # A token with a part too few or too many would shift every later one, into other rows too.
        require(
            tf.reduce_all(tf.strings.regex_full_match(tokens, r"\d+:" * (width - 1) + "[^:]+")),
            f"Each row of the column {feature.name} must be a list of {form}, without a label.",
        )
        tokens = tf.strings.regex_replace(tokens, LEADING_ZEROS, r"\1\2")
        parts = tf.reshape(tf.raw_ops.StringSplit(input=tokens, delimiter=":").values, [-1, width])
        ids = self._lookup(parts[:, -2], feature, self._lookup.owner(feature))
        values = tf.strings.to_number(parts[:, -1])
        if feature.compress:
            size = tf.abs(values)
            values = tf.where(size > 1, tf.sign(values) * (1 + tf.math.log(tf.minimum(size, 1e30))), values)
        if not feature.field_aware:
            return [ids, _bounded(values)]
        numbers = tf.strings.to_number(parts[:, 0], tf.int64)
        fields = (
            tf.searchsorted(self._numbers[:-1], numbers) if len(self._numbers) > 1 else tf.zeros_like(ids)
        )
        return [tf.where(tf.gather(self._numbers, fields) == numbers, ids, UNSEEN), _bounded(values), fields]


class _Grid:
    """Lays items out as `[batch, slots]`, keeping the last of each row. Row r's start at `bounds[r]`."""

    @classmethod
    def of(cls, rows: tf.Tensor, column: tf.Tensor, slots: int) -> _Grid:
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


def _bounded(weights: tf.Tensor, largest: float = _LARGEST_VALUE) -> tf.Tensor:
    return tf.where(tf.math.is_nan(weights), 0.0, tf.clip_by_value(weights, -largest, largest))
