"""The one search: a walk from the defaults to whichever neighbour validates better.

`train` walks briefly, over the penalties and the rate, whose right values differ by orders of magnitude
between logs. `tune` adds the model's size, and leaps at random once no neighbour is better.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfctr.errors import TrainingError
from tfctr.machine import free_memory
from tfctr.model_names import options_of_model
from tfctr.models.kind import kind_of
from tfctr.registry import FIRST_ORDER_MODEL
from tfctr.settings import Settings
from tfctr.terminal import logger
from tfctr.training import defaults
from tfctr.training.fitting import Fit, Fitter

Move = Mapping[str, float]  # for each option, a power of two, or so many places among its choices
_LINEAR_MOVES: list[Move] = [{"linear_l2": -1}, {"linear_l2": 1}]
# In the order that they are tried. Longer steps want a stronger penalty, so the two also move together.
# Too strong a penalty keeps all factors at zero, and so does its neighbour: the last move leaps past that.
_MOVES: dict[str, list[Move]] = {
    "fused": [
        {"l2": -1},
        {"l2": 1},
        {"learning_rate": 1},
        {"learning_rate": -1},
        {"l2": 1, "learning_rate": 1},
        {"l2": -3},
    ],
    "gibbs": [],
    "graph": [{"l2": 2}, {"l2": -2}, {"l2": -4}],
}
_RATE_MOVES: list[Move] = [{"learning_rate": 1}, {"learning_rate": -1}]
_LARGEST_POWER, _MOST_LEAPS = 8, 10_000
# Its lead is too small to show on fewer validation rows, and on more slots it outlasts the search.
_FEWEST_TO_JUDGE_SAMPLING, _MOST_SLOTS_TO_SAMPLE = 2000, 4_000_000
_REAL_GAIN = 2e-4  # of the loss; less is the validation rows' noise


class Walk:
    """Gives the options to try, one set at a time. Set `loss` to each one's before asking for the next."""

    def __init__(
        self, start: Settings, moves: Sequence[Move], choices: Mapping[str, Sequence[Any]], leaps: bool
    ) -> None:
        self._start, self._moves, self._leaps = start, moves, leaps
        self._choices = {
            name: sorted({*values, getattr(start, name)}, key=np.sum) for name, values in choices.items()
        }
        self.loss = self.best_loss = math.inf

    def __iter__(self) -> Iterator[dict[str, Any]]:
        place = {option: 0.0 for move in self._moves for option in move}  # the best trial's
        random, tried, waiting = (
            np.random.default_rng(self._start.seed),
            list[dict[str, float]](),
            [{}, *self._moves],
        )
        while waiting or (self._leaps and len(tried) < _MOST_LEAPS):
            move = (
                waiting.pop(0)
                if waiting
                else {name: round(random.normal(0, 1 if name in self._choices else 1.5)) for name in place}
            )
            tried.append(neighbour := {name: power + move.get(name, 0) for name, power in place.items()})
            if tried.index(neighbour) == len(tried) - 1 and (options := self._options(neighbour)) is not None:
                yield options
                if self.is_better:  # What helped is tried again first.
                    self.best_loss, place, waiting = self.loss, neighbour, [move, *self._moves]

    @property
    def is_better(self) -> bool:
        return self.loss + _REAL_GAIN * abs(self.loss) < self.best_loss

    def _options(self, place: Move) -> dict[str, Any] | None:
        """None beyond the bounds."""
        options = {}
        for name, steps in place.items():
            first, choices = getattr(self._start, name), self._choices.get(name)
            if not (
                0 <= choices.index(first) + steps < len(choices) if choices else abs(steps) <= _LARGEST_POWER
            ):
                return None
            options[name] = choices[choices.index(first) + int(steps)] if choices else first * 2**steps
        return options


def plan_walk(
    fitter: Fitter, given: Settings, start: Settings, moves: Sequence[Move], wide: bool = False
) -> Walk:
    """Over the options that were left open and that the model has. A `wide` one is for `tune`."""
    taken, choices = options_of_model(start.model), kind_of(start.model).choices
    choices = {
        name: values
        for name, values in choices.items()
        if wide and name in taken and getattr(start, name) is not None
    }
    if wide:
        moves = [
            *moves,
            *_RATE_MOVES,
            *_LINEAR_MOVES,
            *({name: step} for name in choices for step in (1, -1)),
        ]
    fixed = {*given.get_config(), *{"l2", "linear_l2"} - fitter.builder.outline(start).penalties.keys()}
    fixed |= {name for name in ("l2", "linear_l2") if not getattr(start, name)}
    return Walk(start, [move for move in moves if fixed.isdisjoint(move)], choices, wide)


