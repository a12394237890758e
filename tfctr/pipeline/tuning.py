"""`tfctr tune`: train's search, but wider, for several models in turn, and resumed by the next run."""

from __future__ import annotations

import dataclasses
import json
import math
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfctr.errors import InputError, TrainingError
from tfctr.pipeline.artifacts import key_of
from tfctr.pipeline.flow import prepare
from tfctr.pipeline.job import Job
from tfctr.settings import Settings
from tfctr.terminal import logger
from tfctr.training.building import Builder
from tfctr.training.fitting import Fitter
from tfctr.training.loop import History
from tfctr.training.search import moves_for, plan_walk
from tfctr.whole_files import replacing

_FEWEST_TO_COMPARE, _FEWEST_CHECKS = 4, 3  # before a trial may be stopped for lagging behind the others


@dataclass(frozen=True)
class Tuned:
    model: str
    trials: int  # in all runs so far
    loss: float  # on the validation rows
    default_loss: float
    options: dict[str, Any]


def tune(job: Job, models: Sequence[str], seconds: float, trials: int | None) -> list[Tuned]:
    """The best trial of each model, best first. Models take turns, and each gets at least one trial."""
    if job.settings.solver == "gibbs":
        raise InputError(
            "--solver gibbs samples its own penalties, so there is nothing to tune. Use `tfctr train`."
        )
    deadline = time.monotonic() + seconds
    _, _, data, _ = prepare(job)
    job.store.clean()
    rows = len(data.train) + len(data.validation)
    fitter = Fitter(data, Builder(data.encoder), rows, job.store.work_folder / "trial", job.cluster)
    if not fitter.validation:
        raise InputError("There are too few rows to validate on, so there is nothing to tune by.")
    studies = [_Study(fitter, dataclasses.replace(job.settings, model=model)) for model in models]

    def wants_more(study: _Study) -> bool:
        count = len(study.trials)
        return not count or (
            study.next is not None and count < (trials or math.inf) and time.monotonic() < deadline
        )

    while waiting := list(filter(wants_more, studies)):
        min(waiting, key=lambda study: study.seconds).run_trial(deadline)
    return sorted((study.best() for study in studies), key=lambda tuned: tuned.loss)


class _Study:
    """One model's walk. Each trial's losses are saved, and a rerun retraces the walk from them."""

    def __init__(self, fitter: Fitter, given: Settings) -> None:
        self._fitter, self._start, self.seconds = fitter, fitter.resolve(given), 0.0
        fitter.builder.check_memory(self._start, fitter.is_small)
        digest = fitter.builder.outline(self._start).digest
        key = key_of(
            [fitter.data.folder.name, given.get_config("Model", "Training"), given.negatives, digest]
        )
        self._file = fitter.scratch.with_name("trials") / f"{key}.json"
        self._walk = plan_walk(fitter, given, self._start, moves_for(self._start), wide=True)
        self._proposals = iter(self._walk)
        self.next: dict[str, Any] | None = next(self._proposals)
        # Each one's options and, if it finished, its best loss by each check.
        self.trials: list[tuple[dict[str, Any], list[float]]] = []
        for curve in json.loads(self._file.read_bytes()) if self._file.exists() else ():
            self._record(curve)

    def _record(self, curve: list[float]) -> None:
        self.trials.append((self.next or {}, curve))
        self._walk.loss = curve[-1] if curve else math.inf
        self.next = next(self._proposals, None)

    def run_trial(self, deadline: float) -> None:
        begun, settings, curve = time.monotonic(), dataclasses.replace(self._start, **self.next or {}), []
        finished, title = (
            [own for _, own in self.trials if own],
            f"{settings.model}, trial {len(self.trials) + 1}",
        )

        def prune(history: History) -> None:
            curve.append(history.best_loss)
            lags = len(finished) >= _FEWEST_TO_COMPARE and len(curve) >= _FEWEST_CHECKS
            if finished and (
                time.monotonic() > deadline
                or (lags and curve[-1] > np.median([own[: len(curve)][-1] for own in finished]))
            ):
                raise TrainingError

        shutil.rmtree(self._fitter.scratch, ignore_errors=True)
        self._fitter.scratch.mkdir()
        try:
            # As `train` will check them, so that it does not refuse the best settings.
            self._fitter.builder.check_memory(settings, self._fitter.is_small, announce=False)
            logger.info(
                f"{title}: validation loss {self._fitter.fit(settings, prune).history.best_loss:.4f}."
            )
        except (TrainingError, InputError):
            if not finished:
                raise
            logger.info(f"{title}: stopped early.")
            curve = []
        finally:
            shutil.rmtree(self._fitter.scratch)
        self.seconds += time.monotonic() - begun
        if (
            curve or time.monotonic() < deadline
        ):  # One that the budget cut short is made again by the next run.
            self._record(curve)
            with replacing(self._file) as partial:
                partial.write_text(json.dumps([own for _, own in self.trials]))

    def best(self) -> Tuned:
        options, curve = min((trial for trial in self.trials if trial[1]), key=lambda trial: trial[1][-1])
        has_linear = "linear_l2" in self._fitter.builder.outline(self._start).penalties
        # What a penalty or a rate means depends on the last two.
        names = ["model", "l2", *["linear_l2"] * has_linear, "learning_rate", "l2_scaling", "solver"]
        fixed = {name: getattr(self._start, name) for name in names}
        return Tuned(fixed["model"], len(self.trials), curve[-1], self.trials[0][1][-1], fixed | options)
