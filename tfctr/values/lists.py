"""Lists, as files and printers spell them."""

from __future__ import annotations

import ast
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.values.faults import list_lengths, once_an_element, refuse
from tfctr.values.ids import to_text
from tfctr.values.numbers import NUMBER, matches, without_missing

MAX_LIST_VALUES = 1_000_000
FINITE = r"[+-]?(?:\d{1,30}(?:\.\d*)?|\.\d+)(?:[eE](?:-\d+|\+?0*(?:[0-2]?\d|3[0-7])))?"
_ITEM = rf"""(?:{NUMBER}|nan|None|null|"(?:[^"\\]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
# A list as JSON, Python or NumPy prints it, which is how pandas saves a list column to CSV.
PRINTED_LIST = rf"^\[\s*(?:{_ITEM}(?:[,\s]+{_ITEM})*)?\s*\]$"
_TYPE = "(?:set|WrappedArray|ArraySeq|ArrayBuffer|List|Vector)"  # Python prints set(), and Scala List(a, b).
BRACKETED = rf"(?s)^(?:array\(\[.*\].*\)|\[.*\]|{_TYPE}?\(.*\)|\{{.*\}})$"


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
    return matches(elements, rf"^(?:.+:{FINITE})?$")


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


def join(lists: pa.Array, separator: str) -> pa.Array:
    def spell(elements: pa.Array) -> pa.Array:
        text = to_text(elements)
        fix = "Give the feature another separator in the schema file."
        refuse(pc.match_substring(text, separator), text, f'holds the separator "{separator}"', fix)
        return text

    offsets = np.concatenate([[0], np.cumsum(list_lengths(lists))]).astype(np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, once_an_element(spell, lists)), separator)
