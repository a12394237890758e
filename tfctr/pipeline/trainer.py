"""Trainer: search briefly, train to the best point, then learn from the validation rows too."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from tfctr.models import CTRModel
from tfctr.pipeline import scoring
from tfctr.pipeline.artifacts import Artifact, Store
from tfctr.pipeline.published import Published
from tfctr.pipeline.sampling import weigh_negatives
from tfctr.pipeline.training import defaults
from tfctr.pipeline.training.arrays import load_arrays, save_arrays, weights_of
from tfctr.pipeline.training.building import build_model, check_memory
from tfctr.pipeline.training.engines import Engine
from tfctr.pipeline.training.finishing import fill_untrained_rows, platt_scaling
from tfctr.pipeline.training.fitting import Fitter
from tfctr.pipeline.training.loop import History, Schedule
from tfctr.pipeline.training.search import walk
from tfctr.pipeline.training.warm_start import STATE_FILE, WarmStart
from tfctr.pipeline.transform import Transformed
from tfctr.preprocessing.encoded_rows import Chunk, EncodedRows
from tfctr.settings import Settings
from tfctr.terminal import logger


class Trained:
    def __init__(self, artifact: Artifact, data: Transformed) -> None:
        self.artifact, self.about, self._data = artifact, artifact.about, data
        self.settings = Settings(**self.about["settings"])  # with every choice that the run made
        self.history = History(**self.about["history"])

    @functools.cached_property
    def model(self) -> CTRModel:
        model = build_model(self.settings, self._data.encoder.layout, self._data.encoder.schema.task)
        load_arrays(self.artifact.path / "weights", weights_of(model))
        return model

    @functools.cached_property
    def validation(self) -> Chunk | None:
        """The scored validation rows, from before the model learnt from them."""
        if not (path := self.artifact.path / "validation.npz").exists():
            return None
        with np.load(path) as scored:
            return dict(scored)


def trainer(
    store: Store, data: Transformed, settings: Settings, start: Published | None, refit: bool
) -> Trained:
    options = {**settings.get_config("Model", "Training", "Retraining"), "negatives": settings.negatives}
    for name in ("warm_start", "threads"):  # Neither a path nor a thread count says what is learnt.
        options.pop(name, None)

    def build(folder: Path) -> dict[str, Any]:
        warm_start = start and WarmStart(start, store.find(start.training.get("artifact", "")), data.old_rows)
        rows = (
            len(data.train) + len(data.validation) * refit + (start.training.get("rows", 0) if start else 0)
        )
        fitter = Fitter(data, data.encoder.schema.task, settings.negatives, warm_start)
        return {**_train(folder, fitter, settings, rows, refit), "rows": rows}

    inputs = [data.artifact.key, options, refit, settings.threads == 1]
    return Trained(store.get("Trainer", inputs, build, resumable=True), data)


def _train(folder: Path, fitter: Fitter, given: Settings, rows: int, refit: bool) -> dict[str, Any]:
    data, scratch = fitter.data, folder / "scratch"
    scratch.mkdir(exist_ok=True)
    settings = defaults.resolve(given, fitter.task, data.encoder.layout, rows, accelerated=False)
    if not fitter.validation and given.epochs is None:
        settings = dataclasses.replace(settings, epochs=5)
    check_memory(settings, data.encoder.layout)
    small = len(data.train) <= defaults.SMALL_LOG
    if small and given.search and given.l2 is None and fitter.validation and settings.solver == "fused":
        settings = _search(fitter, settings, scratch, linear_too=given.linear_l2 is None)

    engine = fitter.start(settings)
    history = fitter.fit(engine, settings, scratch / "fit", title="Training")
    calibration = np.array(data.calibration)
    if fitter.validation:
        logger.info(f"The best weights are those of epoch {history.points[history.best_check - 1][0]:.3g}.")
        calibration = _validate(engine.model, fitter, settings, folder)
    if refit and fitter.validation:
        engine = _refit(engine, fitter, settings, history.best_check if small else None, scratch)

    fill_untrained_rows(engine.model, data.encoder, data.train.sample())
    engine.model.calibration.assign(calibration)
    save_arrays(folder / "weights", weights_of(engine.model))
    save_arrays(folder / STATE_FILE, engine.optimizer_state)
    shutil.rmtree(scratch)
    return {"settings": settings.get_config("Model", "Training"), "history": dataclasses.asdict(history)}


def _search(fitter: Fitter, settings: Settings, scratch: Path, linear_too: bool) -> Settings:
    def loss(**options: Any) -> float:
        trial = dataclasses.replace(settings, **options)
        folder = scratch / f"trial-{trial.model}-{trial.l2}-{trial.linear_l2}"
        if not (result := folder / "loss.json").exists():
            history = fitter.fit(fitter.start(trial), trial, folder)
            shutil.rmtree(folder)
            folder.mkdir()
            (folder / "partial").write_text(json.dumps(history.best_loss))
            (folder / "partial").rename(result)
        logger.debug(f"{options} {result.read_text()}")
        return json.loads(result.read_text())

    if linear_too:
        linear = {} if fitter.warm_start else {"model": "linear"}
        found = walk(lambda x: loss(linear_l2=x, **linear), settings.linear_l2 or 0, 2)
        settings = dataclasses.replace(settings, linear_l2=found)
    if settings.model != "linear":
        settings = dataclasses.replace(settings, l2=walk(lambda x: loss(l2=x), settings.l2 or 0, 2))
    logger.info(f"The search chose --l2 {settings.l2:.3g} --linear-l2 {settings.linear_l2:.3g}.")
    return settings


def _validate(model: CTRModel, fitter: Fitter, settings: Settings, folder: Path) -> np.ndarray:
    """Save the validation rows' true labels and predictions, and return the model's calibration."""
    data, (scale, shift) = fitter.data, fitter.data.calibration
    chunks = scoring.with_negatives([data.validation.sample()], data.catalogue)
    scored = scoring.score(scoring.scorer(model.score), chunks)
    scores = scored["predictions"].astype(np.float64)
    if settings.platt:
        scale, platt_shift = platt_scaling(scores, scored["labels"], scored.get("weights", 1.0))
        shift += platt_shift
    scored["predictions"] = np.asarray(model.activation((scores * scale + shift).astype(np.float32)))
    if fitter.task == "regression":
        scored["labels"] = scored["labels"].astype(np.float64) * scale + shift
    true_rows: dict[str, Any] = weigh_negatives(scored, 1 / (data.about["file_rate"] * settings.downsample))
    np.savez(folder / "validation.npz", **true_rows)
    return np.array([scale, shift])


def _refit(engine: Engine, fitter: Fitter, settings: Settings, checks: int | None, scratch: Path) -> Engine:
    """A small log is learnt anew, whole, for as many `checks` as were best. A large one gets one more pass."""
    data = fitter.data
    if checks is None:
        fitter.fit_blind(engine, data.validation, Schedule(1, 1, 1, settings.seed), scratch / "refit")
        return engine
    rows = EncodedRows.write(itertools.chain(data.train, data.validation), scratch / "all-rows")
    if data.train.is_grouped:
        rows.sort_by_group()
    engine = fitter.start(settings)
    fitter.fit_blind(
        engine, rows, dataclasses.replace(fitter.schedule(settings), checks=checks), scratch / "refit"
    )
    return engine
