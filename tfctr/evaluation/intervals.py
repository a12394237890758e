"""Confidence intervals for any measure, and for its difference between two models on the same rows.

They come from the jackknife: the rows are dealt into a hundred or so buckets, and the measure is taken
without each in turn. Many rows are first divided into blocks, each with its own few buckets, so that the
cost stays near that of measuring them once.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from tfctr.chunks import Chunk, take
from tfctr.tasks.base import Task
from tfctr.terminal import COUNTS

Z = 1.96  # for 95%
_BUCKETS, _FEWEST_UNITS = 100, 20
_ROWS_A_BLOCK, _UNITS_A_BLOCK = 2000, 100

Interval = tuple[float, float] | None  # None where the rows are too few to tell


class Estimate(NamedTuple):
    value: float
    deviations: np.ndarray  # Their length is the standard error. Two models' subtract, which pairs them.
    is_share: bool = False

    @property
    def error(self) -> float:
        """NaN where the rows are too few to tell."""
        return float(np.linalg.norm(self.deviations))

    @property
    def interval(self) -> Interval:
        """Even in the value's logit or logarithm, so that it holds only values that are possible."""
        value, share = self.value, self.is_share
        if not (self.error > 0 and 0 < value < (1 if share else math.inf)):
            return None
        factor = math.exp(min(Z * self.error / (value * (1 - value) if share else value), 30))
        if share:
            return value / (value + (1 - value) * factor), value / (value + (1 - value) / factor)
        return value / factor, value * factor

    def minus(self, other: "Estimate", z: float = Z) -> tuple[float, Interval]:
        change = self.value - other.value
        margin = z * float(np.linalg.norm(self.deviations - other.deviations))
        return change, (change - margin, change + margin) if math.isfinite(change + margin) else None


def estimates(task: Task, scored: Chunk, measures: Mapping[str, float] | None = None) -> dict[str, Estimate]:
    """The task's measures. `measures` are their values, if those are known already."""
    values = {
        name: value for name, value in (measures or task.measures(scored)).items() if name not in COUNTS
    }
    found = _deviations(
        task, scored, lambda part: list(map(task.measures(part).__getitem__, values)), len(values)
    )
    return {
        name: Estimate(values[name], own, name in task.shares)
        for name, own in zip(values, found, strict=True)
    }


def estimated_loss(task: Task, scored: Chunk) -> Estimate:
    return Estimate(task.loss(scored), _deviations(task, scored, lambda part: [task.loss(part)], 1)[0])


def _deviations(task: Task, scored: Chunk, measure: Callable[[Chunk], list[float]], count: int) -> np.ndarray:
    """`[count, buckets]`. The buckets follow from the labels and groups alone."""
    rows = len(scored["labels"])
    # Rows of one group are not independent, so a group counts as one unit.
    units = np.unique(scored["groups"], return_inverse=True)[1] if "groups" in scored else np.arange(rows)
    if not task.by_group and units.max(initial=0) < _FEWEST_UNITS:  # So few are a feature, such as the site.
        units = np.arange(rows)
    if (enough := min(task.informative_rows(scored), int(units.max(initial=-1)) + 1)) < _FEWEST_UNITS:
        return np.full((count, 1), np.nan)
    blocks = int(np.clip(min(rows // _ROWS_A_BLOCK, enough // _UNITS_A_BLOCK), 1, _BUCKETS))
    buckets = min(max(_BUCKETS // blocks, 2), int(units.max()) + 1)
    places = (np.random.default_rng(0).permutation(int(units.max()) + 1) % (blocks * buckets)).astype(
        np.int16
    )[units]
    order, found = np.argsort(places, kind="stable"), []
    for block in np.split(order, np.searchsorted(places[order], buckets * np.arange(1, blocks))):
        without = (take(scored, block[places[block] % buckets != bucket]) for bucket in range(buckets))
        values = np.ma.masked_invalid(list(map(measure, without)))
        found.append((values - values.mean(axis=0)).filled(0))
    return np.concatenate(found).T * math.sqrt((buckets - 1) / buckets) / blocks
