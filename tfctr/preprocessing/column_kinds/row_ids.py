"""Ids of rows and of requests, whose values never come again once the model is served."""

from __future__ import annotations

import numpy as np

from tfctr.data.values.numbers import matches
from tfctr.preprocessing import column_names as names
from tfctr.preprocessing.column_kinds.profile import MOSTLY, Profile
from tfctr.schema import Feature, Numeric

_UUID = r"(?i)^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$"


def is_row_id(column: Profile, feature: Feature) -> bool:
    if column.present < 10 or column.distinct < 0.99 * column.present:
        return False
    numbers = np.sort(column.numbers)
    counter = ((np.diff(numbers) == 1) & (numbers[1:] == np.rint(numbers[1:]))).mean() > 0.95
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


def is_request_id(column: Profile) -> bool:
    """Whether each value marks the few rows of one request or session."""
    if names.names_a_request(column.name):
        return column.distinct >= 20
    if column.distinct < 200 or names.names_a_thing(column.name):
        return False
    # A query or an event may come again, but then not each as often as the others.
    sizes = np.bincount(column.counts)
    if sizes[2:].max(initial=0) < MOSTLY * column.distinct:
        return False
    return names.may_name_a_row(column.name) or column.share(matches(column.text, _UUID)) >= MOSTLY
