import math

import pyarrow as pa

from tfctr.data import read
from tfctr.schema import Schema


def columns(source, schema=None, **options):
    """Every row as plain lists, with None for NaN so that results compare equal."""
    table = pa.Table.from_batches(list(read(source, schema, **options)))
    return {name: _without_nan(values) for name, values in table.to_pydict().items()}


def values_of(feature, values):
    """One column in memory, read as this feature."""
    return columns({feature.name: values}, Schema(features=[feature]))[feature.name]


def _without_nan(value):
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value
