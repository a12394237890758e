"""A list of ids a row."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.features.base import (
    Encoded,
    Fitted,
)
from tfctr.features.counters import TokenCounts
from tfctr.features.graph_checks import require
from tfctr.features.profile import JUDGED_LISTS, MOSTLY, NESTED, Choice, Profile, evenly
from tfctr.features.separators import find_separator, likeliest_separator
from tfctr.features.token_lists import LARGEST_VALUE, Grid, TokenLists, bounded
from tfctr.features.tokens import value_counts
from tfctr.lazy import tf
from tfctr.names import shorten
from tfctr.values import lists
from tfctr.values.columns import LIST, is_list
from tfctr.values.faults import BadValues, list_lengths, once_an_element, refuse
from tfctr.values.ids import to_text
from tfctr.values.numbers import matches

if TYPE_CHECKING:
    from tfctr.preprocessing.lookup import Lookup

_SHORT_LIST, _LONG_LIST = 32, 256
_LARGEST_SHARE = 1e30  # Sums of such weights stay finite.


@dataclass(frozen=True)
class MultiValued(TokenLists):
    """A column with an unordered list of ids in each row, such as tags.

    Args:
        name: The column's name.
        separator: The text between two values.
        max_length: Longer lists keep only their last values. By default it is chosen from the data.
        weighted: Whether each value is written `id:weight`.
        normalize: Scale each row's weights so that their absolute values sum to 1.
        bracketed: Strip brackets around a list, as in `[a, b]`, `{a,b}` or `('a', 'b')`.
        min_count: Values seen fewer times share the id of unseen values. By default it grows with the number
            of rows.
        max_size: Only this many of the most frequent values get an id of their own.
        hash_buckets: Hash the values into this many ids, and keep no vocabulary.
        shares: The name of another feature whose vocabulary and embeddings this one uses.

    Examples:
        >>> import tfctr
        >>> schema = tfctr.Schema(features=[tfctr.MultiValued("tags")])
        >>> encoder = tfctr.FeatureEncoder(schema)
        >>> encoder.adapt(tfctr.data.read({"tags": ["red|sale", "red"]}, schema))
        >>> encoder({"tags": ["sale|red"]})["values"].numpy().tolist()
        [[0.5, 0.5]]
    """

    kind = "multi_valued"
    separator: str = "|"
    max_length: int | None = None
    weighted: bool = False
    normalize: bool = True
    bracketed: bool = False
    needs_sample = True
    forms: ClassVar[tuple[str | None, ...]] = (None, LIST, NESTED)
    for_senders = ("separator", "weighted", "bracketed")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.separator != "", "separator must be some text")
        self._require(not (self.weighted and self.separator == ":"), '":" already marks the weights')

    @property
    def joined_by(self) -> str:
        return self.separator

    @classmethod
    def recognise(cls, column: Profile) -> Choice | None:
        if (values := column.lists) is not None:
            if not len(values):
                return (None, "always empty") if column.whole else (cls(column.name), "empty in the sample")
            if pa.types.is_map(values.type) and _is_number(values.type.item_type):
                return cls.as_told(column), "maps from id to weight"
            if column.maps or pa.types.is_nested(values.type.value_type):
                return None, "nested values: flatten them to use them"
        if column.form or (column.is_text and _in_brackets(column)):
            return cls.as_told(column), "as declared" if column.form == LIST else "lists"
        if column.is_text and (separator := find_separator(column)):
            return _with_weights(
                cls(column.name, separator=separator), column
            ), f'lists joined by "{shorten(separator)}"'
        return None

    @classmethod
    def as_told(cls, column: Profile) -> MultiValued:
        if column.lists is not None:
            return _with_weights(cls(column.name, separator=_unused_separator(column.text)), column)
        if not _in_brackets(column):
            return _with_weights(cls(column.name, separator=likeliest_separator(column) or "|"), column)
        text = lists.unwrapped(column.text.filter(matches(column.text, lists.BRACKETED)))
        printed = matches(text, lists.PRINTED_LIST)
        as_it_is = matches(column.text, lists.PRINTED_LIST).sum() == len(text)
        separator = next(
            (s for s in ", " if pc.match_substring(text.filter(~printed), s).true_count),
            _unused_separator(text),
        )
        return _with_weights(cls(column.name, separator=separator, bracketed=not as_it_is), column)

    def convert(self, values: pa.Array) -> pa.Array:
        separator = self.separator
        if pa.types.is_map(values.type) or pa.types.is_struct(values.type):
            values = _weighted_lists(values)
        if is_list(values.type) and not _wraps_text(values):
            text = lists.join(values, separator)
        else:
            text = to_text(values)
            if self.bracketed:
                fix = "Save the column as Parquet, or join each list's values."
                refuse(
                    matches(text, r"(?s)^\[.*\s\.\.\.,?\s"),
                    text,
                    "is a list that NumPy printed only in part",
                    fix,
                )
                text = lists.unwrapped(text)
            if pc.starts_with(text, "[").true_count and (printed := matches(text, lists.PRINTED_LIST)).any():
                text = pc.if_else(
                    printed, lists.join(lists.parse_printed(pc.if_else(printed, text, "[]")), separator), text
                )
        if (pc.max(pc.binary_length(text)).as_py() or 0) >= lists.MAX_LIST_VALUES:
            too_long = pc.greater_equal(pc.count_substring(text, separator), lists.MAX_LIST_VALUES)
            refuse(too_long, text, f"has more than the limit of {lists.MAX_LIST_VALUES:,} values in one list")
        if self.weighted:
            once_an_element(_check_weighted, pc.split_pattern(text, separator))
        return text

    def count(self, column: pa.Array) -> TokenCounts:
        items, lengths = self.split(column)
        if self.weighted:
            items = pc.list_element(pc.split_pattern(items, ":", max_splits=1, reverse=True), 0)
        return TokenCounts(*value_counts(items), int((lengths == 0).sum()), lengths)

    def slots(self, lengths: np.ndarray, rows: np.ndarray) -> int:
        usual = lengths[np.searchsorted(np.cumsum(rows), 0.99 * rows.sum())]
        return min(max(int(lengths[-1]), 1), int(np.clip(usual, _SHORT_LIST, _LONG_LIST)))

    def encode(self, column: tf.Tensor, fitted: Fitted, lookup: Lookup) -> Encoded:
        split = tf.raw_ops.StringSplitV2(input=column, sep=self.separator)
        items = tf.strings.strip(split.values)
        present = tf.where(items != "")[:, 0]
        items, grid = (
            tf.gather(items, present),
            Grid.of(tf.gather(split.indices[:, 0], present), column, fitted["slots"]),
        )
        if self.weighted:
            whole, items = items, tf.strings.regex_replace(items, ":[^:]*$", "")
            require(tf.reduce_all(whole != items), f"Each value of the column {self.name} must be id:weight.")
            weights = tf.strings.to_number(tf.strings.regex_replace(whole, "(?s)^.*:", ""))
            weights = bounded(weights, _LARGEST_SHARE if self.normalize else LARGEST_VALUE)
        else:
            weights = tf.ones_like(items, tf.float32)
        ids, values = grid.with_missing(lookup(items, self, lookup.owner(self)), weights)
        if self.normalize:
            values = tf.math.divide_no_nan(values, tf.reduce_sum(tf.abs(values), axis=1, keepdims=True))
        return Encoded(ids, values)

    def spelt(self, place: int, id_: str) -> str:
        return f"{id_}:{place + 1}" if self.weighted else id_

    @property
    def request_wording(self) -> str:
        return f"one string (its items joined by {self.separator})"

    def check_request(self, column: tf.Tensor) -> list[tf.Operation]:
        """The readers take a printed list's brackets and quotes off. In a request they would spoil ids."""
        printed = lists.PRINTED_LIST + r"|(?s)(\[|\{|[A-Za-z]+\().*[\]})]" * self.bracketed
        message = f"The column {self.name} takes its items joined by {self.separator}, and no printed list."
        return [require(~tf.reduce_any(tf.strings.regex_full_match(column, printed)), message)]


