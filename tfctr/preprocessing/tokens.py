"""The ids in a column of Arrow text, as statistics count them. `encodings` does the same in the graph."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.schema import MultiValued, SparseRow, Tokens

POINT_ZERO = r"^(-?\d+)(?:\.0+|,0)$"  # Not 1,000, which may be a thousand.
LEADING_ZEROS = r"(^|[\s:])0+(\d)"  # A libffm id is an integer, so 007 is 7.
_DECIMAL = r"^-?\d+[.,]\d"


class TokenCounts(NamedTuple):
    values: pa.Array  # never empty text; one may recur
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
        tokens, counts = _value_counts(items)  # Most recur, so each is parsed once.
        parts = pc.split_pattern(tokens, ":")
        values = pc.replace_substring_regex(
            pc.list_element(parts, int(feature.field_aware)), LEADING_ZEROS, r"\1\2"
        )
        if feature.field_aware:
            fields = pc.unique(pc.list_element(parts, 0)).cast(pa.int64()).to_numpy()
    else:
        if feature.weighted:
            items = pc.list_element(pc.split_pattern(items, ":", max_splits=1, reverse=True), 0)
        values, counts = _value_counts(items)
    return TokenCounts(values, counts, int((lengths == 0).sum()), lengths, fields)


def separator_of(feature: MultiValued | SparseRow) -> str:
    return feature.separator if isinstance(feature, MultiValued) else " "


def split_list(feature: MultiValued | SparseRow, column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Every non-empty item of a column of lists, and how many each row has."""
    lists = pc.split_pattern(column, separator_of(feature))
    # The reader has already put single spaces between a libffm line's tokens.
    items = lists.flatten() if isinstance(feature, SparseRow) else pc.ascii_trim_whitespace(lists.flatten())
    present = pc.not_equal(items, "")
    if present.true_count == len(items):
        return items, np.diff(lists.offsets.to_numpy())
    rows = pc.list_parent_indices(lists).filter(present).to_numpy()
    return items.filter(present), np.bincount(rows, minlength=len(column))


def _value_counts(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    coded = pc.dictionary_encode(column)
    counts = np.bincount(coded.indices.to_numpy(), minlength=len(coded.dictionary))
    used = (counts > 0) & (pc.binary_length(coded.dictionary).to_numpy() > 0)
    return coded.dictionary.filter(used), counts[used]


class WholeNumberCheck:
    """Decides whether `12345.0` means `12345` in a column.

    It does where pandas has made the ids floats, or may yet: half of the values are whole numbers.
    It does not where a fraction means something (versions `1.0`, `1.1` and `1.10`). Other text, such as
    hexadecimal ids, is spared the rewriting.
    """

    def __init__(self) -> None:
        self.point_zero = False
        self._fraction = False
        self._values = self._whole = 0

    def update(self, values: pa.Array) -> None:
        if not len(values):
            return
        self._values += len(values)
        # One scan of the bytes rules most columns out, at a tenth of the cost of matching each value.
        text = values.buffers()[2].to_pybytes()
        self._whole += pc.ascii_is_decimal(pc.ascii_ltrim(values, "-") if b"-" in text else values).true_count
        if (b"." in text or b"," in text) and not (self.point_zero and self._fraction):
            decimals = values.filter(pc.match_substring_regex(values, _DECIMAL))
            point_zeros = pc.match_substring_regex(decimals, POINT_ZERO).true_count
            self.point_zero |= point_zeros > 0
            self._fraction |= point_zeros < len(decimals)

    @property
    def holds(self) -> bool:
        return not self._fraction and (self.point_zero or 2 * self._whole >= self._values)
