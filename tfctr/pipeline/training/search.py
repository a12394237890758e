"""A brief search, on a small log, for the model and its two penalties.

The right penalty differs by orders of magnitude between logs. The budget counts estimated work, not
time, so that a busy machine makes the same choices.
"""

from __future__ import annotations

import dataclasses

from tfctr.machine import free_memory
from tfctr.pipeline.training import defaults
from tfctr.pipeline.training.building import check_memory, memory_needed, row_width
from tfctr.pipeline.training.fitting import Fit, Fitter
from tfctr.settings import Settings
from tfctr.terminal import logger

BUDGET_SECONDS = 20  # for each model, after which it starts no further trial
_MOST_STEPS = 6
_REAL_GAIN = 2e-4  # of the loss; less is the validation rows' noise
_NETWORK_MARGIN = 5e-3  # A network must win clearly: validation flatters it more, and it is slower to serve.


def search(fitter: Fitter, given: Settings) -> Fit:
    layout = fitter.data.encoder.layout
    models = defaults.candidate_models(given, fitter.task, layout, fitter.cluster.is_accelerated)
    if not (fitter.warm_start or fitter.task == "ranking") and given.l2 is None and given.linear_l2 is None:
        # The linear model finds the first-order penalty in a moment.
        linear = dataclasses.replace(given, model="linear", solver="fused", order=2, learning_rate=None)
        found = _walk(fitter, fitter.resolve(linear), "linear_l2").settings.linear_l2
        given = dataclasses.replace(given, linear_l2=fitter.cluster.share(found))

    best = None
    for model in models:
        settings = fitter.resolve(dataclasses.replace(given, model=model))
        if model != models[-1] and memory_needed(settings, layout, small=True) > free_memory():
            continue
        check_memory(settings, layout, small=True)
        if given.l2 is not None or model == "linear":
            fit = _trial(fitter, settings)
        else:
            fit = _walk(fitter, settings, "l2", best.history.best_loss if best else None)
        if best is None or fit.history.best_loss < best.history.best_loss * (1 - _NETWORK_MARGIN):
            best = fit
    assert best is not None
    return best


def _walk(fitter: Fitter, settings: Settings, option: str, rival: float | None = None) -> Fit:
    """Divide, or else multiply, an option for as long as the validation loss falls."""
    factor, start = (2 if settings.solver == "fused" else 4), getattr(settings, option)
    best, step = _trial(fitter, settings), 0
    spent = _seconds(best, fitter)
    # Where a model peaks at once, and behind its rival, the log is too sparse for it whatever the penalty.
    if rival is not None and best.history.best_loss > rival and best.history.best_epoch <= 3:
        return best
    for direction in (-1, 1):
        if step:  # Dividing helped, so multiplying will not.
            break
        while spent < BUDGET_SECONDS and abs(step) < _MOST_STEPS:
            fit = _trial(
                fitter, dataclasses.replace(settings, **{option: start * factor ** (step + direction)})
            )
            spent += _seconds(fit, fitter)
            if fit.history.best_loss > best.history.best_loss * (1 - _REAL_GAIN):
                break
            best, step = fit, step + direction
    return best


def _trial(fitter: Fitter, settings: Settings) -> Fit:
    fit = fitter.fit(settings)
    history = fit.history
    logger.info(
        f"Tried {settings.model} with {penalties(settings)}: validation loss "
        f"{history.best_loss:.4f} at epoch {history.best_epoch:.3g}, {history.points[-1][3]:,.0f} rows/s"
    )
    return fit


def penalties(settings: Settings) -> str:
    return f"l2 {settings.l2:.2g}, " * (settings.model != "linear") + f"linear l2 {settings.linear_l2:.2g}"


def _seconds(fit: Fit, fitter: Fitter) -> float:
    """About what a fit takes on two cores."""
    layout, settings = fitter.data.encoder.layout, fit.settings
    rows = (
        len(fitter.data.train)
        * fit.history.points[-1][0]
        * (1 + fitter.negatives * bool(fitter.data.catalogue))
    )
    numbers = layout.num_slots * (10 + row_width(settings, layout))
    return rows * numbers * 0.5e-9 if settings.solver == "fused" else 2 + rows * (4e-6 + numbers * 5e-9)
