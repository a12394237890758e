"""The scale and shift that make a model's mean prediction the true rate, on rows that it has not seen.

Training does not give that: the last steps, a penalty and an average of weights each move the mean.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tfctr.chunks import Chunk, concatenate
from tfctr.evaluation import scoring
from tfctr.models.scorer import Scorer
from tfctr.preprocessing.encoded_rows import EncodedRows
from tfctr.tasks.base import Task
from tfctr.tasks.label import Label
from tfctr.training.data import Transformed
from tfctr.training.downsampling import weigh_negatives

_FEWEST_ROWS, _ROWS = 50, 100_000  # for a mean
_SIGNIFICANT = 3  # standard errors
# Standard deviations of the priors:
_SCALE = 0.25  # of Platt's scale around 1, which a few clicks would otherwise throw far off
_GAP = 0.03  # of the logit, between rows that were trained on and others
_DRIFT = 0.05  # of the logit, from the training rows to later ones
_DAILY_CHANGE = 0.15  # of the logit, or of a regression's deviation, from one warm start to the next


@dataclass
class Calibrator:
    """For one label's output. `kept` is the share of negatives that the encoded rows have."""

    data: Transformed
    label: Label
    kept: float
    is_warm: bool
    platt: bool
    scale: float = 1.0
    follows_recent_rows: bool = False
    _scorers: dict[int, Scorer] = field(default_factory=dict)  # by the id of a model
    _gaps: list[tuple[float, float]] = field(default_factory=list)  # as from `_gap`

    def measure(self, model: Any, validation: Chunk) -> None:
        """Take what needs unseen rows from the model's `scores` for the validation rows."""
        validation = self.label.of(validation, given_parent=True)
        # With no activation, being surer of some rows does not move the mean.
        if not (self._task.activation and self._task.predicts_mean and len(validation["labels"])):
            return
        if self.platt:
            weights = validation["weights"] / validation["weights"].mean()
            self.scale = platt_scaling(validation["scores"], validation["labels"], weights)[0]
        shift = self._shift(self._own(model, self._training_rows), self._rate)
        if self.data.about["validation_by"] == "random":
            self._gaps = [self._gap(validation, shift)]
        elif self.kept < 1:  # Later rows have a rate of their own, but sampling makes the gap far larger.
            own = self._shift(validation, np.average(validation["labels"], weights=validation["weights"]))
            self._gaps = [(own - shift, self._noise(validation, own) ** 2 + _DRIFT**2)]

    def calibration(self, model: Any) -> np.ndarray:
        """The scale and shift of the model's score."""
        (scale, shift), label_mean = self._calibration, self._label_shift
        if self._task.has_named_classes:
            task: Any = self._task
            shifts = task.shifts_for_shares(
                self._own(model, self._all_rows), _DAILY_CHANGE**-2 if self.is_warm else 1
            )
            return np.array([np.ones_like(shifts), shifts])
        if not self._task.predicts_mean:
            return np.array([scale, shift])
        if not len(
            (scored := self._own(model, self._all_rows))["labels"]
        ):  # A day on which the label is empty.
            return np.array([scale, shift])
        fitted, gaps = self._shift(scored, self._rate), self._gaps
        if held_out := self._enough(model, self.data.held_out, _FEWEST_ROWS, _ROWS):
            gaps = [*gaps, self._gap(held_out, fitted)]
        fitted += (gap := _pooled(gaps))
        if self.is_warm:  # A few new rows say less about the rate than the previous model does.
            usual = shift - label_mean
            noise = self._noise(scored, fitted)
            fitted = usual + (fitted - usual) * _DAILY_CHANGE**2 / (_DAILY_CHANGE**2 + noise**2)
        # The rows that say best what the rate is now, if any do better than the whole log.
        if recent := self._enough(model, self.data.validation if self._follows_file else self.data.recent, 1):
            own = self._shift(recent, np.average(recent["labels"], weights=recent["weights"]))
            own += 0.0 if self._follows_file else gap
            self.follows_recent_rows = bool(abs(own - fitted) > _SIGNIFICANT * self._noise(recent, fitted))
            if self.follows_recent_rows:
                fitted = own
        # Later digits are noise, and depend on how many threads scored the rows.
        return np.array([scale * self.scale, label_mean + scale * round(fitted, 5)])

    def scored(self, model: Any, rows: Chunk) -> Chunk:
        """The rows' raw "scores", and "weights" that undo any sampling of negatives."""
        scorer = self._scorers.setdefault(id(model), Scorer(model, self.data.encoder))
        scored = scoring.score(self.data.task, scorer, [rows])
        scores = scored.pop("predictions").astype(np.float64)
        return weigh_negatives(
            {"weights": np.ones(len(scores), np.float32), **scored, "scores": scores}, 1 / self.kept
        )

    def _own(self, model: Any, rows: Chunk) -> Chunk:
        return self.label.of(self.scored(model, rows), given_parent=True)

    def _enough(self, model: Any, rows: EncodedRows, fewest: int, most: int | None = None) -> Chunk | None:
        scored = self._own(model, _first(rows.sample(), most)) if len(rows) >= fewest else None
        return scored if scored and len(scored["labels"]) >= fewest else None

    @property
    def _task(self) -> Task:
        return self.label.task

    @property
    def _calibration(self) -> Any:
        return self.label.part(self.data.calibration)

    @property
    def _label_shift(self) -> float:
        return self._calibration[1] if self._task.standardises_labels else 0.0

    @property
    def _follows_file(self) -> bool:
        """A validation file says what the true rate is only where the user asked for calibration."""
        return self.data.about["validation_by"] == "file" and (self.platt or self.kept < 1)

    @property
    def _rate(self) -> float:
        """The whole log's mean label, which is more exact than a sample's."""
        mean, kept = self.data.about["label_means"][self.label.name], self.data.about["file_rate"]
        return (
            mean / (mean + (1 - mean) / kept)
            if kept < 1
            else (mean - self._label_shift) / self._calibration[0]
        )

    @cached_property
    def _training_rows(self) -> Chunk:
        return _first(self.data.train.sample(), _ROWS)

    @cached_property
    def _all_rows(self) -> Chunk:
        train, validation = self._training_rows, self.data.validation
        if not len(validation) or self.data.about["validation_by"] == "file":
            return train
        count = len(train["ids"]) * len(validation) // len(self.data.train)
        return concatenate([train, _first(validation.sample(), count)])

    def _shift(self, scored: Chunk, mean: float) -> float:
        return self._task.shift_for_mean(self.scale * scored["scores"], scored["weights"], mean)

    def _gap(self, unseen: Chunk, shift: float) -> tuple[float, float]:
        """How much more shift rows need that the model has not trained on, and that figure's variance.

        A model is surer of the rows that it has trained on, which moves its mean. Seeing that takes no label,
        so it is far less noisy than these rows' own rate.
        """
        own, weights = self._shift(unseen, self._rate), unseen["weights"]
        scores = self.scale * unseen["scores"] + own
        spread = np.sum((weights * (self._task.link(scores) - self._rate)) ** 2)
        return own - shift, float(spread / (weights @ self._task.slope(scores)) ** 2) + 1e-9

    def _noise(self, scored: Chunk, shift: float) -> float:
        """The standard error of the shift that these rows' labels ask for."""
        weights, scores = scored["weights"].astype(np.float64), self.scale * scored["scores"] + shift
        variance = self._task.residual_variance(scored["labels"], self._task.link(scores), weights)
        return float(np.sqrt(variance) / (weights @ self._task.slope(scores)))


