"""What the served graph finds out about a request, in few ops."""

from __future__ import annotations

from collections.abc import Sequence

from tfctr.lazy import tf


def require(holds: tf.Tensor, *message: tf.Tensor | str) -> tf.Operation:
    """Fail the request unless `holds`. One op, where `tf.debugging.Assert` builds a branch."""
    return tf.raw_ops.Assert(condition=holds, data=list(message))


def shapes_of(columns: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Each column's shape. One op a type, and not one a column."""
    shapes: dict[int, tf.Tensor] = {}
    for dtype in dict.fromkeys(column.dtype for column in columns):
        alike = [index for index, column in enumerate(columns) if column.dtype == dtype]
        shapes |= zip(alike, tf.shape_n([columns[index] for index in alike]), strict=True)
    return [shapes[index] for index in range(len(columns))]


def lengths_of(columns: Sequence[tf.Tensor]) -> tf.Tensor:
    """Each column's number of rows."""
    return tf.concat([shape if shape.shape == [1] else shape[:1] for shape in shapes_of(columns)], 0)
