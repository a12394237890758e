"""Trainer: search briefly, train to the best point, then learn from the validation rows too."""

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
from tfctr.pipeline import scoring
from tfctr.pipeline.artifacts import Artifact, Store
from tfctr.pipeline.cluster import Cluster
from tfctr.pipeline.published import Published
from tfctr.pipeline.sampling import weigh_negatives
from tfctr.pipeline.training.arrays import load_arrays, save_arrays, weights_of
from tfctr.pipeline.training.building import build_model, check_memory
from tfctr.pipeline.training.engines import Engine
from tfctr.pipeline.training.finishing import (
    fill_untrained_rows,
    logit,
    platt_scaling,
    shift_for_rate,
    sigmoid,
    steadying_shift,
)
from tfctr.pipeline.training.fitting import Fit, Fitter
from tfctr.pipeline.training.loop import History
from tfctr.pipeline.training.search import describe, search
from tfctr.pipeline.training.warm_start import STATE_FILE, WarmStart
from tfctr.pipeline.transform import Transformed
from tfctr.serving.scorer import Scorer
from tfctr.settings import Settings
from tfctr.terminal import logger

_ROWS_FOR_A_MEAN = 50_000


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
    store: Store,
    data: Transformed,
    settings: Settings,
    start: Published | None,
    refit: bool,
    cluster: Cluster,
) -> Trained | None:
    """None on a worker other than the chief, which only helps."""
    options = {**settings.get_config("Model", "Training", "Retraining"), "negatives": settings.negatives}
    for name in ("warm_start", "threads"):  # Neither a path nor a thread count says what is learnt.
        options.pop(name, None)

    def build(folder: Path) -> dict[str, Any]:
        warm_start = None
        if start:
            warm_start = WarmStart(start, store.find(start.training.get("artifact", "")), data.old_rows)
        rows = len(data.train) + len(data.validation) + (start.rows_learnt if start else 0)
        (scratch := folder / "scratch").mkdir(exist_ok=True)
        fitter = Fitter(data, rows, settings.negatives, scratch, cluster, warm_start)
        fit = _train(fitter, settings, refit, folder)
        shutil.rmtree(scratch)
        chosen = fit.settings.get_config("Model", "Training")
        return {"settings": chosen, "history": dataclasses.asdict(fit.history), "rows": rows}

    inputs = [data.artifact.key, options, refit, settings.threads == 1, cluster.is_accelerated]
    cluster.require_same([len(data.train), data.encoder.layout.get_config(), options])
    chief_has_it = cluster.share(store.has("Trainer", inputs))
    if cluster.is_chief:
        return Trained(store.get("Trainer", inputs, build, resumable=True), data)
    if not chief_has_it:
        with tempfile.TemporaryDirectory(dir=store.folder) as folder:
            build(Path(folder))
    return None


def _train(fitter: Fitter, given: Settings, refit: bool, folder: Path) -> Fit:
    data = fitter.data
    if strategy := fitter.cluster.strategy:
        logger.info(f"Each batch is shared among {strategy.num_replicas_in_sync} devices.")
    if fitter.is_small and given.search and fitter.validation:
        fit = search(fitter, given)
    else:
        settings = fitter.resolve(given)
        check_memory(settings, data.encoder.layout, fitter.is_small)
        fit = fitter.fit(settings, on_check=_log_check)
    calibration, engine = np.array(data.calibration), fit.engine
    if fitter.validation:
        chosen = fit.settings
        logger.info(f"Best: {describe(chosen)}, at epoch {fit.history.best_epoch:.3g}.")
        calibration = _validate(_plain(engine, fit, fitter), fitter, chosen, folder)
        if refit:
            engine, calibration[1] = _refit(fit, fitter, calibration[1])

    model = _plain(engine, fit, fitter)
    fill_untrained_rows(model, data.encoder, data.train.sample())
    model.calibration.assign(calibration)
    save_arrays(folder / "weights", weights_of(model))
    save_arrays(folder / STATE_FILE, engine.optimizer_state)
    return fit


def _refit(fit: Fit, fitter: Fitter, shift: float) -> tuple[Engine, float]:
    """Learn the validation rows. Where that may have moved the mean prediction, the shift follows it."""
    data = fitter.data

    def logits(engine: Engine, rows: Chunk) -> np.ndarray:
        predict = Scorer(_plain(engine, fit, fitter), data.encoder)
        return logit(scoring.score(predict, [rows])["predictions"])

    if (kept := _negatives_kept(data, fit.settings)) < 1:
        rows = weigh_negatives(_first_rows(data.train.sample()), 1 / kept)
        rate = np.average(sigmoid(logits(fit.engine, rows) + shift), weights=rows["weights"])
        engine = fitter.refit(fit)
        return engine, shift_for_rate(logits(engine, rows), rows["weights"], rate)
    engine = fitter.refit(fit)
    if fitter.task == "binary" and not fitter.is_small:  # A small log's weights are an average.
        rows = _first_rows(fitter.validation[0])
        shift = steadying_shift(logits(engine, rows), rows["labels"], rows.get("weights", 1.0))
    return engine, shift


def _first_rows(shuffled: Chunk) -> Chunk:
    return {key: array[:_ROWS_FOR_A_MEAN] for key, array in shuffled.items()}


def _negatives_kept(data: Transformed, settings: Settings) -> float:
    return data.about["file_rate"] * settings.downsample


def _log_check(history: History) -> None:
    epoch, training_loss, loss, speed = history.points[-1]
    validation = "" if loss is None else f", validation loss {loss:.4f}"
    logger.info(f"Epoch {epoch:.3g}: loss {training_loss:.4f}{validation}, {speed:,.0f} rows/s")


def _plain(engine: Engine, fit: Fit, fitter: Fitter) -> CTRModel:
    """The engine's model, on one device."""
    if fitter.cluster.strategy is None:
        return engine.model
    model = build_model(fit.settings, engine.model.layout, fitter.task)
    model.set_weights(engine.model.get_weights())
    return model


def _validate(model: CTRModel, fitter: Fitter, settings: Settings, folder: Path) -> np.ndarray:
    """Save the validation rows' true labels and predictions, and return the model's calibration."""
    data, (scale, shift) = fitter.data, fitter.data.calibration
    chunks = scoring.with_negatives([data.validation.sample()], data.catalogue)
    scored = scoring.score(Scorer(model, data.encoder), chunks)
    scores, kept = scored["predictions"].astype(np.float64), _negatives_kept(data, settings)
    if fitter.task == "binary":
        scores = logit(scores)
    scored = weigh_negatives(scored, 1 / kept)
    weights = scored.get("weights", np.ones(len(scores)))
    if settings.platt:
        scale, further = platt_scaling(scores + shift, scored["labels"], weights / weights.mean())
        shift = scale * shift + further
    elif kept < 1:
        rate = data.about["true_rate"] or np.average(scored["labels"], weights=weights)
        shift = shift_for_rate(scores, weights, rate) if 0 < rate < 1 else shift
    scored["predictions"] = np.asarray(model.activation((scores * scale + shift).astype(np.float32)))
    if fitter.task == "regression":
        scored["labels"] = scored["labels"].astype(np.float64) * scale + shift
    np.savez(folder / "validation.npz", allow_pickle=False, **scored)
    return np.array([scale, shift])
