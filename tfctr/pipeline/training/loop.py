"""The training loop: learn a stretch of rows, validate, keep the best weights, checkpoint."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tfctr.chunks import Chunk
from tfctr.data.ahead import run_ahead
from tfctr.errors import TrainingError
from tfctr.pipeline.cluster import Cluster
from tfctr.pipeline.training.arrays import load_arrays, read_note, save_arrays, seeds_of, weights_of
from tfctr.pipeline.training.averaging import WeightAverage
from tfctr.pipeline.training.engines import Engine
from tfctr.preprocessing.encoded_rows import EncodedRows
from tfctr.solvers.stopping import EarlyStopping
from tfctr.terminal import logger, progress

CHECKPOINT_SECONDS = 3.0  # at the least between two
CHECKPOINT_COST = 20  # For a large model, wait this many times as long as one takes.


@dataclass(frozen=True)
class Schedule:
    checks: int  # the most to make
    checks_an_epoch: int
    patience: float  # in checks
    seed: int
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


@dataclass
class Loop:
    """Trains `engine.model`, and leaves it at its best check. What `folder` holds lets a rerun resume."""

    engine: Engine
    rows: EncodedRows
    validation: Sequence[Chunk]
    schedule: Schedule
    folder: Path
    expand: Callable[[Chunk, np.random.Generator], Chunk]
    cluster: Cluster
    title: str
    on_check: Callable[[History], None] | None = None

    def run(self) -> History:
        self.folder.mkdir(exist_ok=True)
        weights = weights_of(self.engine.model)
        average = WeightAverage(weights if self.schedule.average else {})
        state = {**weights, **seeds_of(self.engine.model), **self.engine.optimizer_state, **average.state}
        history, stopping = self._resume(state)
        next_checkpoint = time.perf_counter() + CHECKPOINT_SECONDS
        for epoch, stretch in itertools.islice(self._stretches(), len(history.points), self.schedule.checks):
            check = len(history.points) + 1
            training_loss, speed = self._learn(epoch, stretch, check)
            with average.updated(check):
                loss = self.engine.loss(self.validation) if self.validation else None
                if not math.isfinite(training_loss + (loss or 0)):
                    raise TrainingError(
                        "The loss became NaN, so nothing was published. Lower --learning-rate."
                    )
                history.points.append((check / self.schedule.checks_an_epoch, training_loss, loss, speed))
                last = check == self.schedule.checks
                is_best = stopping.improved(loss) if loss is not None else last
                if is_best:
                    history.best_check = check
                    if self.cluster.is_chief and (self.schedule.average or not last):
                        save_arrays(self._best_file(check), weights)
            if self.on_check:
                self.on_check(history)
            if last or stopping.done:
                break
            if self.cluster.is_chief and (now := time.perf_counter()) >= next_checkpoint:
                self._checkpoint(state, history, stopping)
                next_checkpoint = now + max(CHECKPOINT_SECONDS, CHECKPOINT_COST * (time.perf_counter() - now))
            self._delete_stale(history)
        if self.cluster.is_chief and (self.schedule.average or history.best_check < self.schedule.checks):
            load_arrays(self._best_file(history.best_check), weights)
        self.cluster.share_arrays(weights)
        return history

    def _stretches(self) -> Iterator[tuple[int, list[np.ndarray]]]:
        """The segments between one check and the next. They follow from the seed alone."""
        count = self.schedule.checks_an_epoch
        for epoch in itertools.count():
            segments = self.rows.segments(np.random.default_rng([self.schedule.seed, epoch]), count)
            for part in np.array_split(np.arange(len(segments)), count):
                yield epoch, [segments[index] for index in part] or segments[:1]

    def _learn(self, epoch: int, stretch: list[np.ndarray], check: int) -> tuple[float, float]:
        """The mean loss, and the rows a second."""

        def read(index: int) -> Chunk:
            random = np.random.default_rng([self.schedule.seed, check, index])
            return self.expand(self.rows.shuffled(stretch[index], random), random)

        sizes, start = [int(np.diff(segment).sum()) for segment in stretch], time.perf_counter()
        with progress(f"{self.title}, epoch {epoch + 1}", sum(sizes)) as advance:

            def chunks() -> Iterator[Chunk]:
                reads = (functools.partial(read, index) for index in range(len(stretch)))
                for size, chunk in zip(sizes, run_ahead(reads, threads=1), strict=True):
                    yield chunk
                    advance(size)

            return self.engine.learn(chunks()), sum(sizes) / (time.perf_counter() - start)

    def _best_file(self, check: int) -> Path:
        return self.folder / f"best-{check}"

    def _checkpoint(self, state: dict[str, object], history: History, stopping: EarlyStopping) -> None:
        note = {"history": dataclasses.asdict(history), "stopping": dataclasses.asdict(stopping)}
        save_arrays(self.folder / "checkpoint", state, note, flush_with=list(self.folder.glob("best-*")))

    def _resume(self, state: dict[str, object]) -> tuple[History, EarlyStopping]:
        checkpoint, note = self.folder / "checkpoint", None
        if self.cluster.is_chief and checkpoint.exists():
            note = read_note(checkpoint)
            load_arrays(checkpoint, state)
        self.cluster.share_arrays(state)
        if (note := self.cluster.share(note)) is None:
            return History(), EarlyStopping(self.schedule.patience)
        history = History(**note["history"])
        logger.info(f"Resuming from the checkpoint at epoch {history.points[-1][0]:.3g}.")
        return history, EarlyStopping(**note["stopping"])

    def _delete_stale(self, history: History) -> None:
        needed = {self._best_file(history.best_check)}
        if (checkpoint := self.folder / "checkpoint").exists():
            needed.add(self._best_file(read_note(checkpoint)["history"]["best_check"]))
        for file in set(self.folder.glob("best-*")) - needed:
            file.unlink()
