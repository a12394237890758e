"""Ids as text, spelt the same whatever type a format gave them."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.values.columns import is_list, plain
from tfctr.values.faults import BadValues, list_lengths, once_a_value, refuse


def single(column: pa.Array) -> pa.Array:
    """One value a row. tf.Example holds every feature as a list, of one value or none."""
    if not is_list(column.type):
        return column
    lengths = list_lengths(column)
    refuse(
        lengths > 1, column, "is a list, where one value is expected", "Pass the column as --multi-valued."
    )
    return plain(column.flatten()).take(pa.array(np.cumsum(lengths) - 1, mask=lengths == 0))


def to_categories(column: pa.Array) -> pa.DictionaryArray:
    column = single(column)
    if pa.types.is_nested(column.type) or pa.types.is_null(column.type) or column.type == pa.float16():
        column = to_text(column)
    if not pa.types.is_dictionary(column.type):
        column = column.dictionary_encode(null_encoding="encode")
    try:
        text = to_text(column.dictionary)
    except BadValues:
        once_a_value(to_text, column)  # Raises again, about rows.
        raise
    # Each writer of CSV spells a boolean its own way, and pandas reads them all back as one type.
    if (booleans := pc.is_in(text, pa.array(["True", "TRUE", "False", "FALSE"]))).true_count:
        text = pc.if_else(booleans, pc.ascii_lower(text), text)
    if text.equals(column.dictionary):
        return column
    merged = text.dictionary_encode()
    indices = column.indices if len(merged.dictionary) == len(text) else merged.indices.take(column.indices)
    return pa.DictionaryArray.from_arrays(indices, merged.dictionary, safe=False)


def to_text(values: pa.Array) -> pa.Array:
    """Text without padding; "" where missing. Floats are spelt as pandas writes them to CSV."""
    return pc.ascii_trim_whitespace(_spell(plain(single(values)))).fill_null("")


def _spell(values: pa.Array) -> pa.Array:
    kind = values.type
    if pa.types.is_floating(kind):
        return _spell_floats(values)
    if pa.types.is_decimal(kind):  # Without the zeros that the type's scale pads it with.
        text = pc.replace_substring_regex(values.cast(pa.string()), r"^0E-\d+$", "0")
        return pc.replace_substring_regex(text, r"\.0+$|(\.\d*[1-9])0+$", r"\1")
    if pa.types.is_boolean(kind):
        return pc.if_else(values, "true", "false")
    if pa.types.is_timestamp(kind):
        text = values.cast(pa.timestamp(kind.unit)).cast(pa.string())
        return pc.replace_substring_regex(text, r"\.0+$", "")
    if pa.types.is_nested(kind):
        refuse(values.is_valid(), values, "is a nested value", "Flatten the column.", skippable=False)
        return pa.nulls(len(values), pa.string())
    try:
        return values.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.array([None if value is None else _spell_bytes(value) for value in values.to_pylist()])


def _spell_floats(values: pa.Array) -> pa.Array:
    numbers = values.to_numpy(zero_copy_only=False)
    inexact = np.isfinite(numbers) & (np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1))
    cause = f"is a {numbers.dtype} too large to be an exact id"
    refuse(inexact, values, cause, "Store the column as text or integers.", skippable=False)
    text = numbers.astype(str).astype(object)
    whole = np.isfinite(numbers) & (numbers == np.rint(numbers))
    text[whole] = [f"{number}.0" for number in numbers[whole].astype(np.int64).tolist()]  # Never 1e+06.
    return pa.array(text, pa.string(), mask=np.isnan(numbers))


def _spell_bytes(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.hex()
