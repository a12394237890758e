"""Columns with one id a row."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfctr.preprocessing.encodings.base import Encoding, Slots
from tfctr.preprocessing.encodings.lookup import Lookup
from tfctr.schema import Categorical


class Categories(Encoding):
    def __init__(self, features: Sequence[Categorical], lookup: Lookup) -> None:
        super().__init__({feature.name: [lookup.field(feature)] for feature in features})
        self._lookup, self._like = lookup, features[0]
        self._owners = np.array([lookup.owner(feature) for feature in features], np.int32)

    def __call__(self, columns: Sequence[tf.Tensor]) -> Slots:
        return Slots(self._lookup(tf.strings.strip(tf.stack(columns, axis=1)), self._like, self._owners))

    def distinct(self, columns: Sequence[tf.Tensor], positions: tf.Tensor, trimmed: bool = False) -> Slots:
        """Look each text up once: row r of column c is `columns[c][positions[c, r]]`."""
        lengths = tf.concat(tf.shape_n(columns), axis=0)
        text = tf.concat(columns, axis=0)
        # Each owner, repeated. tf.repeat builds a mask, and takes several times as long.
        starts = self._owners.astype(np.int64) << 32
        counted = tf.raw_ops.RaggedRange(
            starts=starts, limits=starts + tf.cast(lengths, tf.int64), deltas=np.int64(1)
        )
        owners = tf.bitwise.right_shift(counted.rt_dense_values, 32)
        ids = self._lookup(text if trimmed else tf.strings.strip(text), self._like, owners)
        return Slots(
            tf.transpose(tf.gather(ids, positions + tf.cumsum(lengths, exclusive=True)[:, None]), [1, 0])
        )
