"""Trainer: search briefly, train to the best point, train on the validation rows too, and calibrate."""

from __future__ import annotations

import dataclasses
import functools
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from tfctr.chunks import Chunk
from tfctr.models import CTRModel
from tfctr.pipeline.artifacts import Artifact, Store
from tfctr.pipeline.cluster import Cluster
from tfctr.pipeline.published import Published
from tfctr.pipeline.training.arrays import load_arrays, read_arrays, save_arrays, weights_of
from tfctr.pipeline.training.building import build_model, check_memory
from tfctr.pipeline.training.calibration import Calibrator
from tfctr.pipeline.training.engines import Engine
from tfctr.pipeline.training.finishing import fill_untrained_rows
from tfctr.pipeline.training.fitting import Fit, Fitter
from tfctr.pipeline.training.loop import History
from tfctr.pipeline.training.search import describe, search
from tfctr.pipeline.training.warm_start import STATE_FILE, WEIGHTS_FILE, WarmStart
from tfctr.pipeline.transform import Transformed
from tfctr.settings import Settings
from tfctr.terminal import logger

_PLACES_FILE = "validation-places.npy"


class Trained:
    def __init__(self, artifact: Artifact, data: Transformed) -> None:
        self.artifact, self.about, self._data = artifact, artifact.about, data
        self.settings = Settings(**self.about["settings"])  # with every choice that the run made
        self.history = History(**self.about["history"])

    @functools.cached_property
    def model(self) -> CTRModel:
        model = build_model(self.settings, self._data.encoder.layout, self._data.encoder.schema.task)
        load_arrays(self.artifact.path / WEIGHTS_FILE, weights_of(model))
        model.bounds = self._data.bounds
        return model

    @functools.cached_property
    def validation(self) -> Chunk | None:
        """The scored validation rows, from before the model learnt from them."""
        if not (path := self.artifact.path / "validation.npz").exists():
            return None
        with np.load(path) as scored:
            return dict(scored)

    @property
    def validation_places(self) -> np.ndarray | None:
        """Which rows of the log those are, if they are its rows, one for one."""
        return np.load(path) if (path := self.artifact.path / _PLACES_FILE).exists() else None


def trainer(
    store: Store,
    data: Transformed,
    settings: Settings,
    start: Published | None,
    refit: bool,
    cluster: Cluster,
) -> Trained | None:
    """None on a worker other than the chief, which only helps."""
    options = {**settings.get_config("Model", "Training", "Retraining"), "negatives": settings.negatives}
    for name in ("warm_start", "unset", "threads"):  # Neither a path nor a thread count says what is learnt.
        options.pop(name, None)

    def build(folder: Path) -> dict[str, Any]:
        warm_start = None
        if start:
            warm_start = WarmStart(start, store.find(start.training.get("artifact", "")), data.old_rows)
        rows = len(data.train) + len(data.validation) + (start.rows_trained if start else 0)
        _discard_if_damaged(scratch := folder / "scratch")
        scratch.mkdir(exist_ok=True)
        fitter = Fitter(data, rows, settings.negatives, scratch, cluster, warm_start)
        fit, calibrator = _train(fitter, settings, refit, folder)
        shutil.rmtree(scratch)
        chosen = fit.settings.get_config("Model", "Training")
        about = {"settings": chosen, "history": dataclasses.asdict(fit.history), "rows": rows}
        return {**about, "follows_recent_rows": calibrator.follows_recent_rows}

    inputs = [data.artifact.key, options, refit, settings.threads == 1, cluster.is_accelerated]
    cluster.require_same([len(data.train), data.encoder.layout.get_config(), options])
    chief_has_it = cluster.share(store.has("Trainer", inputs))
    if cluster.is_chief:
        return Trained(store.get("Trainer", inputs, build, resumable=True), data)
    if not chief_has_it:
        with tempfile.TemporaryDirectory(dir=store.folder) as folder:
            build(Path(folder))
    return None


def _train(fitter: Fitter, given: Settings, refit: bool, folder: Path) -> tuple[Fit, Calibrator]:
    data = fitter.data
    if strategy := fitter.cluster.strategy:
        logger.info(f"Each batch is shared among {strategy.num_replicas_in_sync} devices.")
    if given.search and fitter.can_search:
        fit = search(fitter, given)
    else:
        settings = fitter.resolve(given)
        check_memory(settings, data.encoder.layout, fitter.is_small)
        fit = fitter.fit(settings, on_check=_log_check)
    calibrator = Calibrator(
        data, data.about["file_rate"] * given.downsample, bool(fitter.warm_start), given.platt
    )
    engine, model = fit.engine, _finished(fit.engine, fit, fitter)
    if fitter.validation:
        logger.info(f"Best: {describe(fit.settings)}, at epoch {fit.history.best_epoch:.3g}.")
        calibration = _validate(model, calibrator, folder)
        if refit:
            model = _finished(engine := fitter.refit(fit), fit, fitter)
    if refit or not fitter.validation:
        calibration = calibrator.calibration(model)
    if calibrator.follows_recent_rows:
        logger.info("The latest rows have another mean label than the whole log, so predictions follow them.")
    model.calibration.assign(calibration)
    save_arrays(folder / WEIGHTS_FILE, weights_of(model))
    save_arrays(folder / STATE_FILE, engine.optimizer_state)
    return fit, calibrator


def _log_check(history: History) -> None:
    epoch, training_loss, loss, speed = history.points[-1]
    validation = "" if loss is None else f", validation loss {loss:.4f}"
    logger.info(f"Epoch {epoch:.3g}: loss {training_loss:.4f}{validation}, {speed:,.0f} rows/s")


def _finished(engine: Engine, fit: Fit, fitter: Fitter) -> CTRModel:
    """The engine's model, on one device, with its fallback rows."""
    model = engine.model
    if fitter.cluster.strategy:
        model = build_model(fit.settings, engine.model.layout, fitter.task)
        model.set_weights(engine.model.get_weights())
    fill_untrained_rows(model, fitter.data.encoder, fitter.data.train.sample())
    return model


def _validate(model: CTRModel, calibrator: Calibrator, folder: Path) -> np.ndarray:
    """Save the validation rows' true labels and predictions, and return the model's calibration."""
    data = calibrator.data
    blocks = data.validation.segments(np.random.default_rng(0))[0]
    scored = calibrator.scored(model, data.validation.read(blocks))
    calibrator.measure(model, scored)
    scale, shift = calibration = calibrator.calibration(model)
    predictions = np.asarray(model.activation((scored.pop("scores") * scale + shift).astype(np.float32)))
    scored["predictions"] = predictions.clip(data.bounds[0], data.bounds[1]) if data.bounds else predictions
    if data.encoder.schema.task == "regression":
        scored["labels"] = scored["labels"].astype(np.float64) * data.calibration[0] + data.calibration[1]
    np.savez(folder / "validation.npz", allow_pickle=False, **scored)
    if (places := data.validation_places) is not None:
        np.save(folder / _PLACES_FILE, np.concatenate([places[start:end] for start, end in blocks]))
    return calibration


def _discard_if_damaged(scratch: Path) -> None:
    """An interrupted run's checkpoints."""
    try:
        for file in (*scratch.glob("*/checkpoint"), *scratch.glob("*/best-*[0-9]")):
            for _ in read_arrays(file):
                pass
    except (ValueError, EOFError):
        logger.info("A checkpoint is damaged, so training starts over.")
        shutil.rmtree(scratch)
