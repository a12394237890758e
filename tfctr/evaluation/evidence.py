"""What a model's predictions for rows that it has not seen say about those rows' labels."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfctr.chunks import Chunk
from tfctr.saved_model.published import Published
from tfctr.tasks.base import Task
from tfctr.tasks.label import Label

_SIGNIFICANT = 3  # standard errors
_RATE_BROKEN, _RATE_NOTABLE = 1.5, 1.2  # times more or fewer clicks than predicted
_MEAN_BROKEN, _MEAN_NOTABLE = 0.5, 0.2  # of a regression's labels, in their standard deviations
# The share of its usual correlation that a model must keep. Validation rows are from the same day as the
# training rows, and so promise more than the next day gives.
_KEPT_OF_NEW_ROWS, _KEPT_OF_VALIDATION = 0.6, 0.35
_KEPT_OF_PREDICTED = 0.7  # of the correlation that its own predictions imply
_PROFILED_IDS = 200


class Finding(NamedTuple):
    text: str
    signs: dict[str, Any]  # empty for a change that is only worth a warning


class Signal(NamedTuple):
    """The correlation of a model's scores with the labels. Shuffled labels have none."""

    value: float
    error: float
    on_new_rows: bool = True

    @classmethod
    def of(cls, task: Task, scored: Chunk, counts: bool = False) -> Signal:
        weights, squares = _weights(scored, counts)
        scores = task.as_scores(scored["predictions"])
        if not weights.any():
            return cls(0.0, 1.0)
        x, y = (_centred(column, weights) for column in (scores, task.as_means(scored["labels"])))
        if not (spread := math.sqrt(np.sum(weights @ x**2) * np.sum(weights @ y**2))) > 1e-12:
            return cls(0.0, 1.0)
        products = (x * y).sum(axis=1)
        return cls(float(weights @ products / spread), math.sqrt(squares @ products**2) / spread)

    @property
    def is_real(self) -> bool:
        return self.value > _SIGNIFICANT * self.error

    def can_be_missed(self, found: Signal) -> bool:
        """Whether rows as few as `found`'s could have shuffled labels, and still pass."""
        return self.value < (_SIGNIFICANT + 1) * math.hypot(self.error, found.error)


