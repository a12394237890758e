"""Labels."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.values.faults import refuse
from tfctr.values.ids import to_text
from tfctr.values.numbers import NumberReader, to_float32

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
        super().__init__(NumberReader(f"Fix the value, or {_NAME_THE_POSITIVE}.", _NOT_BINARY))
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
        self._positive = re.sub(_POINT_ZERO, r"\1", positive.lower())

    def __call__(self, values: pa.Array) -> pa.Array:
        text = pc.replace_substring_regex(pc.utf8_lower(to_text(values)), _POINT_ZERO, r"\1")
        refuse(pc.equal(text, ""), values, _NO_LABEL)
        return pc.equal(text, self._positive).cast(pa.float32())
