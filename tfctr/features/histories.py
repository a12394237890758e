"""Graph code for parallel histories, and for how each matches its candidate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfctr.features.base import FIRST_VALUE, MISSING, Encoded, Encoding, Fitted
from tfctr.features.graph_checks import require
from tfctr.layout import PADDING, FeatureLayout
from tfctr.lazy import tf

if TYPE_CHECKING:
    from tfctr.preprocessing.lookup import Lookup

MATCH_PARTS = ("count", "recency")
# A count, or a place from the end, has an id for each of these bins, and 0 means no match.
_BIN_STARTS = (1, 2, 3, 4, 6, 9, 17, 33, 65)
MATCH_IDS = len(_BIN_STARTS) + 1


class Lists(NamedTuple):
    """Row r holds `text[places[bounds[r]:bounds[r + 1]]]`."""

    text: Any
    places: Any
    bounds: Any


class Histories(Encoding):
    def __init__(self, features: Sequence[Any], fitted: Sequence[Fitted], lookup: Lookup) -> None:
        super().__init__(features, fitted, lookup)
        self._targets = {f.name: target for f in features if (target := f.target(lookup))}
        self.inputs = [*self.columns, *self._targets.values()]
        self._slots = features[0].fields(fitted[0], lookup)[0].slots
        self.compares = {
            f"{name}.{part}": target for name, target in self._targets.items() for part in MATCH_PARTS
        }

    def __call__(self, columns: Sequence[tf.Tensor]) -> Encoded:
        return self.shared(columns, None, tf.shape(columns[0])[0])

    def shared(self, columns: Sequence[tf.Tensor], lengths: tf.Tensor | None, rows: tf.Tensor) -> Encoded:
        """A history that all rows share is split and looked up once."""
        count = len(self.features)
        lists = list(map(_split, columns[:count], self.features))
        sizes = [
            tf.where(c == "", 0, own.bounds[1:] - own.bounds[:-1])
            for c, own in zip(columns, lists, strict=False)
        ]
        for name, size in zip(self.columns[1:], sizes[1:], strict=True):
            aligned = tf.reduce_all((size == sizes[0]) | (size * sizes[0] == 0))
            require(aligned, f"The lists in the columns {self.columns[0]} and {name} must be as long.")
        return self._encode(lists, list(map(tf.strings.strip, columns[count:])), rows)

    def bulk(self, columns: Sequence[Sequence[tf.Tensor]]) -> Encoded:
        count = len(self.features)
        lists = [Lists(*parts) for parts in columns[:count]]
        return self._encode(
            lists, [tf.gather(*parts) for parts in columns[count:]], tf.size(lists[0].bounds) - 1
        )

    def _encode(self, lists: Sequence[Lists], targets: Sequence[tf.Tensor], rows: tf.Tensor) -> Encoded:
        parts, candidates = [], dict(zip(self._targets, targets, strict=True))
        for feature, own in zip(self.features, lists, strict=True):
            owner = self.lookup.owner(feature)
            positions = own.bounds[1:, None] + np.arange(-self._slots, 0, dtype=np.int32)
            present, places = (
                positions >= own.bounds[:-1, None],
                tf.gather(own.places, tf.maximum(positions, 0)),
            )
            ids, keys = (
                tf.ensure_shape(tf.gather(x, places), [None, self._slots])
                for x in self.lookup.with_keys(own.text, feature, owner)
            )
            parts.append(ids := tf.where(present, ids, PADDING))
            if feature.name in candidates:  # By the text, since all rare values share one id.
                _, wanted = self.lookup.with_keys(candidates[feature.name], feature, owner)
                parts.append(_match_ids((keys == tf.reshape(wanted, [-1, 1])) & (ids > MISSING)))
        ids = tf.concat([tf.broadcast_to(part, [rows, part.shape[1]]) for part in parts], axis=1)
        return Encoded(ids, tf.cast(ids >= 0, tf.float32))

    def rematched(self, ids: tf.Tensor, layout: FeatureLayout) -> tf.Tensor:
        for name, target in self._targets.items():
            own = layout.slots(name)
            found = _match_ids((ids[:, own] == ids[:, layout.slots(target)]) & (ids[:, own] >= FIRST_VALUE))
            ids = tf.concat([ids[:, : own.stop], found, ids[:, own.stop + len(MATCH_PARTS) :]], axis=1)
        return ids


def _split(column: tf.Tensor, feature: Any) -> Lists:
    split = tf.raw_ops.StringSplitV2(input=column, sep=feature.separator)
    bounds = tf.searchsorted(split.indices[:, 0], tf.range(tf.size(column, tf.int64) + 1))
    return Lists(tf.strings.strip(split.values), tf.range(tf.size(split.values)), bounds)


def _match_ids(same: tf.Tensor) -> tf.Tensor:
    """`[batch, slots]` booleans to `[batch, 2]`: the bins of their count, and of the last one's place."""
    slots, same = same.shape[1], tf.cast(same, tf.int32)
    last = tf.reduce_max(same * np.arange(1, slots + 1, dtype=np.int32), axis=1)
    numbers = tf.stack([tf.reduce_sum(same, axis=1), (slots + 1 - last) % (slots + 1)], axis=1)
    return tf.gather(np.searchsorted(_BIN_STARTS, np.arange(slots + 1), "right").astype(np.int32), numbers)
