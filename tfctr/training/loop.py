"""The one training loop: train on a stretch of rows, validate, keep the best weights, stop."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from tfctr.chunks import ORDER, Chunk
from tfctr.errors import TrainingError
from tfctr.training.arrays import Arrays, in_place, state_of, weights_of

_REAL_GAIN = 1e-5  # of the loss
_IN_CACHE = 2**16  # numbers
_MEMORY = 0.3  # An average of the weights reaches back over about this share of the checks so far.


class Engine(Protocol):
    """What takes the steps: the fused solver, or TensorFlow's graph."""

    model: Any

    @property
    def optimizer_state(self) -> dict[str, Any]:
        """Arrays or variables by name."""

    def learn(self, chunks: Iterable[Chunk]) -> float:
        """Train on the rows, in order, and return their mean loss."""

    def loss(self, chunks: Iterable[Chunk]) -> float: ...


@dataclass(frozen=True)
class Schedule:
    checks: int  # the most to make
    checks_an_epoch: int
    patience: float  # in checks
    average: bool = False


@dataclass
class History:
    """One point a check: epoch, training loss, validation loss (None if there is none), rows a second."""

    points: list[tuple[float, float, float | None, float]] = field(default_factory=list)
    best_check: int = 0  # counted from 1

    @property
    def best_epoch(self) -> float:
        return self.points[self.best_check - 1][0]

    @property
    def best_loss(self) -> float:
        return self.points[self.best_check - 1][2] or 0.0

    @property
    def checks_without_gain(self) -> int:
        losses = np.array([np.inf, *(point[2] for point in self.points)])
        gains = losses[1:] + _REAL_GAIN * np.abs(losses[1:]) < np.minimum.accumulate(losses)[:-1]
        return int(gains[::-1].argmax())


def logs_of(point: tuple[float, float, float | None, float]) -> dict[str, float]:
    """One of a history's points, as Keras's callbacks take it."""
    return {"loss": point[1]} | ({} if point[2] is None else {"val_loss": point[2]})


class Keeper:
    """Keeps nothing. `Checkpoints` keeps a loop's state on disk, so that a rerun resumes."""

    def resume(self, state: Arrays) -> History:
        return History()

    def save(self, state: Arrays, history: History) -> None:
        pass


@dataclass
class Loop:
    """Trains `engine.model`, and leaves it at its best check."""

    engine: Engine
    schedule: Schedule
    stretch: Callable[[int], Iterable[Chunk]]  # the rows that lead up to a check, counted from 1
    validation: Callable[[], Iterable[Chunk]] | None = None
    keeper: Keeper = field(default_factory=Keeper)
    on_check: Callable[[History], bool | None] = lambda history: None  # True stops training
    settle: Callable[[], None] = lambda: None  # is called before weights are judged or handed over

    def run(self) -> History:
        weights, schedule = weights_of(self.engine.model), self.schedule
        averaged = {name: w for name, w in weights.items() if schedule.average and w.trainable}
        means = {f"average/{name}": np.zeros(weight.shape, np.float32) for name, weight in averaged.items()}
        may_go_back = self.validation and (averaged or schedule.checks > 1)
        best = {f"best/{name}": np.zeros(w.shape, w.dtype) for name, w in weights.items() if may_go_back}
        state = {**state_of(self.engine), **means, **best}
        history = self.keeper.resume(state)
        for check in range(len(history.points) + 1, schedule.checks + 1):
            training_loss, speed = self._learn(check)
            with _averaging(averaged, means, check):
                self.settle()
                loss = self.engine.loss(self.validation()) if self.validation else None
                if not math.isfinite(training_loss + (loss or 0)):
                    raise TrainingError(
                        "The loss became NaN, so the model is of no use. Lower the learning rate, or look "
                        "for NaN or huge numbers among the values and labels."
                    )
                history.points.append((check / schedule.checks_an_epoch, training_loss, loss, speed))
                if loss is None or check == 1 or loss < history.best_loss:
                    history.best_check = check
                    if best:
                        _copy_out(weights, best)
            stale = loss is not None and history.checks_without_gain >= schedule.patience
            if self.on_check(history) or stale or check == schedule.checks:
                break
            self.keeper.save(state, history)
        if best:
            _swap(weights, best)
        else:
            _swap(averaged, means)
        return history

    def _learn(self, check: int) -> tuple[float, float]:
        """The mean loss, and the rows a second."""
        sizes, start = [], time.perf_counter()

        def counted(chunk: Chunk) -> Chunk:
            sizes.append(len(chunk.get(ORDER, chunk["ids"])))
            return chunk

        return self.engine.learn(map(counted, self.stretch(check))), sum(sizes) / (
            time.perf_counter() - start
        )


@contextlib.contextmanager
def _averaging(weights: Arrays, means: Arrays, check: int) -> Iterator[None]:
    """Update the weights' running means, which cancel the last steps' noise, and swap them in meanwhile."""
    _swap(weights, means, 1 / (1 + _MEMORY * (check - 1)))
    yield
    _swap(weights, means)


def _copy_out(weights: Arrays, copies: Arrays) -> None:
    for weight, copy in zip(weights.values(), copies.values(), strict=True):
        with in_place(weight) as values:
            copy.reshape(-1)[:] = values


def _swap(weights: Arrays, others: Arrays, share: float = 0) -> None:
    """Exchange their values, after the others have moved by `share` towards the weights."""
    for weight, other in zip(weights.values(), others.values(), strict=True):
        with in_place(weight) as values:
            # Whole, a large table's temporaries would cost more than an epoch of a small log.
            for start in range(0, len(values), _IN_CACHE):
                own, theirs = (x.reshape(-1)[start : start + _IN_CACHE] for x in (values, other))
                moved = theirs + np.float32(share) * (own - theirs) if share else theirs.copy()
                theirs[:], own[:] = own, moved