def _centred(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`[rows, classes or 1]`."""
    return (columns - np.average(columns, axis=0, weights=weights)).reshape(len(weights), -1)


def usual_signal(model: Published, label: Label) -> Signal | None:
    """How well a model's scores usually follow the label."""
    if "signal" in (record := label.record(model.training)):
        return record["signal"] and Signal(*record["signal"])
    # The first release recorded the share of a constant's loss that the model saves.
    if not (skill := model.training.get("skill")) or (task := model.schema.objective).by_group:
        return None
    rate = model.statistics["label_mean"]
    entropy = -rate * math.log(rate) - (1 - rate) * math.log1p(-rate) if task.has_classes else 0.5
    rows = max(scores["rows"] for scores in model.metadata["metrics"].values())
    return Signal(math.sqrt(2 * entropy * skill), rows**-0.5, on_new_rows=False)


def lost_signal(task: Task, scored: Chunk, usual: Signal, counts: bool) -> str | None:
    found, kept = (
        Signal.of(task, scored, counts),
        _KEPT_OF_NEW_ROWS if usual.on_new_rows else _KEPT_OF_VALIDATION,
    )
    noise = _SIGNIFICANT * math.hypot(found.error, usual.error)
    is_low = found.value < min(kept * usual.value, usual.value - noise) and usual.value > 0
    if is_low and not _is_as_predicted(task, scored, found):
        return (
            f"The labels no longer follow the features: the published model's scores have a correlation of "
            f"{found.value:.2f} with them, where {usual.value:.2f} is usual."
        )
    return None


def _is_as_predicted(task: Task, scored: Chunk, found: Signal) -> bool:
    """Rows that are all alike, such as one segment's, have a low correlation, and the model expects that."""
    if task.by_group:
        return False
    weights, predictions = (
        _weights(scored, False)[0],
        task.at_true_rate(scored)["predictions"].astype(np.float64),
    )
    spread, labels_spread = (
        np.sqrt(np.sum(weights @ _centred(x, weights) ** 2))
        for x in (predictions, task.as_means(scored["labels"]))
    )
    expected = Signal.of(task, {**scored, "labels": predictions}).value * spread / (labels_spread or 1)
    return bool(found.value > min(_KEPT_OF_PREDICTED * expected, expected - _SIGNIFICANT * found.error))


def moved_level(task: Task, scored: Chunk, statistics: Mapping[str, Any], counts: bool) -> Finding | None:
    """Whether the mean label differs from the mean prediction by more than ordinary movement."""
    weights, squares = _weights(scored, counts)
    what = "The label's rate"
    if task.has_named_classes:  # The class that has moved most.
        labels, chances = task.as_means(scored["labels"]), scored["predictions"]
        moved = int(np.abs(weights @ (labels - chances)).argmax())
        scored, what = (
            {"labels": labels[:, moved], "predictions": chances[:, moved]},
            f'The share of "{task.columns[moved]}"',
        )
    actual, predicted = (float(np.average(scored[key], weights=weights)) for key in ("labels", "predictions"))
    if task.has_classes or task.has_named_classes:
        variance = squares @ (scored["predictions"] * (1 - scored["predictions"]))
        text = f"{what} is {actual:.3%}, where the published model predicts {predicted:.3%}."
        rarer = (actual, predicted) if predicted < 0.5 else (1 - actual, 1 - predicted)
        return _moved_ratio(text, *rarer, math.sqrt(variance) / weights.sum())
    if not task.predicts_mean or not (deviation := statistics.get("label_deviation")):
        return None
    text = f"The label's mean is {actual:.4g}, where the published model predicts {predicted:.4g}."
    share = math.sqrt(squares.sum()) / weights.sum()  # of a deviation, which is the mean's standard error
    # An amount that is mostly 0, such as revenue, can halve and move by a fraction of its deviation.
    if scored["labels"].min() >= 0 and 0 < predicted < deviation:
        return _moved_ratio(text, actual, predicted, share * max(deviation, float(scored["labels"].std())))
    shift = (actual - predicted) / deviation
    change = math.copysign(abs(shift) if abs(shift) < 1 else 1 + math.log(abs(shift)), shift)
    return _moved(text, change, abs(shift) - _SIGNIFICANT * share, _MEAN_BROKEN, _MEAN_NOTABLE)


def _moved_ratio(text: str, actual: float, predicted: float, error: float) -> Finding | None:
    ratio, limits = actual / (predicted + 1e-12), (math.log(_RATE_BROKEN), math.log(_RATE_NOTABLE))
    beyond_noise = abs(ratio - 1) - _SIGNIFICANT * error / (predicted + 1e-12)
    return _moved(text, math.log(max(ratio, 1e-3)), beyond_noise, *limits)


def _moved(text: str, change: float, beyond_noise: float, broken: float, notable: float) -> Finding | None:
    if abs(change) > broken and beyond_noise > notable / 2:
        return Finding(text, {"level": change})
    return Finding(text, {}) if abs(change) > notable and beyond_noise > 0 else None


def profile(scored: Chunk, counts: bool) -> dict[str, float]:
    """For the most frequent table rows, how far their labels are above the mean, as z-scores.

    Two days on which the world has changed alike have similar ones. Two with shuffled labels do not.
    """
    weights, squares = _weights(scored, counts)
    deviations = scored["labels"] - np.average(scored["labels"], weights=weights)
    rows = scored["rows"]
    present = rows >= 0
    distinct, places = np.unique(rows[present], return_inverse=True)

    def summed(values: np.ndarray) -> np.ndarray:
        return np.bincount(places, np.broadcast_to(values[:, None], rows.shape)[present])

    scores = summed(weights * deviations) / np.sqrt(summed(squares * deviations**2) + 1e-30)
    frequent = np.argsort(-np.bincount(places))[:_PROFILED_IDS]
    return {str(distinct[i]): round(float(scores[i]), 1) for i in frequent}


def _weights(scored: Chunk, counts: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each row's weight, and what it multiplies the row's variance by."""
    weights = np.asarray(scored.get("weights", np.ones(len(scored["labels"]))), np.float64)
    return weights, weights if counts else weights**2
