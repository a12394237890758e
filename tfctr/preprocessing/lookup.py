"""Text to ids, for every vocabulary in one table."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfctr.features.base import FIRST_VALUE, MISSING, UNSEEN, Fitted
from tfctr.features.strings import fingerprint, pack
from tfctr.features.tokens import POINT_ZERO, Tokens
from tfctr.layout import Field
from tfctr.preprocessing.vocabulary import vocabulary_starts
from tfctr.schema import Schema

_CHUNK = 2**20
# The readers spell these in lower case, and a request passes through no reader.
_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


class Lookup:
    """A hash table from (vocabulary, text's fingerprint) to id.

    It is a resource and no constant, so an export keeps it outside the graph.
    """

    def __init__(self, schema: Schema, fitted: Mapping[str, Fitted], entries: pa.Table) -> None:
        self._names = [feature.name for feature in schema.features]
        self.schema, self.fitted = schema, fitted
        self._buckets = np.array([getattr(f, "hash_buckets", None) or 0 for f in schema.features])
        self._starts = vocabulary_starts(entries, schema)
        owners = np.arange(len(self._names))
        capacity = int((len(entries) + (1 + len(_BOOLEANS)) * len(owners)) / 0.75)
        self.table = tf.lookup.experimental.DenseHashTable(
            tf.int64,
            tf.int32,
            UNSEEN,
            empty_key=-1,
            deleted_key=-2,
            initial_num_buckets=4 << (capacity // 4).bit_length(),
        )
        self.table.insert(self._keys(tf.constant(""), owners), np.full(len(owners), MISSING, np.int32))
        done = 0
        for chunk in entries.to_batches(_CHUNK):
            owners = chunk["vocabulary"].to_numpy()
            ids = np.arange(done, done + len(chunk)) - self._starts[owners] + FIRST_VALUE
            self.table.insert(self._keys(pack(chunk["value"]).unpack(), owners), ids.astype(np.int32))
            done += len(chunk)
        self._add_booleans()

    def _add_booleans(self) -> None:
        owners = np.repeat(np.arange(len(self._names)), len(_BOOLEANS))
        spelt, meant = (tf.constant([*words] * len(self._names)) for words in (_BOOLEANS, _BOOLEANS.values()))
        keys, buckets = self._keys(spelt, owners), self._buckets[owners]
        hashed = FIRST_VALUE + fingerprint(meant).numpy() % np.maximum(buckets, 1)
        ids = np.where(buckets > 0, hashed, self.table.lookup(self._keys(meant, owners))).astype(np.int32)
        own = self.table.lookup(keys)  # In a list, "True" can be a value of its own.
        self.table.insert(keys, np.where(own == UNSEEN, ids, own))

    def owner(self, feature: Tokens) -> int:
        return self._names.index(feature.vocabulary)

    def treatment(self, feature: Tokens) -> tuple[bool, bool]:
        """Whether `.0` is dropped, and whether ids are hashed. One call serves features that agree."""
        return self.fitted[feature.vocabulary]["whole_numbers"], bool(self._buckets[self.owner(feature)])

    def field(self, feature: Tokens, slots: int = 1) -> Field:
        owner = self.owner(feature)
        size = self._buckets[owner] or self._starts[owner + 1] - self._starts[owner]
        return Field(feature.name, FIRST_VALUE + int(size), slots, feature.shares, reserved=FIRST_VALUE)

    def __call__(self, text: tf.Tensor, like: Tokens, owners: tf.Tensor | np.ndarray | int) -> tf.Tensor:
        """The id of each text in the vocabulary `owners`, which broadcasts against it."""
        return self.with_keys(text, like, owners)[0]

    def with_keys(
        self, text: tf.Tensor, like: Tokens, owners: tf.Tensor | np.ndarray | int
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The ids, and hashes that tell apart the texts which share one."""
        whole_numbers, hashed = self.treatment(like)
        if whole_numbers and not like.is_whole_row:
            text = tf.strings.regex_replace(text, POINT_ZERO, r"\1")
        keys = self._keys(text, owners)
        if text.shape.rank == 1:
            ids = self.table.lookup(keys)
        else:  # The table takes only a list.
            ids = tf.reshape(self.table.lookup(tf.reshape(keys, [-1])), [-1, text.shape[1]])
        if not hashed:
            return ids, keys
        buckets = tf.cast(fingerprint(text) % tf.gather(self._buckets, owners), tf.int32)
        return tf.where(ids == UNSEEN, FIRST_VALUE + buckets, ids), keys

    def _keys(self, text: tf.Tensor, owners: tf.Tensor | np.ndarray | int) -> tf.Tensor:
        # Not the owner's fingerprint: owner 1's text "2" would then meet owner 2's "1".
        return tf.bitwise.bitwise_xor(fingerprint(text), tf.cast(owners, tf.int64))
