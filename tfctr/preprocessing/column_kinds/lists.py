"""Multi-valued fields and vectors."""

from __future__ import annotations

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.data.values import lists
from tfctr.data.values.faults import BadValues, list_lengths
from tfctr.data.values.numbers import NUMBER, matches
from tfctr.preprocessing.column_kinds.profile import JUDGED_LISTS, MOSTLY, Choice, Profile
from tfctr.schema import MAX_LIST_LENGTH, MultiValued, Vector

_LIST_SHARE = 0.02  # Of the rows, which must hold a separator: most lists may have one value.
_NUMBER_LIST = rf"^[\[({{]?\s*{NUMBER}(?:[\s,;|^]+(?:{NUMBER}|nan))+\s*[\])}}]?$"


def as_list(column: Profile) -> Choice | None:
    text = column.text.filter(column.given).slice(0, JUDGED_LISTS)
    of_numbers = matches(text, _NUMBER_LIST)
    if of_numbers.sum() >= MOSTLY * len(text) > 0 and matches(text, r"\.\d").any():
        vector = _as_vector(column.name, lists.split_numbers(text.filter(of_numbers)))
        if vector[0]:
            return vector
    printed = matches(column.text, lists.PRINTED_LIST)
    if column.share(printed) >= MOSTLY:
        return as_multi_valued(column), "lists"
    for separator in "|^":
        if _share_holding(column, separator) >= _LIST_SHARE:
            feature = as_multi_valued(column)
            return feature, f'lists joined by "{feature.separator}"'
    return None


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
    printed = matches(column.text, lists.PRINTED_LIST)
    if column.lists is None and column.share(printed) < MOSTLY:
        shares = {s: _share_holding(column, s) for s in "|^;, "}
        separator = next(
            (s for s, share in shares.items() if share >= _LIST_SHARE), max(shares, key=shares.__getitem__)
        )
    else:
        # Lists are joined for serving, by a separator that no value holds.
        text = column.text.filter(printed) if column.lists is None else column.text
        separator = next((s for s in "|^;~" if not pc.match_substring(text, s).true_count), "\x1f")
    feature = MultiValued(column.name, separator=separator)
    try:
        joined = lists.to_joined(
            feature, column.text.slice(0, JUDGED_LISTS) if column.lists is None else column.lists
        )
    except BadValues:
        return feature  # Reading the rows will say which.
    weighted = column.maps or _has_weights(pc.split_pattern(joined, separator))
    return dataclasses.replace(feature, weighted=weighted)


def _share_holding(column: Profile, separator: str) -> float:
    return column.share(pc.match_substring(column.text, separator).to_numpy(zero_copy_only=False))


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
