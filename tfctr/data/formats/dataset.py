"""A `tf.data.Dataset` of dicts: batched or not, with dense, ragged or sparse tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfctr.data.formats.memory import to_arrow
from tfctr.data.table import Parse, Table, numbered, raw_rows, rows_per_batch
from tfctr.errors import InputError

_GATHER_ROWS = 2048


class DatasetTable(Table):
    """Nested keys are joined by "/". A (features, label, weight) tuple gives a `label` and a `weight`."""

    name = "the tf.data.Dataset"

    def __init__(self, dataset: tf.data.Dataset) -> None:
        if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise InputError("The tf.data.Dataset never ends. Remove repeat(): tfctr makes its own passes.")
        self._dataset, self._specs = dataset, _flatten(dataset.element_spec)
        self.columns = list(self._specs)

    def parts(self, columns: Sequence[str]) -> Iterator[Parse]:
        start = 0
        for table in _regroup(map(tensors_to_arrow, self._batches(columns))):
            yield functools.partial(raw_rows, table.select(columns), numbered(self.name, "row", start))
            start += len(table)

    def _batches(self, columns: Sequence[str]) -> tf.data.Dataset:
        def select(*element: Any) -> dict[str, Any]:
            tensors = _flatten(element if len(element) > 1 else element[0])
            return {name: tensors[name] for name in columns}

        def as_lists(row: dict[str, Any]) -> dict[str, Any]:
            return {name: tf.reshape(getattr(value, "values", value), [-1]) for name, value in row.items()}

        rows = _map(self._dataset, select)
        shapes = [spec.shape for spec in self._specs.values()]
        # A batch has no scalar, and one first dimension throughout.
        if all(shape.rank for shape in shapes) and len({shape[0] for shape in shapes}) == 1:
            return rows
        if all(
            isinstance(spec, tf.TensorSpec) and spec.shape.is_fully_defined()
            for spec in rows.element_spec.values()
        ):
            return rows.batch(_GATHER_ROWS)
        lists = _map(rows, as_lists).ragged_batch(_GATHER_ROWS)
        scalars = [name for name in columns if self._specs[name].shape.rank == 0]
        return _map(lists, lambda batch: {**batch, **{name: batch[name][:, 0] for name in scalars}})


def _map(dataset: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
    return dataset.map(tf.autograph.experimental.do_not_convert(function))


def tensors_to_arrow(batch: Mapping[str, Any]) -> pa.Table:
    columns = {name: _column(name, tensor) for name, tensor in batch.items()}
    if len(set(map(len, columns.values()))) > 1:
        raise InputError("The tensors of a batch differ in length. Give each one value or one list a row.")
    return pa.table(columns)


def _column(name: str, tensor: Any) -> pa.Array:
    if isinstance(tensor, tf.SparseTensor):
        tensor = tf.sparse.reorder(tensor)
        tensor = tf.RaggedTensor.from_value_rowids(tensor.values, tensor.indices[:, 0], tensor.dense_shape[0])
    if isinstance(tensor, tf.RaggedTensor):
        if tensor.shape.rank > 2:
            tensor = tensor.merge_dims(1, -1)
        return pa.ListArray.from_arrays(
            tensor.row_splits.numpy().astype(np.int32), _column(name, tensor.values)
        )
    if tensor.dtype == tf.string and tensor.shape.rank == 1:
        return pa.array(tensor.numpy(), pa.binary())
    if tensor.dtype == tf.bfloat16:
        tensor = tf.cast(tensor, tf.float32)
    return to_arrow(tensor.numpy())


def _regroup(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Batches of any size as batches of the usual one."""
    held: list[pa.Table] = []
    rows = step = 0
    for table in filter(len, tables):
        step = step or rows_per_batch(table.nbytes / len(table))
        held.append(table)
        rows += len(table)
        while rows >= step:
            joined = pa.concat_tables(held, promote_options="permissive")
            yield joined.slice(0, step)
            held, rows = [joined.slice(step)], rows - step
    if rows:
        yield pa.concat_tables(held, promote_options="permissive")


def _flatten(element: Any, prefix: str = "") -> dict[str, Any]:
    if isinstance(element, tuple) and len(element) in (2, 3) and isinstance(element[0], Mapping):
        element = {**element[0], **dict(zip(("label", "weight"), element[1:], strict=False))}
    if not isinstance(element, Mapping):
        raise InputError("The elements of the tf.data.Dataset must be dicts, with one key a column.")
    flat = {}
    for key, value in element.items():
        name = f"{prefix}{key}"
        flat.update(_flatten(value, f"{name}/") if isinstance(value, Mapping) else {name: value})
    return flat
