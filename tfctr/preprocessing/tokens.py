"""The ids in a column of Arrow text, as statistics count them. `encodings` does the same in the graph."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.schema import MultiValued, SparseRow, Tokens

WHOLE_NUMBER = r"^-?\d+(\.0+)?$"
POINT_ZERO = r"^(-?\d+)\.0+$"


class TokenCounts(NamedTuple):
    values: pa.Array  # distinct, never empty text
    counts: np.ndarray
    missing: int  # rows with no id
    lengths: np.ndarray | None = None  # ids a row, for lists
    fields: np.ndarray | None = None  # the distinct fields of libffm rows


def count_tokens(feature: Tokens, column: pa.Array) -> TokenCounts:
    if not isinstance(feature, MultiValued | SparseRow):
        values, counts = _value_counts(column)
        return TokenCounts(values, counts, len(column) - int(counts.sum()))
    items, lengths = split_list(feature, column)
    fields = None
    if isinstance(feature, SparseRow):
        parts = pc.split_pattern(items, ":")
        items = pc.list_element(parts, int(feature.field_aware))
        if feature.field_aware:
            fields = pc.unique(pc.list_element(parts, 0)).cast(pa.int64()).to_numpy()
    elif feature.weighted:
        items = pc.list_element(pc.split_pattern(items, ":", max_splits=1, reverse=True), 0)
    return TokenCounts(*_value_counts(items), int((lengths == 0).sum()), lengths, fields)


def split_list(feature: MultiValued | SparseRow, column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Every non-empty item of a column of lists, and how many each row has."""
    lists = pc.split_pattern(column, feature.separator if isinstance(feature, MultiValued) else " ")
    items = pc.ascii_trim_whitespace(lists.flatten())
    present = pc.not_equal(items, "")
    rows = pc.list_parent_indices(lists).filter(present).to_numpy()
    return items.filter(present), np.bincount(rows, minlength=len(column))


def _value_counts(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    coded = pc.dictionary_encode(column)
    counts = np.bincount(coded.indices.to_numpy(), minlength=len(coded.dictionary))
    used = (counts > 0) & (pc.binary_length(coded.dictionary).to_numpy() > 0)
    return coded.dictionary.filter(used), counts[used]


class WholeNumberCheck:
    """Decides whether `12345.0` means `12345` in a column.

    It does where pandas may have made the ids floats, and not where a fraction means something
    (versions `1.0`, `1.1` and `1.10`).
    """

    def __init__(self) -> None:
        self._all_whole = True
        self._point_zero = False
        self._other_dot = False

    def update(self, values: pa.Array) -> None:
        if self._other_dot or not len(values):
            return
        self._all_whole = self._all_whole and pc.all(pc.match_substring_regex(values, WHOLE_NUMBER)).as_py()
        # One scan of the bytes rules most columns out, at a tenth of the cost of matching each value.
        if b"." in values.buffers()[2].to_pybytes():
            dotted = values.filter(pc.match_substring(values, "."))
            point_zeros = pc.match_substring_regex(dotted, POINT_ZERO).true_count
            self._point_zero |= point_zeros > 0
            self._other_dot |= point_zeros < len(dotted)

    @property
    def holds(self) -> bool:
        return not self._other_dot and (self._all_whole or self._point_zero)
