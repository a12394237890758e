"""The scale and shift that make a model's mean prediction the true rate, on rows that it has not seen.

Training does not give that: the last steps, a penalty and an average of weights each move the mean.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tfctr.chunks import Chunk, concatenate
from tfctr.pipeline import scoring
from tfctr.pipeline.sampling import weigh_negatives
from tfctr.serving.scorer import Scorer

if TYPE_CHECKING:
    from tfctr.pipeline.transform import Transformed

_FEWEST_ROWS, _ROWS = 50, 100_000  # for a mean
_SIGNIFICANT = 3  # standard errors
# Standard deviations of the priors:
_SCALE = 0.25  # of Platt's scale around 1, which a few clicks would otherwise throw far off
_GAP = 0.03  # of the logit, between rows that were trained on and others
_DRIFT = 0.05  # of the logit, from the training rows to later ones
_DAILY_CHANGE = 0.15  # of the logit, or of a regression's deviation, from one warm start to the next


@dataclass
class Calibrator:
    """`kept` is the share of negatives that the encoded rows have."""

    data: Transformed
    kept: float
    is_warm: bool
    platt: bool
    scale: float = 1.0
    follows_recent_rows: bool = False
    _gaps: list[tuple[float, float]] = field(default_factory=list)  # as from `_gap`

    def measure(self, model: Any, validation: Chunk) -> None:
        """Take what needs unseen rows from the model's `scores` for the validation rows."""
        if not self._is_binary:
            return
        if self.platt:
            weights = validation["weights"] / validation["weights"].mean()
            self.scale = platt_scaling(validation["scores"], validation["labels"], weights)[0]
        shift = self._shift(self.scored(model, self._training_rows), self._rate)
        if self.data.about["validation_by"] == "random":
            self._gaps = [self._gap(validation, shift)]
        elif self.kept < 1:  # Later rows have a rate of their own, but sampling makes the gap far larger.
            own = self._shift(validation, np.average(validation["labels"], weights=validation["weights"]))
            self._gaps = [(own - shift, self._noise(validation, own) ** 2 + _DRIFT**2)]

    def calibration(self, model: Any) -> np.ndarray:
        """The scale and shift of the model's score."""
        scale, shift = self.data.calibration
        if self.data.encoder.schema.task == "ranking":
            return np.array([scale, shift])
        fitted = self._shift(scored := self.scored(model, self._all_rows), self._rate)
        gaps = self._gaps
        if self._is_binary and len(self.data.held_out) >= _FEWEST_ROWS:
            gaps = [*gaps, self._gap(self.scored(model, _first(self.data.held_out.sample(), _ROWS)), fitted)]
        fitted += (gap := _pooled(gaps))
        if self.is_warm:  # A few new rows say less about the rate than the previous model does.
            usual = shift if self._is_binary else 0.0
            noise = self._noise(scored, fitted)
            fitted = usual + (fitted - usual) * _DAILY_CHANGE**2 / (_DAILY_CHANGE**2 + noise**2)
        if self._recent_rows:
            recent = self.scored(model, self._recent_rows)
            own = self._shift(recent, np.average(recent["labels"], weights=recent["weights"]))
            own += 0.0 if self._follows_file else gap
            self.follows_recent_rows = bool(abs(own - fitted) > _SIGNIFICANT * self._noise(recent, fitted))
            if self.follows_recent_rows:
                fitted = own
        return np.array([self.scale, fitted] if self._is_binary else [scale, shift + scale * fitted])

    def scored(self, model: Any, rows: Chunk) -> Chunk:
        """The rows' raw "scores", and "weights" that undo any sampling of negatives."""
        scored = scoring.score(
            Scorer(model, self.data.encoder), scoring.with_negatives([rows], self.data.catalogue)
        )
        scores = scored.pop("predictions").astype(np.float64)
        scored = weigh_negatives({"weights": np.ones(len(scores), np.float32), **scored}, 1 / self.kept)
        return {**scored, "scores": logit(scores) if self._is_binary else scores}

    @property
    def _is_binary(self) -> bool:
        return self.data.encoder.schema.task == "binary"

    @property
    def _follows_file(self) -> bool:
        """A validation file says what the true rate is only where the user asked for calibration."""
        return self.data.about["validation_by"] == "file" and (self.platt or self.kept < 1)

    @property
    def _rate(self) -> float:
        """The whole log's mean label, which is more exact than a sample's."""
        mean, (scale, shift) = self.data.about["label_mean"], self.data.calibration
        return (
            mean / (mean + (1 - mean) / self.data.about["file_rate"])
            if self._is_binary
            else (mean - shift) / scale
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

    @cached_property
    def _recent_rows(self) -> Chunk | None:
        """Those that say best what the rate is now, if any do better than the whole log."""
        rows = self.data.validation if self._follows_file else self.data.recent
        return rows.sample() if len(rows) else None

    def _shift(self, scored: Chunk, mean: float) -> float:
        if self._is_binary:
            return shift_for_rate(self.scale * scored["scores"], scored["weights"], mean)
        return float(mean - np.average(scored["scores"], weights=scored["weights"]))

    def _gap(self, unseen: Chunk, shift: float) -> tuple[float, float]:
        """How much more shift rows need that the model has not trained on, and that figure's variance.

        A model is surer of the rows that it has trained on, which moves its mean. Seeing that takes no label,
        so it is far less noisy than these rows' own rate.
        """
        own, weights = self._shift(unseen, self._rate), unseen["weights"]
        chances = sigmoid(self.scale * unseen["scores"] + own)
        slope = weights @ (chances * (1 - chances))
        return own - shift, float(np.sum((weights * (chances - self._rate)) ** 2) / slope**2) + 1e-9

    def _noise(self, scored: Chunk, shift: float) -> float:
        """The standard error of the shift that these rows' labels ask for."""
        weights = scored["weights"].astype(np.float64)
        if not self._is_binary:
            return float(
                np.linalg.norm(weights * (scored["labels"] - scored["scores"] - shift)) / weights.sum()
            )
        chances = sigmoid(self.scale * scored["scores"] + shift)
        sampled = np.where(scored["labels"] > 0, 1 - chances, chances)  # so that no click counts too
        spread = max(np.sum((weights * sampled) ** 2), weights @ (chances * (1 - chances)) * weights.min())
        return float(np.sqrt(spread) / (weights @ (chances * (1 - chances))))


def _pooled(gaps: Sequence[tuple[float, float]]) -> float:
    """Their weighted mean, drawn towards 0 as far as it may be noise."""
    if not gaps:
        return 0.0
    values, variances = np.transpose(gaps)
    mean, variance = np.average(values, weights=1 / variances), 1 / np.sum(1 / variances)
    prior = max(_GAP**2, mean**2 - 4 * variance)
    return float(mean * prior / (prior + variance))


def platt_scaling(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """The scale and shift of the logit that minimise log loss, by Newton's method."""
    inputs, identity = np.column_stack([scores, np.ones(len(scores))]), np.array([1.0, 0.0])
    prior = np.array([_SCALE**-2, 1e-3])

    def objective(fitted: np.ndarray) -> float:
        logits = inputs @ fitted
        return (
            np.sum(weights * (np.logaddexp(0, logits) - labels * logits))
            + prior @ (fitted - identity) ** 2 / 2
        )

    fitted = identity
    for _ in range(30):
        chances = sigmoid(inputs @ fitted)
        gradient = inputs.T @ (weights * (chances - labels)) + prior * (fitted - identity)
        step = np.linalg.solve(
            inputs.T * (weights * chances * (1 - chances)) @ inputs + np.diag(prior), gradient
        )
        fitted = min((fitted - step * size for size in (1, 0.3, 0.03)), key=objective)
    return fitted


def shift_for_rate(scores: np.ndarray, weights: np.ndarray | None, rate: float) -> float:
    """The shift of the logit that makes the mean prediction `rate`."""
    low, high = -20.0, 20.0
    for _ in range(24):
        middle = (low + high) / 2
        too_many = np.average(sigmoid(scores + middle), weights=weights) > rate
        low, high = (low, middle) if too_many else (middle, high)
    return middle


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(logits, -700)))


def logit(chances: np.ndarray) -> np.ndarray:
    chances = chances.astype(np.float64)
    return np.log(np.maximum(chances, 1e-30) / np.maximum(1 - chances, 1e-7))


def _first(shuffled: Chunk, count: int) -> Chunk:
    return {key: array[:count] for key, array in shuffled.items()}