def _pooled(gaps: Sequence[tuple[float, float]]) -> float:
    """Their weighted mean, drawn towards 0 as far as it may be noise."""
    if not gaps:
        return 0.0
    values, variances = np.transpose(gaps)
    mean, variance = np.average(values, weights=1 / variances), 1 / np.sum(1 / variances)
    prior = max(_GAP**2, mean**2 - 4 * variance)
    return float(mean * prior / (prior + variance))


def platt_scaling(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """The scale and shift of the logit that minimise log loss."""
    from scipy import optimize, special  # They take a quarter of a second to import.

    inputs, identity, prior = np.column_stack([scores, np.ones(len(scores))]), [1.0, 0.0], [_SCALE**-2, 1e-3]

    def objective(fitted: np.ndarray) -> tuple[float, np.ndarray]:
        logits, pull = inputs @ fitted, prior * (fitted - identity)
        loss = np.sum(weights * (np.logaddexp(0, logits) - labels * logits)) + pull @ (fitted - identity) / 2
        return loss, inputs.T @ (weights * (special.expit(logits) - labels)) + pull

    return optimize.minimize(objective, identity, jac=True).x


def _first(shuffled: Chunk, count: int | None) -> Chunk:
    return {key: array[:count] for key, array in shuffled.items()}
