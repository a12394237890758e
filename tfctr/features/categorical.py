"""One id a row."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.features import column_names as names
from tfctr.features.base import (
    FIRST_VALUE,
    Convert,
    Encoded,
    Encoding,
    Fitted,
)
from tfctr.features.profile import (
    EMPTY,
    MOSTLY,
    ROW_ID,
    Choice,
    Profile,
)
from tfctr.features.strings import pack
from tfctr.features.tokens import Tokens
from tfctr.layout import Field
from tfctr.lazy import tf
from tfctr.values.columns import CATEGORY, plain
from tfctr.values.ids import to_categories
from tfctr.values.numbers import matches

if TYPE_CHECKING:
    from tfctr.data.table import Table
    from tfctr.preprocessing.lookup import Lookup

_NUMBER, _BELOW_ALL = r"^-?\d{1,18}(\.\d+)?$", -1e19
_UUID = r"(?i)^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$"


@dataclass(frozen=True)
class Categorical(Tokens):
    """A column with one category or id in each row, looked up in a vocabulary.

    Args:
        name: The column's name.
        min_count: Values seen fewer times share the id of unseen values. By default it grows with the number
            of rows.
        max_size: Only this many of the most frequent values get an id of their own.
        hash_buckets: Hash the values into this many ids, and keep no vocabulary.
        shares: The name of another feature whose vocabulary and embeddings this one uses.

    Examples:
        >>> import tfctr
        >>> schema = tfctr.Schema(features=[tfctr.Categorical("site", min_count=2)])
        >>> encoder = tfctr.FeatureEncoder(schema)
        >>> encoder.adapt(tfctr.data.read({"site": ["news", "shop", "shop"]}, schema))
        >>> encoder.vocabulary("site").to_pylist()
        ['shop']
    """

    kind = "categorical"
    is_id = True
    forms = (None, CATEGORY, EMPTY)
    for_senders = ()

    @classmethod
    def recognise(cls, column: Profile) -> Choice:
        return cls(column.name), {CATEGORY: "as declared", EMPTY: "empty in the sample"}.get(
            column.form or "", "text"
        )

    def why_left_out(self, column: Profile) -> str | None:
        if _is_row_id(column):
            return ROW_ID
        return "request id: its values will not come again" if _is_request_id(column) else None

    def converter(self, table: Table) -> Convert:
        return to_categories

    def positions(self, fitted: Fitted, fields: Sequence[Field], values: pa.Array | None) -> list[np.ndarray]:
        """Ids that are all numbers may well have an order, as ages and codes do."""
        if values is None or not len(values) or self.hash_buckets or not matches(values, _NUMBER).all():
            return []
        return [np.append([_BELOW_ALL] * FIRST_VALUE, values.cast(pa.float64()))]

    def encoded_by(self, fitted: Fitted, lookup: Lookup) -> tuple[type[Encoding], Hashable]:
        return _Categories, lookup.treatment(self)

    def in_bulk(self, column: pa.Array) -> list[Any]:
        if pa.types.is_dictionary(column.type) and len(column.dictionary) > len(column):
            column = plain(column)  # A few rows of a batch still have its whole dictionary.
        coded = pc.dictionary_encode(column)
        return [pack(coded.dictionary), coded.indices.to_numpy()]

    def fixed_value(self, text: str) -> str:
        return text


class _Categories(Encoding):
    @property
    def _owners(self) -> np.ndarray:
        return np.array(list(map(self.lookup.owner, self.features)), np.int32)

    def __call__(self, columns: Sequence[tf.Tensor]) -> Encoded:
        return Encoded(
            self.lookup(tf.strings.strip(tf.stack(columns, axis=1)), self.features[0], self._owners)
        )

    def bulk(self, columns: Sequence[Sequence[tf.Tensor]]) -> Encoded:
        distinct, positions = zip(*columns, strict=True)
        return self._distinct(distinct, tf.stack(positions), trimmed=True)

    def shared(self, columns: Sequence[tf.Tensor], lengths: tf.Tensor, rows: tf.Tensor) -> Encoded:
        return self._distinct(columns, tf.minimum(tf.range(rows), lengths[:, None] - 1))

    def _distinct(self, columns: Sequence[tf.Tensor], positions: tf.Tensor, trimmed: bool = False) -> Encoded:
        """Look each text up once: row r of column c is `columns[c][positions[c, r]]`."""
        lengths = tf.concat(tf.shape_n(columns), axis=0)
        text = tf.concat(columns, axis=0)
        # Each owner, repeated. tf.repeat builds a mask, and takes several times as long.
        starts = self._owners.astype(np.int64) << 32
        counted = tf.raw_ops.RaggedRange(
            starts=starts, limits=starts + tf.cast(lengths, tf.int64), deltas=np.int64(1)
        )
        owners = tf.bitwise.right_shift(counted.rt_dense_values, 32)
        ids = self.lookup(text if trimmed else tf.strings.strip(text), self.features[0], owners)
        return Encoded(
            tf.transpose(tf.gather(ids, positions + tf.cumsum(lengths, exclusive=True)[:, None]), [1, 0])
        )


def _is_row_id(column: Profile) -> bool:
    if column.repeats:
        return False
    if names.names_a_row(column.name) or (column.is_counter and column.hint is None):
        return True
    # A user's id may not repeat in a sample, and yet repeat in the log.
    return column.present >= 1000 and (
        column.whole or (column.distinct == column.present and not names.names_a_thing(column.name))
    )


def _is_request_id(column: Profile) -> bool:
    """Whether each value marks the few rows of one request or session."""
    if names.names_a_request(column.name):
        return column.distinct >= 20
    if column.distinct < 200 or names.names_a_thing(column.name):
        return False
    # A query or an event may come again, but then not each as often as the others.
    sizes = np.bincount(column.counts)
    if sizes[2:].max(initial=0) < MOSTLY * column.distinct:
        return False
    return names.may_name_a_row(column.name) or column.share(matches(column.text, _UUID)) >= MOSTLY
