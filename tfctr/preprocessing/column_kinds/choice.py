"""The order in which the rules are tried, and the columns that are left out."""

from __future__ import annotations

import pyarrow as pa

from tfctr.data.formats.header import UNNAMED
from tfctr.data.table import AMOUNT, CATEGORY, LIST, VECTOR
from tfctr.data.values.numbers import PRINTED_DURATION, matches
from tfctr.preprocessing import column_names as names
from tfctr.preprocessing.column_kinds.lists import as_declared_vector, as_list, as_multi_valued, as_nested
from tfctr.preprocessing.column_kinds.numbers import as_numbers
from tfctr.preprocessing.column_kinds.profile import MOSTLY, Choice, Profile
from tfctr.preprocessing.column_kinds.row_ids import is_request_id, is_row_id
from tfctr.preprocessing.column_kinds.times import as_time, as_time_of_day
from tfctr.schema import Categorical, Numeric


def choose_feature(column: Profile) -> Choice:
    if column.name.startswith(UNNAMED):
        return None, "has no name, like a saved index"
    if column.lists is not None:
        return as_nested(column, column.lists)
    if column.whole and column.distinct + (column.missing > 0) <= 1:
        return None, "constant" if column.distinct else "always empty"
    feature, reason = _as_declared(column) or _by_values(column)
    if isinstance(feature, Categorical | Numeric) and is_row_id(column, feature):
        return None, "row id: its values do not repeat"
    if isinstance(feature, Categorical) and is_request_id(column):
        return None, "request id: its values will not come again"
    return feature, reason


def _as_declared(column: Profile) -> Choice | None:
    if column.declared == CATEGORY:
        return Categorical(column.name), "as declared"
    if column.declared == LIST:
        return as_multi_valued(column), "as declared"
    if column.declared == AMOUNT:  # RecBole has no other type for a time.
        return as_time(column) or (Numeric(column.name), "as declared")
    return as_declared_vector(column) if column.declared == VECTOR else None


def _by_values(column: Profile) -> Choice:
    if not column.given.any():
        kind = Numeric if column.hint == names.AMOUNT else Categorical
        return kind(column.name), "empty in the sample"
    if pa.types.is_duration(column.type) or column.share(matches(column.text, PRINTED_DURATION)) >= MOSTLY:
        return Numeric(column.name), "durations, in seconds"
    return (
        as_time(column)
        or as_time_of_day(column)
        or as_list(column)
        or as_numbers(column)
        or (Categorical(column.name), "text")
    )
