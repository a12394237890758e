"""What the kinds with a vocabulary share."""

from __future__ import annotations

import dataclasses
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.features.base import (
    Counted,
    Feature,
    Fitted,
)
from tfctr.features.counters import TokenCounter, TokenCounts
from tfctr.layout import Field
from tfctr.typed_fields import Name

if TYPE_CHECKING:
    from tfctr.preprocessing.lookup import Lookup

POINT_ZERO = r"^(-?\d+)(?:\.0+|,0)$"  # Not 1,000, which may be a thousand.
_DECIMAL = r"^-?\d+[.,]\d"


@dataclass(frozen=True)
class Tokens(Feature):
    """A column of ids, looked up in a vocabulary.

    Values seen fewer than `min_count` times, or beyond the `max_size` most frequent, share one row.
    `hash_buckets` hashes values instead. `shares` names a feature whose vocabulary this one uses.
    """

    _: KW_ONLY
    min_count: int | None = None
    max_size: int | None = None
    hash_buckets: int | None = None
    shares: Name | None = None
    set_by: ClassVar = {
        "min_count": "min_count",
        "max_vocabulary": "max_size",
        "hash_buckets": "hash_buckets",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_counts("min_count", "max_size", "hash_buckets")

    @property
    def vocabulary(self) -> str:
        return self.shares or self.name

    def alone(self) -> Tokens:
        return dataclasses.replace(self, shares=None)

    def count(self, column: pa.Array) -> TokenCounts:
        """The ids in converted text. `encode` must find the same ones."""
        values, counts = value_counts(column)
        return TokenCounts(values, counts, len(column) - int(counts.sum()))

    def counter(self) -> TokenCounter:
        return TokenCounter(self.count)

    def fit(self, counted: Counted) -> Fitted:
        return {"whole_numbers": counted.summary.get("whole_numbers", False)}

    def fields(self, fitted: Fitted, lookup: Lookup) -> list[Field]:
        return [lookup.field(self, fitted.get("slots", 1))]


def value_counts(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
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

    def merge(self, other: WholeNumberCheck) -> None:
        self.point_zero, self._fraction = (
            self.point_zero or other.point_zero,
            self._fraction or other._fraction,
        )
        self._values, self._whole = self._values + other._values, self._whole + other._whole

    @property
    def holds(self) -> bool:
        return not self._fraction and (self.point_zero or 2 * self._whole >= self._values)
