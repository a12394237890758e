"""A brief search, on a small log, for the model, its two penalties and its learning rate.

The right ones differ by orders of magnitude between logs. The budget counts estimated work, not time, so
that a busy machine makes the same choices.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from tfctr.machine import free_memory
from tfctr.pipeline.training import defaults
from tfctr.pipeline.training.building import check_memory, memory_needed, row_width
from tfctr.pipeline.training.fitting import Fit, Fitter
from tfctr.settings import Settings
from tfctr.terminal import logger

Move = Mapping[str, int]  # the power of two that multiplies each option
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
    "graph": [{"l2": 2}, {"l2": -2}, {"l2": -4}],
}
_BUDGET_SECONDS = {"linear": 5, "deepfm": 30}  # after which a model starts no further trial
_USUAL_BUDGET_SECONDS = 15
_LARGEST_POWER = 8
_REAL_GAIN = 2e-4  # of the loss; less is the validation rows' noise
_NETWORK_MARGIN = 5e-3  # A network must win clearly: validation flatters it more, and it is slower to serve.


def search(fitter: Fitter, given: Settings) -> Fit:
    layout = fitter.data.encoder.layout
    models = defaults.candidate_models(given, fitter.task, layout, fitter.cluster.is_accelerated)
    if not (fitter.warm_start or fitter.task == "ranking") and given.l2 is None and given.linear_l2 is None:
        # The linear model finds the first-order penalty in a moment.
        linear = dataclasses.replace(given, model="linear", solver="fused", order=2, learning_rate=None)
        found = _walk(fitter, fitter.resolve(linear), _LINEAR_MOVES).settings.linear_l2
        given = dataclasses.replace(given, linear_l2=fitter.cluster.share(found))

    best = None
    for model in models:
        settings = fitter.resolve(dataclasses.replace(given, model=model))
        if model != models[-1] and memory_needed(settings, layout, small=True) > free_memory():
            continue
        check_memory(settings, layout, small=True)
        fixed = {*given.get_config(), *["l2"] * (model == "linear")}
        moves = [move for move in _MOVES[str(settings.solver)] if fixed.isdisjoint(move)]
        fit = _walk(fitter, settings, moves, best.history.best_loss if best else None)
        if best is None or fit.history.best_loss < best.history.best_loss * (1 - _NETWORK_MARGIN):
            best = fit
    assert best is not None
    return best


def _walk(fitter: Fitter, start: Settings, moves: Sequence[Move], rival: float | None = None) -> Fit:
    """Make moves for as long as the validation loss falls, until no neighbour is better."""
    best = _trial(fitter, start)
    # Where a model peaks at once, and behind its rival, the log is too sparse for it whatever the penalty.
    if rival is not None and best.history.best_loss > rival and best.history.best_epoch <= 3:
        return best
    budget = _BUDGET_SECONDS.get(str(start.model), _USUAL_BUDGET_SECONDS) - _seconds(best, fitter)
    place = {option: 0 for move in moves for option in move}  # the best trial's powers of two
    tried, waiting = [place], list(moves)
    while waiting and budget > 0:
        move = waiting.pop(0)
        neighbour = {option: power + move.get(option, 0) for option, power in place.items()}
        if neighbour in tried or max(map(abs, neighbour.values())) > _LARGEST_POWER:
            continue
        tried.append(neighbour)
        values: dict[str, Any] = {name: getattr(start, name) * 2**power for name, power in neighbour.items()}
        fit = _trial(fitter, dataclasses.replace(start, **values))
        budget -= _seconds(fit, fitter)
        if fit.history.best_loss < best.history.best_loss * (1 - _REAL_GAIN):
            best, place, waiting = fit, neighbour, [move, *moves]  # What helped is tried again first.
    return best


def _trial(fitter: Fitter, settings: Settings) -> Fit:
    fit = fitter.fit(settings)
    history = fit.history
    logger.info(
        f"Tried {describe(settings)}: validation loss "
        f"{history.best_loss:.4f} at epoch {history.best_epoch:.3g}, {history.points[-1][3]:,.0f} rows/s"
    )
    return fit


def describe(settings: Settings) -> str:
    """The choices that a search makes."""
    l2 = "" if settings.model == "linear" else f"l2 {settings.l2:.2g}, "
    return f"{settings.model} with {l2}linear l2 {settings.linear_l2:.2g}, rate {settings.learning_rate:.2g}"


def _seconds(fit: Fit, fitter: Fitter) -> float:
    """About what a fit takes on two cores."""
    layout, settings = fitter.data.encoder.layout, fit.settings
    copies = 1 + fitter.negatives * bool(fitter.data.catalogue)
    rows = len(fitter.data.train) * copies * fit.history.points[-1][0]
    numbers = layout.num_slots * (10 + row_width(settings, layout))
    if settings.solver == "fused":
        return rows * (5e-8 + numbers * 0.4e-9)
    products = sum(layer.count_params() for layer in getattr(fit.engine.model, "hidden_layers", ()))
    return 2 + rows * (1e-6 + numbers * 5e-9 + products * 2e-11)
