"""How a conversion reports the values that it cannot take."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

FIX = "Fix the value, or pass --skip-bad-rows."


class BadValues(Exception):
    """`cause` finishes a sentence that starts with the first bad value. `rows` marks all of them."""

    def __init__(self, rows: np.ndarray, value: object, cause: str, fix: str, skippable: bool) -> None:
        super().__init__(cause)
        self.rows, self.value, self.cause, self.fix, self.skippable = rows, value, cause, fix, skippable


def refuse(
    bad: np.ndarray | pa.Array,
    values: pa.Array,
    cause: str,
    fix: str = FIX,
    *,
    skippable: bool = True,
) -> None:
    """Raise if any value is bad. An ambiguity is not `skippable`: the rows are sound."""
    if isinstance(bad, pa.Array):
        if not bad.true_count:
            return
        bad = bad.fill_null(False).to_numpy(zero_copy_only=False)
    if bad.any():
        raise BadValues(bad, values[int(bad.argmax())].as_py(), cause, fix, skippable)


def once_a_value(convert: Callable[[pa.Array], pa.Array], column: pa.Array) -> pa.Array:
    """Convert a column; if it is a dictionary, only its distinct values."""
    if not pa.types.is_dictionary(column.type):
        return convert(column)
    try:
        return convert(column.dictionary).take(column.indices)
    except BadValues as bad:
        bad.rows = bad.rows[column.indices.to_numpy()]
        bad.value = column[int(bad.rows.argmax())].as_py()
        raise


def once_an_element(convert: Callable[[pa.Array], pa.Array], lists: pa.Array) -> pa.Array:
    """Convert the elements of a list column, giving them end to end."""
    try:
        return convert(lists.flatten())
    except BadValues as bad:
        rows = np.repeat(np.arange(len(lists)), list_lengths(lists))[bad.rows]
        bad.rows = np.isin(np.arange(len(lists)), rows)
        raise


def list_lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()
