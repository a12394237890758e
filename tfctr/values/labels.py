"""Labels."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.names import listed
from tfctr.values.faults import FIX, BadValues, refuse
from tfctr.values.ids import to_text
from tfctr.values.numbers import NumberReader, to_float32, without_missing

_NO_LABEL = "is no label: every row needs one"
_NAME_THE_POSITIVE = "pass --positive VALUE with the label's value for a click"
_NOT_BINARY = "is not a binary label (0/1, -1/+1, true/false or yes/no)"
_POINT_ZERO = r"^(-?\d+)[.,]0+$"


class FiniteLabels:
    def __init__(self, numbers: NumberReader | None = None) -> None:
        self._numbers = numbers or NumberReader()

    def __call__(self, values: pa.Array) -> pa.Array:
        labels = self._read(values)
        refuse(np.isinf(labels), values, "is not a finite number")
        return pa.array(labels)

    def _read(self, values: pa.Array) -> np.ndarray:
        labels = self._numbers(values).to_numpy()
        refuse(np.isnan(labels), values, _NO_LABEL)
        return labels


class BinaryLabels(FiniteLabels):
    """Reads the labels of one file, and remembers whether it writes a negative as 0 or as -1."""

    def __init__(self) -> None:
        super().__init__(
            NumberReader(f"Fix the value, {_NAME_THE_POSITIVE}, or pass --task multiclass.", _NOT_BINARY)
        )
        self._negative: float | None = None

    def __call__(self, values: pa.Array) -> pa.Array:
        labels = self._read(values)
        fix = f"Fix the value, {_NAME_THE_POSITIVE}, or pass --task regression for ratings and amounts."
        fix += " For clicks out of impressions, pass --trials COL."
        refuse(~np.isin(labels, (-1, 0, 1)), values, _NOT_BINARY, fix)
        negative = labels < 1
        if self._negative is None and negative.any():
            self._negative = labels[negative.argmax()]
        cause = "is a third label value: the column has both 0 and -1"
        refuse(
            negative & (labels != self._negative),
            values,
            cause,
            "Use 0/1 or -1/+1, or pass --positive 1.",
            skippable=False,
        )
        return to_float32(~negative)


class PositiveLabels:
    """1 for one value, in any case, and 0 for every other. `2.0` is `2`."""

    def __init__(self, positive: str) -> None:
        self._positive = label_text(pa.array([positive.lower()]))[0]

    def __call__(self, values: pa.Array) -> pa.Array:
        text = pc.utf8_lower(label_text(values))
        refuse(pc.equal(text, ""), values, _NO_LABEL)
        return pc.equal(text, self._positive).cast(pa.float32())


class ClassLabels:
    """Each class's place among the model's, in any letter case."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes, self._known = classes, pc.utf8_lower(pa.array(classes, pa.string()))

    def __call__(self, values: pa.Array) -> pa.Array:
        text = pc.utf8_lower(label_text(values))
        refuse(pc.equal(text, ""), values, _NO_LABEL)
        places = pc.index_in(text, self._known)
        fix = f"{FIX} For a new class, train into a new folder on rows that have it."
        refuse(
            places.is_null(), values, f"is not one of the model's classes ({listed(self._classes, 20)})", fix
        )
        return places.cast(pa.float32())


class OptionalLabels:
    """One of several labels, which is NaN where it is empty."""

    def __init__(self, read: Callable[[pa.Array], pa.Array]) -> None:
        self._read = read

    def __call__(self, values: pa.Array) -> pa.Array:
        given = without_missing(to_text(values)).is_valid().to_numpy(zero_copy_only=False)
        labels = np.full(len(values), np.nan, np.float32)
        try:
            labels[given] = self._read(values.filter(given)) if given.any() else []
        except BadValues as bad:
            bad.rows = np.isin(np.arange(len(values)), np.flatnonzero(given)[bad.rows])
            raise
        return pa.array(labels)


def label_text(values: pa.Array) -> pa.Array:
    """`2.0` is `2`."""
    return pc.replace_substring_regex(to_text(values), _POINT_ZERO, r"\1")
