"""The one search: a walk from the defaults to whichever neighbour validates better.

`train` walks briefly, over the penalties and the rate, whose right values differ by orders of magnitude
between logs. `tune` adds the model's size, and leaps at random once no neighbour is better.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfctr.errors import TrainingError, WorkerLostError
from tfctr.machine import free_memory
from tfctr.model_names import options_of_model
from tfctr.models.kind import kind_of
from tfctr.registry import FIRST_ORDER_MODEL
from tfctr.settings import Settings
from tfctr.terminal import doing, logger
from tfctr.training import defaults
from tfctr.training.fitting import Fit, Fitter
from tfctr.training.loop import History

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
# On more, Gibbs sampling outlasts the rest of the search. Merging its samples costs by the id.
_MOST_SLOTS_TO_SAMPLE, _SLOTS_AN_ID = 4_000_000, 30
# Shares of the loss. Less than the first is the validation rows' noise.
_REAL_GAIN, _SAMPLING_MARGIN, _LARGE_GAIN = 2e-4, 2e-3, 4e-3
_FEWEST_TRIALS, _FEWEST_CHECKS, _STEPS_TO_THE_BAR = 3, 4, 4
_LEAST_BATCH = 512  # In the budget, a smaller batch counts as this many rows.
_NUMBERS_A_ROW = 2048  # And a row for which the fused solver updates more numbers counts as several.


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
        self.bar = math.inf  # Above this loss, only a gain that comes much nearer to it counts.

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
        least = max(_REAL_GAIN * abs(self.loss), (self.loss - self.bar) / _STEPS_TO_THE_BAR)
        return self.loss + least < self.best_loss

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
    """`train`'s search. Its budget counts rows, so that every machine makes the same choices."""
    task, builder, accelerated = fitter.data.task, fitter.builder, fitter.cluster.is_accelerated
    sampled = defaults.sampled_candidate(given, task, accelerated) if _is_worth_sampling(fitter) else None
    given = _with_linear_penalty(fitter, given)
    models = defaults.candidate_models(given, task, builder.layout, fitter.rows, accelerated)
    starts = [fitter.resolve(dataclasses.replace(given, model=model)) for model in models]
    if sampled:
        starts.append(fitter.resolve(sampled))
    best, network = None, None  # the best fit of all, and that of the default network
    losses = []
    for start in starts:
        kind = kind_of(start.model)
        if (
            start.model != given.possible_models[-1]
            and builder.memory_needed(start, small=True) > free_memory()
        ):
            continue
        builder.check_memory(start, fitter.is_small, announce=best is None and fitter.is_small)
        if network and start.solver == "graph":  # Networks want much the same penalty.
            if kind.refines_default and best is not None and best.settings.solver != "graph":
                continue
            start = dataclasses.replace(start, l2=network.l2)
        bar = (
            best.history.best_loss - _margin(fitter, start, best.settings) * abs(best.history.best_loss)
            if best
            else math.inf
        )
        try:
            fit = _best_fit(
                fitter, given, start, [] if network and kind.refines_default else moves_for(start), bar
            )
        except TrainingError as error:
            if best is None or isinstance(error, WorkerLostError):
                raise
            logger.info(f"Gave up {describe(fitter, start)}. {error}")
            continue
        losses.append(
            f"{start.model}{' by Gibbs sampling' * (start.solver == 'gibbs')} {fit.history.best_loss:.4f}"
        )
        network = network or (fit.settings if start.solver == "graph" else None)
        best = fit if fit.history.best_loss < bar else best
    assert best is not None
    logger.info(
        f"Searched {next(fitter.trials) - 1} settings. Validation losses: {', '.join(losses)}."
        + " A slower model must win by a margin." * (len(losses) > 1)
    )
    return best


def search_on_sample(fitter: Fitter, given: Settings) -> Settings:
    """For a large log: a sample's best model, with the same multiples of the default penalties and rate."""
    sample = fitter.on_sample()
    logger.info(f"Searching on a sample of {len(sample.data.train):,} rows.")
    found = search(sample, given).settings
    named = dataclasses.replace(given, model=found.model)
    usual, start = sample.resolve(named), fitter.resolve(named)
    options = [name for name in ("l2", "linear_l2", "learning_rate") if getattr(usual, name)]
    multiples = {name: getattr(found, name) / getattr(usual, name) for name in options}
    return dataclasses.replace(start, **{name: getattr(start, name) * multiples[name] for name in options})


