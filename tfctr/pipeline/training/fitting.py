"""One fit of one model, from its first weights to its best."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from tfctr.pipeline.training.building import build_model
from tfctr.pipeline.training.engines import Engine, make_engine
from tfctr.pipeline.training.loop import History, Loop, Schedule
from tfctr.pipeline.training.warm_start import WarmStart
from tfctr.pipeline.transform import Transformed
from tfctr.preprocessing.encoded_rows import Chunk, EncodedRows
from tfctr.settings import Settings

_MOST_ROWS_A_CHECK = 5_000_000


@dataclass
class Fitter:
    """Fits models with any settings to one run's rows."""

    data: Transformed
    task: str
    negatives: int
    warm_start: WarmStart | None = None

    @cached_property
    def validation(self) -> list[Chunk]:
        if not len(self.data.validation):
            return []
        return [self.expand(self.data.validation.sample(), np.random.default_rng(0))]

    def expand(self, chunk: Chunk, random: np.random.Generator) -> Chunk:
        catalogue = self.data.catalogue
        return catalogue.with_negatives(chunk, self.negatives, random) if catalogue else chunk

    def start(self, settings: Settings) -> Engine:
        model = build_model(settings, self.data.encoder.layout, self.task, training=True)
        engine = make_engine(model, settings, self.task)
        if self.warm_start:
            self.warm_start.apply(engine, self.data.calibration)
        elif self.task == "binary":
            rate = np.clip(self.data.encoder.statistics["weighted_label_mean"], 1e-6, 1 - 1e-6)
            model.bias.assign([math.log(rate / (1 - rate) / settings.downsample)])
        return engine

    def schedule(self, settings: Settings) -> Schedule:
        rows = len(self.data.train)
        if settings.solver == "fused":
            per_epoch = 1 if rows < 200_000 else 2
        else:  # A network can peak well inside its first epoch.
            per_epoch = int(np.clip(rows // (20 * (settings.batch_size or 1)), 1, 4))
        per_epoch = max(per_epoch, rows // _MOST_ROWS_A_CHECK)
        patience = max(3, min(per_epoch, 8)) if settings.early_stopping else math.inf
        return Schedule((settings.epochs or 1) * per_epoch, per_epoch, patience, settings.seed)

    def fit(self, engine: Engine, settings: Settings, folder: Path, title: str = "") -> History:
        """Train on the training rows, to the best point on the validation rows."""
        schedule = self.schedule(settings)
        return Loop(engine, self.data.train, self.validation, schedule, folder, self.expand, title).run()

    def fit_blind(self, engine: Engine, rows: EncodedRows, schedule: Schedule, folder: Path) -> None:
        Loop(engine, rows, [], schedule, folder, self.expand).run()
