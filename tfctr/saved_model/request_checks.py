"""Fail a request whose columns have the wrong shape, with an error that names the column.

A server checks no shapes. Each op adds to the time of a one-row request, so all columns are checked at once.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfctr.features.base import Feature
from tfctr.features.graph_checks import require, shapes_of
from tfctr.schema import Schema

_ROWS, _END = 0, -1  # In the pattern of all shapes: a number of rows, and the end of a column's shape.


def checked_columns(
    columns: Mapping[str, tf.Tensor], schema: Schema, may_share: bool = False
) -> dict[str, tf.Tensor]:
    """The same columns, once each is known to have a value for every row, or with `may_share` one for all."""
    names, tensors = list(columns), list(columns.values())
    shapes = [[_ROWS, *tensor.shape[1:], _END] for tensor in tensors]
    pattern = np.concatenate(shapes).astype(np.int32)
    end, is_rows = tf.constant([_END]), pattern == _ROWS
    # The shapes end to end. Up to the first wrong column they line up with the pattern. Scalars need padding.
    parts = [part for shape in shapes_of(tensors) for part in (shape, end)]
    found = tf.concat([*parts, np.full_like(pattern, _END)], 0)[: len(pattern)]

    rules = [_rule(schema[name], names[0], may_share) for name in names]
    rule_at = [rule for rule, shape in zip(rules, shapes, strict=True) for _ in shape]
    rows = tf.maximum(found, 1) if may_share else tf.maximum(found[:1], 0)
    check = _require_all(found == pattern + rows * is_rows.astype(np.int32), rule_at)
    if may_share:
        lengths = tf.gather(found, np.flatnonzero(is_rows))
        with tf.control_dependencies([check]):
            check = _require_all((lengths == 1) | (lengths == tf.reduce_max(lengths)), rules)
    with tf.control_dependencies([check]):
        own = [op for f in schema.served_features for op in f.check_request(columns[f.name])]
    with tf.control_dependencies([check, *own]):
        return dict(zip(names, tf.identity_n(tensors), strict=True))


def _require_all(holds: tf.Tensor, messages: Sequence[str]) -> tf.Operation:
    """Fail with the message for the first place where `holds` is false."""
    places = np.arange(len(messages), dtype=np.int32)
    first = tf.reduce_min(tf.where(holds, len(messages), places))
    return require(first == len(messages), tf.gather([*messages, ""], first))


def _rule(feature: Feature, first: str, may_share: bool) -> str:
    if may_share:
        rows = "for each candidate, or just once if all candidates share it"
    else:
        rows = "for each row" + (f", as many as in the column {first}" if feature.name != first else "")
    return f"The column {feature.name} must be a list that has {feature.request_wording} {rows}."
