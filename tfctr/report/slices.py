"""The measures for the most frequent values of a few columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from tfctr.chunks import take
from tfctr.evaluation import scoring
from tfctr.features.base import UNSEEN
from tfctr.metrics.exact import columns, ratio
from tfctr.report.run import Run, Unseen
from tfctr.tasks.base import Task

_COLUMNS, _VALUES, _FEWEST_ROWS = 4, 6, 20
_LEAST_COVERED = 0.4  # by the values shown, or the column has too many to slice by


@dataclass(frozen=True)
class Slice:
    value: str  # "" where it is missing
    rows: int
    actual: float
    predicted: float
    measures: dict[str, float]


def slices(run: Run, unseen: Unseen, by_importance: Iterable[str]) -> dict[str, list[Slice]]:
    categorical = dict.fromkeys(f.name for f in run.job.schema.features if f.is_id)
    found = {}
    for name in dict.fromkeys([*by_importance, *categorical]):
        if name in categorical and name in unseen.raw.schema.names:
            if own := list(_slices_of(run.task, unseen, name)):
                found[name] = own
            if len(found) == _COLUMNS:
                break
    return found


def _slices_of(task: Task, unseen: Unseen, name: str) -> Iterator[Slice]:
    column = pc.dictionary_encode(unseen.raw[name].fill_null(""))
    codes = column.indices.to_numpy()
    counts = np.bincount(codes)
    frequent = [code for code in np.argsort(-counts, kind="stable")[:_VALUES] if counts[code] >= _FEWEST_ROWS]
    if len(frequent) < 2 or counts[frequent].sum() < _LEAST_COVERED * len(codes):
        return
    for code in frequent:
        yield _slice(task, unseen, column.dictionary[code].as_py(), codes == code)


def new_and_known(run: Run, unseen: Unseen) -> list[Slice]:
    """By whether the model has trained on a row's ids, for the columns that have the most new ones."""
    encoder, names = run.data.encoder, unseen.raw.schema.names
    ids = encoder.encode(unseen.raw, count_cuts=False)["ids"]
    features = [f for f in encoder.schema.features if f.is_id and f.name in names]
    new = {f.name: ids[:, encoder.layout.slots(f.name).start] == UNSEEN for f in features}
    any_new = np.logical_or.reduce([np.zeros(len(ids), bool), *new.values()])
    most = sorted(new, key=lambda name: -new[name].sum())[:_COLUMNS]
    rows = {"all ids known": ~any_new, "any id new": any_new} | {f"new {name}": new[name] for name in most}
    return [_slice(run.task, unseen, name, own) for name, own in rows.items() if own.sum() >= _FEWEST_ROWS]


def _slice(task: Task, unseen: Unseen, value: str, rows: np.ndarray) -> Slice:
    scored = take(unseen.scored, np.flatnonzero(np.repeat(rows, task.scored_copies)))
    shown = task.as_one_number(scored)
    y, p, w = columns(shown["labels"], shown["predictions"], scored.get("weights"))
    means = ratio(np.sum(w * y), w.sum()), ratio(np.sum(w * p), w.sum())
    return Slice(value, int(rows.sum()), *means, scoring.measure(task, scored))
