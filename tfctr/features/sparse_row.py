"""A libffm or libsvm line."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.errors import InputError
from tfctr.features.base import (
    UNSEEN,
    Counted,
    Encoded,
    Encoding,
    Fitted,
)
from tfctr.features.counters import TokenCounts
from tfctr.features.graph_checks import require
from tfctr.features.strings import pack
from tfctr.features.token_lists import Grid, TokenLists, bounded
from tfctr.layout import Field
from tfctr.lazy import tf
from tfctr.registry import MAX_LIST_LENGTH
from tfctr.typed_fields import Name
from tfctr.values import lists
from tfctr.values.columns import is_list
from tfctr.values.faults import once_an_element, refuse
from tfctr.values.ids import to_text
from tfctr.values.numbers import matches

if TYPE_CHECKING:
    from tfctr.preprocessing.lookup import Lookup

MAX_FIELDS = 1024
LEADING_ZEROS = r"(^|[\s:])0+(\d)"  # A libffm id is an integer, so 007 is 7.


@dataclass(frozen=True)
class SparseRow(TokenLists):
    """A column that holds a whole libffm or libsvm line, without its label.

    Args:
        name: The column's name.
        field_aware: True for libffm (`field:id:value …`), and False for libsvm (`id:value …`).
        compress: Turn a value x beyond ±1 into ±(1 + ln |x|), so that raw counts cannot dominate a score.
        max_length: The most entries kept of a row. By default, about a quarter more than the longest training
            row has.
        min_count: Values seen fewer times share the id of unseen values. By default it grows with the number
            of rows.
        max_size: Only this many of the most frequent values get an id of their own.
        hash_buckets: Hash the values into this many ids, and keep no vocabulary.
        shares: The name of another feature whose vocabulary and embeddings this one uses.

    Examples:
        >>> import tfctr
        >>> schema = tfctr.Schema(features=[tfctr.SparseRow()])
        >>> encoder = tfctr.FeatureEncoder(schema)
        >>> encoder.adapt(tfctr.data.read({"features": ["0:7:1 1:12:0.5", "0:8:1"]}, schema))
        >>> encoder.layout.num_fields
        2
    """

    kind = "sparse_row"
    name: Name = "features"
    field_aware: bool = True
    compress: bool = True
    max_length: int | None = None
    is_whole_row = True
    for_senders = ("field_aware",)

    @property
    def joined_by(self) -> str:
        return " "

    @property
    def has_own_fields(self) -> bool:
        return self.field_aware

    def convert(self, values: pa.Array) -> pa.Array:
        token = (r"\d{1,4}:" if self.field_aware else "") + rf"\d+:{lists.FINITE}"
        text = lists.join(values, " ") if is_list(values.type) else to_text(values)
        if matches(text, rf"^(?:{token}(?: {token})*)?$").all():
            return text

        def check(tokens: pa.Array) -> pa.Array:
            shape = "field:id:value, with a field below 10,000" if self.field_aware else "id:value"
            refuse(~matches(tokens, rf"^(?:{token})?$"), tokens, f"is not {shape}")
            return tokens

        tokens = pc.ascii_split_whitespace(text)
        once_an_element(check, tokens)
        return pc.binary_join(tokens, " ")

    def count(self, column: pa.Array) -> TokenCounts:
        tokens = _Tokens.of(column, self.field_aware)
        counts, lengths = np.bincount(tokens.positions, minlength=len(tokens.ids)), np.diff(tokens.bounds)
        fields = np.unique(tokens.fields).tolist()
        return TokenCounts(tokens.ids, counts, int((lengths == 0).sum()), lengths, fields)

    def slots(self, lengths: np.ndarray, rows: np.ndarray) -> int:
        """Cutting such a row drops whole features, so leave room for longer ones than were seen."""
        return min(max(int(lengths[-1]), 1) * 5 // 4 + 2, MAX_LIST_LENGTH)

    def fit(self, counted: Counted) -> Fitted:
        if (fields := len(counted.summary["fields"])) > MAX_FIELDS:
            raise InputError(f"The rows name {fields:,} fields; the limit is {MAX_FIELDS:,}.")
        return super().fit(counted)

    def fields(self, fitted: Fitted, lookup: Lookup) -> list[Field]:
        """libffm's ids are global, so all of its fields share the first one's rows."""
        [first], others = super().fields(fitted, lookup), _field_numbers(fitted)[1:]
        return [
            first,
            *(
                dataclasses.replace(first, name=f"{self.name}.{n}", slots=0, shares=self.vocabulary)
                for n in others
            ),
        ]

    def encoded_by(self, fitted: Fitted, lookup: Lookup) -> tuple[type[Encoding], Hashable]:
        return _Lines, self.name

    def in_bulk(self, column: pa.Array) -> list[Any]:
        ids, values, *others = _Tokens.of(column, self.field_aware)
        with np.errstate(over="ignore"):
            return [pack(ids), values.cast(pa.float64()).to_numpy().astype(np.float32), *others]

    def spelt(self, place: int, id_: str) -> str:
        return f"{place}:{id_}:1" if self.field_aware else f"{id_}:1"


class _Tokens(NamedTuple):
    """Most recur, so each is parsed once. Row r has those at `positions[bounds[r] : bounds[r + 1]]`."""

    ids: pa.Array  # text, as are the values
    values: pa.Array
    fields: np.ndarray  # empty for libsvm
    positions: np.ndarray
    bounds: np.ndarray

    @classmethod
    def of(cls, column: pa.Array, field_aware: bool) -> _Tokens:
        from tfctr.native.words import distinct_words  # It imports numba.

        tokens, *places = distinct_words(column)
        parts = pc.split_pattern(tokens, ":")
        ids, values = (pc.list_element(parts, field_aware + i) for i in (0, 1))
        if pc.starts_with(ids, "0").true_count:
            ids = pc.utf8_lpad(pc.ascii_ltrim(ids, "0"), 1, "0")
        fields = pc.list_element(parts if field_aware else parts[:0], 0).cast(pa.int64())
        return cls(ids, values, fields.to_numpy(), *places)


def _field_numbers(fitted: Fitted) -> np.ndarray:
    return np.array(fitted["fields"] or [0], np.int64)


class _Lines(Encoding):
    def __call__(self, columns: Sequence[tf.Tensor]) -> Encoded:
        split = tf.raw_ops.StringSplit(input=columns[0], delimiter=" \t\r\n\f", skip_empty=True)
        grid = Grid.of(split.indices[:, 0], columns[0], self.fitted[0]["slots"])
        return self._lay_out(grid, *self._look_up(*self._parse(split.values)))

    def bulk(self, columns: Sequence[Sequence[tf.Tensor]]) -> Encoded:
        [(*tokens, positions, bounds)] = columns
        found = (tf.gather(part, positions) for part in self._look_up(*tokens))
        return self._lay_out(Grid(bounds, self.fitted[0]["slots"]), *found)

    def _lay_out(
        self, grid: Grid, ids: tf.Tensor, values: tf.Tensor, fields: tf.Tensor | None = None
    ) -> Encoded:
        return Encoded(*grid.with_missing(ids, values), None if fields is None else grid.spread(fields, 0))

    def _parse(self, tokens: tf.Tensor) -> list[tf.Tensor]:
        """Each token's id and value and, for libffm, its field."""
        [feature] = self.features
        width = 3 if feature.field_aware else 2
        form = "field:id:value" if feature.field_aware else "id:value"
        # A token with a part too few or too many would shift every later one, into other rows too.
        require(
            tf.reduce_all(tf.strings.regex_full_match(tokens, r"\d+:" * (width - 1) + "[^:]+")),
            f"Each row of the column {feature.name} must be a list of {form}, without a label.",
        )
        tokens = tf.strings.regex_replace(tokens, LEADING_ZEROS, r"\1\2")
        parts = tf.reshape(tf.raw_ops.StringSplit(input=tokens, delimiter=":").values, [-1, width])
        numbers = tf.strings.to_number(parts[:, 0], tf.int64) if feature.field_aware else None
        return [parts[:, -2], tf.strings.to_number(parts[:, -1]), numbers]

    def _look_up(self, text: tf.Tensor, values: tf.Tensor, numbers: tf.Tensor) -> list[tf.Tensor]:
        [feature], known = self.features, _field_numbers(self.fitted[0])
        ids = self.lookup(text, feature, self.lookup.owner(feature))
        if feature.compress:
            size = tf.abs(values)
            values = tf.where(size > 1, tf.sign(values) * (1 + tf.math.log(tf.minimum(size, 1e30))), values)
        if not feature.field_aware:
            return [ids, bounded(values)]
        fields = tf.searchsorted(known[:-1], numbers) if len(known) > 1 else tf.zeros_like(ids)
        return [tf.where(tf.gather(known, fields) == numbers, ids, UNSEEN), bounded(values), fields]
