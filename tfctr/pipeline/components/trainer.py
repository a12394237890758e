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
from tfctr.errors import InputError
from tfctr.layers.trees import BoostedTrees
from tfctr.machine import free_memory
from tfctr.models import CTRModel
from tfctr.models.calling import use_float32
from tfctr.pipeline.artifacts import Artifact
from tfctr.pipeline.job import Job
from tfctr.settings import PYTHON_ONLY, Settings
from tfctr.strict_json import strict_json
from tfctr.terminal import logger
from tfctr.training import defaults
from tfctr.training.arrays import load_arrays, save_arrays, weights_of
from tfctr.training.building import Builder
from tfctr.training.calibration import Calibrator
from tfctr.training.checkpoints import discard_if_damaged
from tfctr.training.data import Transformed
from tfctr.training.finishing import fill_untrained_rows
from tfctr.training.fitting import Fit, Fitter
from tfctr.training.loop import Engine, History
from tfctr.training.search import describe, search, search_on_sample
from tfctr.training.warm_start import STATE_FILE, WEIGHTS_FILE, WarmStart

_PLACES_FILE = "validation-places.npy"


class Trained:
    def __init__(self, artifact: Artifact, data: Transformed, given: Settings) -> None:
        self.artifact, self.about, self._data = artifact, artifact.about, data
        chosen = {**self.about["settings"], **({"model": given.model} if given.model else {})}
        self.settings = dataclasses.replace(given, **chosen)  # with every choice that the run made
        self.history = History(**self.about["history"])

    @functools.cached_property
    def model(self) -> CTRModel:
        use_float32(model := Builder(self._data.encoder).build(self.settings))
        if self.about["trees"]:
            model.trees = BoostedTrees(**self.about["trees"])
        load_arrays(self.artifact.path / WEIGHTS_FILE, weights_of(model))
        self._data.task.finish(model, self._data.bounds)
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


def trainer(job: Job, data: Transformed) -> Trained | None:
    """None on a worker other than the chief, which only helps."""
    store, start, cluster, builder = job.store, job.start, job.cluster, Builder(data.encoder)
    settings = job.settings.only("Model", "Training", PYTHON_ONLY, "item", "negatives", "downsample", "platt")
    rows = len(data.train) + len(data.validation) + (start.rows_trained if start else 0)

    def build(folder: Path) -> dict[str, Any]:
        earlier = start and store.find(start.training.get("artifact", ""))
        warm_start = WarmStart(start, earlier.path if earlier else None, data.old_rows) if start else None
        discard_if_damaged(scratch := folder / "scratch")
        scratch.mkdir(exist_ok=True)
        fitter = Fitter(data, builder, rows, scratch, cluster, warm_start, job.workers)
        fit, model, calibrators = _train(fitter, settings, job, folder)
        shutil.rmtree(scratch)
        chosen = fit.settings.get_config("Model", "Training")
        about = {"settings": chosen, "history": dataclasses.asdict(fit.history), "rows": rows}
        about["trees"] = model.trees and model.trees.get_config()
        return {
            **about,
            "follows_recent_rows": [own.label.name for own in calibrators if own.follows_recent_rows],
        }

    # Any number of threads but one gives some model of the same kind.
    options = {**settings.given, "threads": settings.threads == 1}
    if settings.optimizer:
        options["optimizer"] = strict_json(
            {**settings.optimizer.get_config(), "name": type(settings.optimizer).__name__}
        )
    shared = {**options, **job.settings.only("negative_rate", "forget_after").given, "threads": None}
    cluster.require_same([len(data.train), data.encoder.layout.get_config(), shared])
    digest = builder.outline(
        defaults.resolve(settings, data.task, builder, rows, cluster.is_accelerated)
    ).digest
    inputs = [data.folder.name, options, job.refits, cluster.is_accelerated, digest, bool(settings.callbacks)]
    if settings.callbacks:  # They must be called, whatever an earlier run has left.
        store.discard("Trainer", inputs)
    chief_has_it = cluster.share(store.has("Trainer", inputs))
    if cluster.is_chief:
        return Trained(store.get("Trainer", inputs, build, resumable=True), data, job.settings)
    if not chief_has_it:
        with tempfile.TemporaryDirectory(dir=store.folder) as folder:
            build(Path(folder))
    return None


