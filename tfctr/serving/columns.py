"""The raw columns of a request, as NumPy arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tfctr import data
from tfctr.schema import Schema, Tokens, Vector

Columns = Mapping[str, np.ndarray]


def request_columns(batch: pa.RecordBatch, schema: Schema) -> dict[str, np.ndarray]:
    """The served features of a batch from `tfctr.data.read`."""
    columns = {}
    for feature in schema.served_features:
        column = batch[feature.name]
        if isinstance(feature, Vector):
            columns[feature.name] = column.flatten().to_numpy().reshape(-1, feature.dim)
        else:
            plain = column.cast(pa.string()) if isinstance(feature, Tokens) else column
            columns[feature.name] = plain.to_numpy(zero_copy_only=False)
    return columns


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
