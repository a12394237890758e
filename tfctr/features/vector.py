"""A fixed number of numbers a row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from tfctr.features.base import (
    MISSING,
    Counted,
    Encoded,
    Feature,
    Fitted,
)
from tfctr.features.bins import BOUND, DIVISORS
from tfctr.features.profile import JUDGED_LISTS, MOSTLY, NESTED, Choice, Profile, evenly
from tfctr.layout import PADDING, Field
from tfctr.lazy import tf
from tfctr.registry import MAX_LIST_LENGTH
from tfctr.values import lists
from tfctr.values.columns import VECTOR, is_list, plain
from tfctr.values.faults import list_lengths, once_an_element, refuse
from tfctr.values.ids import to_text
from tfctr.values.numbers import NUMBER, NumberReader, matches

if TYPE_CHECKING:
    from tfctr.preprocessing.lookup import Lookup

_NUMBER_LIST = rf"^[\[({{]?\s*{NUMBER}(?:[\s,;|^]+(?:{NUMBER}|nan))+\s*[\])}}]?$"


@dataclass(frozen=True)
class Vector(Feature):
    """A column with a fixed number of numbers in each row, such as a pretrained embedding.

    Args:
        name: The column's name.
        dim: How many numbers each row has.

    Examples:
        >>> import tfctr
        >>> schema = tfctr.Schema(features=[tfctr.Vector("image", dim=2)])
        >>> encoder = tfctr.FeatureEncoder(schema)
        >>> encoder.adapt(tfctr.data.read({"image": [[0.6, 0.8], [1.0, 0.0]]}, schema))
        >>> encoder.layout.num_slots
        2
    """

    kind = "vector"
    dim: int
    dtype = "float32"
    forms = (None, VECTOR, NESTED)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_counts("dim", most=MAX_LIST_LENGTH)

    @property
    def shape(self) -> tuple[int]:
        return (self.dim,)

    @classmethod
    def recognise(cls, column: Profile) -> Choice | None:
        if (values := column.lists) is not None:
            if column.maps or not len(values) or not pa.types.is_floating(values.type.value_type):
                return None
            numbers = np.nan_to_num(values.flatten().to_numpy(zero_copy_only=False))
            return (
                _of_usual_length(column.name, values)
                if np.ptp(list_lengths(values)) == 0 or (numbers % 1).any()
                else None
            )
        text = evenly(column.text.filter(column.given), JUDGED_LISTS)
        if column.form:
            return (
                _of_usual_length(column.name, lists.split_numbers(text))
                if len(text)
                else (None, "empty in the sample")
            )
        if not column.is_text or not matches(text, r"\.\d").any() or column.is_numbers:
            return None
        of_numbers = matches(lists.unwrapped(text), _NUMBER_LIST)
        if of_numbers.mean() < MOSTLY:
            return None
        choice = _of_usual_length(column.name, lists.split_numbers(text.filter(of_numbers)))
        return choice if choice[0] else None

    def convert(self, values: pa.Array) -> pa.Array:
        rows = values if is_list(values.type) else lists.split_numbers(to_text(values))
        lengths = list_lengths(rows)
        refuse((lengths != 0) & (lengths != self.dim), values, f"does not have {self.dim:,} numbers")
        numbers = once_an_element(lambda elements: NumberReader()(plain(elements)), rows)
        vectors = self.missing(len(rows))
        vectors[lengths != 0] = numbers.to_numpy().reshape(-1, self.dim)
        return self.to_arrow(vectors)

    def fit(self, counted: Counted) -> Fitted:
        norms = counted.sample
        return {"norm": float(np.median(norms[norms > 0]).clip(*DIVISORS)) if norms.any() else 1.0}

    def fields(self, fitted: Fitted, lookup: Lookup) -> list[Field]:
        return [Field(self.name, self.dim + 1, self.dim, reserved=1)]

    def encode(self, column: tf.Tensor, fitted: Fitted, lookup: Lookup) -> Encoded:
        """One slot a dimension, scaled so that a typical vector has length 1."""
        ids, absent = np.arange(1, self.dim + 1, dtype=np.int32), tf.math.is_nan(column)
        missing = tf.reduce_all(absent, axis=1, keepdims=True) & (ids == 1)
        values = tf.where(absent, 0.0, tf.clip_by_value(column / fitted["norm"], -BOUND, BOUND))
        return Encoded(
            tf.where(missing, MISSING, tf.where(absent, PADDING, ids)), tf.where(missing, 1.0, values)
        )

    def made_up(self, rows: int, random: np.random.Generator, ids: Sequence[str]) -> np.ndarray:
        return random.normal(size=(rows, self.dim)).round(2).astype(np.float32)


def _of_usual_length(name: str, values: pa.Array) -> Choice:
    lengths = np.bincount(list_lengths(values))
    dim = int(lengths.argmax())
    if lengths[dim] < MOSTLY * len(values):
        return None, "lists of decimals that differ in length"
    if dim > MAX_LIST_LENGTH:
        return None, f"vectors longer than the limit of {MAX_LIST_LENGTH:,}"
    return Vector(name, dim), f"lists of {dim:,} decimals"