def _train(fitter: Fitter, given: Settings, job: Job, folder: Path) -> tuple[Fit, CTRModel, list[Calibrator]]:
    data, refit = fitter.data, job.refits
    if strategy := fitter.cluster.strategy:
        logger.info(f"Each batch is shared among {strategy.num_replicas_in_sync} devices.")
    kept = data.about["file_rate"] * given.downsample
    calibrators = [
        Calibrator(data, own, kept, bool(fitter.warm_start), given.platt) for own in data.task.labels
    ]
    blender = (
        _blender(fitter, calibrators[0], given, job) if job.wants_trees and fitter.cluster.is_chief else None
    )
    searches, fit = given.search and fitter.can_search, None
    if searches and fitter.is_small:
        settings = (fit := search(fitter, given)).settings
    else:
        fitter.builder.check_memory(settings := fitter.resolve(given), fitter.is_small)
        has_room = 2 * fitter.builder.memory_needed(settings) < free_memory()  # for two trials
        if searches and given.solver != "gibbs" and fitter.cluster.share(has_room):
            fitter.builder.check_memory(settings := search_on_sample(fitter, given), announce=False)
    if given.callbacks or fit is None:
        fit = fitter.fit(settings, _log_check, watched=bool(given.callbacks))
    engine, model = fit.engine, _finished(fit.engine, fit, fitter)
    if fitter.validation:
        logger.info(f"Chosen: {describe(fitter, fit.settings)}, at epoch {fit.history.best_epoch:.3g}.")
        calibration = _validate(model, calibrators, blender, folder)
        if refit:
            model = _finished(engine := fitter.refit(fit), fit, fitter)
    if refit or not fitter.validation:
        calibration = _calibration(model, calibrators)
    for own in calibrators:
        if own.follows_recent_rows:
            logger.info(
                own.label.says(
                    "The latest rows have another mean label than the whole log, so predictions follow them."
                )
            )
    if blender:
        blender.finish(model, calibration)
    model.calibration.assign(calibration)
    save_arrays(folder / WEIGHTS_FILE, weights_of(model))
    save_arrays(folder / STATE_FILE, engine.optimizer_state)
    return fit, model, calibrators


def _blender(fitter: Fitter, calibrator: Calibrator, given: Settings, job: Job) -> Any:
    trees = fitter.warm_start and fitter.warm_start.trees
    if not (trees or fitter.validation):
        return None
    try:
        from tfctr.training.trees.blending import Blender, Earlier
    except OSError as error:
        message = f"LightGBM needs OpenMP: install libgomp1, or on macOS libomp. {error}"
        if given.trees:
            raise InputError(message) from None
        logger.warning(f"No trees are tried. {message}")
        return None
    return Blender(
        calibrator,
        given,
        Earlier(trees, fitter.data.old_rows, job.trains_again) if trees else None,
        job.refits,
    )


def _log_check(history: History) -> None:
    epoch, training_loss, loss, speed = history.points[-1]
    validation = "" if loss is None else f", validation loss {loss:.4f}"
    logger.info(f"Epoch {epoch:.3g}: loss {training_loss:.4f}{validation}, {speed:,.0f} rows/s")


def _finished(engine: Engine, fit: Fit, fitter: Fitter) -> CTRModel:
    """The engine's model, on one device, with its fallback rows."""
    model = engine.model
    if fitter.cluster.strategy:
        model = fitter.builder.build(fit.settings)
        model.set_weights(engine.model.get_weights())
    fill_untrained_rows(model, fitter.data.encoder, fitter.data.train.sample())
    return model


def _calibration(model: CTRModel, calibrators: list[Calibrator]) -> np.ndarray:
    return np.column_stack([own.calibration(model) for own in calibrators]).reshape(model.calibration.shape)


def _validate(model: CTRModel, calibrators: list[Calibrator], blender: Any, folder: Path) -> np.ndarray:
    """Save the validation rows' true labels and predictions, and return the model's calibration."""
    data = calibrators[0].data
    blocks = data.scored_blocks
    scored = calibrators[0].scored(model, data.validation.read(blocks))
    for calibrator in calibrators:
        calibrator.measure(model, scored)
    scale, shift = calibration = _calibration(model, calibrators)
    if blender:
        scored["scores"] = blender.choose(model, calibration, scored["scores"])
    scored["predictions"] = data.task.served(scored.pop("scores") * scale + shift, data.bounds).astype(
        np.float32
    )
    if data.task.standardises_labels:
        scored["labels"] = scored["labels"].astype(np.float64) * data.calibration[0] + data.calibration[1]
    np.savez(folder / "validation.npz", allow_pickle=False, **scored)
    if (places := data.validation_places) is not None:
        np.save(folder / _PLACES_FILE, np.concatenate([places[start:end] for start, end in blocks]))
    return calibration
