"""The raw columns of a request, as NumPy arrays."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tfctr import data
from tfctr.schema import Schema

Columns = Mapping[str, np.ndarray]


def request_columns(batch: pa.RecordBatch, schema: Schema) -> dict[str, np.ndarray]:
    """The served features of a batch from `tfctr.data.read`."""
    return {feature.name: feature.to_numpy(batch[feature.name]) for feature in schema.served_features}


def generated_rows(
    schema: Schema, count: int, missing: float = 0.0, vocabulary: Callable[[str], pa.Array] | None = None
) -> pa.RecordBatch:
    """Rows in the types of a request, a share of whose values is `missing`.

    Ids are made up, unless `vocabulary` gives a feature's real ones to mix in.
    """
    random = np.random.default_rng(0)
    columns = {}
    for feature in schema.served_features:
        ids = ["1", "2", "3"]
        if vocabulary and feature.vocabulary and len(known := vocabulary(feature.name)):
            ids += known.take(random.integers(len(known), size=12)).to_pylist()
        values = feature.made_up(count, random, ids)
        values[random.random(count) < missing] = feature.missing(1)
        columns[feature.name] = feature.to_arrow(values)
    return pa.record_batch(columns)


def read_columns(source: Any, schema: Schema, limit: int | None = None) -> dict[str, np.ndarray]:
    """The served features of anything that `tfctr.data.read` takes, or of one row as a dict."""
    if isinstance(source, list | tuple) and not source:
        source = {feature.name: [] for feature in schema.served_features}
    parts, rows = [], 0
    for batch in data.read(as_rows(source, schema), schema, labels=False, serving=True):
        parts.append(request_columns(batch, schema))
        rows += len(batch)
        if limit is not None and rows >= limit:
            break
    names = [feature.name for feature in schema.served_features]
    return {name: np.concatenate([part[name] for part in parts] or [np.empty(0)])[:limit] for name in names}


def as_rows(source: Any, schema: Schema) -> Any:
    """A dict that is one row, and not a dict of columns, as a list of that row."""
    if not isinstance(source, Mapping):
        return source
    values = [source[feature.name] for feature in schema.served_features if feature.name in source]
    return (
        [source] if any(isinstance(x, str | bytes) or not hasattr(x, "__len__") for x in values) else source
    )
