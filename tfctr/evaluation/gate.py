"""The reasons not to publish a candidate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfctr.chunks import Chunk, concatenate
from tfctr.evaluation.intervals import estimated_loss
from tfctr.schema import Schema
from tfctr.tasks.base import Task

_Z = 2.33  # 99%, on one side
TOLERANCE = 0.001  # of the loss: on many rows, even another seed differs measurably
_MUCH_WORSE = 0.03  # of the loss. Where the rows cannot rule that out, the gate cannot tell.
CALIBRATION = 0.9, 1.1
ASSUMED_SKILL = 0.02  # of a model that was exported by hand


def changed_inputs(new: Schema, old: Schema) -> str | None:
    now, before = ({f.name: f.written_as for f in schema.served_features} for schema in (new, old))
    changes = [f'"{name}" is new' for name in now if name not in before]
    changes += [f'"{name}" is gone' for name in before if name not in now]
    changes += [f'"{name}" has another type' for name in now if before.get(name, now[name]) != now[name]]
    if changes:
        return f"It changes the request's inputs: {', '.join(changes)}."
    if new.predicted != old.predicted:
        return f"It predicts {new.predicted}; the published one, {old.predicted}."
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
    def of(cls, task: Task, candidate: Chunk, published: Chunk, tolerance: float = TOLERANCE) -> Comparison:
        new, old = (estimated_loss(task, task.at_true_rate(scored)) for scored in (candidate, published))
        low, high = new.minus(old, _Z)[1] or (-np.inf, np.inf)
        verdicts = low > tolerance * old.value, high < _MUCH_WORSE * old.value
        return cls(task.loss_name, new.value, old.value, len(candidate["labels"]), *verdicts)

    def __str__(self) -> str:
        return f"{self.name} {self.new:.4g} against {self.old:.4g} on the same {self.rows:,} rows"


def pooled(parts: Sequence[Chunk]) -> Chunk:
    """Scored rows from several splits, as one."""
    return concatenate(
        {
            "labels": part["labels"],
            "predictions": part["predictions"],
            "weights": part.get("weights", np.ones(len(part["labels"]), np.float32)),
        }
        for part in parts
    )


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
    def of(cls, task: Task, scored: Chunk) -> Skill:
        if not np.sum(scored.get("weights", len(scored["labels"]))):
            return cls(0.0, -1.0, 1.0)
        mean = np.average(task.as_means(scored["labels"]), axis=0, weights=scored.get("weights"))
        baseline = estimated_loss(task, {**scored, "predictions": np.full(scored["predictions"].shape, mean)})
        saved, interval = baseline.minus(estimated_loss(task, task.at_true_rate(scored)), _Z)
        if not (baseline.value > 0 and interval):
            return cls(0.0, -1.0, 1.0)
        return cls(*(part / baseline.value for part in (saved, *interval)))


def lost_its_skill(skill: Skill, published: float) -> str | None:
    """Broken labels spoil the gate's rows too, and on those a model that learnt nothing does best."""
    if skill.value < published / 10 and skill.high < published / 2:
        return (
            f"It is hardly better than a constant: it saves {skill.value:.1%} of a constant's loss, where "
            f"the published model saved {published:.1%}. Check the labels."
        )
    return None
