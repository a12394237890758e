"""The reasons not to publish a candidate."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfctr import metrics
from tfctr.chunks import Chunk, concatenate
from tfctr.pipeline.bootstrap import resampled_means
from tfctr.pipeline.scoring import TOP_K
from tfctr.pipeline.training.calibration import logit, shift_for_rate, sigmoid
from tfctr.schema import Schema

CONFIDENCE = 0.99
TOLERANCE = 0.001  # of the loss: on many rows, even another seed differs measurably
_MUCH_WORSE = 0.03  # of the loss. Where the rows cannot rule that out, the gate cannot tell.
_FEWEST_ROWS, _FEWEST_OF_A_CLASS = 20, 5
CALIBRATION = 0.9, 1.1
ASSUMED_SKILL = 0.02  # of a model that was exported by hand
_LOSSES = {"binary": "log loss", "regression": "squared error", "ranking": "1 − NDCG@10"}


def loss(task: str, scored: Chunk) -> float:
    pairs = scored["labels"], scored["predictions"]
    if task == "ranking":
        return 1 - metrics.ndcg(*pairs, scored["groups"], TOP_K)  # Unlike AUC, it takes graded labels.
    weights = scored.get("weights")
    return metrics.log_loss(*pairs, weights) if task == "binary" else metrics.rmse(*pairs, weights) ** 2


def changed_inputs(new: Schema, old: Schema) -> str | None:
    def inputs(schema: Schema) -> dict[str, object]:
        written_as = ("kind", "separator", "weighted", "dim", "field_aware")
        return {f.name: [getattr(f, name, None) for name in written_as] for f in schema.served_features}

    now, before = inputs(new), inputs(old)
    changes = [f'"{name}" is new' for name in now if name not in before]
    changes += [f'"{name}" is gone' for name in before if name not in now]
    changes += [f'"{name}" has another type' for name in now if before.get(name, now[name]) != now[name]]
    if changes:
        return f"It changes the request's inputs: {', '.join(changes)}."
    if (new.task, new.label) != (old.task, old.label):
        return f'It predicts "{new.label}" ({new.task}); the published one, "{old.label}" ({old.task}).'
    return None


class Comparison(NamedTuple):
    """The candidate's loss and the published model's, on the same rows."""

    name: str
    new: float
    old: float
    rows: int
    is_worse: bool
    is_clear: bool  # The rows are enough to show that the candidate is not much worse.

    @classmethod
    def of(
        cls,
        task: str,
        candidate: Chunk,
        published: Chunk,
        tolerance: float = TOLERANCE,
        sampled: bool = False,
    ) -> Comparison:
        measure = functools.partial(loss, task)
        candidate, published = (_at_true_rate(task, scored) for scored in (candidate, published))
        differences = resampled_means(candidate, measure) - resampled_means(published, measure)
        new, old, rows = measure(candidate), measure(published), len(candidate["labels"])
        low, high = np.quantile(differences, [1 - CONFIDENCE, CONFIDENCE])
        name, shown = (
            _LOSSES[task].replace("NDCG", "sampled NDCG" if sampled else "NDCG"),
            _can_be_resampled(task, candidate),
        )
        return cls(name, new, old, rows, shown and low > tolerance * old, shown and high < _MUCH_WORSE * old)

    def __str__(self) -> str:
        return f"{self.name} {self.new:.4g} against {self.old:.4g} on the same {self.rows:,} rows"


def pooled(parts: Sequence[Chunk]) -> Chunk:
    """Scored rows from several splits, as one."""
    return concatenate(
        {
            "labels": part["labels"],
            "predictions": part["predictions"],
            "weights": part.get("weights", np.ones_like(part["labels"])),
        }
        for part in parts
    )


def _can_be_resampled(task: str, scored: Chunk) -> bool:
    """Resamples of very few rows, clicks or groups agree with each other far more than the truth would."""
    positive = scored["labels"] > 0
    if task == "ranking":
        return len(np.unique(scored["groups"][positive])) >= _FEWEST_ROWS
    rarer = min(positive.sum(), (~positive).sum()) if task == "binary" else len(positive)
    return bool(len(positive) >= _FEWEST_ROWS and rarer >= _FEWEST_OF_A_CLASS)


def _at_true_rate(task: str, scored: Chunk) -> Chunk:
    """With the mean prediction at these rows' own rate, which moves from day to day and is judged apart."""
    weights = scored.get("weights")
    if task != "binary" or not 0 < (rate := np.average(scored["labels"], weights=weights)) < 1:
        return scored
    scores = logit(scored["predictions"])
    return {**scored, "predictions": sigmoid(scores + shift_for_rate(scores, weights, rate))}


def miscalibrated(scored: Chunk) -> str | None:
    """Whether the clicks are too many or too few for the predictions, by more than chance."""
    weights = scored.get("weights", np.ones(1, np.float32)).astype(np.float64)
    predicted, actual = (np.sum(weights * scored[key]) for key in ("predictions", "labels"))
    noise = 4 * np.sqrt(np.sum(weights**2 * scored["predictions"] * (1 - scored["predictions"])))
    low, high = CALIBRATION
    if predicted < low * (actual - noise) or predicted > high * (actual + noise):
        total = np.broadcast_to(weights, scored["labels"].shape).sum()
        rates = f"{predicted / total:.3%} for rows with {actual / total:.3%}"
        return f"It is badly calibrated: it predicts a click rate of {rates}."
    return None


class Skill(NamedTuple):
    """The share of a constant prediction's loss that a model saves, and its confidence interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, task: str, scored: Chunk) -> Skill:
        scored = _at_true_rate(task, scored)
        mean = np.average(scored["labels"], weights=scored.get("weights"))
        constant = {**scored, "predictions": np.full(len(scored["labels"]), mean)}
        measure = functools.partial(loss, task)
        baseline = measure(constant)
        if not baseline > 0 or not _can_be_resampled(task, scored):
            return cls(0.0, -1.0, 1.0)
        saved = (resampled_means(constant, measure) - resampled_means(scored, measure)) / baseline
        return cls(1 - measure(scored) / baseline, *np.quantile(saved, [1 - CONFIDENCE, CONFIDENCE]).tolist())


def lost_its_skill(skill: Skill, published: float) -> str | None:
    """Broken labels spoil the gate's rows too, and on those a model that learnt nothing does best."""
    if skill.value < published / 10 and skill.high < published / 2:
        return (
            f"It is hardly better than a constant: it saves {skill.value:.1%} of a constant's loss, where "
            f"the published model saved {published:.1%}. Check the labels."
        )
    return None
