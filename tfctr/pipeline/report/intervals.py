"""95% intervals for a run's measures, and for their differences between two models on the same rows.

Each measure gets a vector of deviations whose length is its standard error. For a measure over rows these
are the rows' influences, which for AUC is the method of DeLong et al. (1988). For a measure over groups they
come from the bootstrap. Two models' vectors subtract, which pairs them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from tfctr import metrics
from tfctr.chunks import Chunk
from tfctr.metrics.exact import SMALLEST_PROBABILITY, columns
from tfctr.pipeline.bootstrap import resampled_means
from tfctr.pipeline.report.samples import thin
from tfctr.pipeline.scoring import TOP_K
from tfctr.terminal import COUNTS

Z = 1.96
_FEWEST_UNITS, _FEWEST_OF_A_CLASS = 20, 5
_OVER_GROUPS: dict[str, Callable[..., float]] = {
    "group_auc": metrics.group_auc,
    f"ndcg@{TOP_K}": lambda *arrays: metrics.ndcg(*arrays, k=TOP_K),  # type: ignore[misc]
    f"recall@{TOP_K}": lambda *arrays: metrics.recall(*arrays, k=TOP_K),  # type: ignore[misc]
}
SHARES = {"auc", *_OVER_GROUPS}  # These lie between 0 and 1, and more is better.

Interval = tuple[float, float] | None  # None where the rows are too few to tell


@dataclass(frozen=True)
class Estimate:
    name: str
    value: float
    deviations: np.ndarray

    @property
    def interval(self) -> Interval:
        """Even in the value's logit or logarithm, so that it holds only values that are possible."""
        value, margin, share = self.value, _margin(self.deviations), self.name in SHARES
        if not (margin > 0 and 0 < value < (1 if share else math.inf)):
            return None
        factor = math.exp(min(margin / (value * (1 - value) if share else value), 30))
        if share:
            return value / (value + (1 - value) * factor), value / (value + (1 - value) / factor)
        return value / factor, value * factor

    def minus(self, other: Estimate) -> tuple[float, Interval]:
        change, margin = self.value - other.value, _margin(self.deviations - other.deviations)
        return change, (change - margin, change + margin) if math.isfinite(change + margin) else None


def estimates(measures: Mapping[str, float], scored: Chunk) -> dict[str, Estimate]:
    """`measures` are those of all the rows. Their spread is found on a sample, and scaled to all."""
    sample = thin(scored)
    scale = math.sqrt(len(sample["labels"]) / len(scored["labels"]))
    return {
        name: Estimate(name, value, scale * _deviations(name, sample))
        for name, value in measures.items()
        if name not in COUNTS
    }


def _margin(deviations: np.ndarray) -> float:
    return Z * math.sqrt(np.square(deviations).sum())


def _deviations(name: str, scored: Chunk) -> np.ndarray:
    # Rows of one group are not independent, so a group counts as one unit.
    rows = np.arange(len(scored["labels"]))
    units = np.unique(scored["groups"], return_inverse=True)[1] if "groups" in scored else rows
    if units.max() + 1 < _FEWEST_UNITS:
        return np.array([np.nan])
    if measure := _OVER_GROUPS.get(name):
        means = resampled_means(
            scored, lambda part: measure(part["labels"], part["predictions"], part["groups"])
        )
        return (means - means.mean()) / math.sqrt(len(means))
    with np.errstate(all="ignore"):  # A measure that is not defined has no interval either.
        arrays = columns(scored["labels"], scored["predictions"], scored.get("weights"))
        return np.bincount(units, _INFLUENCES[name](*arrays))


def _of_ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return (above - below * above.sum() / below.sum()) / below.sum()


def _of_auc(y: np.ndarray, p: np.ndarray, w: np.ndarray) -> np.ndarray:
    if min((y > 0).sum(), (y <= 0).sum()) < _FEWEST_OF_A_CLASS:
        return np.full(len(y), np.nan)
    level = np.unique(p, return_inverse=True)[1]
    positives, negatives = w * (y > 0), w * (y <= 0)

    def share_below(weights: np.ndarray) -> np.ndarray:
        totals = np.bincount(level, weights)
        return ((np.cumsum(totals) - totals / 2) / totals.sum())[level]

    wins, losses = positives * share_below(negatives), negatives * (1 - share_below(positives))
    return _of_ratio(wins, positives) + _of_ratio(losses, negatives)


def _of_log_loss(y: np.ndarray, p: np.ndarray, w: np.ndarray) -> np.ndarray:
    return _of_ratio(-w * np.log(np.maximum(np.where(y > 0, p, 1 - p), SMALLEST_PROBABILITY)), w)


_INFLUENCES: dict[str, Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]] = {
    "auc": _of_auc,
    "log_loss": _of_log_loss,
    "calibration": lambda y, p, w: _of_ratio(w * p, w * y),
    "rmse": lambda y, p, w: _of_ratio(w * np.square(p - y), w) / (2 * metrics.rmse(y, p, w)),
    "mae": lambda y, p, w: _of_ratio(w * np.abs(p - y), w),
}
