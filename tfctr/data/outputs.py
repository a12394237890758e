"""The columns of a batch: where each comes from, and what converts it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from tfctr.data.table import Table, plain
from tfctr.data.values import lists
from tfctr.data.values.faults import once_a_value
from tfctr.data.values.ids import to_categories
from tfctr.data.values.labels import LabelReader, PositiveLabels
from tfctr.data.values.numbers import NumberReader, WeightReader
from tfctr.data.values.times import TimeReader
from tfctr.errors import InputError
from tfctr.schema import Feature, MultiValued, Numeric, Schema, SparseRow, Timestamp, Vector

LABEL, WEIGHT, GROUP, TIME = "__label__", "__weight__", "__group__", "__time__"

Convert = Callable[[pa.Array], pa.Array]


@dataclass(frozen=True)
class Output:
    name: str
    column: str
    converter: Callable[[Table], Convert]  # Each file gets its own, which may learn that file's spellings.
    required: bool = True


def kept(name: str) -> str:
    """The name, in a batch, of a column passed through by `keep`."""
    return f"__kept__{name}"


def outputs_of(schema: Schema, labels: bool | None, keep: Sequence[str], serving: bool) -> list[Output]:
    features = schema.served_features if serving else schema.features
    if taken := [f.name for f in features if f.name in (LABEL, WEIGHT, GROUP, TIME)]:
        raise InputError(f'A feature cannot be named "{taken[0]}". Rename the column, or ignore it.')
    outputs = [Output(f.name, f.name, functools.partial(_converter, f)) for f in features]
    formats = {f.name: f.format for f in schema.features if isinstance(f, Timestamp)}
    roles: list[tuple[str, str | None, Callable[[Table], Convert]]] = [
        (
            LABEL,
            schema.label,
            lambda _: _distinct(
                PositiveLabels(schema.positive) if schema.positive else LabelReader(schema.task)
            ),
        ),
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


def _converter(feature: Feature, table: Table) -> Convert:
    match feature:
        case Numeric():
            fix = f"Fix the value, or pass --categorical {feature.name}."
            return _distinct(
                NumberReader(fix, points_may_group=table.points_may_group, commas_group=table.commas_group)
            )
        case Timestamp():
            return _distinct(TimeReader(feature.format))
        case MultiValued():
            return _distinct(functools.partial(lists.to_joined, feature))
        case Vector():
            return _distinct(functools.partial(lists.to_vectors, feature))
        case SparseRow():
            return _distinct(functools.partial(lists.to_sparse_row, feature))
    return to_categories


def _distinct(convert: Convert) -> Convert:
    return functools.partial(once_a_value, convert)