def _in_brackets(column: Profile) -> bool:
    """Whether the values are printed lists, and not such as `(none)` or JSON objects."""
    bracketed = matches(column.text, lists.BRACKETED)
    if (
        column.share(bracketed) < MOSTLY
        or column.share(matches(column.text, r"""^\[?\{\s*["'].*["']\s*:""")) > 0.5
    ):
        return False
    printed = matches(lists.unwrapped(column.text), lists.PRINTED_LIST)
    return column.share(printed) >= MOSTLY or bool(
        matches(column.text, r"^\w*[({][^)]*,|^\[[^\]]*[, ]").any()
    )


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def _unused_separator(text: pa.Array) -> str:
    """Lists are joined for serving, by a separator that no value holds."""
    return next((s for s in "|^;~" if not pc.match_substring(text, s).true_count), "\x1f")


def _with_weights(feature: MultiValued, column: Profile) -> MultiValued:
    try:
        joined = feature.convert(
            evenly(column.text.filter(column.given), JUDGED_LISTS) if column.lists is None else column.lists,
        )
    except BadValues:
        return feature  # Reading the rows will say which.
    weighted = column.maps or _has_weights(pc.split_pattern(joined, feature.separator))
    return dataclasses.replace(feature, weighted=weighted)


def _has_weights(rows: pa.Array) -> bool:
    """Tells `shoes:0.7|hats:0.3` and `shoes:2|hats:1` from ids such as `tag:17|tag:52`."""
    items = pc.ascii_trim_whitespace(rows.flatten())
    items = items.filter(pc.not_equal(items, ""))
    weighted = lists.is_weighted(items)
    if not len(items) or weighted.mean() < 0.95:
        return False
    pairs = pc.split_pattern(items.filter(weighted), ":", max_splits=1, reverse=True)
    ids, weights = pc.list_element(pairs, 0), pc.list_element(pairs, 1)
    if matches(weights, r"\.").any():
        return True
    return not matches(weights, r"^0\d").any() and len(pc.unique(ids)) >= len(pc.unique(weights))


def _wraps_text(rows: pa.Array) -> bool:
    """tf.Example wraps every value in a list, also text that is itself a joined list."""
    return pa.types.is_binary(rows.type.value_type) and list_lengths(rows).max(initial=0) <= 1


def _weighted_lists(maps: pa.Array) -> pa.Array:
    rows = [dict(row or ()).items() for row in maps.to_pylist()]
    pairs = [[f"{key}:{weight}" for key, weight in row if weight is not None] for row in rows]
    return pa.array(pairs, pa.list_(pa.string()))


def _check_weighted(elements: pa.Array) -> pa.Array:
    refuse(~lists.is_weighted(elements), elements, "is not id:weight, with a finite weight")
    return elements
