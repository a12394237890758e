"""One fit of one model, from its first weights to its best."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np

from tfctr.chunks import Chunk
from tfctr.data.ahead import run_ahead
from tfctr.distributed.shipping import Shipped
from tfctr.distributed.workers import Workers
from tfctr.errors import TrainingError
from tfctr.machine import free_memory
from tfctr.models.kind import kind_of
from tfctr.models.network import SMALL_UNITS
from tfctr.preprocessing.encoded_rows import EncodedRows
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.settings import Settings
from tfctr.solvers import FusedSolver
from tfctr.solvers.gibbs import GibbsSampler, memory_needed
from tfctr.strict_json import digest_of
from tfctr.terminal import progress
from tfctr.training import defaults
from tfctr.training.arrays import weights_of
from tfctr.training.building import Builder, new_optimizer
from tfctr.training.callbacks import Callbacks
from tfctr.training.checkpoints import Checkpoints
from tfctr.training.cluster import Cluster
from tfctr.training.data import Transformed
from tfctr.training.engines.on_cluster import ClusterEngine
from tfctr.training.engines.one_thread import graph_engine
from tfctr.training.loop import Engine, History, Loop, Schedule
from tfctr.training.warm_start import WarmStart

_FEWEST_TO_SEARCH_AGAIN = 8000  # validation rows, in a warm start
_SHARE_TO_RETRAIN, _SHARE_OF_LAST_PASS = 0.05, 0.25
_MOST_ROWS_A_CHECK, _SAMPLE_ROWS = 5_000_000, 200_000
_EPOCHS_WITHOUT_VALIDATION, _WARM_EPOCHS = 5, 2  # for a log too short to spare any


@dataclass(frozen=True)
class Fit:
    settings: Settings
    engine: Engine  # whose model has the best weights
    history: History


@dataclass
class Fitter:
    """Fits models with any settings to one run's rows. `rows` counts those of earlier runs too."""

    data: Transformed
    builder: Builder
    rows: int
    scratch: Path
    cluster: Cluster = dataclasses.field(default_factory=Cluster)
    warm_start: WarmStart | None = None
    workers: Workers | None = None
    trials: Iterator[int] = dataclasses.field(
        default_factory=lambda: itertools.count(1)
    )  # numbers a search's
    is_sample: bool = False  # of a large log, for its search

    @property
    def is_small(self) -> bool:
        return defaults.is_small(self.data.encoder.layout, self.rows) and not self.is_sample

    @cached_property
    def validation(self) -> list[Chunk]:
        if not len(self.data.validation):
            return []
        return [self.data.task.for_training(self.data.validation.sample(), np.random.default_rng(0))]

    def resolve(self, given: Settings) -> Settings:
        if self.warm_start and given.solver == "gibbs":  # A sampler would forget the earlier rows.
            given = dataclasses.replace(given, solver="fused")
        if not self.validation and given.epochs is None:
            given = dataclasses.replace(
                given, epochs=_WARM_EPOCHS if self.warm_start else _EPOCHS_WITHOUT_VALIDATION
            )

        def for_rows(rows: int) -> Settings:
            return defaults.resolve(
                given, self.data.task, self.builder, rows, self.cluster.is_accelerated, self.is_sample
            )

        resolved = for_rows(self.rows)
        if (
            self.is_sample
            and resolved.hidden_units
            and not given.hidden_units
            and kind_of(resolved.model).network
        ):
            resolved = dataclasses.replace(
                resolved, hidden_units=SMALL_UNITS
            )  # A smaller network finds the penalty sooner.
        return (
            self.warm_start.with_earlier_choices(given, resolved, for_rows) if self.warm_start else resolved
        )

    @property
    def can_search(self) -> bool:
        """A few validation rows would replace the previous run's choices by whichever suit their noise."""
        if self.warm_start:
            return self.is_small and len(self.data.validation) >= _FEWEST_TO_SEARCH_AGAIN
        return len(self.data.validation) > 0

    def on_sample(self) -> Fitter:
        data = copy.copy(self.data)
        data.train = self.data.train.thinned(_SAMPLE_ROWS, self.scratch / "sample")
        checked = self.validation[0]  # With rare clicks, all of the validation rows are needed.
        share = self.data.task.informative_rows(checked) / len(checked["labels"])
        data.validation = self.data.validation.thinned(
            int(_SAMPLE_ROWS / 8 / max(share, 0.01)), self.scratch / "sample-validation"
        )
        (scratch := self.scratch / "search").mkdir(exist_ok=True)
        return dataclasses.replace(self, data=data, rows=len(data.train), scratch=scratch, is_sample=True)

    def fit(
        self, settings: Settings, on_check: Callable[[History], Any] = lambda _: None, watched: bool = False
    ) -> Fit:
        """Train to the best point on the validation rows. If `watched`, with the user's callbacks."""
        if (
            settings.solver == "gibbs"
            and memory_needed(self.builder.layout, self.rows, settings.embedding_dim or 0) > free_memory()
        ):
            raise TrainingError(
                "Gibbs sampling holds all rows and many samples in memory, and too little is free. "
                "Use --solver fused, or lower --embedding-dim."
            )
        engine = self._start(settings)
        title = f"Training {settings.model}" + ", with the callbacks" * watched
        loop = self._loop(engine, settings, self.data.train, self._schedule(settings), title)
        loop.validation, loop.on_check = (lambda: self.validation) if self.validation else None, on_check
        return Fit(settings, engine, Callbacks(settings.callbacks, loop).run() if watched else loop.run())

    def refit(self, fit: Fit) -> Engine:
        """Retrain on all rows for the best number of epochs, where the validation rows are worth that.

        Otherwise pass over them once. So too after callbacks, whose effects need validation rows.
        """
        engine, rows, schedule = fit.engine, self.data.validation, Schedule(1, 1, 1)
        averages = self._schedule(fit.settings).average
        is_worth_it = self.is_small or (averages and len(rows) >= _SHARE_TO_RETRAIN * len(self.data.train))
        kept = {}
        if fit.settings.solver == "gibbs" or (is_worth_it and not fit.settings.callbacks):
            rows = EncodedRows.write(itertools.chain(self.data.train, rows), self.scratch / "all-rows")
            if self.data.train.is_grouped:
                rows.sort_by_group()
            engine = self._start(fit.settings)
            schedule = self._schedule(fit.settings)
            if fit.settings.solver != "gibbs":  # More samples only make their mean more exact.
                schedule = dataclasses.replace(schedule, checks=fit.history.best_check)
        elif (
            averages and not self.is_small
        ):  # A whole pass would bring back the noise that the average removed.
            kept = {name: w.numpy() for name, w in weights_of(engine.model).items() if w.trainable}
        self._loop(engine, fit.settings, rows, schedule, "Training on the validation rows too").run()
        for name, before in kept.items():
            weight = weights_of(engine.model)[name]
            weight.assign(before + _SHARE_OF_LAST_PASS * (weight.numpy() - before))
        return engine

    def _loop(
        self, engine: Any, settings: Settings, rows: EncodedRows, schedule: Schedule, title: str
    ) -> Loop:
        folder = self.scratch / digest_of([settings.get_config("Model", "Training") | {"threads": 0}, title])
        stretch = functools.partial(self._stretch, rows, schedule.checks_an_epoch, settings.seed, title)
        loop = Loop(engine, schedule, stretch, keeper=Checkpoints(folder, self._cluster_of(settings)))
        if getattr(engine, "normalizers", None):
            loop.settle = functools.partial(
                engine.settle, self.data.task.for_training(rows.sample(), np.random.default_rng(0))
            )
        return loop

    def _stretch(self, rows: EncodedRows, count: int, seed: int, title: str, check: int) -> Iterator[Chunk]:
        """The rows that lead up to a check, of which an epoch has `count`. The seed fixes them."""
        epoch, part = divmod(check - 1, count)
        every = rows.segments(np.random.default_rng([seed, epoch]), count)
        segments = [every[index] for index in np.array_split(np.arange(len(every)), count)[part]] or every[:1]

        def read(index: int) -> Chunk:
            random = np.random.default_rng([seed, check, index])
            return self.data.task.for_training(rows.shuffled(segments[index], random), random)

        sizes = [int(np.diff(segment).sum()) for segment in segments]
        with progress(f"{title}, epoch {epoch + 1}", sum(sizes)) as advance:
            reads = (functools.partial(read, index) for index in range(len(segments)))
            for size, chunk in zip(sizes, run_ahead(reads, threads=1), strict=True):
                yield chunk
                advance(size)

    def _cluster_of(self, settings: Settings) -> Cluster:
        return self.cluster if settings.solver == "graph" else Cluster()

    def _start(self, settings: Settings) -> Engine:
        strategy, task = self._cluster_of(settings).strategy, self.data.task
        engine: Engine
        with strategy.scope() if strategy else contextlib.nullcontext():
            model = self.builder.build(settings)
            if settings.solver == "gibbs":
                engine = GibbsSampler(model, task.fused_loss == "logistic", settings.seed)
            elif settings.solver == "fused":
                # Racing threads gain little on few rows, and without them a run repeats exactly.
                threads = 1 if len(self.data.train) < defaults.ONE_THREAD else settings.threads
                engine = FusedSolver(
                    model,
                    task.fused_loss == "logistic",
                    settings.learning_rate or 0,
                    threads,
                    settings.l2_scaling == "frequency",
                )
            elif self._trains_on_workers(settings):
                recipe = functools.partial(_remade, self._shipped_encoder, settings)
                engine = ClusterEngine(
                    model,
                    task,
                    new_optimizer(settings),
                    settings.batch_size or 1,
                    recipe,
                    cast("Workers", self.workers),
                )
            else:
                engine = graph_engine(model, task, new_optimizer(settings), settings)
        if self.warm_start:
            self.warm_start.apply(engine, self.data.calibration)
        elif task.columns:
            model.bias.assign(task.first_bias(self.data.train.sample()))
        elif task.activation:
            mean = self.data.encoder.statistics["weighted_label_mean"]
            model.bias.assign([task.shift_for_mean(np.zeros(1), None, mean) - math.log(settings.downsample)])
        return engine

    def _trains_on_workers(self, settings: Settings) -> bool:
        """Not on a local cluster: TensorFlow's workers listen on every address, and one process is faster."""
        is_open = not (settings.callbacks or self.is_sample or self.cluster.strategy)
        return bool(self.workers and not self.workers.is_local and is_open)

    @cached_property
    def _shipped_encoder(self) -> Shipped:
        assert self.workers
        return Shipped(self.workers, FeatureEncoder.load, self.data.folder, self.data.folder.iterdir())

    def _schedule(self, settings: Settings) -> Schedule:
        rows = len(self.data.train)
        if settings.solver == "gibbs":  # It averages its samples itself.
            return Schedule(settings.epochs or 1, 1, 3 if settings.early_stopping else math.inf)
        if settings.solver == "fused":
            per_epoch = 1 if rows < 200_000 else 2
        else:  # A network can peak well inside its first epoch.
            per_epoch = int(np.clip(rows // (10 * (settings.batch_size or 1)), 1, 4))
        per_epoch = max(per_epoch, rows // _MOST_ROWS_A_CHECK)
        patience = max(3, min(per_epoch, 8)) if settings.early_stopping else math.inf
        patience *= kind_of(settings.model).patience if self.is_small else 1
        averages = (
            self.is_small or settings.solver == "graph"
        )  # On many rows, AdaGrad's last steps are short.
        return Schedule((settings.epochs or 1) * per_epoch, per_epoch, patience, averages)


def _remade(encoder: Shipped, settings: Settings) -> tuple[Any, Any]:
    return Builder(encoder()).build(settings), new_optimizer(settings)
