"""The columns of a batch: where each comes from, and what converts it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tfctr.data.table import Table
from tfctr.errors import InputError
from tfctr.features.base import Convert
from tfctr.schema import Schema
from tfctr.tasks.label import Label
from tfctr.values.columns import plain
from tfctr.values.faults import once_a_value
from tfctr.values.ids import to_categories
from tfctr.values.labels import OptionalLabels, PositiveLabels
from tfctr.values.numbers import CountReader, WeightReader
from tfctr.values.times import TimeReader

LABEL, WEIGHT, GROUP, TIME = "__label__", "__weight__", "__group__", "__time__"
TRIALS = "__trials__"  # No batch keeps it: see `CountedRows`.


@dataclass(frozen=True)
class Output:
    name: str
    column: str
    converter: Callable[[Table], Convert]  # Each file gets its own, which may adapt to that file's formats.
    required: bool = True


def kept(name: str) -> str:
    """The name that a batch gives to a column passed through by `read(keep=...)`.

    Args:
        name: The column's name in the log.

    Examples:
        >>> import tfctr
        >>> schema = tfctr.Schema(features=[tfctr.Categorical("site")])
        >>> [batch] = tfctr.data.read({"site": ["a"], "request": [17]}, schema, keep=["request"])
        >>> batch[tfctr.data.kept("request")].to_pylist()
        [17]
    """
    return f"__kept__{name}"


def outputs_of(schema: Schema, labels: bool | None, keep: Sequence[str], serving: bool) -> list[Output]:
    features = schema.served_features if serving else schema.features
    if taken := [f.name for f in features if f.name in (LABEL, WEIGHT, GROUP, TIME, TRIALS)]:
        raise InputError(f'A feature cannot be named "{taken[0]}". Rename the column, or ignore it.')
    outputs = [Output(f.name, f.name, f.converter) for f in features]
    formats = {f.name: f.time_format for f in schema.features}
    roles: list[tuple[str, str | None, Callable[[Table], Convert]]] = [
        *_labels(schema),
        (TRIALS, schema.trials, lambda _: _distinct(CountReader())),
        (WEIGHT, schema.weight, lambda _: _distinct(WeightReader())),
        (GROUP, schema.group, lambda _: to_categories),
        (
            TIME,
            schema.time,
            lambda _: _distinct(TimeReader(formats.get(schema.time or ""), orders_rows=True)),
        ),
    ]
    if labels is not False:
        outputs += [Output(name, column, make, bool(labels)) for name, column, make in roles if column]
    return outputs + [Output(kept(name), name, lambda _: plain) for name in dict.fromkeys(keep)]


def one_of_the_labels(index: int) -> str:
    """The name of one of several labels, until they are put side by side as LABEL."""
    return f"{LABEL}{index or ''}"


def _labels(schema: Schema) -> list[tuple[str, str | None, Callable[[Table], Convert]]]:
    def optional(label: Label, _: Table) -> Convert:
        return _distinct(OptionalLabels(label.task.label_reader()))

    if not schema.labels[1:]:
        return [(LABEL, name, lambda _: _distinct(_label_reader(schema))) for name in schema.labels]
    labels = enumerate(schema.objective.labels)
    return [(one_of_the_labels(i), label.name, functools.partial(optional, label)) for i, label in labels]


def with_labels_joined(batch: pa.RecordBatch, count: int) -> pa.RecordBatch:
    names = list(map(one_of_the_labels, range(count)))
    labels = pa.FixedSizeListArray.from_arrays(
        np.column_stack([batch[name] for name in names]).ravel(), count
    )
    return batch.set_column(batch.schema.get_field_index(LABEL), LABEL, labels).drop_columns(names[1:])


def _label_reader(schema: Schema) -> Convert:
    if schema.trials:
        return CountReader()
    return PositiveLabels(schema.positive) if schema.positive else schema.objective.label_reader()


def _distinct(convert: Convert) -> Convert:
    return functools.partial(once_a_value, convert)
