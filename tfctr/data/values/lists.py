"""Multi-valued fields, vectors and libffm rows."""

from __future__ import annotations

import ast
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.data.table import is_list, plain
from tfctr.data.values.faults import list_lengths, once_an_element, refuse
from tfctr.data.values.ids import to_text
from tfctr.data.values.numbers import NUMBER, NumberReader, matches, without_missing
from tfctr.schema import MultiValued, SparseRow, Vector

MAX_LIST_VALUES = 1_000_000
_FINITE = r"[+-]?(?:\d{1,30}(?:\.\d*)?|\.\d+)(?:[eE](?:-\d+|\+?0*(?:[0-2]?\d|3[0-7])))?"
_ITEM = rf"""(?:{NUMBER}|nan|None|null|"(?:[^"\\]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
# A list as JSON, Python or NumPy prints it, which is how pandas saves a list column to CSV.
PRINTED_LIST = rf"^\[\s*(?:{_ITEM}(?:[,\s]+{_ITEM})*)?\s*\]$"
_TYPE = "(?:set|WrappedArray|ArraySeq|ArrayBuffer|List|Vector)"  # Python prints set(), and Scala List(a, b).
BRACKETED = rf"(?s)^(?:array\(\[.*\].*\)|\[.*\]|{_TYPE}?\(.*\)|\{{.*\}})$"


def to_joined(feature: MultiValued, values: pa.Array) -> pa.Array:
    separator = feature.separator
    if pa.types.is_map(values.type) or pa.types.is_struct(values.type):
        values = _weighted_lists(values)
    if is_list(values.type) and not _wraps_text(values):
        text = _join(values, separator)
    else:
        text = to_text(values)
        if feature.bracketed:
            fix = "Save the column as Parquet, or join each list's values."
            refuse(
                matches(text, r"(?s)^\[.*\s\.\.\.,?\s"),
                text,
                "is a list that NumPy printed only in part",
                fix,
            )
            text = unwrapped(text)
        if pc.starts_with(text, "[").true_count and (printed := matches(text, PRINTED_LIST)).any():
            text = pc.if_else(printed, _join(parse_printed(pc.if_else(printed, text, "[]")), separator), text)
    if (pc.max(pc.binary_length(text)).as_py() or 0) >= MAX_LIST_VALUES:
        too_long = pc.greater_equal(pc.count_substring(text, separator), MAX_LIST_VALUES)
        refuse(too_long, text, f"has more than the limit of {MAX_LIST_VALUES:,} values in one list")
    if feature.weighted:
        once_an_element(_check_weighted, pc.split_pattern(text, separator))
    return text


def _wraps_text(lists: pa.Array) -> bool:
    """tf.Example wraps every value in a list, also text that is itself a joined list."""
    return pa.types.is_binary(lists.type.value_type) and list_lengths(lists).max(initial=0) <= 1


def unwrapped(text: pa.Array) -> pa.Array:
    """Lists in any brackets as printed lists or, where their values have no quotes, without the brackets."""
    inner = pc.replace_substring_regex(text, rf"(?s)^array\((\[.*\]).*|^{_TYPE}(\(.*\))$", r"\1\2")
    inner = pc.ascii_rtrim(pc.utf8_slice_codeunits(inner, 1, -1), ", ")
    inner = pc.replace_substring_regex(inner, r"np\.\w+\(('[^']*'|[^()]*)\)", r"\1")  # np.int64(7)
    printed = pc.binary_join_element_wise("[", inner, "]", "")
    return pc.if_else(
        matches(text, BRACKETED), pc.if_else(matches(printed, PRINTED_LIST), printed, inner), text
    )


def is_weighted(elements: pa.Array) -> np.ndarray:
    return matches(elements, rf"^(?:.+:{_FINITE})?$")


def parse_printed(text: pa.Array) -> pa.Array:
    if not pc.match_substring_regex(text, "['\"]").true_count:
        return split_numbers(text)
    rows = [[_unquote(item) for item in re.findall(_ITEM, row)] for row in text.to_pylist()]
    return pa.array(rows, pa.list_(pa.string()))


def split_numbers(text: pa.Array) -> pa.Array:
    """Lists from text such as `[0.1, 0.2]`, `0.1 0.2` or `0.1|0.2`."""
    if pc.match_substring(text, "(").true_count:
        text = unwrapped(text)
    inner = pc.ascii_trim(without_missing(text), "[](){} \t\n")
    inner = pc.if_else(pc.equal(inner, ""), None, inner)
    for separator in "|^;,":
        if pc.match_substring(inner, separator).true_count:
            return pc.split_pattern(inner, separator)
    return pc.ascii_split_whitespace(inner)


def _unquote(item: str) -> str:
    if item[0] not in "'\"":
        return item
    try:
        text = (
            item[1:-1] if "\\" not in item else json.loads(item) if item[0] == '"' else ast.literal_eval(item)
        )
    except (ValueError, SyntaxError):
        text = item[1:-1]
    return text.encode(errors="backslashreplace").decode()


def _weighted_lists(maps: pa.Array) -> pa.Array:
    rows = [dict(row or ()).items() for row in maps.to_pylist()]
    pairs = [[f"{key}:{weight}" for key, weight in row if weight is not None] for row in rows]
    return pa.array(pairs, pa.list_(pa.string()))


def _join(lists: pa.Array, separator: str) -> pa.Array:
    def spell(elements: pa.Array) -> pa.Array:
        text = to_text(elements)
        fix = "Give the feature another separator in the schema file."
        refuse(pc.match_substring(text, separator), text, f'holds the separator "{separator}"', fix)
        return text

    offsets = np.concatenate([[0], np.cumsum(list_lengths(lists))]).astype(np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, once_an_element(spell, lists)), separator)


def _check_weighted(elements: pa.Array) -> pa.Array:
    refuse(~is_weighted(elements), elements, "is not id:weight, with a finite weight")
    return elements


def to_vectors(feature: Vector, values: pa.Array) -> pa.Array:
    lists = values if is_list(values.type) else split_numbers(to_text(values))
    lengths = list_lengths(lists)
    refuse((lengths != 0) & (lengths != feature.dim), values, f"does not have {feature.dim:,} numbers")
    numbers = once_an_element(lambda elements: NumberReader()(plain(elements)), lists)
    vectors = np.full((len(lists), feature.dim), np.nan, np.float32)
    vectors[lengths != 0] = numbers.to_numpy().reshape(-1, feature.dim)
    return pa.FixedSizeListArray.from_arrays(pa.array(vectors.reshape(-1)), feature.dim)


def to_sparse_row(feature: SparseRow, values: pa.Array) -> pa.Array:
    token = (r"\d{1,4}:" if feature.field_aware else "") + rf"\d+:{_FINITE}"
    text = _join(values, " ") if is_list(values.type) else to_text(values)
    if matches(text, rf"^(?:{token}(?: {token})*)?$").all():
        return text

    def check(tokens: pa.Array) -> pa.Array:
        shape = "field:id:value, with a field below 10,000" if feature.field_aware else "id:value"
        refuse(~matches(tokens, rf"^(?:{token})?$"), tokens, f"is not {shape}")
        return tokens

    tokens = pc.ascii_split_whitespace(text)
    once_an_element(check, tokens)
    return pc.binary_join(tokens, " ")
