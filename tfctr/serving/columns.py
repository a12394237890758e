"""The raw columns of a request, as NumPy arrays."""

from collections.abc import Callable, Collection, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from tfctr import data
from tfctr.errors import InputError
from tfctr.schema import Schema
from tfctr.values.ids import to_text

Columns = Mapping[str, np.ndarray]
NO_CATALOGUE = "The model has no catalogue of items to recommend from. Train it with --item COLUMN."
MOST_RECOMMENDED = 10_000  # items for one user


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


def user_schema(schema: Schema, item_columns: Sequence[str] | None) -> Schema:
    """The served columns that are not the item's. `item_columns` is None where there is no catalogue."""
    if item_columns is None:
        raise InputError(NO_CATALOGUE)
    if not (features := [f.alone() for f in schema.served_features if f.name not in item_columns]):
        raise InputError("All of the model's columns are the item's, so there is no user to recommend to.")
    return Schema(features=features, encoding=schema.encoding, optional=schema.optional)


def recommend_inputs(columns: Collection[str]) -> tuple[str, str]:
    """`recommend`'s two further inputs. Underscores set them apart from columns of those names."""
    prefix = ""
    while f"{prefix}exclude" in columns or f"{prefix}top" in columns:
        prefix += "_"
    return f"{prefix}exclude", f"{prefix}top"


def exclusions(lists: Any, users: int) -> np.ndarray:
    """A list of items for each user, as the text `[users, longest]` that `recommend` takes."""
    lists = [()] * users if lists is None else list(lists)
    if users == 1 and all(map(np.isscalar, lists)):
        lists = [lists]
    if len(lists) != users or any(map(np.isscalar, lists)):
        raise InputError(f"exclude needs a list of items for each of the {users:,} user(s).")
    texts: list[list[str]] = [
        to_text(pa.array(list(items))).to_pylist() if items is not None and len(items) else []
        for items in lists
    ]
    padded = np.full((users, max(map(len, texts), default=0) or 1), "", object)
    for row, items in zip(padded, texts, strict=True):
        row[: len(items)] = items
    return padded


def check_top(top: Any) -> None:
    if not isinstance(top, Integral) or not 1 <= int(top) <= MOST_RECOMMENDED:
        raise InputError(f"top must be a whole number from 1 to {MOST_RECOMMENDED:,}, not {top!r}.")


def alone_or_by_name(outputs: dict[str, np.ndarray]) -> Any:
    """What `predict` returns."""
    return outputs if len(outputs) > 1 else next(iter(outputs.values()))


def as_rows(source: Any, schema: Schema) -> Any:
    """A dict that is one row, and not a dict of columns, as a list of that row."""
    if not isinstance(source, Mapping):
        return source
    values = [source[feature.name] for feature in schema.served_features if feature.name in source]
    return (
        [source] if any(isinstance(x, str | bytes) or not hasattr(x, "__len__") for x in values) else source
    )
