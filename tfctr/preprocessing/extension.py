"""An encoder for a warm start: yesterday's, with today's new values added."""

from __future__ import annotations

import itertools

import numpy as np

from tfctr.errors import InputError
from tfctr.features.base import FIRST_VALUE
from tfctr.preprocessing.encoder import FeatureEncoder, fit_feature
from tfctr.preprocessing.statistics import Statistics
from tfctr.preprocessing.vocabulary import select_entries, vocabulary_starts, with_coverage
from tfctr.schema import Schema


def extend(
    old: FeatureEncoder,
    schema: Schema,
    statistics: Statistics,
    max_age: float | None = None,
    numeric_encoding: str = "quantile",
) -> tuple[FeatureEncoder, np.ndarray]:
    """The new encoder, and for each of its table rows the old one's row, or -1.

    `schema` has the old features, and perhaps more after them.
    Bin edges and list lengths stay put, and counts add up.
    """
    check_extensible(old.schema, schema)
    fitted = dict(old.fitted)
    for feature in schema.features:
        if feature.name in fitted:
            fitted[feature.name] = feature.extend(fitted[feature.name], statistics.counted(feature))
        else:
            fitted[feature.name] = fit_feature(feature, statistics, numeric_encoding)
    entries, old_positions = select_entries(schema, statistics, old.entries, max_age, fitted)
    new = FeatureEncoder(schema)
    new.set_state(fitted, entries, with_coverage(statistics, schema, entries, fitted))

    old_starts, new_starts = vocabulary_starts(old.entries, schema), vocabulary_starts(entries, schema)
    unhashed = schema.unhashed
    old_rows = np.full(new.layout.num_rows, -1)
    for index, feature in enumerate(schema.features[: len(old.schema.features)]):
        for field in new.fields_of[feature.name]:
            if field.shares:
                continue
            ids = np.arange(field.size)
            if feature.name in unhashed and field.name == feature.vocabulary:
                positions = old_positions[new_starts[index] : new_starts[index + 1]]
                ids[FIRST_VALUE:] = np.where(positions < 0, -1, positions - old_starts[index] + FIRST_VALUE)
            old_rows[new.layout.rows(field.name)] = np.where(
                ids < 0, -1, ids + old.layout.rows(field.name).start
            )
    return new, old_rows


def check_extensible(old: Schema, new: Schema) -> None:
    """Refuse a schema under which the old table's rows would mean something else."""

    def meanings(schema: Schema) -> list[dict[str, object]]:
        free = ("min_count", "max_size")
        return [{k: v for k, v in f.items() if k not in free} for f in schema.get_config()["features"]]

    for before, now in itertools.zip_longest(meanings(old), meanings(new)[: len(old.features)]):
        if before != now:
            raise InputError(
                f'The feature "{before["name"]}" is not as in the old model. A warm start needs its '
                "features, in order, with their options. Use its schema, or train afresh."
            )
    if old.task != new.task:
        raise InputError(f"The old model's task is {old.task}, and a warm start keeps it. Train afresh.")
    if (old.objective.columns, old.nested) != (new.objective.columns, new.nested):
        raise InputError("A warm start keeps the old model's labels and classes. Train afresh.")