def moves_for(settings: Settings) -> list[Move]:
    return _MOVES[str(settings.solver)]


def search(fitter: Fitter, given: Settings) -> Fit:
    """`train`'s search. Its budget counts estimated work, so that a busy machine makes the same choices."""
    task, builder = fitter.data.task, fitter.builder
    models = defaults.candidate_models(
        given, task, builder.layout, fitter.rows, fitter.cluster.is_accelerated
    )
    sampled = (
        None if fitter.warm_start else defaults.sampled_candidate(given, task, fitter.cluster.is_accelerated)
    )
    penalties = builder.outline(fitter.resolve(given)).penalties
    if (
        task.fused_loss
        and penalties.get("linear_l2") == 0
        and not fitter.warm_start
        and given.solver != "gibbs"
        and given.l2 is given.linear_l2 is None
    ):
        # The linear model finds the first-order penalty in a moment.
        linear = dataclasses.replace(given, model=FIRST_ORDER_MODEL, solver="fused", learning_rate=None)
        found = _best_fit(fitter, linear, fitter.resolve(linear), _LINEAR_MOVES).settings.linear_l2
        given = dataclasses.replace(given, linear_l2=fitter.cluster.share(found))
    best = None
    starts = [fitter.resolve(dataclasses.replace(given, model=model)) for model in models]
    if sampled and _is_worth_sampling(fitter):
        starts.append(fitter.resolve(sampled))
    for start in starts:
        model = start.model
        if model != given.possible_models[-1] and builder.memory_needed(start, small=True) > free_memory():
            continue
        builder.check_memory(start, small=True)
        try:
            fit = _best_fit(
                fitter, given, start, moves_for(start), best.history.best_loss if best else math.inf
            )
        except TrainingError as error:
            if best is None:
                raise
            logger.info(f"Gave up {describe(fitter, start)}. {error}")
            continue
        margin = max(kind_of(model).margin - kind_of(best.settings.model).margin, _REAL_GAIN) if best else 0
        if best is None or fit.history.best_loss < best.history.best_loss - margin * abs(
            best.history.best_loss
        ):
            best = fit
    assert best is not None
    return best


def _is_worth_sampling(fitter: Fitter) -> bool:
    slots = fitter.rows * fitter.builder.layout.num_slots
    is_measurable = len(fitter.data.validation) >= _FEWEST_TO_JUDGE_SAMPLING
    return is_measurable and slots <= _MOST_SLOTS_TO_SAMPLE


def _best_fit(
    fitter: Fitter, given: Settings, start: Settings, moves: Sequence[Move], rival: float = math.inf
) -> Fit:
    budget = kind_of(start.model).search_seconds
    for options in (walk := plan_walk(fitter, given, start, moves)):
        fit = fitter.fit(dataclasses.replace(start, **options))
        history, walk.loss = fit.history, fit.history.best_loss
        logger.info(
            f"Tried {describe(fitter, fit.settings)}: validation loss "
            f"{history.best_loss:.4f} at epoch {history.best_epoch:.3g}, {history.points[-1][3]:,.0f} rows/s"
        )
        if walk.is_better:
            best = fit
        # If a model peaks at once and behind its rival, the log is too sparse for it at any penalty.
        is_hopeless = fit.settings == start and history.best_loss > rival and history.best_epoch <= 3
        if (budget := budget - _seconds(fit, fitter)) <= 0 or is_hopeless:
            break
    return best


def describe(fitter: Fitter, settings: Settings) -> str:
    """The choices that a search makes."""
    if settings.solver == "gibbs":
        return f"{settings.model} by Gibbs sampling"
    penalties = (
        f"{name.replace('_', ' ')} {getattr(settings, name):.2g}, "
        for name in fitter.builder.outline(settings).penalties
    )
    return f"{settings.model} with {''.join(penalties)}rate {settings.learning_rate:.2g}"


def _seconds(fit: Fit, fitter: Fitter) -> float:
    """About what a fit takes on two cores."""
    outline = fitter.builder.outline(fit.settings)
    rows = len(fitter.data.train) * fitter.data.task.copies * fit.history.points[-1][0]
    numbers = fitter.builder.layout.num_slots * (10 + outline.row_width)
    if fit.settings.solver == "fused":
        return rows * (5e-8 + numbers * 0.4e-9)
    return 2 + rows * (1e-6 + numbers * 5e-9 + outline.dense * 2e-11)
