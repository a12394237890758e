"""One fit of one model, from its first weights to its best."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from tfctr.chunks import Chunk
from tfctr.pipeline.artifacts import key_of
from tfctr.pipeline.cluster import Cluster
from tfctr.pipeline.training import defaults
from tfctr.pipeline.training.building import build_model
from tfctr.pipeline.training.engines import Engine
from tfctr.pipeline.training.loop import History, Loop, Schedule
from tfctr.pipeline.training.one_thread import graph_engine
from tfctr.pipeline.training.warm_start import WarmStart
from tfctr.pipeline.transform import Transformed
from tfctr.preprocessing.encoded_rows import EncodedRows
from tfctr.settings import Settings
from tfctr.solvers import FusedSolver

_FEWEST_TO_SEARCH_AGAIN = 8000  # validation rows, in a warm start
_MOST_ROWS_A_CHECK = 5_000_000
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
    rows: int
    negatives: int
    scratch: Path
    cluster: Cluster = dataclasses.field(default_factory=Cluster)
    warm_start: WarmStart | None = None

    @property
    def task(self) -> str:
        return self.data.encoder.schema.task

    @property
    def is_small(self) -> bool:
        return defaults.is_small(self.data.encoder.layout, self.rows)

    @cached_property
    def validation(self) -> list[Chunk]:
        if not len(self.data.validation):
            return []
        return [self._expand(self.data.validation.sample(), np.random.default_rng(0))]

    def resolve(self, given: Settings) -> Settings:
        if not self.validation and given.epochs is None:
            given = dataclasses.replace(
                given, epochs=_WARM_EPOCHS if self.warm_start else _EPOCHS_WITHOUT_VALIDATION
            )

        def for_rows(rows: int) -> Settings:
            return defaults.resolve(
                given, self.task, self.data.encoder.layout, rows, self.cluster.is_accelerated
            )

        resolved = for_rows(self.rows)
        return (
            self.warm_start.with_earlier_choices(given, resolved, for_rows) if self.warm_start else resolved
        )

    @property
    def can_search(self) -> bool:
        """A few validation rows would replace the previous run's choices by whichever suit their noise."""
        fewest = _FEWEST_TO_SEARCH_AGAIN if self.warm_start else 1
        return self.is_small and len(self.data.validation) >= fewest

    def fit(self, settings: Settings, on_check: Callable[[History], None] | None = None) -> Fit:
        """Train on the training rows, to the best point on the validation rows."""
        engine = self._start(settings)
        loop = self._loop(
            engine, settings, self.data.train, self._schedule(settings), f"Training {settings.model}"
        )
        return Fit(
            settings, engine, dataclasses.replace(loop, validation=self.validation, on_check=on_check).run()
        )

    def refit(self, fit: Fit) -> Engine:
        """A small log is learnt anew, whole, for as long as was best. A large one gets one more pass."""
        engine, rows, schedule = fit.engine, self.data.validation, Schedule(1, 1, 1, fit.settings.seed)
        if self.is_small:
            rows = EncodedRows.write(itertools.chain(self.data.train, rows), self.scratch / "all-rows")
            if self.data.train.is_grouped:
                rows.sort_by_group()
            engine = self._start(fit.settings)
            schedule = dataclasses.replace(self._schedule(fit.settings), checks=fit.history.best_check)
        self._loop(engine, fit.settings, rows, schedule, "Learning the validation rows too").run()
        return engine

    def _loop(
        self, engine: Engine, settings: Settings, rows: EncodedRows, schedule: Schedule, title: str
    ) -> Loop:
        folder = self.scratch / key_of([settings.get_config("Model", "Training") | {"threads": 0}, title])
        return Loop(engine, rows, [], schedule, folder, self._expand, self._cluster_of(settings), title)

    def _cluster_of(self, settings: Settings) -> Cluster:
        return Cluster() if settings.solver == "fused" else self.cluster

    def _expand(self, chunk: Chunk, random: np.random.Generator) -> Chunk:
        catalogue = self.data.catalogue
        return catalogue.with_negatives(chunk, self.negatives, random) if catalogue else chunk

    def _start(self, settings: Settings) -> Engine:
        strategy, rate = self._cluster_of(settings).strategy, settings.learning_rate or 0
        engine: Engine
        with strategy.scope() if strategy else contextlib.nullcontext():
            model = build_model(settings, self.data.encoder.layout, self.task, training=True)
            if settings.solver == "fused":
                # Racing threads gain little on few rows, and without them a run repeats exactly.
                threads = 1 if len(self.data.train) < defaults.ONE_THREAD else settings.threads
                engine = FusedSolver(
                    model, self.task == "binary", rate, threads, settings.l2_scaling == "frequency"
                )
            else:
                engine = graph_engine(model, self.task, rate, settings.batch_size or 1, settings.threads)
        if self.warm_start:
            self.warm_start.apply(engine, self.data.calibration)
        elif self.task == "binary":
            clicks = np.clip(self.data.encoder.statistics["weighted_label_mean"], 1e-6, 1 - 1e-6)
            model.bias.assign([math.log(clicks / (1 - clicks) / settings.downsample)])
        return engine

    def _schedule(self, settings: Settings) -> Schedule:
        rows = len(self.data.train)
        if settings.solver == "fused":
            per_epoch = 1 if rows < 200_000 else 2
        else:  # A network can peak well inside its first epoch.
            per_epoch = int(np.clip(rows // (10 * (settings.batch_size or 1)), 1, 4))
        per_epoch = max(per_epoch, rows // _MOST_ROWS_A_CHECK)
        patience = max(3, min(per_epoch, 8)) if settings.early_stopping else math.inf
        return Schedule((settings.epochs or 1) * per_epoch, per_epoch, patience, settings.seed, self.is_small)
