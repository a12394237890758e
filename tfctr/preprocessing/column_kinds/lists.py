"""Multi-valued fields and vectors."""

from __future__ import annotations

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.data.names import shorten
from tfctr.data.values import lists
from tfctr.data.values.faults import BadValues, list_lengths
from tfctr.data.values.numbers import NUMBER, matches
from tfctr.preprocessing.column_kinds.profile import JUDGED_LISTS, MOSTLY, Choice, Profile, evenly
from tfctr.preprocessing.column_kinds.separators import find_separator, likeliest_separator
from tfctr.schema import MAX_LIST_LENGTH, MultiValued, Vector

_NUMBER_LIST = rf"^[\[({{]?\s*{NUMBER}(?:[\s,;|^]+(?:{NUMBER}|nan))+\s*[\])}}]?$"


def as_list(column: Profile) -> Choice | None:
    if column.type != pa.string() and not pa.types.is_binary(column.type):
        return None
    text = evenly(column.text.filter(column.given), JUDGED_LISTS)
    of_numbers = matches(lists.unwrapped(text), _NUMBER_LIST)
    if of_numbers.mean() >= MOSTLY and matches(text, r"\.\d").any() and not column.is_numbers:
        vector = _as_vector(column.name, lists.split_numbers(text.filter(of_numbers)))
        if vector[0]:
            return vector
    if _in_brackets(column):
        return as_multi_valued(column), "lists"
    if separator := find_separator(column):
        return _with_weights(
            MultiValued(column.name, separator=separator), column
        ), f'lists joined by "{shorten(separator)}"'
    return None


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


def as_declared_vector(column: Profile) -> Choice:
    text = evenly(column.text.filter(column.given), JUDGED_LISTS)
    return _as_vector(column.name, lists.split_numbers(text)) if len(text) else (None, "empty in the sample")


def as_nested(column: Profile, values: pa.Array) -> Choice:
    if not len(values):
        return (None, "always empty") if column.whole else (MultiValued(column.name), "empty in the sample")
    if pa.types.is_map(values.type) and _is_number(values.type.item_type):
        return as_multi_valued(column), "maps from id to weight"
    if column.maps or pa.types.is_nested(values.type.value_type):
        return None, "nested values: flatten them to use them"
    if pa.types.is_floating(values.type.value_type):
        numbers = values.flatten().to_numpy(zero_copy_only=False)
        if np.ptp(list_lengths(values)) == 0 or (np.nan_to_num(numbers) % 1).any():
            return _as_vector(column.name, values)
    return as_multi_valued(column), "lists"


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def _as_vector(name: str, values: pa.Array) -> Choice:
    lengths = np.bincount(list_lengths(values))
    dim = int(lengths.argmax())
    if lengths[dim] < MOSTLY * len(values):
        return None, "lists of decimals that differ in length"
    if dim > MAX_LIST_LENGTH:
        return None, f"vectors longer than the limit of {MAX_LIST_LENGTH:,}"
    return Vector(name, dim), f"lists of {dim:,} decimals"


def as_multi_valued(column: Profile) -> MultiValued:
    """The feature for a column that is known to hold lists."""
    if column.lists is not None:
        return _with_weights(MultiValued(column.name, separator=_unused_separator(column.text)), column)
    if not _in_brackets(column):
        return _with_weights(MultiValued(column.name, separator=likeliest_separator(column) or "|"), column)
    text = lists.unwrapped(column.text.filter(matches(column.text, lists.BRACKETED)))
    printed = matches(text, lists.PRINTED_LIST)
    as_it_is = matches(column.text, lists.PRINTED_LIST).sum() == len(text)
    separator = next(
        (s for s in ", " if pc.match_substring(text.filter(~printed), s).true_count), _unused_separator(text)
    )
    return _with_weights(MultiValued(column.name, separator=separator, bracketed=not as_it_is), column)


def _unused_separator(text: pa.Array) -> str:
    """Lists are joined for serving, by a separator that no value holds."""
    return next((s for s in "|^;~" if not pc.match_substring(text, s).true_count), "\x1f")


def _with_weights(feature: MultiValued, column: Profile) -> MultiValued:
    try:
        joined = lists.to_joined(
            feature,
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