def _with_linear_penalty(fitter: Fitter, given: Settings) -> Settings:
    """The linear model finds the first-order penalty in a moment."""
    is_open = given.l2 is given.linear_l2 is None and given.solver != "gibbs" and not fitter.warm_start
    if not (
        is_open
        and fitter.data.task.fused_loss
        and fitter.builder.outline(fitter.resolve(given)).penalties.get("linear_l2") == 0
    ):
        return given
    linear = dataclasses.replace(given, model=FIRST_ORDER_MODEL, solver="fused", learning_rate=None)
    found = _best_fit(fitter, linear, fitter.resolve(linear), _LINEAR_MOVES).settings.linear_l2
    return dataclasses.replace(given, linear_l2=fitter.cluster.share(found))


def _is_worth_sampling(fitter: Fitter) -> bool:
    layout = fitter.builder.layout
    slots = fitter.rows * layout.num_slots + _SLOTS_AN_ID * layout.num_rows
    return not (fitter.warm_start or fitter.is_sample) and slots <= _MOST_SLOTS_TO_SAMPLE


def _margin(fitter: Fitter, challenger: Settings, holder: Settings) -> float:
    """The share of the loss by which a model must beat the best one so far."""
    if fitter.is_sample:  # A network gains more from the other rows than a sum of pairs does.
        return _REAL_GAIN
    held, luck = kind_of(holder.model).margin, fitter.data.luck
    if challenger.solver == "gibbs":  # It has one trial, where the other is the luckiest of many.
        return max(_SAMPLING_MARGIN - held, _REAL_GAIN) - luck
    own = kind_of(challenger.model).margin - held
    return own + luck if own > 0 else _REAL_GAIN


def _best_fit(
    fitter: Fitter, given: Settings, start: Settings, moves: Sequence[Move], bar: float = math.inf
) -> Fit:
    """`bar` is the loss that the model must get below to be chosen."""
    best: Any = None
    budget, failures = float(kind_of(start.model).search_rows), 0
    walk = plan_walk(fitter, given, start, moves)
    walk.bar = bar
    for trial, options in enumerate(walk, 1):
        stop = (
            functools.partial(_is_hopeless, best.history)
            if best
            else functools.partial(cannot_reach, bar if start.solver == "gibbs" else math.inf)
        )
        with doing(f"Searching, trial {next(fitter.trials)}"):
            fit = fitter.fit(dataclasses.replace(start, **options), stop)
        history, walk.loss = fit.history, fit.history.best_loss
        logger.debug(
            f"Tried {describe(fitter, fit.settings)}: validation loss "
            f"{history.best_loss:.4f} at epoch {history.best_epoch:.3g}, {history.points[-1][3]:,.0f} rows/s"
        )
        # A walk that still gains much is far from its end, whatever it has cost.
        gains_much = walk.loss < walk.best_loss - _LARGE_GAIN * abs(walk.loss)
        best, failures = (fit, 0) if walk.is_better else (best, failures + 1)
        budget -= _cost_of_an_epoch(fitter, start) * history.points[-1][0]
        is_behind = best.history.best_loss > bar and failures >= 2
        if is_behind or (budget <= 0 and not gains_much and trial >= _FEWEST_TRIALS):
            break
    return best


def _cost_of_an_epoch(fitter: Fitter, settings: Settings) -> float:
    """In rows of the usual size."""
    if settings.solver == "graph":
        size = _LEAST_BATCH / (settings.batch_size or 1)
    else:
        size = fitter.builder.layout.num_slots * fitter.builder.outline(settings).row_width / _NUMBERS_A_ROW
    return len(fitter.data.train) * fitter.data.task.copies * max(size, 1)


def _is_hopeless(leader: History, history: History) -> bool:
    """Whether a trial is behind the best one at the same point, and will stay behind."""
    then = min(point[2] or 0.0 for point in leader.points[: len(history.points)])
    return history.best_loss > then and cannot_reach(leader.best_loss, history, optimism=2)


def cannot_reach(loss: float, history: History, optimism: float = 1) -> bool:
    """Whether a fit will stay above this loss. One that falls as 1 / epochs has as much left to gain as it
    gained in its second half.
    """
    best = np.minimum.accumulate([point[2] or 0.0 for point in history.points])
    return len(best) >= _FEWEST_CHECKS and best[-1] - optimism * (best[len(best) // 2 - 1] - best[-1]) > loss


def describe(fitter: Fitter, settings: Settings) -> str:
    """The choices that a search makes."""
    if settings.solver == "gibbs":
        return f"{settings.model} by Gibbs sampling"
    penalties = (
        f"{name.replace('_', ' ')} {getattr(settings, name):.2g}, "
        for name in fitter.builder.outline(settings).penalties
    )
    return f"{settings.model} with {''.join(penalties)}rate {settings.learning_rate:.2g}"
