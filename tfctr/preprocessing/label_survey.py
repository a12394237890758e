"""What only the whole log says of its labels: their classes and tasks, and which are nested."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr import data
from tfctr.errors import InputError
from tfctr.registry import DEFAULT_TASK, NUMBER_TASK
from tfctr.schema import Schema
from tfctr.values.faults import BadValues
from tfctr.values.labels import label_text
from tfctr.values.numbers import NumberReader

MOST_CLASSES = 1000
_STRAYS = 0.01  # of a nested label's rows: a few purchases follow no click
_BY_CHANCE = 10  # strays that independent labels would have, at the least


def surveyed(source: Any, schema: Schema, choose_tasks: bool, skip_bad_rows: bool) -> Schema:
    """With the `classes` or the `nested` that it lacks. `choose_tasks` gives each label its own task."""
    if schema.labels and schema.objective.has_named_classes and not schema.classes:
        columns = (column for (column,) in _label_columns(source, schema, skip_bad_rows))
        return dataclasses.replace(schema, classes=_classes(columns, schema.labels[0]))
    if not schema.labels[1:] or schema.nested is not None:
        return schema
    counts = _Counts(len(schema.labels))
    for columns in _label_columns(source, schema, skip_bad_rows):
        counts.add(np.column_stack([_numbers(column) for column in columns]))
    if choose_tasks and counts.are_numbers.any():
        tasks = [NUMBER_TASK if is_number else DEFAULT_TASK for is_number in counts.are_numbers]
        schema = dataclasses.replace(schema, task=",".join(tasks))
    binary = [label.task.has_classes for label in schema.objective.labels]
    parents = {name: counts.parent_of(index, binary) for index, name in enumerate(schema.labels)}
    return dataclasses.replace(
        schema, nested={n: schema.labels[p] for n, p in parents.items() if p is not None}
    )


def _label_columns(source: Any, schema: Schema, skip_bad_rows: bool) -> Iterator[Any]:
    least = dataclasses.replace(schema, features=[schema.features[0].alone()], training_only={})
    for batch in data.read(source, least, labels=False, keep=schema.labels, skip_bad_rows=skip_bad_rows):
        yield [batch[data.kept(name)] for name in schema.labels]


def _classes(columns: Iterable[pa.Array], label: str) -> list[str]:
    """Each in its most frequent letter case."""
    counts = Counter[str]()
    for column in columns:
        found = pc.value_counts(label_text(column)).flatten()
        counts.update(
            {name: count for name, count in zip(*(x.to_pylist() for x in found), strict=True) if name}
        )
        if len(classes := {name.lower() for name in counts}) > MOST_CLASSES:
            raise InputError(
                f'Column "{label}" has more than the limit of {MOST_CLASSES:,} classes. For an amount, pass '
                "--task regression. To choose among items, pass --item."
            )
    classes = set({name.lower(): name for name, _ in reversed(counts.most_common())}.values())
    if len(classes) < 2:
        raise InputError(f'Column "{label}" has {len(classes)} class(es), so there is nothing to learn.')
    return sorted(classes, key=lambda name: (len(name) if name.isdecimal() else np.inf, name))


def _numbers(values: pa.Array) -> pa.Array:
    """NaN for a value that is no number. Reading the rows will say which."""
    while True:
        try:
            return NumberReader()(values)
        except BadValues as bad:
            values = pc.if_else(bad.rows, None, label_text(values))


class _Counts:
    def __init__(self, labels: int) -> None:
        self._rows, self._others, self._occurs, self._off = 0, *np.zeros((3, labels))
        # [child, parent], over the rows where the parent is 0: how often the child occurs, and is given.
        self._strays, self._given = np.zeros((2, labels, labels))

    def add(self, labels: np.ndarray) -> None:
        given, off = ~np.isnan(labels), np.isin(labels, (0, -1))
        occurs = given & ~off
        self._rows += len(labels)
        self._others += (occurs & (labels != 1)).sum(axis=0)
        self._occurs += occurs.sum(axis=0)
        self._off += off.sum(axis=0)
        self._strays += occurs.T @ off.astype(float)
        self._given += given.T @ off.astype(float)

    @property
    def are_numbers(self) -> np.ndarray:
        """A few other values among 0 and 1 are faults to report."""
        return self._others > _STRAYS * self._occurs

    def parent_of(self, child: int, binary: list[bool]) -> int | None:
        """The rarest binary label that it occurs only with. An amount that is empty elsewhere has none."""
        occurs = self._occurs
        parents = [
            parent
            for parent in np.flatnonzero(binary).tolist()
            if (occurs[parent], -parent) > (occurs[child], -child) or not binary[child]
            if self._strays[child, parent] <= _STRAYS * occurs[child]
            if occurs[child] * self._off[parent] / self._rows >= _BY_CHANCE
            if binary[child] or self._given[child, parent]
        ]
        return min(parents, key=occurs.__getitem__, default=None)
