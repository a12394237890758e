"""The order in which the rules are tried, and the columns that are left out."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from tfctr.data.formats.header import UNNAMED
from tfctr.preprocessing import column_names as names
from tfctr.preprocessing.column_kinds.lists import as_list, as_nested
from tfctr.preprocessing.column_kinds.numbers import as_numbers
from tfctr.preprocessing.column_kinds.profile import Choice, Profile
from tfctr.preprocessing.column_kinds.times import as_time
from tfctr.schema import Categorical, Feature, Numeric


def choose_feature(column: Profile) -> Choice:
    if column.name.startswith(UNNAMED):
        return None, "has no name, like a saved index"
    if column.lists is not None:
        return as_nested(column, column.lists)
    if column.whole and column.distinct + (column.missing > 0) <= 1:
        return None, "constant" if column.distinct else "always empty"
    if not column.distinct:
        return _without_values(column)
    if pa.types.is_duration(column.type):
        return Numeric(column.name), "durations, in seconds"
    feature, reason = (
        as_time(column) or as_numbers(column) or as_list(column) or (Categorical(column.name), "text")
    )
    if isinstance(feature, Categorical | Numeric) and _is_row_id(column, feature):
        return None, "row id: its values do not repeat"
    return feature, reason


def _without_values(column: Profile) -> Choice:
    kind = Numeric if column.hint == names.AMOUNT else Categorical
    return kind(column.name), "empty in the sample"


def _is_row_id(column: Profile, feature: Feature) -> bool:
    if column.present < 10 or column.distinct < 0.99 * column.present:
        return False
    numbers = column.numbers  # In the rows' order, as nearly every value is new.
    counter = (np.diff(numbers) == 1).mean() > 0.95
    if isinstance(feature, Numeric):
        return column.hint != names.AMOUNT and bool(counter)
    if names.names_a_row(column.name) or (counter and column.hint is None):
        return True
    if column.whole:
        return column.present >= 1000
    # A user's id may not repeat in a sample, and yet repeat in the log.
    return (
        column.present >= 1000 and column.distinct == column.present and not names.names_a_thing(column.name)
    )
