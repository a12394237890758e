"""`tfctr tune`: a wider search than train's own, with Optuna."""

from __future__ import annotations

import dataclasses
import json
import math
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import TrialState

from tfctr.errors import InputError, TrainingError
from tfctr.pipeline.artifacts import key_of
from tfctr.pipeline.components import prepare
from tfctr.pipeline.job import Job
from tfctr.pipeline.training.building import check_memory
from tfctr.pipeline.training.fitting import Fitter
from tfctr.pipeline.training.loop import History
from tfctr.settings import Settings
from tfctr.terminal import logger

_RANGES = {"l2": 30.0, "linear_l2": 10.0, "learning_rate": 5.0}  # times more or less than the default
_LAYERS = ["64", "128,64", "256,128", "256,256,256", "400,400,400"]


@dataclass(frozen=True)
class Tuned:
    model: str
    trials: int  # in all runs so far
    loss: float  # on the validation rows
    default_loss: float
    options: dict[str, Any]


def tune(job: Job, models: Sequence[str], seconds: float, trials: int | None) -> list[Tuned]:
    """The best trial of each model, best first. Models take turns, and each gets at least one trial."""
    deadline, settings = time.monotonic() + seconds, job.settings
    _, _, data, _ = prepare(job)
    job.store.clean()
    rows = len(data.train) + len(data.validation)
    fitter = Fitter(data, rows, settings.negatives, job.store.work_folder / "trial", job.cluster)
    if not fitter.validation:
        raise InputError("There are too few rows to validate on, so there is nothing to tune by.")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = JournalStorage(
        JournalFileBackend(str(job.store.work_folder / "trials.log"), _AlreadyLocked(""))
    )
    searches = [_Search(fitter, dataclasses.replace(settings, model=model), storage) for model in models]

    def wants_more(search: _Search) -> bool:
        return not search.count or (search.count < (trials or math.inf) and time.monotonic() < deadline)

    while waiting := list(filter(wants_more, searches)):
        min(waiting, key=lambda search: search.seconds).run_trial(deadline)
    return sorted((search.best() for search in searches), key=lambda tuned: tuned.loss)


class _AlreadyLocked(JournalFileOpenLock):
    """The work folder's lock guards the journal. Optuna's own would outlive a killed run."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


class _Search:
    """One model's study. It resumes for as long as the data and the given options stay the same."""

    def __init__(self, fitter: Fitter, given: Settings, storage: JournalStorage) -> None:
        self._fitter, self._given, self._defaults = fitter, given, fitter.resolve(given)
        check_memory(self._defaults, fitter.data.encoder.layout, fitter.is_small)
        self.seconds = 0.0
        name = key_of([fitter.data.artifact.key, given.get_config("Model", "Training"), given.negatives])
        self._study = optuna.create_study(
            storage=storage,
            study_name=name,
            load_if_exists=True,
            pruner=optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=2),
        )
        # A resumed study must not draw its first trials again.
        self._study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=6, seed=given.seed + len(self._study.trials)
        )

    @property
    def count(self) -> int:
        return len(self._study.get_trials(False, (TrialState.COMPLETE, TrialState.PRUNED)))

    def run_trial(self, deadline: float) -> None:
        start, first = time.monotonic(), not self.count
        trial = self._study.ask()
        options = self._suggest(trial, first)
        trial.set_user_attr("options", json.dumps(options))
        settings = dataclasses.replace(self._defaults, **options)

        def prune(history: History) -> None:
            trial.report(history.best_loss, len(history.points))
            if not first and (trial.should_prune() or time.monotonic() > deadline):
                raise optuna.TrialPruned

        shutil.rmtree(self._fitter.scratch, ignore_errors=True)
        self._fitter.scratch.mkdir()
        try:
            # As `train` will check them, so that it does not refuse the best settings.
            check_memory(settings, self._fitter.data.encoder.layout, self._fitter.is_small, announce=False)
            loss = self._fitter.fit(settings, prune).history.best_loss
        except (optuna.TrialPruned, TrainingError, InputError):
            if first:
                raise
            self._study.tell(trial, state=TrialState.PRUNED)
            logger.info(f"{settings.model}, trial {self.count}: stopped early.")
        else:
            self._study.tell(trial, loss)
            logger.info(f"{settings.model}, trial {self.count}: validation loss {loss:.4f}.")
        finally:
            shutil.rmtree(self._fitter.scratch)
        self.seconds += time.monotonic() - start

    def _suggest(self, trial: optuna.Trial, first: bool) -> dict[str, Any]:
        """Values for the options that were left open. The first trial has the defaults."""
        defaults, model = self._defaults, self._defaults.model
        choices: dict[str, list[Any]] = {}
        if model in ("fm", "ffm", "deepfm"):
            choices["embedding_dim"] = [2, 4, 8, 16, 32] if model == "ffm" else [8, 16, 32, 64]
        if model == "deepfm":
            choices |= {"hidden_units": _LAYERS, "dropout": [0.0, 0.2, 0.5]}
        options = {name: getattr(defaults, name) for name in [*_RANGES, *choices]}
        for name, default in () if first else options.items():
            if getattr(self._given, name) is not None or (model, name) == ("linear", "l2"):
                continue
            if name in choices:
                options[name] = trial.suggest_categorical(name, choices[name])
            elif default:
                options[name] = trial.suggest_float(
                    name, default / _RANGES[name], default * _RANGES[name], log=True
                )
        # What a penalty or a rate means depends on the last two.
        return {"model": model, **options, "l2_scaling": defaults.l2_scaling, "solver": defaults.solver}

    def best(self) -> Tuned:
        first, best = self._study.get_trials(False, (TrialState.COMPLETE,))[0], self._study.best_trial
        options = json.loads(best.user_attrs["options"])
        return Tuned(options["model"], self.count, best.value or 0.0, first.value or 0.0, options)
