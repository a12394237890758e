"""A label or a weight so large that its row alone would decide the model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfctr.pipeline.rows.keys import LabelKeys, RowKeys
from tfctr.schema import Schema

_FAR = 50  # times the next largest. The heavy tails of counts and prices leave no such gap.
_HARMFUL = 0.1  # of all the weight, or of the labels' variance


class Outlier(NamedTuple):
    row: int
    column: str
    value: float
    usual: float  # the most extreme value that is no outlier


def find_outliers(keys: RowKeys, schema: Schema) -> Iterator[Outlier]:
    if schema.weight:
        yield from _beyond_a_gap(keys, "weight", schema.weight, centre=0, power=1)
    for name, label in zip(schema.labels, schema.objective.labels, strict=False):
        if not (label.task.has_classes or label.task.by_group or label.task.has_named_classes):
            own = LabelKeys(keys, label)
            (median,) = own.one(
                "SELECT coalesce(median(label), 0) FROM (FROM keys ORDER BY hash(row) LIMIT 10000)"
            )
            yield from _beyond_a_gap(own, "label", name, median, power=2)


def _beyond_a_gap(keys: RowKeys, key: str, column: str, centre: float, power: int) -> Iterator[Outlier]:
    size = f"abs({key}::DOUBLE - ?)"
    count, total = keys.one(
        f"SELECT count(*) FILTER (x > 0), sum(x ^ {power}) FROM (SELECT {size} x FROM keys)", centre
    )
    if count < 20:
        return
    most = min(max(count // 200, 3), 10_000)
    rows, values, sizes = keys.whole(
        f"SELECT row, {key}, {size} FROM keys ORDER BY 3 DESC LIMIT {most + 1}", centre
    )
    gaps = (sizes[:-1] > _FAR * sizes[1:]) & (np.cumsum(sizes**power)[:-1] > _HARMFUL * total)
    found = np.flatnonzero(gaps).max(initial=-1) + 1
    for place in np.argsort(rows[:found]):
        yield Outlier(int(rows[place]), column, float(values[place]), float(values[found]))
